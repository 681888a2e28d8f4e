"""The boundary binary map: scored points on both sides of the contour."""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..ops.draw import draw_delaunay
from ..ops.geometry import delaunay
from .base import SCORE_THRESHOLD, Form, finite_points, register_form
from .organized import OrganizedForm, spread_over_lines
from .pixels import resize

# As the authors do, we resize every mask to this size and find a band of this half-width in it.
CANVAS = 56
BAND_RADIUS = 3
# With fewer points than this, the band is wider.
WIDEN_BELOW = 81


@register_form("boundary")
class BoundaryForm(Form):
    """Points drawn from a band around the contour, decoded by Delaunay interpolation."""

    has_attributes = True

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        order, n = _z_order(), self.num_points
        bands = np.stack([_band(crop, n).ravel() for crop in crops])
        pixels = np.flatnonzero(bands.take(order, axis=1).view(bool))
        starts = np.searchsorted(pixels, np.arange(len(crops) + 1) * CANVAS**2)[:, None]
        # One draw from each of n equal stretches of the band: none twice, until there are too few.
        edges = starts[:-1] + np.diff(starts, axis=0) * np.arange(n + 1) // n
        luck = torch.rand(len(crops), n).numpy()
        drawn = pixels[edges[:, :-1] + (luck * np.diff(edges)).astype(int)]
        y, x = np.divmod(order[drawn % CANVAS**2], CANVAS)
        corners = torch.from_numpy(np.stack([x, y], axis=2))
        return (corners + torch.rand(corners.shape)) / CANVAS

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        assert scores is not None
        return draw_delaunay(points, scores, SCORE_THRESHOLD, windows)


@register_form("boundary", organized=True)
class OrganizedBoundaryForm(OrganizedForm, BoundaryForm):
    """Points spread evenly over the parts of each line that lie in the band."""

    def region(self, crop: np.ndarray) -> np.ndarray:
        return _band(crop, self.num_points)

    def layout(self) -> tuple[Tensor, Tensor]:
        # Four points straddle a line's two ends. Dense sets spend more, on holes and folds.
        per_line = 4 * max(1, round(math.sqrt(self.num_points) / 9))
        return spread_over_lines(self.num_points, self.num_points // per_line, margin=0.5)


def triangulate(points: Tensor) -> Tensor:
    """The (T, 3, 2) triangles over which the boundary form interpolates (n, 2) points' scores.

    The corners of the points' box are among the vertices. Points that are not finite are ignored.
    """
    points = finite_points(points)
    if len(points) == 0:
        return points.new_zeros(0, 3, 2)
    (x1, y1), (x2, y2) = points.amin(dim=0).tolist(), points.amax(dim=0).tolist()
    corners = points.new_tensor([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return torch.cat([points, corners])[delaunay(points)]


def _band(crop: np.ndarray, num_points: int) -> np.ndarray:
    """The pixels of the resized mask that are near its contour, on either side."""
    # Few points are far apart, and in a narrow band their triangles would cut across the contour.
    radius = max(BAND_RADIUS, round(BAND_RADIUS * math.sqrt(WIDEN_BELOW / num_points)))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    # Beyond the box is background, so the contour also runs along the box's sides.
    return cv2.morphologyEx(resize(crop, CANVAS, CANVAS), cv2.MORPH_GRADIENT, disc, borderValue=0)


@functools.cache
def _z_order() -> np.ndarray:
    """The canvas's flat pixel indices, in an order that keeps neighbours close."""
    y, x = np.divmod(np.arange(CANVAS**2), CANVAS)
    bits = range(CANVAS.bit_length())
    return np.argsort(sum((x >> bit & 1 | (y >> bit & 1) << 1) << 2 * bit for bit in bits))
