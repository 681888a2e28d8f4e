"""The hook that writes a run's checkpoints."""

import logging
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase

from ..checkpoint import Description, flatten, read_checkpoint, write_checkpoint
from ..config import is_explicit
from .datasets import TrainingData
from .distributed import on_main
from .run_folder import RunFolder

logger = logging.getLogger(__name__)

# A kill costs a young run this many seconds at most, and an older one a tenth of its time.
_SHORTEST_PAUSE = 30


class Saving(HookBase):
    """Saves every ``CHECKPOINT_PERIOD`` steps, by the clock, and when a signal comes.

    Every rank must call its methods, although rank 0 alone writes.

    Attributes:
        score_threshold: that of the latest validation, which goes into the next checkpoints.
        best_score: the AP of ``model_best.pth``, or None.
    """

    def __init__(self, folder: RunFolder, data: TrainingData) -> None:
        self._folder = folder
        self._data = data
        self._saved_steps = 0
        self._saved_seconds = 0.0
        self.score_threshold: float | None = None
        # From the file itself, which may be newer than the checkpoint that the run resumes from.
        self.best_score: float | None = on_main(
            lambda: (
                read_checkpoint(folder.best, lazy=True)["score"] if folder.best.exists() else None
            )
        )

    def before_train(self) -> None:
        self._saved_steps = self.trainer.schedule.steps
        self._saved_seconds = self.trainer.schedule.seconds

    def after_step(self) -> None:
        solver, schedule = self.trainer.cfg.SOLVER, self.trainer.schedule
        by_steps = solver.CHECKPOINT_PERIOD > 0 and schedule.steps % solver.CHECKPOINT_PERIOD == 0
        pause = min(max(schedule.seconds / 10, _SHORTEST_PAUSE), solver.CHECKPOINT_MINUTES * 60)
        by_time = 0 < pause <= schedule.seconds - self._saved_seconds
        if (by_steps or by_time or self.trainer.stop_signal) and not self.trainer.finished:
            self.save_progress()

    def save_progress(self) -> None:
        if self.trainer.schedule.steps > self._saved_steps:
            self._save(self._folder.numbered(self.trainer.schedule.steps))

    def save_final(self) -> None:
        self._save(self._folder.final)

    def save_best(self, score: float | None) -> None:
        """Save the weights alone, and leave ``last_checkpoint`` as it is."""
        trainer = self.trainer
        extra = {"iteration": trainer.schedule.steps - 1, "score": score}
        weights, description = trainer.model.state_dict(), self._description()
        on_main(lambda: write_checkpoint(self._folder.best, weights, description, **extra))
        self.best_score = score

    def _save(self, path: Path) -> None:
        trainer = self.trainer
        trainer.require_finite_weights()
        training = {
            **trainer.state_dict(),
            "fingerprints": self._data.fingerprints,
            "explicit": [key for key in flatten(trainer.cfg) if is_explicit(trainer.cfg, key)],
        }
        extra = {"iteration": training["iteration"], "training": training}
        weights, description = trainer.model.state_dict(), self._description()
        on_main(lambda: self._folder.save(path, weights, description, **extra))
        self._saved_steps, self._saved_seconds = trainer.schedule.steps, trainer.schedule.seconds
        logger.debug("Saved %s.", path)

    def _description(self) -> Description:
        train = self._data.train
        classes = train.class_names, train.category_ids
        return Description.of(self.trainer.cfg, *classes, self.score_threshold, train.fingerprint)

    def state_dict(self) -> dict[str, Any]:
        return {"score_threshold": self.score_threshold}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.score_threshold = state["score_threshold"]
