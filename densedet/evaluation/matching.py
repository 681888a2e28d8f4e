"""COCO's greedy matching, for all classes, size ranges and IoU thresholds of an image at once.

Shapes: D detections by falling score, G true objects, A size ranges, T IoU thresholds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Areas in pixels, both ends included: all, small, medium, large.
SIZE_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])

FALSE, TRUE, IGNORED = 0, 1, 2


class Matches(NamedTuple):
    """All that the metrics need of one image or many: 50 bytes for each detection."""

    scores: np.ndarray  # (D,)
    classes: np.ndarray  # (D,)
    outcomes: np.ndarray  # (D, A, T) of FALSE, TRUE and IGNORED
    true_classes: np.ndarray  # (G,)
    counted: np.ndarray  # (G, A): whether missing this object is a fault in this size range

    @classmethod
    def cat(cls, parts: Sequence["Matches"]) -> "Matches":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def in_size_ranges(areas: np.ndarray) -> np.ndarray:
    """(N,) -> (N, A)."""
    return (SIZE_RANGES[:, 0] <= areas[:, None]) & (areas[:, None] <= SIZE_RANGES[:, 1])


def match(
    overlaps: np.ndarray, areas: np.ndarray, counted: np.ndarray, crowds: np.ndarray
) -> np.ndarray:
    """(D, A, T) outcomes, from (D, G) IoUs, (D,) areas, (G, A) ``counted`` and (G,) ``crowds``."""
    unmatched = np.where(in_size_ranges(areas), FALSE, IGNORED).astype(np.uint8)
    outcomes = np.repeat(unmatched[:, :, None], len(IOU_THRESHOLDS), axis=2)
    free = np.ones((len(crowds), *outcomes.shape[1:]), dtype=bool)
    on_match = np.where(counted, TRUE, IGNORED).astype(np.uint8)[:, :, None]
    reached = IOU_THRESHOLDS.searchsorted(overlaps, side="right")
    for row in np.flatnonzero(reached.any(1)):
        # The highest IoU comes first, and of equals the last.
        columns = np.flatnonzero(reached[row])
        columns = columns[overlaps[row, columns].argsort(kind="stable")[::-1]]
        open_ = free[columns] & (overlaps[row, columns, None, None] >= IOU_THRESHOLDS)
        # An object that counts is preferred to any that doesn't.
        ranks = open_ * (1 + counted[columns, :, None])
        taken = open_ & (np.arange(len(columns))[:, None, None] == ranks.argmax(0))
        for column, where in zip(columns, taken, strict=True):
            np.copyto(outcomes[row], on_match[column], where=where)
            if not crowds[column]:
                free[column] ^= where
    return outcomes
