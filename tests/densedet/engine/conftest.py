import shutil

import pytest

from densedet import train
from densedet.data.synthetic import write_shapes

from .runs import tiny


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", 8, 3, size=64, max_objects=3)


@pytest.fixture
def own_shapes(shapes, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(shapes, tmp_path / "shapes")


@pytest.fixture(scope="session")
def finished(shapes, tmp_path_factory):
    """The folder of a run of four steps, validated after two. Not to be changed."""
    folder = tmp_path_factory.mktemp("finished")
    cfg = tiny("TEST.EVAL_PERIOD", 2, "TEST.TRAIN_IMAGES", 2)
    train(cfg, shapes, output_dir=folder)
    return folder


@pytest.fixture
def own_run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")
