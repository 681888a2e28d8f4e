import itertools

import pytest
import torch
from detectron2.solver import build_lr_scheduler

from densedet import get_config
from densedet.engine.schedule import Schedule
from densedet.errors import UserError

PAPER = "DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml"


def factors(schedule, step_seconds=(0.1,)):
    rates = []
    for seconds in itertools.chain(step_seconds, itertools.repeat(step_seconds[-1])):
        if schedule.progress >= 1:
            return rates
        rates.append(schedule.lr_factor)
        schedule.advance(seconds)


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize(
    ("name", "method", "tolerance"),
    [
        ("WarmupMultiStepLR", "linear", 1e-9),
        ("WarmupMultiStepLR", "constant", 1e-9),
        ("WarmupCosineLR", "linear", 0.01),
    ],
)
def test_a_run_of_steps_has_detectron2s_learning_rates(name, method, tolerance):
    opts = ["SOLVER.MAX_ITER", 128, "SOLVER.STEPS", (64, 96), "SOLVER.WARMUP_ITERS", 8]
    cfg = get_config(
        PAPER, [*opts, "SOLVER.LR_SCHEDULER_NAME", name, "SOLVER.WARMUP_METHOD", method]
    )
    stock = build_lr_scheduler(cfg, torch.optim.SGD([torch.zeros(1)], lr=1))
    expected = []
    for _ in range(128):
        expected += stock.get_last_lr()
        stock.step()
    assert factors(Schedule(cfg)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("step_seconds", [[5.0] * 3 + [0.1], [0.01] * 200 + [0.5]])
def test_a_timed_run_ends_on_time_and_decayed_however_its_speed_changes(step_seconds):
    schedule = Schedule(get_config(PAPER, ["SOLVER.MINUTES", 1]))
    rates = factors(schedule, step_seconds)
    assert 60 <= schedule.seconds <= 60 + step_seconds[-1] + 1e-6
    assert (max(rates), rates[-1]) == pytest.approx((1, 0.01))
    assert schedule.total_steps == schedule.steps


def test_the_warm_up_is_a_tenth_of_a_short_run():
    rates = factors(Schedule(get_config(PAPER, ["SOLVER.MINUTES", 1])), [0.6])
    assert rates[5] == pytest.approx(0.5, abs=0.01)
    assert rates[10] == pytest.approx(1)


def test_milestones_that_the_user_gives_a_timed_run_are_steps_also_after_a_resume():
    first = Schedule(get_config(PAPER, ["SOLVER.MINUTES", 1, "SOLVER.STEPS", (20,)]))
    cfg = get_config(PAPER, ["SOLVER.MINUTES", 1, "SOLVER.STEPS", (20,), "SOLVER.MAX_ITER", 1000])
    resumed = Schedule(cfg)
    resumed.load_state_dict(first.state_dict())
    for schedule in (first, resumed):
        assert factors(schedule, [1.0])[19:21] == pytest.approx([1, 0.1])


def test_a_cosine_can_hold_the_full_rate_first():
    opts = ["SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR", "SOLVER.WARMUP_ITERS", 0]
    cfg = get_config(PAPER, [*opts, "SOLVER.MAX_ITER", 6, "SOLVER.HOLD_SHARE", 0.5])
    assert factors(Schedule(cfg)) == pytest.approx([1, 1, 1, 1, 0.75, 0.25])
    cfg.SOLVER.HOLD_SHARE = 1.0
    with pytest.raises(UserError, match="HOLD_SHARE"):
        Schedule(cfg)


def test_an_unknown_schedule_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match="WarmupCosineLR"):
        Schedule(get_config(PAPER, ["SOLVER.LR_SCHEDULER_NAME", "cosine"]))
