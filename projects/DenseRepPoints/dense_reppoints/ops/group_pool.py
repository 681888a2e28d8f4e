"""Group pooling (section 4.2): bilinear sampling fused with each group's maximum."""

from typing import Any

import torch
from torch import Size, Tensor
from torch.utils.flop_counter import register_flop_formula

from densedet_common import require_determinism

from ._checks import check_device, check_point_sets, check_shape, real_dtype

# The kernels note each maximum's point in 16 bits.
_MAX_POINTS = 2**15 - 1


def group_pool(features: Tensor, points: Tensor, num_groups: int) -> Tensor:
    """Sample ``features`` at each set's points, and keep each channel's maximum in each group.

    A group is ``n // num_groups`` consecutive points; the last also takes the remainder.

    Args:
        features: (B, C, H, W). Channels-last saves a copy.
        points: (B, L, n, 2) as (x, y) in cells. Cell centres are on integers, and points outside
            the map are clamped to it.
        num_groups: from 1 to n.

    Returns:
        (B, L, num_groups, C), of the features' type.
    """
    check_shape("features", features, "B", "C", "H", "W")
    batch, _, height, width = features.shape
    check_shape("points", points, batch, "L", "n", 2)
    if height == 0 or width == 0:
        raise ValueError(f"Cannot sample a map of {height}×{width} cells.")
    image = torch.arange(batch, device=features.device).repeat_interleave(points.shape[1])
    pooled = ragged_group_pool(*flatten_maps(features, image), points.flatten(0, 1), num_groups)
    return pooled.view(*points.shape[:2], *pooled.shape[1:])


def flatten_maps(maps: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """The ops' ``cells`` and ``maps`` for sets that read ``maps[index]`` of (N, C, H, W) maps."""
    height, width = maps.shape[2:]
    sizes = [torch.full_like(index, height), torch.full_like(index, width)]
    cells = maps.permute(0, 2, 3, 1).flatten(0, 2)
    return cells, torch.stack([index * (height * width), *sizes], 1)


def ragged_group_pool(cells: Tensor, maps: Tensor, points: Tensor, num_groups: int) -> Tensor:
    """:func:`group_pool` on maps of any sizes, such as all levels of all images at once.

    Args:
        cells: (T, C), the maps' cells, map after map and row after row.
        maps: (S, 3) int64: the first cell, the height and the width of the map that each set reads.
        points: (S, n, 2).
        num_groups: from 1 to n.

    Returns:
        (S, num_groups, C).
    """
    check_point_sets(cells, maps, points)
    check_device(cells, maps, points)
    num_points = points.shape[1]
    if not 1 <= num_groups <= num_points:
        raise ValueError(f"Cannot split {num_points} points into {num_groups} groups.")
    if num_points > _MAX_POINTS:
        raise ValueError(f"A set may have at most {_MAX_POINTS} points, not {num_points}.")
    points = points.to(real_dtype(cells, points))
    return torch.ops.densedet.group_pool(cells, maps, points, num_groups)[0]


@torch.library.register_fake("densedet::group_pool")
def _fake(cells: Tensor, maps: Tensor, points: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    sets, channels = points.shape[0], cells.shape[1]
    contested = 0 if groups == points.shape[1] else channels
    winners = cells.new_empty(sets, groups, contested, dtype=torch.int16)
    return cells.new_empty(sets, groups, channels), winners


@torch.library.register_fake("densedet::group_pool_backward")
def _fake_backward(
    grad: Tensor, cells: Tensor, maps: Tensor, points: Tensor, winners: Tensor
) -> tuple[Tensor, Tensor]:
    return points.new_empty(cells.shape), points.new_empty(points.shape)


@register_flop_formula(torch.ops.densedet.group_pool)
def _flops(cells: Size, maps: Size, points: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * 4 * points[0] * points[1] * cells[1]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.set_materialize_grads(False)  # or autograd fills a gradient for the winners with zeros


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return None, None, None, None
    require_determinism("group_pool's backward pass", grad)
    grad_cells, grad_points = torch.ops.densedet.group_pool_backward(grad, *ctx.saved_tensors)
    return grad_cells.to(grad.dtype), None, grad_points, None


torch.library.register_autograd("densedet::group_pool", _backward, setup_context=_save)
