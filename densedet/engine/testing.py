"""The full evaluation of a model: at the end of a run, or by itself as ``--eval-only``."""

import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ..checkpoint import Description, StrPath, load_model, read_description
from ..config import own_copy, suggest, suggest_learned
from ..errors import UserError
from ..evaluation import evaluate, format_results
from .datasets import prepare_evaluation_data
from .derive import derive_detection_limit
from .distributed import on_main
from .progress import logging_to
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


def evaluate_weights(config: CfgNode | StrPath) -> dict[str, Any]:
    """Evaluate ``MODEL.WEIGHTS`` on ``DATASETS.TEST`` or ``PATH``, as ``--eval-only`` does.

    The files go to ``OUTPUT_DIR``, or to ``OUTPUT_DIR/evaluation`` if a run's results are there.
    """
    cfg = own_copy(config)
    if not cfg.MODEL.WEIGHTS:
        raise UserError("There is nothing to evaluate. Set MODEL.WEIGHTS to a trained checkpoint.")
    description = read_description(cfg.MODEL.WEIGHTS)
    folder = RunFolder(cfg.OUTPUT_DIR)
    if on_main(folder.metrics.exists):
        folder = RunFolder(folder.path / "evaluation")
    folder.create()
    with logging_to(folder.path):
        model = _load_described(cfg, description) if description else _load_undescribed(cfg)
        results = evaluate_datasets(cfg, model, folder.path / "inference")
        show_results(results)
        on_main(lambda: folder.write_results(results))
        logger.info("The results are in %s.", folder.results)
    return results


def evaluate_datasets(cfg: CfgNode, model: nn.Module, folder: Path | None = None) -> dict[str, Any]:
    """The results on ``DATASETS.TEST[0]``, with the other sets' under ``"other_datasets"``."""
    if not cfg.DATASETS.TEST:
        return {}
    first, *others = cfg.DATASETS.TEST
    results = evaluate(cfg, model, first, output_dir=folder)
    for number, name in enumerate(others, start=1):
        own = evaluate(cfg, model, name, output_dir=folder and folder / str(number))
        results.setdefault("other_datasets", {})[name] = own
    return results


def show_results(results: dict[str, Any]) -> None:
    if results.keys() - {"best"}:
        logger.info("\n%s\n", format_results(results))
    for name, own in results.get("other_datasets", {}).items():
        logger.info("On %s:\n%s\n", name, format_results(own))


def _load_described(cfg: CfgNode, description: Description) -> nn.Module:
    suggest_learned(cfg, description)
    derive_detection_limit(cfg, prepare_evaluation_data(cfg, description))
    return load_model(cfg)


def _load_undescribed(cfg: CfgNode) -> nn.Module:
    """Another trainer's model has the classes of the config's training set, or else the data's."""
    data = prepare_evaluation_data(cfg, None)
    derive_detection_limit(cfg, data)
    try:
        return load_model(cfg)
    except UserError:
        if len(data[0].class_names) == cfg.MODEL.ROI_HEADS.NUM_CLASSES:
            raise
    suggest(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": len(data[0].class_names)})
    return load_model(cfg)
