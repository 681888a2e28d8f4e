import errno
import os
import shutil
import signal
import threading

import pytest
import torch

from densedet import train
from densedet.checkpoint import read_checkpoint
from densedet.errors import UserError

from .runs import (
    ENDLESS,
    After,
    command,
    edit_labels,
    last_checkpoint,
    metrics,
    outcome,
    running,
    same_weights,
    tiny,
    wait_until,
)

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")


def send(number):
    return lambda _: signal.raise_signal(number)


def contents(folder):
    kept = [path for path in folder.rglob("*") if path.is_file() and path.name != "log.txt"]
    return {path: path.read_bytes() for path in kept}


def test_the_training_state_of_format_1_keeps_its_names(finished):
    training = last_checkpoint(finished)["training"]
    assert training.pop("iteration") == 3
    assert training.pop("stopped_early") is False
    assert len(training.pop("fingerprints")) == 2
    assert "TEST.EVAL_PERIOD" in training.pop("explicit")
    assert {name: set(state) for name, state in (training.pop("hooks") | training).items()} == {
        "optimizer": {"moments", "loss_scaler"},
        "schedule": {"steps", "seconds", "literal_milestones"},
        "Saving": {"score_threshold"},
        "Validation": {"seconds", "progress", "cost", "in_vain"},
    }
    best = read_checkpoint(finished / "model_best.pth")
    assert best.keys() == {"model", "densedet", "iteration", "score"}


def test_a_second_run_is_refused_and_changes_nothing(own_run, shapes):
    before = contents(own_run)
    with pytest.raises(UserError, match=r"--resume.*OUTPUT_DIR"):
        train(tiny(), shapes, output_dir=own_run)
    assert contents(own_run) == before


def test_resuming_a_finished_run_gives_its_results_and_changes_nothing(own_run):
    before = contents(own_run)
    assert "best" in train(tiny(), output_dir=own_run, resume=True)
    assert contents(own_run) == before


def test_a_finished_run_can_be_lengthened(own_run):
    train(tiny("SOLVER.MAX_ITER", 5), output_dir=own_run, resume=True)
    assert last_checkpoint(own_run)["iteration"] == 4


def test_a_run_that_died_in_its_last_evaluation_is_evaluated_without_more_steps(own_run):
    (own_run / "results.json").unlink()
    before = last_checkpoint(own_run)["model"]
    assert "segm" in train(tiny(), output_dir=own_run, resume=True)
    assert same_weights(before, last_checkpoint(own_run)["model"])
    assert (own_run / "metrics.json").read_text().count('"iteration": 4') == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_run_goes_on_as_if_nothing_had_happened(
    number, own_shapes, tmp_path
):
    """One image, unflipped, and boxes alone: no step depends on a random number."""

    def one_image(content):
        content["images"] = content["images"][:1]
        first = content["images"][0]["id"]
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] == first]

    edit_labels(own_shapes, one_image, ["train"])
    cfg = tiny("INPUT.RANDOM_FLIP", "none", "MODEL.MASK_ON", False)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(cfg, own_shapes, epochs=8, output_dir=whole, resume=True)
    with pytest.raises(KeyboardInterrupt, match="--resume") as stop:
        train(cfg, own_shapes, epochs=8, output_dir=broken, hooks=[After(1, send(number))])
    assert stop.value.signal_number == number
    assert last_checkpoint(broken)["iteration"] == 1
    train(cfg, epochs=8, output_dir=broken, resume=True)
    assert same_weights(last_checkpoint(whole)["model"], last_checkpoint(broken)["model"])


def test_a_timed_run_resumes_with_the_time_that_it_has_left(shapes, tmp_path):
    def spend_nearly_all(trainer):
        trainer.schedule.seconds = 3600 - 1e-6

    hooks = [After(1, send(signal.SIGTERM)), After(2, spend_nearly_all)]
    with pytest.raises(KeyboardInterrupt):
        train(tiny(), shapes, minutes=60, output_dir=tmp_path, hooks=hooks)
    train(tmp_path / "model_0000001.pth", output_dir=tmp_path, resume=True)
    assert last_checkpoint(tmp_path)["iteration"] == 2


def test_a_run_that_resumes_from_its_checkpoint_alone_keeps_the_users_choices(shapes, tmp_path):
    """Left to themselves, the input size and the number of detections would grow for this data."""
    sizes = ["INPUT.MIN_SIZE_TEST", 32, "INPUT.AUTO_SIZE.ENABLED", True]
    cfg = tiny(*sizes, "TEST.DETECTIONS_PER_IMAGE", 1, "DATASETS.PATH", shapes, "DATASETS.TEST", ())
    with pytest.raises(KeyboardInterrupt):
        train(cfg, output_dir=tmp_path, hooks=[After(1, send(signal.SIGTERM))])
    before = last_checkpoint(tmp_path)["densedet"]["config"]
    train(tmp_path / "model_0000001.pth", output_dir=tmp_path, resume=True)
    after = last_checkpoint(tmp_path)["densedet"]["config"]
    assert all(after[group] == before[group] for group in ("INPUT", "TEST", "DATASETS"))


def test_a_second_ctrl_c_stops_at_once(shapes, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="No checkpoint"):
        train(
            tiny(), shapes, output_dir=tmp_path, hooks=[After(1, send(signal.SIGINT)) for _ in "12"]
        )


