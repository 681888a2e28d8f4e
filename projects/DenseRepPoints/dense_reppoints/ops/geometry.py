"""Triangulations, hulls and rays. They take float32 points on the CPU, and have no gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._checks import check_shape


def delaunay(points: Tensor) -> Tensor:
    """The Delaunay triangles of (n, 2) points and the four corners of their box.

    Points are first rounded to 1/32768 of the box's longer side, which makes the arithmetic exact.
    Of those that then coincide, the first is used.

    Returns:
        (T, 3) indices, where n to n + 3 are (x1, y1), (x2, y1), (x2, y2) and (x1, y2). There are
        none if the box has no area.
    """
    check_shape("points", points, "n", 2)
    return torch.ops.densedet.delaunay(points)


def concave_hulls(points: Tensor) -> Tensor:
    """The k-nearest-neighbours concave hull (Moreira and Santos) of each of (R, n, 2) point sets.

    Points much closer than their mean spacing count as one. In sets of 128 or more, each is first
    averaged with its n / 64 nearest.

    Returns:
        (R, n, 2) vertices in order, the last one repeated. Collinear points give a single vertex.
    """
    check_shape("points", points, "R", "n", 2)
    return torch.ops.densedet.concave_hulls(points)


def cast_rays(
    masks: Sequence[Tensor], origins: Tensor, directions: Tensor, depths: Tensor
) -> Tensor:
    """Place a point on the foreground of each of n lines through each mask.

    A line that misses the mask gives way to the nearest in the list that meets it. If all miss,
    the points go to the mask's first pixel.

    Args:
        masks: R arrays of 0 and 1 bytes, each with some foreground.
        origins: (R, 2) the point that a mask's lines share, which is inside its array.
        directions: (R, n, 2).
        depths: (n,) how much of a line's foreground lies beyond its point. 0 is where the line
            leaves the mask for good, and 1 is where it first enters.

    Returns:
        (R, n, 2) points, each in its own mask's continuous pixels.
    """
    check_shape("origins", origins, len(masks), 2)
    check_shape("depths", depths, "n")
    check_shape("directions", directions, len(masks), len(depths), 2)
    return torch.ops.densedet.cast_rays(masks, origins, directions, depths)
