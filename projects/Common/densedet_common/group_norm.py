"""Group normalisation and ReLU in one CPU kernel, for channels-last float32 maps."""

from typing import Any

import torch
from torch import Tensor, nn

from . import extension  # noqa: F401 (loads the kernels)


def group_norm(x: Tensor, norm: nn.GroupNorm, relu: bool) -> Tensor:
    """``norm(x)`` for non-empty (B, C, H, W) maps and an affine ``norm``, then perhaps a ReLU."""
    if x.shape[1] != norm.num_channels or x.numel() == 0:
        raise ValueError(f"{norm} cannot take maps of shape {tuple(x.shape)}.")
    cells = x.permute(0, 2, 3, 1)
    y, _ = torch.ops.densedet.group_norm(
        cells.flatten(1, 2), norm.weight, norm.bias, norm.num_groups, norm.eps, relu
    )
    return y.view(cells.shape).permute(0, 3, 1, 2)


@torch.library.register_fake("densedet::group_norm")
def _fake(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(2, x.shape[0], x.shape[2])


@torch.library.register_fake("densedet::group_norm_backward")
def _fake_backward(grad: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape[2]), x.new_empty(x.shape[2])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, ctx.groups, _, ctx.relu = inputs
    # Only the ReLU needs the result, which the caller is otherwise free to change in place.
    ctx.save_for_backward(x, weight, output[0] if ctx.relu else x, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    grads = torch.ops.densedet.group_norm_backward(grad, *ctx.saved_tensors, ctx.groups, ctx.relu)
    return *grads, None, None, None


torch.library.register_autograd("densedet::group_norm", _backward, setup_context=_save)
