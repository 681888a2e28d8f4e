import json

import pytest
import torch

from densedet import get_config, register_dataset, train
from densedet.checkpoint import read_checkpoint
from densedet.cli import main
from densedet.data import get_records
from densedet.engine import evaluate_weights
from densedet.errors import UserError

from .runs import TINY, edit_labels, tiny


def figures(folder):
    results = json.loads((folder / "results.json").read_text())
    return results["bbox"], results["segm"]


def eval_only(weights, folder, *flags):
    opts = ["MODEL.WEIGHTS", weights, "MODEL.DEVICE", "cpu", "OUTPUT_DIR", folder]
    return main(list(map(str, ["train", "--eval-only", *flags, *opts])))


@pytest.mark.parametrize("flags", [(), ("--config-file", TINY)])
def test_a_checkpoint_needs_neither_its_config_nor_its_data_named(flags, finished, tmp_path):
    assert eval_only(finished / "model_final.pth", tmp_path, *flags) == 0
    assert figures(tmp_path) == figures(finished)
    assert figures(finished)[0]["AR"] > 0


def test_classes_are_matched_by_name(finished, own_shapes, tmp_path):
    def renumber(content):
        for category in content["categories"]:
            category["id"] = 50 - category["id"]
        for annotation in content["annotations"]:
            annotation["category_id"] = 50 - annotation["category_id"]
        content["categories"].reverse()

    edit_labels(own_shapes, renumber)
    assert eval_only(finished / "model_final.pth", tmp_path, "--data", own_shapes) == 0
    assert figures(tmp_path)[0] == pytest.approx(figures(finished)[0])


def test_a_runs_own_results_are_not_overwritten(own_run):
    before = (own_run / "results.json").read_bytes()
    assert main(["train", "--eval-only", "--resume", "OUTPUT_DIR", str(own_run)]) == 0
    assert (own_run / "results.json").read_bytes() == before
    assert figures(own_run / "evaluation")[0] == pytest.approx(figures(own_run)[0], abs=0.5)


def test_another_trainers_checkpoint_takes_its_classes_from_the_data(finished, shapes, tmp_path):
    torch.save(
        {"model": read_checkpoint(finished / "model_final.pth")["model"]}, tmp_path / "a.pth"
    )
    assert eval_only(tmp_path / "a.pth", tmp_path, "--config-file", TINY, "--data", shapes) == 0
    assert figures(tmp_path) == figures(finished)


def test_data_without_labels_gives_a_submission_file(finished, own_shapes, tmp_path):
    edit_labels(own_shapes, lambda content: content.pop("annotations"), ["valid"])
    opts = ["DATASETS.VAL_PATH", own_shapes / "valid", "OUTPUT_DIR", tmp_path]
    results = evaluate_weights(get_config(finished / "model_final.pth", opts))
    with open(results["submission"]) as file:
        assert {"image_id", "category_id", "segmentation"} <= json.load(file)[0].keys()


def test_a_config_that_does_not_fit_the_checkpoint_is_refused(finished, tmp_path):
    opts = ["MODEL.WEIGHTS", finished / "model_final.pth", "OUTPUT_DIR", tmp_path]
    with pytest.raises(UserError, match="doesn't fit"):
        evaluate_weights(tiny(*opts, "MODEL.RPSEG.NUM_POINTS", 16))


def test_new_data_takes_the_place_of_the_validation_data_of_training(shapes, own_shapes, tmp_path):
    register_dataset("engine_train", shapes / "train")
    cfg = tiny("DATASETS.TRAIN", "engine_train")
    trained = train(cfg, val_data=shapes / "valid", output_dir=tmp_path / "run")
    edit_labels(own_shapes, lambda content: content["annotations"].pop(), ["valid"])
    assert eval_only(tmp_path / "run" / "model_best.pth", tmp_path, "--data", own_shapes) == 0
    evaluated = json.loads((tmp_path / "results.json").read_text())
    before, now = (sum(c["objects"] for c in r["classes"].values()) for r in (trained, evaluated))
    assert now == before - 1


def test_corrected_labels_bring_no_training_image_into_the_evaluation(
    own_shapes, tmp_path, monkeypatch
):
    """The paths begin with ~, which no shell has expanded."""
    monkeypatch.setenv("HOME", str(tmp_path))
    train(tiny("SOLVER.MAX_ITER", 1), "~/shapes/train", output_dir="~/run")
    held_out = json.loads((tmp_path / "run" / "split.json").read_text())["val"]

    def grow(content):
        for annotation in content["annotations"]:
            annotation["bbox"][2] += 0.5

    edit_labels(own_shapes, grow, ["train"])
    assert eval_only("~/run/model_best.pth", tmp_path / "again") == 0
    assert [record["file_name"] for record in get_records("train.val")] == held_out
