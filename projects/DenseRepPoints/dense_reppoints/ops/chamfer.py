"""The Chamfer distance between point sets."""

from typing import Any

import torch
from torch import Tensor

from densedet_common import require_determinism

from ._checks import check_device, check_shape, real_dtype


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """Equation 5: the mean distance to the other set's nearest point, averaged over both ways.

    Memory is linear in the number of points. Coincident points get a zero gradient.

    Args:
        a: (B, N, 2) points, N > 0.
        b: (B, M, 2) points, M > 0.

    Returns:
        (B,) distances, in float32 or better.
    """
    check_shape("a", a, "B", "N", 2)
    check_shape("b", b, a.shape[0], "M", 2)
    check_device(a, b)
    if a.shape[1] == 0 or b.shape[1] == 0:
        raise ValueError("The Chamfer distance to an empty set of points is undefined.")
    dtype = torch.promote_types(real_dtype(a), real_dtype(b))
    a, b = a.to(dtype), b.to(dtype)
    there, _ = torch.ops.densedet.chamfer(a, b)
    back, _ = torch.ops.densedet.chamfer(b, a)
    return (there.mean(1) + back.mean(1)) / 2


@torch.library.register_fake("densedet::chamfer")
def _fake(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape[:2]), a.new_empty(a.shape[:2], dtype=torch.int32)


@torch.library.register_fake("densedet::chamfer_backward")
def _fake_backward(grad: Tensor, a: Tensor, b: Tensor, nearest: Tensor) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape), b.new_empty(b.shape)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    require_determinism("chamfer_distance's backward pass", grad)
    return torch.ops.densedet.chamfer_backward(grad, *ctx.saved_tensors)


torch.library.register_autograd("densedet::chamfer", _backward, setup_context=_save)
