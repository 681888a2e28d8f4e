"""The ops beside their plain-PyTorch compositions, forward plus backward."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from dense_reppoints import ops
from tests.dense_reppoints.ops import reference

from .timing import DEVICE, Row, compare

Op = Callable[..., Tensor]
Case = tuple[str, str, Op, Op, tuple[Tensor, ...]]


def cdist_chamfer(a: Tensor, b: Tensor) -> Tensor:
    # cdist's default, the matrix-product trick, is faster and less exact than the tests' mode.
    distances = torch.cdist(a, b)
    return (distances.min(2).values.mean(1) + distances.min(1).values.mean(1)) / 2


def points_around_cells(height: int, width: int, n: int) -> Tensor:
    """A set at every cell, spread as RPSeg's are."""
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    return cells[None, :, None] + torch.randn(1, height * width, n, 2) * 2


def cases() -> Iterator[Case]:
    for sets, n in [(16, 25), (256, 729)]:
        a, b = torch.rand(2, sets, n, 2) * 100
        yield "Chamfer", f"{sets} sets of {n} points", ops.chamfer_distance, cdist_chamfer, (a, b)
    ours, theirs = (partial(module.group_pool, num_groups=9) for module in (ops, reference))
    for channels, height, width, n in [(96, 32, 40, 25), (256, 100, 136, 81)]:
        inputs = torch.randn(1, channels, height, width), points_around_cells(height, width, n)
        yield "group pooling", f"{n} points, {channels}×{height}×{width}", ours, theirs, inputs
    for height, width, n in [(32, 40, 25), (100, 136, 729)]:
        inputs = torch.randn(1, 2 * n, height, width), points_around_cells(height, width, n)
        size = f"{n} points, {height}×{width}"
        yield "shared fields", size, ops.sample_fields, reference.sample_fields, inputs


def forward_and_backward(op: Op, inputs: list[Tensor]) -> None:
    torch.autograd.grad(op(*inputs).sum(), inputs)


def rows(repeats: int) -> Iterator[Row]:
    for name, size, ours, theirs, tensors in cases():
        inputs = [tensor.to(DEVICE).requires_grad_() for tensor in tensors]
        rivals = {"plain PyTorch": theirs, name: ours}
        jobs = {name: partial(forward_and_backward, op, inputs) for name, op in rivals.items()}
        yield from compare(size, jobs, repeats)
