"""The foreground area: points all over the object."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.draw import draw_discs
from .base import Form, pixel_boxes, register_form
from .organized import OrganizedForm, spread_over_lines

HEAT_THRESHOLD = 0.1
# Section 5.2 gives the Gaussian a "kernel size", which we read as this many standard deviations.
SIGMAS_PER_KERNEL = 3
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@register_form("foreground")
class ForegroundForm(Form):
    """Points spread uniformly over the mask, decoded by Gaussians and a closing (section 5.2)."""

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        # A golden-ratio lattice at a random offset: uniform, without the clumps of free draws.
        index, shift = np.arange(self.num_points), torch.rand(2, len(crops), 1).numpy()
        down, across = (index + shift[0]) / self.num_points, (index * GOLDEN_RATIO + shift[1]) % 1
        points = [_spread(*arguments) for arguments in zip(crops, across, down, strict=True)]
        return torch.from_numpy(np.array(points)).transpose(1, 2)

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        boxes = pixel_boxes(points)
        width, height = (boxes[:, 2:] - boxes[:, :2]).unbind(dim=1)
        sigma = (width * height / (2 * self.num_points)).sqrt() / SIGMAS_PER_KERNEL
        # The heatmap is the maximum of the Gaussians, so it passes the threshold on a disc each.
        radius = sigma * math.sqrt(-2 * math.log(HEAT_THRESHOLD))
        closing = width.hypot(height) / math.sqrt(self.num_points)
        return draw_discs(points, radius, closing, windows)


@register_form("foreground", organized=True)
class OrganizedForegroundForm(OrganizedForm, ForegroundForm):
    """Points spread evenly over the parts of each line that lie in the mask."""

    def layout(self) -> tuple[Tensor, Tensor]:
        # With this many lines, the points of a disc's rim are as far apart as those of a line.
        num_lines = round(math.sqrt(1.5 * self.num_points))
        # The decoder stays within the points' box, so the outermost go close to the contour.
        return spread_over_lines(self.num_points, num_lines, margin=0.25)


def _spread(
    crop: np.ndarray, across: np.ndarray, down: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Map the unit square onto the mask so that equal areas stay equal.

    ``down`` is the share of the mask that lies above a point, and ``across`` the share of the
    point's row that lies to its left.
    """
    height, width = crop.shape
    flat = np.concatenate([[False], crop.view(bool).ravel(), [False]])
    # The mask's pixels are counted in reading order, from the ends of their runs.
    edges = np.flatnonzero(flat[1:] != flat[:-1])
    counts = np.zeros(len(edges))
    counts[1::2] = (edges[1::2] - edges[::2]).cumsum()
    counts[2::2] = counts[1:-1:2]
    before_row = np.interp(np.arange(height + 1) * width, edges, counts)
    y = np.interp(down * counts[-1], before_row, np.arange(height + 1))
    row = y.astype(int)
    count = before_row[row] + across * (before_row[row + 1] - before_row[row])
    return (np.interp(count, counts, edges) - row * width) / width, y / height
