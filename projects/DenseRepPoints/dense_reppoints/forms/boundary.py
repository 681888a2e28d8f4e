"""The boundary binary map: scored points on both sides of the contour."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy.interpolate import griddata
from torch import Tensor

from .base import Form, register_form
from .pixels import resize

# The authors find the band in a mask of this size, whatever the object's.
CANVAS = 56
BAND_RADIUS = 3


def _z_order(size: int) -> np.ndarray:
    """A square's flat pixel indices, in an order that keeps neighbours close."""
    y, x = np.divmod(np.arange(size * size), size)
    return np.argsort(
        sum((x >> b & 1 | (y >> b & 1) << 1) << 2 * b for b in range(size.bit_length()))
    )


_Z_ORDER = _z_order(CANVAS)


def band(crop: np.ndarray, radius: int) -> np.ndarray:
    """The pixels of the resized mask that are within ``radius`` of its contour."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    # Beyond the box is background, so the contour also runs along the box's sides.
    return cv2.morphologyEx(resize(crop, CANVAS, CANVAS), cv2.MORPH_GRADIENT, disc, borderValue=0)


@register_form("boundary")
class BoundaryForm(Form):
    """Points drawn from a band around the contour, decoded by Delaunay interpolation."""

    has_attributes = True

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        bands = np.stack([band(crop, BAND_RADIUS) for crop in crops]).reshape(len(crops), -1)
        bands = bands.take(_Z_ORDER, axis=1).view(bool)
        pixels = np.flatnonzero(bands)
        starts = np.searchsorted(pixels, np.arange(len(crops) + 1) * CANVAS**2)[:, None]
        # One draw from each of n equal runs of the band: none twice, until there are too few.
        edges = (
            starts[:-1]
            + np.diff(starts, axis=0) * np.arange(self.num_points + 1) // self.num_points
        )
        luck = torch.rand(len(crops), self.num_points).numpy()
        drawn = pixels[edges[:, :-1] + (luck * np.diff(edges)).astype(int)]
        y, x = np.divmod(_Z_ORDER[drawn % CANVAS**2], CANVAS)
        corners = torch.from_numpy(np.stack([x, y], axis=2))
        return (corners + torch.rand(corners.shape)) / CANVAS

    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        assert scores is not None
        crops = []
        for xy, score, (x1, y1, x2, y2) in zip(
            points.numpy(), scores.numpy(), windows.tolist(), strict=True
        ):
            (left, top), (right, bottom) = xy.min(0), xy.max(0)
            values = np.zeros((y2 - y1, x2 - x1))
            if values.size and min(right - left, bottom - top) > 1e-3:
                corners = [[left, top], [right, top], [left, bottom], [right, bottom]]
                pixels = np.meshgrid(np.arange(x1, x2) + 0.5, np.arange(y1, y2) + 0.5)
                values = griddata(np.r_[xy, corners], np.r_[score, 0, 0, 0, 0], tuple(pixels))
            crops.append(torch.from_numpy(values > 0.5))
        return crops
