"""Registers and checks the data of a run, given as paths or as catalog names."""

import logging
import os
from dataclasses import dataclass

from detectron2.config import CfgNode

from ..checkpoint import Description, flatten
from ..config import is_explicit, lookup, suggest
from ..data import (
    DataOptions,
    Splits,
    Summary,
    check_images,
    register_splits,
    register_validation,
    summarize,
)
from ..errors import UserError

logger = logging.getLogger(__name__)

_VALIDATION_KEYS = ("DATASETS.VAL_PATH", "DATASETS.PATH", "DATASETS.TEST")


@dataclass(frozen=True)
class TrainingData:
    """Summaries of ``DATASETS.TRAIN`` and of each ``DATASETS.TEST``, and the splits of a path."""

    train: Summary
    validation: list[Summary]
    splits: Splits | None

    @property
    def fingerprints(self) -> list[str]:
        """Of the training set, and of the validation set that chooses the best model."""
        return [summary.fingerprint for summary in (self.train, *self.validation[:1])]


def prepare_training_data(cfg: CfgNode) -> TrainingData:
    """Point ``DATASETS.TRAIN`` and ``DATASETS.TEST`` at checked data sets."""
    datasets, options, splits = cfg.DATASETS, DataOptions.from_config(cfg), None
    if is_explicit(cfg, "DATASETS.TRAIN") and not is_explicit(cfg, "DATASETS.PATH"):
        suggest(cfg, {"DATASETS.PATH": "", "DATASETS.VAL_PATH": ""})
    if datasets.PATH:
        splits = register_splits(datasets.PATH, datasets.VAL_PATH or None, options=options)
        _adopt(cfg, splits)
    if not datasets.TRAIN:
        raise UserError("There is no data to train on. Give --data PATH, or set DATASETS.TRAIN.")
    train = summarize(datasets.TRAIN)
    if not train.num_objects:
        raise UserError(f"The training data, {', '.join(datasets.TRAIN)}, has no objects.")
    logger.info("Training data: %s.", train.describe())
    check_images(datasets.TRAIN)
    if datasets.VAL_PATH and not datasets.PATH:
        _adopt(cfg, register_validation(datasets.VAL_PATH, train.class_names, options=options))
    return TrainingData(train, _summarize_validation(cfg), splits)


def prepare_evaluation_data(cfg: CfgNode, model: Description | None) -> list[Summary]:
    """Point ``DATASETS.TEST`` at checked data sets, for a model that has this description."""
    stated = [key for key in _VALIDATION_KEYS if lookup(cfg, key)]
    # The user's choice goes before what a checkpoint was validated on.
    key = max(stated, key=lambda key: is_explicit(cfg, key), default="DATASETS.TEST")
    if key != "DATASETS.TEST":
        splits = register_validation(
            lookup(cfg, key),
            trained_on=model.trained_on if model else None,
            split_before=key == "DATASETS.PATH" and _was_split(cfg.DATASETS.PATH, model),
            options=DataOptions.from_config(cfg),
        )
        _adopt(cfg, splits)
    if not cfg.DATASETS.TEST:
        raise UserError("There is no data to evaluate on. Give --data PATH, or set DATASETS.TEST.")
    return _summarize_validation(cfg)


def _was_split(path: str, model: Description | None) -> bool:
    """Whether the model's training took its validation images from this path too."""
    config = flatten(model.config) if model else {}
    return config.get("DATASETS.PATH") == _absolute(path) and not config.get("DATASETS.VAL_PATH")


def _absolute(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))


def _adopt(cfg: CfgNode, splits: Splits) -> None:
    for note in splits.notes:
        logger.info("%s", note)
    suggest(
        cfg, {"DATASETS.TEST": splits.val, "DATASETS.TRAIN": splits.train or cfg.DATASETS.TRAIN}
    )
    # A later --resume or --eval-only may start in another folder.
    for key in ("PATH", "VAL_PATH"):
        cfg.DATASETS[key] = _absolute(cfg.DATASETS[key])


def _summarize_validation(cfg: CfgNode) -> list[Summary]:
    summaries = [summarize(name) for name in cfg.DATASETS.TEST]
    check_images(cfg.DATASETS.TEST)
    for summary in summaries:
        logger.info("Validation data: %s.", summary.describe())
    return summaries
