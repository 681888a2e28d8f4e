import importlib.util

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

import densedet
from densedet.cli import run_command
from densedet.data import read_image
from densedet.data.synthetic import write_shapes

from .models import CONFIGS, stock_config
from .test_training import SIZE, read_metrics, trainer_config


def load_tool(name):
    path = CONFIGS.parents[1] / "projects" / "DSFPN" / "tools" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    tool = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tool)
    return tool


feature_maps, learning_curves = load_tool("feature_maps"), load_tool("learning_curves")


def run_tool(tool, *arguments):
    return run_command(tool, [str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data"), 4, 2, (SIZE, 120))


@pytest.fixture(scope="module")
def photo(data):
    return min(data.glob("train/*.jpg"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / r"$\not_math{$"
    values = {"SOLVER.MAX_ITER": 4, "TEST.EVAL_PERIOD": 2, "TEST.TRAIN_IMAGES": 2}
    densedet.train(trainer_config("mask_rcnn", values), data, output_dir=folder)
    return folder


def test_the_maps_are_both_pyramids_summed_over_channels(run, photo):
    cfg, image = densedet.get_config(run / "model_final.pth"), read_image(photo)
    model = densedet.checkpoint.load_model(cfg)
    pixels = model.preprocess_image([{"image": torch.from_numpy(image.copy()).permute(2, 0, 1)}])
    with torch.no_grad():
        features = model.backbone(pixels.tensor)

    maps = feature_maps.summed_maps(cfg, image)
    assert list(maps) == ["p2", "p3", "p4", "p5"]
    for found, name in zip(maps["p2"], ["p2_lateral", "p2"], strict=True):
        np.testing.assert_allclose(found, features[name][0].sum(0)[:, : 120 // 4], atol=1e-4)


def test_a_stock_checkpoint_is_drawn_beside_one_of_ours(run, photo, tmp_path):
    cfg = stock_config("faster_rcnn", ["INPUT.MIN_SIZE_TEST", SIZE])
    (tmp_path / "stock.yaml").write_text(cfg.dump())
    torch.save(build_model(cfg).state_dict(), tmp_path / "stock.pth")
    ours, output = run / "model_final.pth", tmp_path / "maps.png"
    arguments = [photo, tmp_path / "stock.pth", ours, "--output", output]
    arguments += ["--config-file", tmp_path / "stock.yaml"]

    assert run_tool(feature_maps, *arguments) == 2
    assert run_tool(feature_maps, *arguments, "--config-file", ours) == 0
    assert cv2.imread(str(output)).shape[1] == 1500


def test_the_figure_never_replaces_the_photo(run, photo):
    before = photo.read_bytes()
    assert run_tool(feature_maps, photo, run / "model_final.pth", "--output", photo) == 2
    assert photo.read_bytes() == before


@pytest.mark.parametrize("task", ["bbox", "segm"])
def test_the_curves_are_the_runs_training_and_validation_ap(run, task):
    figure = learning_curves.draw({"run": learning_curves.read_curves(run, task)}, task)
    for line, key in zip(figure.axes[0].lines, [f"train/{task}/AP", f"{task}/AP"], strict=True):
        assert len(line.get_xdata()) == 2
        assert line.get_xdata()[0] == 2
        assert list(line.get_ydata()) == [row[key] for row in read_metrics(run) if key in row]


def test_the_curves_are_saved_and_a_run_without_them_is_explained(run, tmp_path, capsys):
    output = tmp_path / "curves.png"
    assert run_tool(learning_curves, run, tmp_path, "--output", output) == 2
    assert "TEST.TRAIN_IMAGES" in capsys.readouterr().err
    assert run_tool(learning_curves, run, "--output", output) == 0
    assert cv2.imread(str(output)) is not None
