"""detectron2's loaders, over our mapper."""

from collections.abc import Iterable
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from torch.utils.data import DataLoader

from densedet.errors import UserError

from .catalog import check_images
from .mapper import Mapper
from .summary import as_names, get_records


def build_train_loader(cfg: CfgNode) -> Iterable[list[dict[str, Any]]]:
    """Endless batches of ``DATASETS.TRAIN``, this rank's share of ``SOLVER.IMS_PER_BATCH`` each."""
    names = as_names(cfg.DATASETS.TRAIN)
    check_images(names)
    records = [record for name in names for record in get_records(name)]
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        records = [
            r for r in records if not all(a.get("iscrowd") for a in r.get("annotations", ()))
        ]
    if not records:
        raise UserError(f"DATASETS.TRAIN {tuple(names)} has no images to train on.")
    return build_detection_train_loader(cfg, dataset=records, mapper=Mapper(cfg))


def build_test_loader(cfg: CfgNode, name: str, with_labels: bool = False) -> DataLoader:
    """This rank's images of a data set, one a batch, resized as ``DefaultPredictor`` does.

    Args:
        with_labels: add "instances" at that size, for a validation loss.
    """
    check_images(name)
    return build_detection_test_loader(
        get_records(name),
        mapper=Mapper(cfg, False, with_labels),
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )
