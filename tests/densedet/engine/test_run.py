import json
import logging
import signal

import numpy as np
import pytest
import torch
import yaml
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor, HookBase

from densedet import get_config, register_dataset, train
from densedet.checkpoint import read_checkpoint, read_description
from densedet.data import read_image
from densedet.data.synthetic import CLASS_NAMES
from densedet.engine import run, validation
from densedet.errors import UserError
from tests.dsfpn.models import TINY, as_opts

from .runs import ENDLESS, edit_labels, last_checkpoint, metrics, same_weights, tiny


@pytest.fixture
def scripted_scores(monkeypatch):
    """Gives each evaluation in turn the next of these mask APs, and a tenth of it as threshold."""
    real = validation.evaluate

    def script(*scores):
        remaining = iter(scores)

        def evaluate(*args, **kwargs):
            results = real(*args, **kwargs)
            results["segm"]["AP"] = score = next(remaining)
            return results | {"score_threshold": score / 10}

        monkeypatch.setattr(validation, "evaluate", evaluate)
        monkeypatch.setattr("densedet.engine.testing.evaluate", evaluate)

    return script


def test_a_run_leaves_detectron2s_files_and_ours(finished):
    stock = {"config.yaml", "log.txt", "metrics.json", "model_final.pth", "last_checkpoint"}
    ours = {"model_best.pth", "results.json", "curves.png", "split.json"}
    assert stock | ours <= {path.name for path in finished.iterdir()}
    assert (finished / "last_checkpoint").read_text() == "model_final.pth"
    assert "total_loss" in (finished / "log.txt").read_text()
    assert read_image(finished / "curves.png").std() > 0
    results = json.loads((finished / "results.json").read_text())
    for figures in (results, results["best"]):
        assert min(figures["bbox"]["AP"], figures["segm"]["AP"]) >= 0


def test_validation_logs_loss_and_ap_beside_the_training_sets(finished):
    for key in ("validation_loss", "bbox/AP", "segm/AP", "train/segm/AP"):
        assert list(metrics(finished, key)) == [1, 4]


def test_tensorboard_gets_the_same_figures(finished):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(finished)).Reload().Scalars("validation_loss")
    assert {e.step: e.value for e in events} == pytest.approx(metrics(finished, "validation_loss"))


def test_the_checkpoint_alone_serves_stock_detectron2(finished, shapes):
    cfg = get_config(finished / "model_best.pth")
    image = read_image(next((shapes / "valid").glob("*.jpg")))
    assert DefaultPredictor(cfg)(image)["instances"].pred_masks.shape[1:] == image.shape[:2]
    assert MetadataCatalog.get(cfg.DATASETS.TEST[0]).thing_classes == list(CLASS_NAMES)


def test_the_saved_config_repeats_the_run_with_or_without_validation(finished, tmp_path):
    train(get_config(finished / "config.yaml", ["TEST.EVAL_PERIOD", 0]), output_dir=tmp_path)
    assert same_weights(last_checkpoint(finished)["model"], last_checkpoint(tmp_path)["model"])


def test_validation_takes_no_random_numbers_from_training(shapes, tmp_path):
    class Draws(HookBase):
        def after_step(self):
            self.states = torch.get_rng_state().tolist(), np.random.get_state()[2]

        def before_step(self):
            if self.trainer.iter:
                assert self.states == (torch.get_rng_state().tolist(), np.random.get_state()[2])

    cfg = tiny("TEST.EVAL_PERIOD", 1, "SOLVER.MAX_ITER", 2)
    train(cfg, shapes, output_dir=tmp_path, hooks=[Draws()])
    assert 0 in metrics(tmp_path, "validation_loss")


def test_a_run_is_quiet_and_leaves_the_callers_state_alone(shapes, tmp_path, capsys):
    def state():
        log = logging.getLogger("detectron2")
        return cfg.dump(), signal.getsignal(signal.SIGTERM), log.handlers[:], log.propagate

    cfg = tiny()
    cfg.freeze()
    before = state()
    results = train(cfg, shapes, epochs=0.5, output_dir=tmp_path)
    out, err = capsys.readouterr()
    assert not err
    assert len(out.splitlines()) < 30
    assert "step 2/2" in out
    assert "\r" not in out
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert state() == before