def test_a_thread_that_cannot_handle_signals_can_train(shapes, tmp_path):
    thread = threading.Thread(target=lambda: train(tiny(), shapes, output_dir=tmp_path))
    thread.start()
    thread.join()
    assert (tmp_path / "results.json").exists()


def test_a_best_model_newer_than_the_last_checkpoint_is_not_displaced(own_run):
    best = read_checkpoint(own_run / "model_best.pth") | {"score": 99.0}
    torch.save(best, own_run / "model_best.pth")
    train(tiny("SOLVER.MAX_ITER", 5), output_dir=own_run, resume=True)
    assert read_checkpoint(own_run / "model_best.pth")["score"] == 99


def test_the_debris_of_a_kill_is_cleared(own_run):
    for name in ("model_final.pth", "results.json", "last_checkpoint"):
        (own_run / name).unlink()
    (own_run / ".model_0000002.pth.partial").write_bytes(b"PK")
    with (own_run / "metrics.json").open("a") as file:
        file.write('{"iteration": 5, "tot')
    train(tiny(), output_dir=own_run, resume=True)
    assert list(metrics(own_run, "total_loss")) == [1, 3]
    assert not list(own_run.glob(".*.partial"))


def test_a_full_disk_costs_only_the_steps_since_the_last_checkpoint(shapes, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = After(3, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1])))
    cfg = tiny("SOLVER.CHECKPOINT_PERIOD", 1)
    try:
        with pytest.raises(OSError, match=f"{os.strerror(errno.EFBIG)}.*model_0000001.pth"):
            train(cfg, shapes, output_dir=tmp_path, hooks=[fill])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(p.name for p in tmp_path.glob("*.pth*")) == [f"model_000000{i}.pth" for i in "01"]
    assert "segm" in train(cfg, output_dir=tmp_path, resume=True)


@pytest.mark.parametrize("period", [1, 2])
def test_divergence_stops_the_run_and_leaves_the_last_good_checkpoint(period, shapes, tmp_path):
    def ruin(trainer):
        next(trainer.model.head.parameters()).data.fill_(torch.nan)

    cfg = tiny("SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", period)
    with pytest.raises(FloatingPointError, match=r"diverged.*BASE_LR.*model_0000001.pth"):
        train(cfg, shapes, output_dir=tmp_path, hooks=[After(3, ruin)])
    assert all(tensor.isfinite().all() for tensor in last_checkpoint(tmp_path)["model"].values())


@pytest.mark.parametrize(
    ("change", "split", "cause"),
    [
        (lambda content: content["annotations"].pop(), "train", "training data has changed"),
        (lambda content: content["annotations"].pop(), "valid", "validation data has changed"),
        (lambda content: content["categories"].append({"id": 77, "name": "new"}), "train", "'new'"),
    ],
)
def test_resuming_on_changed_data_is_refused(change, split, cause, own_run, own_shapes):
    edit_labels(own_shapes, change, [split])
    with pytest.raises(UserError, match=cause):
        train(tiny(), own_shapes, output_dir=own_run, resume=True)


def test_resuming_on_moved_data_is_not(own_run, own_shapes, tmp_path):
    moved = shutil.move(own_shapes, tmp_path / "moved")
    assert "segm" in train(tiny(), moved, output_dir=own_run, resume=True)


@pytest.mark.parametrize("opts", [("MODEL.RPSEG.FORM", "contour"), ("SOLVER.IMS_PER_BATCH", 4)])
def test_resuming_with_another_model_or_batch_is_refused(opts, own_run):
    with pytest.raises(UserError, match=f"{opts[0]} was .* and is now"):
        train(tiny(*opts), output_dir=own_run, resume=True)


def test_another_trainers_run_is_not_resumed(shapes, tmp_path):
    torch.save({"model": {}}, tmp_path / "model_final.pth")
    with pytest.raises(UserError, match="no state of densedet"):
        train(tiny(), shapes, output_dir=tmp_path, resume=True)


def test_a_run_killed_while_it_saves_resumes_and_keeps_others_out_until_then(shapes, tmp_path):
    words = command(shapes, tmp_path, *ENDLESS, "SOLVER.CHECKPOINT_PERIOD", 1)
    with running(words) as process:
        wait_until((tmp_path / "last_checkpoint").exists, process)
        with pytest.raises(UserError, match="Another run"):
            train(tiny(), shapes, output_dir=tmp_path, resume=True)
        wait_until(lambda: any(tmp_path.glob(".model_*.partial")), process)
        process.kill()
        process.wait()
    saved = last_checkpoint(tmp_path)["iteration"] + 1
    train(tiny("SOLVER.MAX_ITER", saved + 1), output_dir=tmp_path, resume=True)
    moments = last_checkpoint(tmp_path)["training"]["optimizer"]["moments"]
    assert max(int(state["step"]) for state in moments.values()) == saved + 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_loaders_workers_too_still_saves(number, shapes, tmp_path):
    with running(command(shapes, tmp_path, *ENDLESS, "DATALOADER.NUM_WORKERS", 2)) as process:
        wait_until(lambda: (tmp_path / "metrics.json").exists(), process)
        wait_until(lambda: (tmp_path / "metrics.json").stat().st_size, process)
        os.killpg(process.pid, number)
        status, output = outcome(process)
    assert status == 128 + number, output
    assert "Traceback" not in output
    assert last_checkpoint(tmp_path)["iteration"] >= 19
