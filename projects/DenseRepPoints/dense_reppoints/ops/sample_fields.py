"""Shared offset fields and attribute maps (section 4.2): each point reads a field of its own."""

from typing import Any

import torch
from torch import Size, Tensor
from torch.utils.flop_counter import register_flop_formula

from densedet_common import require_determinism

from ._checks import check_device, check_shape, real_dtype


def sample_fields(fields: Tensor, points: Tensor) -> Tensor:
    """Sample channels ``i*D ... i*D + D-1`` of ``fields`` at point ``i`` of each set, bilinearly.

    Args:
        fields: (B, n*D, H, W), with any strides.
        points: (B, L, n, 2) as (x, y) in cells. Cell centres are on integers, and points outside
            the map are clamped to it.

    Returns:
        (B, L, n, D), in float32 or better.
    """
    check_shape("fields", fields, "B", "n*D", "H", "W")
    check_shape("points", points, fields.shape[0], "L", "n", 2)
    check_device(fields, points)
    (_, channels, height, width), num_points = fields.shape, points.shape[2]
    if num_points == 0 or channels % num_points:
        raise ValueError(f"Cannot share {channels} channels equally among {num_points} points.")
    if height == 0 or width == 0:
        raise ValueError(f"Cannot sample a map of {height}×{width} cells.")
    return torch.ops.densedet.sample_fields(fields, points.to(real_dtype(fields, points)))


@torch.library.register_fake("densedet::sample_fields")
def _fake(fields: Tensor, points: Tensor) -> Tensor:
    return points.new_empty(*points.shape[:3], fields.shape[1] // points.shape[2])


@torch.library.register_fake("densedet::sample_fields_backward")
def _fake_backward(grad: Tensor, fields: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    return points.new_empty(fields.shape), points.new_empty(points.shape)


@register_flop_formula(torch.ops.densedet.sample_fields)
def _flops(*args: Any, out_shape: Size, **kwargs: Any) -> int:
    return 2 * 4 * out_shape.numel()


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    require_determinism("sample_fields' backward pass", grad)
    fields, points = ctx.saved_tensors
    grad_fields, grad_points = torch.ops.densedet.sample_fields_backward(grad, fields, points)
    return grad_fields.to(fields.dtype), grad_points


torch.library.register_autograd("densedet::sample_fields", _backward, setup_context=_save)