def test_a_terminal_gets_a_bar_with_the_loss_and_the_time_left(
    shapes, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(tiny("DATASETS.PATH", shapes, "DATASETS.TEST", ()), output_dir=tmp_path)
    out, err = capsys.readouterr()
    assert "\r100%|" in err
    assert "00:00 left, loss" in err
    assert "left" not in out
    assert (tmp_path / "model_best.pth").exists()


def test_minutes_count_the_steps_and_are_recorded_as_a_step_count(shapes, tmp_path):
    train(tiny(), shapes, minutes=0.005, output_dir=tmp_path)
    schedule = last_checkpoint(tmp_path)["training"]["schedule"]
    assert schedule["seconds"] >= 0.3
    solver = yaml.safe_load((tmp_path / "config.yaml").read_text())["SOLVER"]
    assert solver["MAX_ITER"] == schedule["steps"] >= max(solver["STEPS"])


def test_the_best_model_is_kept_with_its_own_threshold(shapes, tmp_path, scripted_scores):
    scripted_scores(1, 5, 2, 3, 5)
    results = train(tiny("TEST.EVAL_PERIOD", 1), shapes, output_dir=tmp_path)
    assert (results["segm"]["AP"], results["best"]["segm"]["AP"]) == (3, 5)
    assert read_checkpoint(tmp_path / "model_best.pth")["iteration"] == 1
    assert read_description(tmp_path / "model_best.pth").score_threshold == 0.5
    assert read_description(tmp_path / "model_final.pth").score_threshold == 0.3
    numbered = sorted(path.name for path in tmp_path.glob("model_0*"))
    assert numbered == ["model_0000002.pth"]


def test_patience_stops_a_run_for_good(shapes, tmp_path, scripted_scores):
    scripted_scores(5, 4, 3, 3, 5)
    cfg = tiny(*ENDLESS, "TEST.EVAL_PERIOD", 1, "SOLVER.PATIENCE", 2)
    results = train(cfg, shapes, output_dir=tmp_path)
    assert last_checkpoint(tmp_path)["iteration"] == 2
    assert train(cfg, shapes, output_dir=tmp_path, resume=True) == results


def test_validation_by_the_clock_keeps_to_its_share(shapes, tmp_path, monkeypatch):
    """On a clock where each step takes a second and each validation two."""
    advance = run.Trainer._share

    def share(trainer, *args):
        advance(trainer, *args)
        trainer.schedule.seconds = float(trainer.schedule.steps)

    monkeypatch.setattr(run.Trainer, "_share", share)
    monkeypatch.setattr(validation, "perf_counter", iter(range(0, 100, 2)).__next__)
    train(tiny("SOLVER.MAX_ITER", 16, "TEST.TIME_SHARE", 0.5), shapes, output_dir=tmp_path)
    assert [i + 1 for i in metrics(tmp_path, "validation_loss")][:-1] == [3, 7, 11, 15]


def test_dsfpn_trains_on_boxes_and_empty_images_by_a_registered_name(own_shapes, tmp_path):
    def boxes_of_one_image(content):
        kept = [a for a in content["annotations"] if a["image_id"] == content["images"][0]["id"]]
        content["annotations"] = [{**a, "segmentation": []} for a in kept]

    edit_labels(own_shapes, boxes_of_one_image)
    register_dataset("engine_boxes", own_shapes / "train")
    sizes = ["INPUT.MIN_SIZE_TRAIN", 64, "INPUT.MIN_SIZE_TEST", 64, "SOLVER.IMS_PER_BATCH", 2]
    opts = {key: value for key, value in TINY.items() if "NUM_CLASSES" not in key}
    cfg = get_config("DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml", as_opts(opts) + sizes)
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = "engine_boxes"  # ("name") without its comma
    results = train(cfg, epochs=1, output_dir=tmp_path / "run")
    assert "bbox" in results["best"]
    assert "segm" not in results
    assert list(metrics(tmp_path / "run", "loss_cls_aux")) == [3]


def test_bfloat16_trains(shapes, tmp_path):
    train(tiny("SOLVER.AMP.ENABLED", True, "SOLVER.MAX_ITER", 1), shapes, output_dir=tmp_path)
    assert metrics(tmp_path, "total_loss")[0] > 0


def test_a_wrong_data_set_name_lists_known_ones(tmp_path):
    with pytest.raises(UserError, match="coco_2017_train"):
        train(tiny("DATASETS.TRAIN", "coco_2017_trian"), output_dir=tmp_path)


@pytest.mark.parametrize("opts", [("INPUT.FORMAT", "XYZ"), ("SOLVER.MOMENTUM", 2)])
def test_a_value_that_a_library_rejects_is_the_users_mistake(opts, shapes, tmp_path):
    with pytest.raises(UserError, match="is not valid"):
        train(tiny(*opts), shapes, output_dir=tmp_path)


def test_a_broken_validation_image_is_found_before_the_first_step(own_shapes, tmp_path):
    image = next((own_shapes / "valid").glob("*.jpg"))
    image.write_bytes(image.read_bytes()[:700])
    with pytest.raises(UserError, match=image.name):
        train(tiny(), own_shapes, output_dir=tmp_path / "run")
    assert not (tmp_path / "run" / "metrics.json").exists()


@pytest.mark.parametrize(
    "arguments", [{"epochs": 0}, {"minutes": float("nan")}, {"epochs": 1, "minutes": 1}]
)
def test_a_senseless_length_is_refused(arguments, shapes, tmp_path):
    with pytest.raises(UserError, match=next(iter(arguments))):
        train(tiny(), shapes, output_dir=tmp_path, **arguments)


@pytest.mark.parametrize(
    "opts",
    [
        ("MODEL.PIXEL_MEAN", [128.0]),
        ("MODEL.PIXEL_STD", [1, 1, 0]),
        ("INPUT.FORMAT", "YUV-BT.601"),
        ("TEST.TRAIN_IMAGES", -1),
        ("MODEL.DEVICE", "gpu", "SOLVER.AMP.AUTO", True),
    ],
)
def test_a_value_that_would_fail_later_is_named_at_the_start(opts, shapes, tmp_path):
    with pytest.raises(UserError, match=opts[0]):
        train(tiny(*opts), shapes, output_dir=tmp_path)


def test_an_image_that_a_worker_cannot_read_gets_one_line(own_shapes, tmp_path):
    class Spoil(HookBase):
        def before_train(self):
            for image in (own_shapes / "train").glob("*.jpg"):
                image.write_bytes(b"")

    with pytest.raises(UserError, match=r"\A[^\n]*\.jpg: not an image[^\n]*\Z"):
        train(tiny("DATALOADER.NUM_WORKERS", 1), own_shapes, output_dir=tmp_path, hooks=[Spoil()])
