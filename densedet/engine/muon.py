"""Muon (Jordan et al., 2024): momentum whose steps are equally long in every direction.

``torch.optim.Muon`` takes no convolutions, and computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

# An odd polynomial that, applied five times, brings singular values near 1.
_A, _B, _C = 3.4445, -4.775, 2.0315
_MOMENTUM = 0.95
# The root mean square of a step, in learning rates. AdamW's is about 0.2.
_STEP_SIZE = 0.8


class Muon(torch.optim.Optimizer):
    """For the weights of hidden layers. Each group states its ``lr`` and ``weight_decay``."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                steps = orthogonalize(torch.stack([self._direction(weight) for weight in weights]))
                rate = group["lr"] * _STEP_SIZE * max(steps.shape[1:]) ** 0.5
                for weight, step in zip(weights, steps, strict=True):
                    taps = weight.movedim(1, -1)
                    taps.mul_(1 - group["lr"] * group["weight_decay"])
                    taps.sub_(step.view_as(taps), alpha=rate)

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov's, with a row for each output. Channels go last, as they do in memory."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1).flatten(1)


def orthogonalize(matrices: Tensor) -> Tensor:
    """(B, M, N) matrices with the same singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT.contiguous()
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    # Iterating on the small Gram matrix halves the work. Its rounding errors grow twelvefold in
    # each iteration, so it is computed anew once.
    for iterations in (2, 3):
        gram = x @ x.mT
        product = factor = _polynomial(gram)
        for _ in range(iterations - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        x = product @ x
    return x


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor
