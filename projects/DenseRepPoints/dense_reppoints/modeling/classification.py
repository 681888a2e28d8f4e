"""The class branch: group pooling at the initial points (section 4.2)."""

import math

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops import flatten_maps, ragged_group_pool
from .cells import Cells
from .layers import PooledLinear, linear, tower

_PRIOR_PROBABILITY = 0.01


def pooled_indices(num_points: int, num_groups: int, points_per_group: int) -> Tensor:
    """Which points are pooled: evenly spaced ones of each group, from its first, or all for 0."""
    if not 1 <= num_groups <= num_points or points_per_group < 0:
        raise ValueError(
            f"Cannot pool {points_per_group} points in each of {num_groups} groups of a set of "
            f"{num_points}: see MODEL.RPSEG.POINTS_PER_GROUP, NUM_GROUPS and NUM_POINTS."
        )
    size = num_points // num_groups
    # One point a group stays one even when the last group takes a remainder.
    if points_per_group == 0 or points_per_group >= max(size, 2):
        return torch.arange(num_points)
    within = torch.arange(points_per_group) * size // points_per_group
    return (torch.arange(num_groups)[:, None] * size + within).flatten()


class ClassContext(nn.Module):
    """Class logits straight from a bottom-up feature.

    An ImageNet network's last stage already separates most classes linearly. A short run learns
    that one layer long before it can pass the same knowledge through a new pyramid and tower.
    """

    def __init__(self, in_feature: str, shape: ShapeSpec, num_classes: int) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.stride = shape.stride
        self.predictor = nn.Conv2d(shape.channels, num_classes, kernel_size=1, bias=False)
        nn.init.zeros_(self.predictor.weight)

    def forward(self, features: dict[str, Tensor], cells: Cells) -> Tensor:
        logits = self.predictor(features[self.in_feature])
        # On CUDA, torch 2.10's padded pooling misplaces the gradient of channels-last maps.
        logits = logits.clone(memory_format=torch.contiguous_format)
        logits = F.avg_pool2d(logits, 3, stride=1, padding=1, count_include_pad=False)
        centres = cells.xy * (cells.stride[:, None] / self.stride)
        return ragged_group_pool(*flatten_maps(logits, cells.image), centres[:, None], 1)[:, 0]


class PointClassifier(nn.Module):
    def __init__(self, channels: int, num_convs: int, num_groups: int, num_classes: int) -> None:
        super().__init__()
        self.tower = tower(channels, num_convs)
        self.pool = PooledLinear(channels, num_groups)
        self.predictor = linear(channels, num_classes)
        nn.init.constant_(self.predictor.bias, -math.log(1 / _PRIOR_PROBABILITY - 1))

    def forward(self, pyramid: list[Tensor], cells: Cells, points: Tensor) -> Tensor:
        """(T, m, 2) points in cells -> (T, classes) logits."""
        features = cells.flatten([self.tower(level) for level in pyramid])
        return self.predictor(self.pool(features, cells.maps, points))
