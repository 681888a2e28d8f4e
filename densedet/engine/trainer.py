"""The training loop."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import UserError
from .optimizer import Optimizer
from .schedule import Schedule
from .signals import StopRequest

Batch = list[dict[str, Any]]


class Trainer(TrainerBase):
    """Takes steps until the schedule ends, a signal comes, or a hook sets ``stopped_early``.

    The ranks share their losses, their clock and their signals after each step, so that they all
    take the same decisions. Hooks see detectron2's usual ``iter``, ``max_iter`` and ``storage``.

    Attributes:
        model: the model itself, not its DDP wrapper.
        stop_signal: the number of the signal that ended the loop, or 0.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module, loader: Iterable[Batch]) -> None:
        super().__init__()
        self.cfg = cfg
        self.model = model.train()
        self.optimizer = Optimizer(cfg, model)
        self.schedule = Schedule(cfg)
        self.stop_request = StopRequest()
        self.stop_signal = 0
        self.stopped_early = False
        self._device = next(model.parameters()).device
        self._loader = loader
        self._forward = model
        if comm.get_world_size() > 1:
            self._forward = DistributedDataParallel(
                model,
                device_ids=[self._device] if self._device.type == "cuda" else None,
                broadcast_buffers=False,
            )

    @property
    def finished(self) -> bool:
        return self.schedule.progress >= 1 or self.stopped_early

    def train(self) -> None:
        """Go on from where the schedule stands. Unlike the base class's, it needs no step count."""
        self.iter = self.start_iter = self.schedule.steps
        self.max_iter = self.schedule.total_steps
        self._batches = self._draw_batches()
        with EventStorage(self.iter) as self.storage:
            try:
                self.before_train()
                while not (self.finished or self.stop_signal):
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
            finally:
                del self._batches  # ends the loader's workers
                self.after_train()

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - start
        with self.precision():
            losses = self._forward(batch)
        lr_factor = self.schedule.lr_factor
        self.optimizer.minimize(torch.stack([x.float() for x in losses.values()]).sum(), lr_factor)
        self._share(losses, start, data_time)
        self.storage.put_scalar("lr", self.cfg.SOLVER.BASE_LR * lr_factor, smoothing_hint=False)

    def precision(self) -> torch.autocast:
        """The context in which the model's losses are computed."""
        return torch.autocast(self._device.type, enabled=self.cfg.SOLVER.AMP.ENABLED)

    def require_finite_weights(self) -> None:
        """A step can ruin the weights although its loss was finite."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise FloatingPointError("The weights are no longer finite.")

    def _draw_batches(self) -> Iterator[Batch]:
        batch = None
        try:
            for batch in self._loader:
                yield batch
        except UserError as error:
            # PyTorch puts a worker's whole traceback before the message.
            cause = str(error).rpartition(f"{UserError.__name__}: ")[2]
            raise UserError(cause.strip()) from error
        except Exception:
            # The signal that stops us has ended the workers, but other ranks wait for this step.
            if batch is None or not self.stop_request.signal_number:
                raise
            yield batch

    def _share(self, losses: dict[str, Tensor], start: float, data_time: float) -> None:
        own = torch.stack([loss.detach().float() for loss in losses.values()]).tolist()
        # `tolist` has waited for the GPU, so the clock now covers the whole step.
        report = own, time.perf_counter() - start, data_time, self.stop_request.signal_number
        values, seconds, data_times, signals = zip(*comm.all_gather(report), strict=True)
        self.schedule.advance(max(seconds))
        self.max_iter = self.schedule.total_steps
        self.stop_signal = max(signals)

        means = {name: sum(v[i] for v in values) / len(values) for i, name in enumerate(losses)}
        if broken := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise FloatingPointError(f"{', '.join(broken)} stopped being finite.")
        self.storage.put_scalars(
            total_loss=sum(means.values()), time=max(seconds), data_time=max(data_times), **means
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "iteration": self.schedule.steps - 1,
            "optimizer": self.optimizer.state_dict(),
            "schedule": self.schedule.state_dict(),
            "stopped_early": self.stopped_early,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.schedule.load_state_dict(state["schedule"])
        self.stopped_early = state["stopped_early"] and self.cfg.SOLVER.PATIENCE > 0
