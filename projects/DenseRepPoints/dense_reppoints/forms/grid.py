"""The grid-points baseline of Table 3: a lattice of scores on the predicted box."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from densedet_common import CroppedMasks

from ..ops.draw import draw_lattices
from .base import SCORE_THRESHOLD, Form, register_form


@register_form("grid")
class GridForm(Form):
    """A √n × √n lattice whose outermost points lie on the box, decoded bilinearly."""

    has_attributes = True
    free_points = False

    def __init__(self, num_points: int) -> None:
        super().__init__(num_points)
        self.side = math.isqrt(num_points)
        if self.side**2 != num_points:
            raise ValueError(
                f"The grid form needs a square number of points, such as {self.side**2} or "
                f"{(self.side + 1) ** 2}, not {num_points}."
            )
        self._lattice = (self.template() + 1) / 2

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        return self._lattice.expand(len(crops), -1, -1)

    def attributes(self, masks: CroppedMasks, points: Tensor) -> Tensor:
        """(G, n) scores: the mask's box, resized bilinearly to the lattice."""
        low, high = points.amin(dim=1, keepdim=True), points.amax(dim=1, keepdim=True)
        # With pixel centres on integers, and kept between the box's first and last.
        position = (points - 0.5).minimum(high.ceil() - 1).maximum(low)[:, :, None]
        corners = position.floor() + torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        weights = (1 - (corners - position).abs()).prod(dim=3)
        values = super().attributes(masks, corners.flatten(1, 2)).view_as(weights)
        return (weights * values).sum(dim=2).clamp(max=1)

    def loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """(P,) zeros: the box loss alone places the lattice."""
        return points.new_zeros(len(points))

    def arrange(self, points: Tensor) -> Tensor:
        """The lattice on the min-max box of (..., n, 2) points."""
        low, high = points.amin(dim=-2, keepdim=True), points.amax(dim=-2, keepdim=True)
        return low.lerp(high, self._lattice.to(points, non_blocking=True))

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        assert scores is not None
        lattices = scores.unflatten(1, (self.side, self.side))
        return draw_lattices(points, lattices, SCORE_THRESHOLD, windows)
