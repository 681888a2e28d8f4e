"""Equation 3: the offset that refines each point, in Table 1's two implementations and in ours.

A refiner maps the dense outputs, S rows and their (S, n, 2) initial points, in cells, to (S, n, 2)
offsets and the :class:`FieldFeatures` that they came from.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..ops import flatten_maps, sample_linear
from .layers import PointLinear, PooledLinear, conv3x3
from .outputs import DenseOutputs


@dataclass
class FieldFeatures:
    """The maps on which a 1×1 convolution gives S point sets a field for each point."""

    cells: Tensor  # (N, C), map after map
    maps: Tensor  # (S, 3), as the ops want
    scale: Tensor | float = 1.0  # (S, 1, 1): these maps' cells in a cell of each set's own level

    def read(self, weight: Tensor, bias: Tensor, points: Tensor) -> Tensor:
        """Sample field i at point i, for the n fields of a (n, D, C) weight: (S, n, D)."""
        field = torch.arange(len(weight), device=points.device).expand(len(points), -1)
        return sample_linear(self.cells, self.maps, points * self.scale, weight, field) + bias


Refinement = tuple[Tensor, FieldFeatures]


class SharedOffsetFields(nn.Module):
    """Section 4.2: each point moves by its own field, sampled where the point is."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels)
        self.predictor = PointLinear(channels, num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> Refinement:
        cells = dense.cells
        hidden = cells.flatten_sparse(lambda level: self.conv(dense.point_features[level]), rows)
        features = FieldFeatures(hidden, cells.maps[rows])
        return features.read(*self.predictor.per_point(), points), features


class FusedOffsetFields(nn.Module):
    """Shared offset fields on the fused map.

    On its own level an object is a few cells across, so a point there can hardly see where the
    contour runs. Offsets stay in that level's cells, and so grow with the object.
    """

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.predictor = PointLinear(channels, num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> Refinement:
        assert dense.fused is not None, "The head has no fusion module."
        cells = dense.cells
        scale = cells.stride[rows, None, None] / cells.strides[0]
        features = FieldFeatures(*flatten_maps(dense.fused, cells.image[rows]), scale)
        return features.read(*self.predictor.per_point(), points), features


class DeformableOffsets(nn.Module):
    """RepPoints' way: a deformable convolution over all n points, at every cell."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = PooledLinear(channels, num_points)
        self.predictor = PointLinear(channels, num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> Refinement:
        cells = dense.cells
        hidden = self.conv(cells.flatten(dense.point_features), cells.maps, dense.pooled_points)
        return self.predictor(hidden[rows]), FieldFeatures(hidden, cells.maps[rows])
