"""Equation 3: the offset that refines each point, in Table 1's two implementations.

A refiner maps the dense outputs, S rows and their (S, n, 2) initial points, in cells, to (S, n, 2)
offsets and the (T, C) features that they came from.
"""

import torch
from torch import Tensor, nn

from ..ops import sample_linear
from .layers import PooledLinear, conv3x3, exact_linear, linear
from .outputs import DenseOutputs


def read_own_fields(layer: nn.Linear, cells: Tensor, maps: Tensor, points: Tensor) -> Tensor:
    """Split ``layer``'s output into n fields, and sample field i at point i: (S, n, D)."""
    num_points = points.shape[1]
    field = torch.arange(num_points, device=points.device).expand(len(points), -1)
    weight = layer.weight.view(num_points, -1, layer.in_features)
    return sample_linear(cells, maps, points, weight, field) + layer.bias.view(num_points, -1)


class SharedOffsetFields(nn.Module):
    """Section 4.2: each point moves by its own field, sampled where the point is."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels)
        self.predictor = linear(channels, 2 * num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        cells = dense.cells
        features = cells.flatten_sparse(lambda level: self.conv(dense.point_features[level]), rows)
        return read_own_fields(self.predictor, features, cells.maps[rows], points), features


class DeformableOffsets(nn.Module):
    """RepPoints' way: a deformable convolution over all n points, at every cell."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.conv = PooledLinear(channels, num_points)
        self.predictor = linear(channels, 2 * num_points)

    def forward(self, dense: DenseOutputs, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        cells = dense.cells
        features = self.conv(cells.flatten(dense.point_features), cells.maps, dense.pooled_points)
        offsets = exact_linear(features[rows], self.predictor.weight, self.predictor.bias)
        return offsets.view_as(points), features
