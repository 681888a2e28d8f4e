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

# The A × T matchings are independent, so each is one bit of an integer and all advance together.
_BITS = 1 << np.arange(len(SIZE_RANGES) * len(IOU_THRESHOLDS)).reshape(len(SIZE_RANGES), -1)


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
    rows, columns = np.nonzero(overlaps >= IOU_THRESHOLDS[0])
    # Each detection tries its highest IoU first, and of equals the last.
    order = np.lexsort((-columns, -overlaps[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    reached = _pack(overlaps[rows, columns, None, None] >= IOU_THRESHOLDS)
    counts, is_crowd = _pack(counted[columns, :, None]), crowds.tolist()

    unmatched = np.where(in_size_ranges(areas), FALSE, IGNORED).astype(np.uint8)
    outcomes = np.repeat(unmatched[:, :, None], len(IOU_THRESHOLDS), axis=2)
    matched, taken = [0] * len(areas), [0] * len(crowds)
    # An object that counts is preferred to any that doesn't.
    for outcome, eligible in [(TRUE, reached & counts), (IGNORED, reached & ~counts)]:
        before = np.array(matched, dtype=np.int64)
        for row, column, cells in np.column_stack([rows, columns, eligible]).tolist():
            cells &= ~(matched[row] | taken[column])
            matched[row] |= cells
            if not is_crowd[column]:
                taken[column] |= cells
        gained = np.array(matched, dtype=np.int64) ^ before
        changed = np.flatnonzero(gained)
        outcomes[changed] = np.where(
            gained[changed, None, None] & _BITS, outcome, outcomes[changed]
        )
    return outcomes


def _pack(cells: np.ndarray) -> np.ndarray:
    """(N,) integers, from booleans that broadcast to (N, A, T)."""
    return (cells * _BITS).sum((1, 2))
