"""How far a run has come, by its steps or by the clock, and the learning rate that follows."""

from bisect import bisect_right
from typing import Any

from detectron2.config import CfgNode
from fvcore.common.param_scheduler import CosineParamScheduler

from ..config import is_explicit
from ..errors import UserError

_DECAYS = ("WarmupMultiStepLR", "WarmupCosineLR")


class Schedule:
    """detectron2's schedules as functions of a run's progress.

    With ``SOLVER.MINUTES``, progress is the share of that time spent in steps. No step count is
    estimated in advance, so the run ends on time, its rate decayed, however its speed changes.

    Attributes:
        steps: the steps done.
        seconds: the time that they took.
    """

    def __init__(self, cfg: CfgNode) -> None:
        solver = self._solver = cfg.SOLVER
        if solver.LR_SCHEDULER_NAME not in _DECAYS:
            raise UserError(f"SOLVER.LR_SCHEDULER_NAME must be {' or '.join(_DECAYS)}.")
        if solver.WARMUP_METHOD not in ("linear", "constant"):
            raise UserError("SOLVER.WARMUP_METHOD must be linear or constant.")
        if not 0 <= solver.HOLD_SHARE < 1:
            raise UserError(f"SOLVER.HOLD_SHARE must be in [0, 1), not {solver.HOLD_SHARE}.")
        self._budget = solver.MINUTES * 60
        # Milestones mark shares of MAX_ITER, unless the user gave them as steps of a timed run.
        self._literal_milestones = not self._budget or (
            is_explicit(cfg, "SOLVER.STEPS") and not is_explicit(cfg, "SOLVER.MAX_ITER")
        )
        self.steps = 0
        self.seconds = 0.0

    def advance(self, seconds: float) -> None:
        self.steps += 1
        self.seconds += seconds

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        done = self.seconds / self._budget if self._budget else self.steps / self._solver.MAX_ITER
        return min(done, 1.0)

    @property
    def seconds_left(self) -> float:
        return self.seconds * (1 / self.progress - 1) if self.progress else self._budget

    @property
    def total_steps(self) -> int:
        """The length of the run; for a timed run an estimate, until its end."""
        if self._budget and self.steps:
            return max(round(self.steps / self.progress), self.steps + (self.progress < 1))
        return self._solver.MAX_ITER

    @property
    def lr_factor(self) -> float:
        """What multiplies the base learning rate in the next step."""
        return self._decay() * self._warmup()

    def _decay(self) -> float:
        solver = self._solver
        if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
            decayed = (self.progress - solver.HOLD_SHARE) / (1 - solver.HOLD_SHARE)
            return CosineParamScheduler(1, 0)(max(decayed, 0))
        position = self.steps if self._literal_milestones else self.progress * solver.MAX_ITER
        return solver.GAMMA ** bisect_right(sorted(solver.STEPS), position)

    def _warmup(self) -> float:
        solver = self._solver
        if self.steps >= solver.WARMUP_ITERS or self.progress >= solver.MAX_WARMUP_SHARE:
            return 1.0
        if solver.WARMUP_METHOD == "constant":
            return solver.WARMUP_FACTOR
        done = max(self.steps / solver.WARMUP_ITERS, self.progress / solver.MAX_WARMUP_SHARE)
        return solver.WARMUP_FACTOR * (1 - done) + done

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "literal_milestones": bool(self._budget) and self._literal_milestones,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.seconds = state["steps"], state["seconds"]
        self._literal_milestones |= state["literal_milestones"]
