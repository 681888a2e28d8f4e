"""Equation 3: the offset that refines each point, in Table 1's two implementations.

A refiner maps the dense outputs, S rows and their (S, n, 2) initial points, in cells, to (S, n, 2)
offsets and the (T, C) features that they came from.
"""

import torch
from torch import Tensor, nn

from ..ops import sample_linear
from .layers import PointLinear, PooledLinear, conv3x3
from .outputs import DenseOutputs


def read_own_fields(
    weight: Tensor, bias: Tensor, cells: Tensor, maps: Tensor, points: Tensor
) -> Tensor:
    """Sample field i at point i, for the n fields of a (n, D, C) weight: (S, n, D)."""
    field = torch.arange(len(weight), device=points.device).expand(len(points), -1)
    return sample_linear(cells, maps, points, weight, field) + bias


class SharedOffsetFields(nn.Module):
    """Section 4.2: each point moves by its own field, sampled where the point is."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels)
        self.predictor = PointLinear(channels, num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        cells = dense.cells
        features = cells.flatten_sparse(lambda level: self.conv(dense.point_features[level]), rows)
        weight, bias = self.predictor.per_point()
        return read_own_fields(weight, bias, features, cells.maps[rows], points), features


class DeformableOffsets(nn.Module):
    """RepPoints' way: a deformable convolution over all n points, at every cell."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = PooledLinear(channels, num_points)
        self.predictor = PointLinear(channels, num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        cells = dense.cells
        features = self.conv(cells.flatten(dense.point_features), cells.maps, dense.pooled_points)
        return self.predictor(features[rows]), features
