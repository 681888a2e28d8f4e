"""Steps on a mask's pixels that several forms share."""

import cv2
import numpy as np
import torch
from torch import Tensor

from densedet_common import CroppedMasks
from densedet_common.masks import trim_mask


def trim(mask: Tensor) -> tuple[np.ndarray, tuple[int, int, int, int]]:
    """A boolean mask cut to its box, as contiguous bytes, and that box as (x, y, width, height)."""
    crop, (x, y) = trim_mask(mask.numpy())
    return np.ascontiguousarray(crop).view(np.uint8), (x, y, crop.shape[1], crop.shape[0])


def read_pixels(masks: CroppedMasks, points: Tensor) -> Tensor:
    """(G, n) floats: 1 where one of (G, n, 2) points lies on its mask, and 0 elsewhere."""
    values = torch.zeros(points.shape[:2])
    pixels = (points.floor().long() - masks.origins[:, None]).transpose(1, 2).numpy()
    for row, crop, (x, y) in zip(values.numpy(), masks.crops, pixels, strict=True):
        inside = (x >= 0) & (x < crop.shape[1]) & (y >= 0) & (y < crop.shape[0])
        row[inside] = crop.numpy()[y[inside], x[inside]]
    return values


def resize(crop: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resample a mask of 0 and 1 bytes bilinearly. It never becomes empty."""
    resized = cv2.resize(crop, (width, height), interpolation=cv2.INTER_LINEAR_EXACT)
    if not cv2.countNonZero(resized):
        # The mask is thinner than the new pixels and slipped between them.
        y, x = np.nonzero(crop)
        resized[y * height // crop.shape[0], x * width // crop.shape[1]] = 1
    return resized
