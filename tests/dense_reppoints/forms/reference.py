"""The decoders as SciPy and OpenCV compute them, for one object in the whole image."""

import math

import cv2
import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator, griddata
from scipy.spatial import KDTree


def pixel_centres(left, top, right, bottom):
    return np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), axis=2) + 0.5


def boundary_scores(points, scores, window):
    (x1, y1), (x2, y2) = points.amin(0).tolist(), points.amax(0).tolist()
    vertices = np.concatenate([points.numpy(), [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]])
    values = np.concatenate([scores.numpy(), np.zeros(4)])
    return torch.from_numpy(griddata(vertices, values, pixel_centres(*window), fill_value=0))


def grid_scores(points, scores, window):
    side = math.isqrt(len(points))
    axes = np.linspace(points.amin(0).numpy(), points.amax(0).numpy(), side).T
    lattice = scores.view(side, side).double().numpy()
    interpolate = RegularGridInterpolator(axes, lattice, bounds_error=False, fill_value=0)
    return torch.from_numpy(interpolate(pixel_centres(*window)))


def foreground_mask(points, window):
    """Section 5.2, step by step."""
    n, width, height = len(points), window[2] - window[0], window[3] - window[1]
    sigma = math.sqrt(width * height / (2 * n)) / 3
    distance, _ = KDTree(points.numpy()).query(pixel_centres(*window))
    heat = np.exp(-(distance**2) / (2 * sigma**2))
    size = round(math.sqrt((width**2 + height**2) / n))
    square, mask = np.ones((size, size)), np.pad(heat >= 0.1, size).astype(np.uint8)
    mask = cv2.erode(cv2.dilate(mask, square, anchor=(size - 1, size - 1)), square, anchor=(0, 0))
    return torch.from_numpy(mask[size:-size, size:-size] > 0)
