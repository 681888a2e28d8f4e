"""Decides whether a run may start in its folder, or go on from what is there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import Description, describe, read_checkpoint
from ..config import inherited_values, is_explicit, merge, suggest
from ..errors import UserError
from .datasets import TrainingData
from .run_folder import RunFolder

# Besides the model: the optimiser's state and the step count mean nothing once these change.
_FIXED = ("INPUT.FORMAT", "SOLVER.OPTIMIZER", "SOLVER.IMS_PER_BATCH")
_FREE = ("MODEL.WEIGHTS", "MODEL.DEVICE", "_TEST", "_TOPK_TRAIN")
# Values that would be derived anew, although the user had chosen them at the start.
_STAY_EXPLICIT = (
    "INPUT.",
    "TEST.",
    "MODEL.RPN.",
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE",
    "SOLVER.AMP.ENABLED",
)
_ADVICE = (
    "Undo that, or start a new run in another OUTPUT_DIR, with this checkpoint as MODEL.WEIGHTS."
)


@dataclass(frozen=True)
class SavedRun:
    """The checkpoint that a run goes on from."""

    path: Path
    description: Description
    weights: dict[str, Any]
    training: dict[str, Any]

    def restore_settings(self, cfg: CfgNode) -> None:
        """Take over the data, the schedule and all else but the model, unless chosen anew."""
        values = inherited_values(cfg, self.description)
        suggest(cfg, {key: value for key, value in values.items() if not key.startswith("MODEL.")})
        chosen = values.keys() & self.training.get("explicit", ())
        kept = [key for key in chosen if key.startswith(_STAY_EXPLICIT)]
        if not any(is_explicit(cfg, key) for key in ("DATASETS.PATH", "DATASETS.VAL_PATH")):
            kept += chosen & {"DATASETS.TEST"}
        merge(cfg, {key: values[key] for key in kept if not is_explicit(cfg, key)})

    def require_same_data(self, data: TrainingData) -> None:
        before, now = self.description.class_names, data.train.class_names
        if before != now:
            raise self._refusal(f"the classes have changed from {before} to {now}")
        before, now = self.training["fingerprints"], data.fingerprints
        if before != now:
            split = "training" if before[0] != now[0] else "validation"
            raise self._refusal(f"the {split} data has changed (its images or its labels)")

    def require_same_model(self, cfg: CfgNode) -> None:
        if changes := self.description.changes(cfg, _is_fixed):
            raise self._refusal(changes)

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"Cannot resume from {self.path}: {cause}. {_ADVICE}")


def claim_folder(folder: RunFolder, resume: bool) -> SavedRun | None:
    """Lock the folder, and return the run in it, if there is one to resume."""
    folder.lock()
    if not folder.holds_run():
        return None
    if not resume:
        raise UserError(
            f"{folder.path} holds an earlier run. Add --resume to go on with it, or choose "
            "another OUTPUT_DIR."
        )
    path = folder.last_checkpoint()
    checkpoint = read_checkpoint(path) if path else {}
    description = describe(checkpoint)
    if path is None or description is None or "training" not in checkpoint:
        raise UserError(
            f"Cannot resume in {folder.path}: its checkpoints hold no state of densedet's trainer. "
            "Start a new run in another OUTPUT_DIR, with one of them as MODEL.WEIGHTS."
        )
    return SavedRun(path, description, checkpoint["model"], checkpoint["training"])


def _is_fixed(key: str) -> bool:
    return key in _FIXED or (key.startswith("MODEL.") and not key.endswith(_FREE))
