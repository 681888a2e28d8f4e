"""Reads the fields of a 1×1 convolution at a few points without computing the fields."""

from typing import Any

import torch
from torch import Size, Tensor
from torch.utils.flop_counter import register_flop_formula

from densedet_common import require_determinism

from ._checks import check_device, check_point_sets, check_shape, real_dtype


def sample_linear(
    cells: Tensor, maps: Tensor, points: Tensor, weight: Tensor, field: Tensor
) -> Tensor:
    """The sparse form of a 1×1 convolution followed by :func:`sample_fields`.

    The two commute, so each point samples the convolution's input and applies its own field's
    weights. The cost follows the number of points and not the size of the maps.

    Args:
        cells, maps, points: (T, C), (S, 3) and (S, n, 2), as for :func:`ragged_group_pool`.
        weight: (K, D, C), for K fields of D channels.
        field: (S, n) int64, the field that each point reads.

    Returns:
        (S, n, D), in float32 or better.
    """
    check_point_sets(cells, maps, points)
    check_shape("weight", weight, "K", "D", cells.shape[1])
    check_shape("field", field, *points.shape[:2])
    check_device(cells, maps, points, weight, field)
    dtype = real_dtype(cells, points, weight)
    return torch.ops.densedet.sample_linear(cells, maps, points.to(dtype), weight.to(dtype), field)


@torch.library.register_fake("densedet::sample_linear")
def _fake(cells: Tensor, maps: Tensor, points: Tensor, weight: Tensor, field: Tensor) -> Tensor:
    return points.new_empty(*field.shape, weight.shape[1])


@torch.library.register_fake("densedet::sample_linear_backward")
def _fake_backward(
    grad: Tensor, cells: Tensor, maps: Tensor, points: Tensor, weight: Tensor, field: Tensor
) -> tuple[Tensor, ...]:
    return tuple(points.new_empty(tensor.shape) for tensor in (cells, points, weight))


@register_flop_formula(torch.ops.densedet.sample_linear)
def _flops(cells: Size, *args: Any, out_shape: Size, **kwargs: Any) -> int:
    sets, num_points, depth = out_shape
    return 2 * (4 + depth) * sets * num_points * cells[1]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    require_determinism("sample_linear's backward pass", grad)
    inputs = ctx.saved_tensors
    grad_cells, grad_points, grad_weight = torch.ops.densedet.sample_linear_backward(grad, *inputs)
    return grad_cells.to(inputs[0].dtype), None, grad_points, grad_weight, None


torch.library.register_autograd("densedet::sample_linear", _backward, setup_context=_save)
