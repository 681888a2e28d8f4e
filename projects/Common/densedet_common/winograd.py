"""3×3 convolution on the CPU by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

cuDNN does this on a GPU by itself; PyTorch's CPU library convolves directly. In float32, the two
results differ by about one part in a million of the output's norm.

B: images   C, K: input and output channels   N: tiles of 4×4 outputs
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import extension  # noqa: F401 (loads the kernels)

# Tiles in one matrix product: enough to fill it, and few enough to stay in the cache.
_RUN_LENGTH = 512


def winograd_pays(x: Tensor, out_channels: int) -> bool:
    """Whether ``x`` has enough channels and tiles to repay the transforms."""
    fewer, more = sorted((x.shape[1], out_channels))
    # Past 256 channels, the transformed filters no longer stay in the cache.
    least_tiles = 32 if more <= 256 else more // 2
    return fewer >= 64 and _count_tiles(x.shape[0], *x.shape[2:]) >= least_tiles


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.conv2d(x, weight, bias, padding=1)`` in float32, with a channels-last result."""
    return _Conv3x3.apply(x.contiguous(memory_format=torch.channels_last), weight, bias)


class _Conv3x3(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, _transform(weight, turned=False).mT, bias)

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _convolve(grad, _transform(weight, turned=True), None) if for_x else None,
            _weight_gradient(grad, x) if for_weight else None,
            _channels_last(grad).flatten(0, 2).sum(0) if for_bias else None,
        )


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    grad, x = _channels_last(grad), _channels_last(x)
    total = x.new_empty(36, grad.shape[3], x.shape[3])
    for first, count in _runs(x):
        tiles = torch.ops.densedet.winograd_input(x, first, count)
        grad_tiles = torch.ops.densedet.winograd_output_backward(grad, first, count)
        total.baddbmm_(grad_tiles.mT, tiles, beta=int(first > 0))
    return torch.ops.densedet.winograd_filters_backward(total).permute(0, 3, 1, 2)


def _convolve(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """``filters`` is (36, C, K)."""
    shape = (len(x), filters.shape[2], *x.shape[2:])
    output = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    x, maps = _channels_last(x), output.permute(0, 2, 3, 1)
    for first, count in _runs(x):
        tiles = torch.ops.densedet.winograd_input(x, first, count)
        torch.ops.densedet.winograd_output(torch.bmm(tiles, filters), bias, maps, first)
    return output


def _transform(weight: Tensor, turned: bool) -> Tensor:
    """(K, C, 3, 3) -> (36, K, C)."""
    return torch.ops.densedet.winograd_filters(weight.permute(0, 2, 3, 1), turned)


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def _count_tiles(batch: int, height: int, width: int) -> int:
    return batch * ((height + 3) // 4) * ((width + 3) // 4)


def _runs(maps: Tensor) -> Iterator[tuple[int, int]]:
    """The first tile and the length of each of several nearly equal runs."""
    tiles = _count_tiles(*maps.shape[:3])
    runs = 1 + tiles // _RUN_LENGTH
    for run in range(runs):
        first = run * tiles // runs
        yield first, (run + 1) * tiles // runs - first
