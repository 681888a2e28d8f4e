"""The object contour: points on the outline."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..ops.draw import draw_polygons
from ..ops.geometry import concave_hulls
from .base import Form, finite_points, register_form
from .organized import OrganizedForm
from .pixels import resize

# OpenCV traces the centres of the outermost pixels. Smaller masks are enlarged to this size, at
# which half a pixel no longer matters.
MIN_TRACED_SIZE = 96


@register_form("contour")
class ContourForm(Form):
    """Points at equal steps along the outer contours, decoded by their concave hull."""

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        shares = (np.arange(self.num_points) + torch.rand(len(crops), 1).numpy()) / self.num_points
        points = np.stack([_walk(crop, share) for crop, share in zip(crops, shares, strict=True)])
        return torch.view_as_real(torch.from_numpy(points))

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        return draw_polygons(concave_hulls(points), windows)


@register_form("contour", organized=True)
class OrganizedContourForm(OrganizedForm):
    """The outermost point of the mask at each of n angles, decoded by joining them in order."""

    def layout(self) -> tuple[Tensor, Tensor]:
        n = self.num_points
        return torch.arange(n) * (2 * math.pi / n), torch.zeros(n)

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        return draw_polygons(points, windows)


def concave_hull(points: Tensor) -> Tensor:
    """The (V, 2) vertices, in order, of the polygon that the contour form finds in (n, 2) points.

    Points that are not finite are ignored. Points on one line have no hull, and V is 0.
    """
    points = finite_points(points)
    if len(points) < 3:
        return points[:0]
    vertices = concave_hulls(points[None])[0].unique_consecutive(dim=0)
    return vertices if len(vertices) >= 3 else vertices[:0]


def _walk(crop: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The points, as x + iy in the unit square, at these shares of the length of all outlines."""
    height, width = crop.shape
    size = max(width, MIN_TRACED_SIZE), max(height, MIN_TRACED_SIZE)
    outlines, _ = cv2.findContours(resize(crop, *size), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    closed = [piece for outline in outlines for piece in (outline, outline[:1])]
    x, y = np.concatenate(closed)[:, 0].T
    x, y = x / (size[0] - 1), y / (size[1] - 1)
    steps = np.zeros(len(x))
    steps[1:] = np.hypot((x[1:] - x[:-1]) * width, (y[1:] - y[:-1]) * height)
    # The jump from one part to the next is no part of the contour.
    steps[np.cumsum([len(outline) + 1 for outline in outlines[:-1]], dtype=int)] = 0
    distance = steps.cumsum()
    return np.interp(shares * distance[-1], distance, x + 1j * y)
