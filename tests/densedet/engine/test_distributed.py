"""Real ranks: two processes on gloo."""

import json
import os
import signal
import socket
from functools import partial

import pytest
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from densedet import get_config
from densedet.checkpoint import create_model
from densedet.engine import Cluster, Trainer, launch
from densedet.errors import UserError
from tests.dense_reppoints.modeling.helpers import scene
from tests.dsfpn.models import TINY, as_opts

from .runs import (
    ENDLESS,
    After,
    command,
    last_checkpoint,
    metrics,
    outcome,
    running,
    same_weights,
    tiny,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")
SGD = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.001, "SOLVER.MAX_ITER", 3]


def three_steps(cfg, images):
    """The first step's gradients and the last step's weights."""
    torch.manual_seed(0)
    model = create_model(cfg)
    if hasattr(model, "form"):
        sample = model.form.sample
        model.form.sample = lambda masks: (torch.manual_seed(0), sample(masks))[1]
    torch.manual_seed(comm.get_rank())
    gradients = {}

    def note(_):
        named = model.named_parameters()
        gradients.update({name: p.grad.clone() for name, p in named if p.grad is not None})

    trainer = Trainer(cfg, model, [images] * 3)
    trainer.register_hooks([After(1, note)])
    trainer.train()
    return gradients, model.state_dict()


def run_cases(cases, folder):
    rank = comm.get_rank()
    results = [three_steps(cfg, [images[rank]]) for cfg, images in cases]
    torch.save(results, folder / f"{rank}.pth")


def test_ranks_stay_identical_and_match_one_process_even_if_one_has_no_objects(tmp_path):
    full, other, empty = scene(), scene(boxes=[(20, 8, 90, 60)]), scene(boxes=())
    cascade = get_config("DSFPN/cascade_mask_rcnn_R_50_DSFPN_1x.yaml", as_opts(TINY) + SGD)
    cases = [(tiny(*SGD), [full, other]), (tiny(*SGD), [full, empty]), (cascade, [empty, full])]
    launch(partial(run_cases, cases, tmp_path), Cluster(processes=2), "cpu")

    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    for (_, weights), (_, other_weights) in zip(first, second, strict=True):
        assert same_weights(weights, other_weights)
    for (cfg, images), (gradients, _) in zip(cases[:2], first, strict=False):
        joint, _ = three_steps(cfg, images)
        assert sum(gradient.abs().sum() for gradient in joint.values()) > 0
        torch.testing.assert_close(gradients, joint, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["rpseg_quick.yaml", "mask_rcnn_quick.yaml"])
def test_every_parameter_has_a_gradient_without_objects_or_masks_as_ddp_needs(name):
    model = create_model(get_config(name, ["MODEL.DEVICE", "cpu"]))
    boxes_only = scene()
    boxes_only["instances"].gt_masks.tensor[:] = False
    for image in (scene(boxes=()), boxes_only):
        model.zero_grad()
        with EventStorage():
            sum(model([image]).values()).backward()
        assert [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize("flags", [{"machines": 2}, {"machine_rank": 1}])
def test_senseless_launch_flags_are_refused(flags):
    with pytest.raises(UserError, match="--"):
        Cluster(**flags)


def test_more_gpus_than_there_are_is_refused():
    with pytest.raises(UserError, match="999 GPUs"):
        launch(print, Cluster(processes=999), "cuda")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_finished_once(folder, status, output):
    assert status == 0, output
    assert output.count("Final model") == 1
    assert "in 2 processes" in output
    assert "segm" in json.loads((folder / "results.json").read_text())


@pytest.mark.slow
def test_torchrun_trains_by_the_clock(shapes, tmp_path):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, *address]
    opts = ["--minutes", 0.05, "TEST.EVAL_PERIOD", 1]
    with running(command(shapes, tmp_path, *opts, launcher=launcher)) as process:
        assert_finished_once(tmp_path, *outcome(process))
    assert 0 in metrics(tmp_path, "validation_loss")


@pytest.mark.slow
def test_two_machines_train_together(shapes, tmp_path):
    flags = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}", "--machine-rank"]
    with (
        running(command(shapes, tmp_path / "a", *flags, 0)) as first,
        running(command(shapes, tmp_path / "b", *flags, 1)) as second,
    ):
        assert_finished_once(tmp_path / "a", *outcome(first))
        assert outcome(second) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kill", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_saves_two_ranks_and_they_resume(kill, number, shapes, tmp_path):
    with running(command(shapes, tmp_path, "--num-gpus", 2, *ENDLESS)) as process:
        wait_until(lambda: (tmp_path / "metrics.json").exists(), process)
        wait_until(lambda: (tmp_path / "metrics.json").stat().st_size, process)
        kill(process.pid, number)
        status, output = outcome(process)
    assert status > 128, output
    assert "Traceback" not in output
    assert output.count("--resume") == 1
    steps = last_checkpoint(tmp_path)["iteration"] + 3
    words = command(shapes, tmp_path, "--num-gpus", 2, "--resume", "SOLVER.MAX_ITER", steps)
    with running(words) as process:
        assert_finished_once(tmp_path, *outcome(process))


@pytest.mark.slow
def test_a_mistake_that_only_rank_0_sees_is_one_line(own_run, shapes):
    with running(command(shapes, own_run, "--num-gpus", 2)) as process:
        status, output = outcome(process)
    assert (status, len(output.splitlines())) == (2, 1), output
