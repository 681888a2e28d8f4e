"""What the head computes at every cell, and what it computes at the cells that are read."""

from dataclasses import dataclass

from torch import Tensor

from .cells import Cells


@dataclass
class DenseOutputs:
    cells: Cells
    features: dict[str, Tensor]  # all that the backbone gives
    pyramid: list[Tensor]  # of those, (B, C, H, W) for each level
    point_features: list[Tensor]  # the same after the point tower
    fused: Tensor | None  # (B, C, H, W) from all levels, at the finest one's size
    initial_features: Tensor  # (T, C), one linear layer before the initial points
    pooled_points: Tensor  # (T, m, 2) in cells: the initial points that classification reads
    class_logits: Tensor  # (T, classes)
    # Whether the weights expect the coordinates of the authors' code; see RPSeg.
    authors_geometry: bool


@dataclass
class PointSets:
    """The point sets of S cells, in pixels."""

    initial: Tensor  # (S, n, 2)
    refined: Tensor  # (S, n, 2)
    attribute_logits: Tensor | None = None  # (S, n)
    # (S, n, 2): the attributes say whether these positions are on the object.
    attribute_points: Tensor | None = None
