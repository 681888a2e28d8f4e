"""(D, G) IoUs of an image's detections with its true objects; zero between different classes.

As in COCO, the overlap with a crowd is the share of the detection that lies inside it.
"""

import math

import cv2
import numpy as np
import pycocotools.mask as mask_util

from densedet.inference.masks import Code, Window, decode_window

from .labels import Labels
from .matching import IOU_THRESHOLDS

# The width of a boundary as a share of the image's diagonal (Cheng et al., "Boundary IoU", 2021).
_BOUNDARY_WIDTH = 0.02


def box_overlaps(boxes: np.ndarray, classes: np.ndarray, labels: Labels) -> np.ndarray:
    same_class = classes[:, None] == labels.classes
    if same_class.size == 0:
        return np.zeros(same_class.shape)
    return mask_util.iou(boxes, labels.boxes, labels.crowds.astype(np.uint8)) * same_class


def mask_overlaps(
    masks: list[Code], classes: np.ndarray, labels: Labels, of_boxes: np.ndarray
) -> np.ndarray:
    """An object without a mask keeps its overlaps ``of_boxes``."""
    overlaps = of_boxes.copy()
    masked = labels.masked
    for shared in np.intersect1d(classes, labels.classes[masked]):
        rows = np.flatnonzero(classes == shared)
        columns = np.flatnonzero(masked & (labels.classes == shared))
        overlaps[rows[:, None], columns] = mask_util.iou(
            [masks[row] for row in rows],
            [labels.masks[column] for column in columns],
            labels.crowds[columns].astype(np.uint8),
        )
    return overlaps


def boundary_overlaps(
    masks: list[Code], labels: Labels, of_masks: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray:
    """The smaller of the masks' IoU and their boundaries', for the pairs that could match."""
    width = max(round(_BOUNDARY_WIDTH * math.hypot(*image_size)), 1)
    overlaps = of_masks.copy()
    for column, truth in enumerate(labels.masks):
        rows = np.flatnonzero(of_masks[:, column] >= IOU_THRESHOLDS[0])
        if truth is None or labels.crowds[column]:
            continue
        if _is_all_boundary(truth, width):
            rows = rows[[not _is_all_boundary(masks[row], width) for row in rows]]
        if len(rows):
            boundary = _boundary(truth, width)
            of_boundaries = [_iou(_boundary(masks[row], width), boundary) for row in rows]
            overlaps[rows, column] = np.minimum(of_boundaries, of_masks[rows, column])
    return overlaps


def _is_all_boundary(mask: Code, width: int) -> bool:
    return min(mask_util.toBbox(mask)[2:]) <= 2 * width


def _boundary(mask: Code, width: int) -> Window:
    crop, origin = decode_window(mask)
    square = np.ones((2 * width + 1, 2 * width + 1), dtype=np.uint8)
    core = cv2.erode(crop.view(np.uint8), square, borderType=cv2.BORDER_CONSTANT, borderValue=[0])
    return crop ^ core.view(bool), origin


def _iou(first: Window, second: Window) -> float:
    (a, (ax, ay)), (b, (bx, by)) = first, second
    total = np.count_nonzero(a) + np.count_nonzero(b)
    x, y = max(ax, bx), max(ay, by)
    a, b = a[y - ay :, x - ax :], b[y - by :, x - bx :]
    height, width = np.minimum(a.shape, b.shape)
    shared = np.count_nonzero(a[:height, :width] & b[:height, :width])
    return float(shared / (total - shared))
