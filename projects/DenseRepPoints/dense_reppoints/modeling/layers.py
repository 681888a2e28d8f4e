"""The layers that RPSeg's modules are made of, initialised as the authors' are."""

from contextlib import AbstractContextManager, nullcontext

import torch
from detectron2.layers import Conv2d, get_norm
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops import ragged_group_pool

_INITIAL_STD = 0.01
# Without gradients, dense work goes in slices of about this many numbers, which bounds its memory.
SLICE_SIZE = 1 << 22


def conv3x3(channels: int, *, norm: str = "", relu: bool = True) -> Conv2d:
    conv = Conv2d(
        channels,
        channels,
        kernel_size=3,
        padding=1,
        bias=not norm,
        norm=get_norm(norm, channels),
        activation=F.relu_ if relu else None,
    )
    _initialize(conv)
    return conv


def tower(channels: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(conv3x3(channels, norm="GN") for _ in range(depth)))


def linear(in_channels: int, out_channels: int) -> nn.Linear:
    """A 1×1 convolution on flattened cells."""
    layer = nn.Linear(in_channels, out_channels)
    _initialize(layer)
    return layer


def upsample(maps: Tensor, factor: float, like: Tensor) -> Tensor:
    larger = F.interpolate(maps, scale_factor=factor, mode="bilinear", align_corners=False)
    return larger[:, :, : like.shape[2], : like.shape[3]]


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """Suspends autocast, whose bfloat16 would round coordinates to whole cells."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


class PyramidFusion(nn.Module):
    """One map for objects of all sizes: a tower on the sum of the levels, at the finest's size."""

    def __init__(self, channels: int, num_convs: int) -> None:
        super().__init__()
        self.tower = tower(channels, num_convs)

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        fused = pyramid[-1]
        for finer in reversed(pyramid[:-1]):
            fused = finer + upsample(fused, 2, finer)
        return self.tower(fused)


class PointLinear(nn.Linear):
    """A linear layer with an x and a y for each point."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__(channels, 2 * num_points)
        _initialize(self)

    def per_point(self) -> tuple[Tensor, Tensor]:
        """The (n, 2, C) weight and the (n, 2) bias."""
        return self.weight.unflatten(0, (-1, 2)), self.bias.view(-1, 2)

    def forward(self, x: Tensor, subset: Tensor | slice = slice(None)) -> Tensor:
        """(S, C) -> (S, m, 2) for m of the points, in the weights' precision under autocast too."""
        weight, bias = (tensor[subset].flatten(0, 1) for tensor in self.per_point())
        with full_precision(x.device):
            return F.linear(x.to(weight.dtype), weight, bias).unflatten(1, (-1, 2))


class PooledLinear(nn.Linear):
    """Group pooling, a 1×1 convolution over the groups' features, and a ReLU.

    With a group for each point, this is a deformable convolution.
    """

    def __init__(self, channels: int, num_groups: int) -> None:
        super().__init__(num_groups * channels, channels)
        self.num_groups = num_groups
        _initialize(self)

    def forward(self, cells: Tensor, maps: Tensor, points: Tensor) -> Tensor:  # type: ignore[override]
        """(T, C), (S, 3), (S, n, 2) -> (S, C)."""
        sliced = cells.is_cpu and not torch.is_grad_enabled()
        step = 1 + (SLICE_SIZE // self.in_features if sliced else len(points))
        outputs = []
        for some_maps, some_points in zip(maps.split(step), points.split(step), strict=True):
            pooled = ragged_group_pool(cells, some_maps, some_points, self.num_groups)
            outputs.append(F.linear(pooled.flatten(1), self.weight, self.bias))
        return torch.cat(outputs).relu_()


def _initialize(layer: nn.Conv2d | nn.Linear) -> None:
    nn.init.normal_(layer.weight, std=_INITIAL_STD)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
