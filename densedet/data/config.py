"""The config keys that say how a data set is read."""

from __future__ import annotations

from dataclasses import dataclass

from detectron2.config import CfgNode

from densedet.errors import UserError


@dataclass(frozen=True)
class DataOptions:
    """The keys of :func:`add_data_config`, for use without a config."""

    crowds: str = "auto"
    val_fraction: float = 0.2
    split_seed: int = 0

    def __post_init__(self) -> None:
        if self.crowds not in ("auto", "objects", "ignore"):
            raise UserError(f"DATASETS.CROWDS is {self.crowds!r}; use auto, objects or ignore.")
        if not 0 < self.val_fraction < 1:
            raise UserError(f"DATASETS.VAL_FRACTION is {self.val_fraction}; it must be in (0, 1).")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> DataOptions:
        return cls(cfg.DATASETS.CROWDS, cfg.DATASETS.VAL_FRACTION, cfg.DATASETS.SPLIT_SEED)


def add_data_config(cfg: CfgNode) -> None:
    # What `iscrowd: 1` means: "objects" to train on, as in CVAT's exports; regions to "ignore",
    # as in COCO; or "auto" to tell from the data.
    cfg.DATASETS.CROWDS = DataOptions.crowds
    # The share of the images that is held out when the data has no validation split.
    cfg.DATASETS.VAL_FRACTION = DataOptions.val_fraction
    # Apart from SEED, so that runs with different seeds are validated on the same images.
    cfg.DATASETS.SPLIT_SEED = DataOptions.split_seed
    # Images without objects teach the background.
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
