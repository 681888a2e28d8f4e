"""The hook that validates during a run, keeps the best model, and stops early."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import nn

from ..data import Mapper, get_records, match_classes
from ..evaluation import evaluate
from .datasets import TrainingData
from .reporting import Reporting
from .saving import Saving

logger = logging.getLogger(__name__)

_LOSS_IMAGES = 32
# Validation by the clock comes at most twenty times in a run, and not just before the final one.
_SMALLEST_GAP = 0.05
_TASK_NAMES = {"bbox": "box", "segm": "mask"}


def score_of(results: dict[str, Any]) -> float | None:
    """What the best model is chosen by: mask AP, or box AP without masks."""
    return results.get("segm", results.get("bbox", {})).get("AP")


class Validation(HookBase):
    """Measures AP and loss on ``DATASETS.TEST[0]``, every ``EVAL_PERIOD`` steps or by the clock."""

    def __init__(
        self, cfg: CfgNode, data: TrainingData, saving: Saving, reporting: Reporting
    ) -> None:
        self._cfg = cfg
        self._saving = saving
        self._reporting = reporting
        self._name = cfg.DATASETS.TEST[0]
        records = get_records(match_classes(self._name, data.train.class_names))
        self._loss_records = random.Random(0).sample(records, min(_LOSS_IMAGES, len(records)))
        num_sampled = min(cfg.TEST.TRAIN_IMAGES, data.train.num_images)
        self._num_images = len(records) + len(self._loss_records) + num_sampled
        self._state: dict[str, Any] = {"seconds": 0.0, "progress": 0.0, "cost": 0.0, "in_vain": 0}

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.finished or trainer.stop_signal or not self._is_due():
            return
        self._saving.save_progress()
        start = perf_counter()
        with trainer.stop_request.at_once():
            results = evaluate(self._cfg, trainer.model, self._name, quick=True)
            logger.info("Step %d: %s.", trainer.schedule.steps, self.record(results))
        self._state.update(
            seconds=trainer.schedule.seconds,
            progress=trainer.schedule.progress,
            cost=max(comm.all_gather(perf_counter() - start)),
        )
        self._keep_if_best(results)

    def record(self, results: dict[str, Any]) -> str:
        """Log the results with the loss and the training set's AP, and return them in a line."""
        cfg, trainer = self._cfg, self.trainer
        scalars = {**_scalars(results), "validation_loss": self._loss()}
        line = f"validation loss {scalars['validation_loss']:.3f}, {_phrase(results)}"
        if count := cfg.TEST.TRAIN_IMAGES:
            name = cfg.DATASETS.TRAIN[0]
            on_training = evaluate(cfg, trainer.model, name, quick=True, max_images=count)
            scalars |= _scalars(on_training, "train/")
            line += f"; on training images {_phrase(on_training)}"
        self._reporting.write_now(scalars)
        return line

    def _is_due(self) -> bool:
        test, schedule, last = self._cfg.TEST, self.trainer.schedule, self._state
        if test.EVAL_PERIOD > 0:
            return schedule.steps % test.EVAL_PERIOD == 0
        # Until it has been timed: an image takes about half as long as in training.
        trained_images = schedule.steps * self._cfg.SOLVER.IMS_PER_BATCH
        cost = last["cost"] or 0.5 * self._num_images * schedule.seconds / trained_images
        is_affordable = (schedule.seconds - last["seconds"]) * test.TIME_SHARE >= cost
        is_apart = last["progress"] + _SMALLEST_GAP <= schedule.progress <= 1 - _SMALLEST_GAP
        return is_affordable and is_apart

    def _keep_if_best(self, results: dict[str, Any]) -> None:
        score, best = score_of(results) or 0.0, self._saving.best_score
        self._saving.score_threshold = results["score_threshold"]
        if best is None or score > best:
            self._saving.save_best(score)
            self._state["in_vain"] = 0
            return
        self._state["in_vain"] += 1
        if 0 < self._cfg.SOLVER.PATIENCE <= self._state["in_vain"]:
            logger.info("Stopping early: no better AP in %d validations.", self._state["in_vain"])
            self.trainer.stopped_early = True

    @torch.no_grad()
    def _loss(self) -> float:
        """The mean training loss on a fixed sample, without any effect on the run.

        Every rank takes the whole sample, since a model may talk to the other ranks in each call.
        """
        model, mapper = self.trainer.model, Mapper(self._cfg, False)
        norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        total = 0.0
        # R-CNNs write statistics to the current storage.
        with _own_random_numbers(next(model.parameters()).device), EventStorage():
            nn.ModuleList(norms).eval()
            for record in self._loss_records:
                with self.trainer.precision():
                    total += float(sum(model([mapper(record)]).values()))
            nn.ModuleList(norms).train()
        return total / len(self._loss_records)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The run may have been given another length since.
        self._state = {**state, "progress": 0.0}


@contextmanager
def _own_random_numbers(device: torch.device) -> Iterator[None]:
    """The same draws of boxes and target points each time, and none taken from training's."""
    numpy_state = np.random.get_state()  # detectron2's augmentations draw from NumPy
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        yield
    np.random.set_state(numpy_state)


def _scalars(results: dict[str, Any], prefix: str = "") -> dict[str, float]:
    return {
        f"{prefix}{task}/{metric}": value
        for task in _TASK_NAMES
        for metric, value in results.get(task, {}).items()
        if value is not None
    }


def _phrase(results: dict[str, Any]) -> str:
    tasks = [(name, results[task]["AP"]) for task, name in _TASK_NAMES.items() if task in results]
    return ", ".join(f"{name} AP {value or 0:.1f}" for name, value in tasks)
