"""Rasterisers, threaded over objects. They take float32 on the CPU, and have no gradients.

Each takes (R, n, 2) points in continuous pixels and (R, 4) integer ``windows`` as x1, y1, x2, y2,
and returns a (y2 - y1, x2 - x1) boolean mask for each window. A pixel is judged by its centre.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ._checks import check_shape


def draw_delaunay(
    points: Tensor, scores: Tensor, threshold: float, windows: Tensor
) -> list[Tensor]:
    """Where (R, n) scores exceed ``threshold``, interpolated linearly in each Delaunay triangle.

    The corners of the points' box are added with a score of 0.
    """
    check_shape("scores", scores, *points.shape[:2])
    return _draw(torch.ops.densedet.draw_delaunay, windows, points, scores, threshold)


def draw_lattices(
    points: Tensor, scores: Tensor, threshold: float, windows: Tensor
) -> list[Tensor]:
    """Where a bilinear lattice of scores that spans the points' box exceeds ``threshold``.

    ``scores`` is (R, k, k) with k > 1, indexed by column and then by row.
    """
    side = max(scores.shape[-1], 2)
    check_shape("scores", scores, len(points), side, side)
    return _draw(torch.ops.densedet.draw_lattices, windows, points, scores, threshold)


def draw_discs(points: Tensor, radii: Tensor, closings: Tensor, windows: Tensor) -> list[Tensor]:
    """Discs of (R,) ``radii`` on the points, closed by squares whose sides are (R,) ``closings``.

    A disc covers at least the pixel that holds its centre.
    """
    check_shape("radii", radii, len(points))
    check_shape("closings", closings, len(points))
    return _draw(torch.ops.densedet.draw_discs, windows, points, radii, closings)


def draw_polygons(points: Tensor, windows: Tensor) -> list[Tensor]:
    """The polygons that join the points in order, filled by the even-odd rule."""
    return _draw(torch.ops.densedet.draw_polygons, windows, points)


def _draw(
    kernel: Callable[..., Tensor], windows: Tensor, points: Tensor, *arguments: Tensor | float
) -> list[Tensor]:
    check_shape("points", points, "R", "n", 2)
    check_shape("windows", windows, len(points), 4)
    # Slices of a tensor would share its storage, and each would pickle all of it.
    pixels = kernel(points, *arguments, windows).numpy()
    masks, end = [], 0
    for x1, y1, x2, y2 in windows.tolist():
        start, end = end, end + (x2 - x1) * (y2 - y1)
        masks.append(torch.from_numpy(pixels[start:end].reshape(y2 - y1, x2 - x1)))
    return masks
