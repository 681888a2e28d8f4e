"""Organized point sets: each point has its own place on a line through the mask's centroid."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..ops.geometry import cast_rays
from .base import Form

# The paper gives no β for equation 6. This is the one in the authors' box loss.
SMOOTH_L1_BETA = 0.11


class OrganizedForm(Form):
    """A form whose i-th point is trained towards the i-th target (section 4.1.2).

    A line counts on both sides of the centroid, and only where it runs through :meth:`region`. So
    targets lie in the region even when the centroid doesn't, or the line meets several parts.
    """

    @abstractmethod
    def layout(self) -> tuple[Tensor, Tensor]:
        """Each point's (n,) angle in radians, and its (n,) depth as ``cast_rays`` defines it."""

    def region(self, crop: np.ndarray) -> np.ndarray:
        """Where points may lie: a map of the mask's box, at any resolution."""
        return crop

    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        regions = [self.region(crop) for crop in crops]
        crop_sizes, region_sizes = (_sizes(arrays) for arrays in (crops, regions))
        scale = region_sizes / crop_sizes
        centroids = torch.tensor([_centroid(crop) for crop in crops], dtype=torch.float32)
        angles, depths = self.layout()
        directions = torch.stack([angles.cos(), angles.sin()], dim=1) * scale[:, None]
        masks = [torch.from_numpy(region) for region in regions]
        return cast_rays(masks, centroids * scale, directions, depths) / region_sizes[:, None]

    def loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """(P,) distances between (P, n, 2) point sets: equation 6."""
        errors = F.smooth_l1_loss(points, targets, reduction="none", beta=SMOOTH_L1_BETA)
        return errors.sum(dim=(1, 2)) / self.num_points

    def template(self) -> Tensor:
        """(n, 2) points in [-1, 1]²: the targets of a disc."""
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (255, 255))
        return (2 * self.sample_crops([disc])[0] - 1).clamp(-1, 1)


def spread_over_lines(num_points: int, num_lines: int, margin: float) -> tuple[Tensor, Tensor]:
    """A layout of lines at equal angles, with points at equal steps and ``margin`` steps spare."""
    line = torch.arange(num_points) * num_lines // num_points
    counts = line.bincount()
    place = torch.arange(num_points) - (counts.cumsum(0) - counts)[line]
    return line * (math.pi / num_lines), (place + margin) / (counts[line] - 1 + 2 * margin)


def _sizes(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.tensor([array.shape[::-1] for array in arrays], dtype=torch.float32)


def _centroid(crop: np.ndarray) -> tuple[float, float]:
    moments = cv2.moments(crop)
    return moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5
