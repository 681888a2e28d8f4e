import cv2
import pytest

import densedet
from tests.densedet.inference.models import photo, save_model


@pytest.fixture(scope="package")
def checkpoint(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "rpseg.pth", "rpseg")


@pytest.fixture(scope="package")
def predictor(checkpoint):
    return densedet.Predictor(checkpoint)


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for seed, name in enumerate(["a2.png", "a10.PNG"]):
        cv2.imwrite(str(folder / name), photo(seed=seed))
    return folder


@pytest.fixture
def video(tmp_path):
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (120, 90))
    for seed in range(12):
        writer.write(photo(seed=seed))
    writer.release()
    return path
