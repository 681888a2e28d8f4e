"""Masks as polygons that pycocotools turns back into the same pixels."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from .masks import Window


def trace_polygons(window: Window, tolerance: float = 0.0) -> list[np.ndarray]:
    """One (V, 2) polygon for each part of a mask, along the edges of its pixels.

    Labelling formats have no holes, so a slit of no width joins each hole to its part's outline.
    With a ``tolerance``, in pixels, the polygons have far fewer vertices and are no longer exact.
    """
    crop, origin = window
    if not crop.any():
        return []
    # OpenCV traces pixels' centres. At twice the size, those round to the pixels' corners.
    doubled = cv2.resize(crop.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_simplify((contour[:, 0] + 1) // 2, tolerance) + origin for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    holes: dict[int, list[np.ndarray]] = {i: [] for i, parent in enumerate(parents) if parent < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes[parent].append(ring)
    return [_join(rings[index], inner) for index, inner in holes.items()]


def _simplify(ring: np.ndarray, tolerance: float) -> np.ndarray:
    ring = ring[(ring != np.roll(ring, 1, axis=0)).any(1)]
    if tolerance <= 0:
        return ring
    simple = cv2.approxPolyDP(ring, tolerance, closed=True)[:, 0]
    return simple if len(simple) >= 3 else ring


def _join(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """Make a detour around each hole, from the outline's nearest vertex."""
    if not holes:
        return outline
    tree, detours = KDTree(outline), []
    for hole in holes:
        distances, nearest = tree.query(hole)
        entry = distances.argmin()
        start = nearest[entry]
        detours.append((start, np.vstack([hole[entry:], hole[: entry + 1], outline[start]])))
    places = np.concatenate([np.full(len(path), start + 1) for start, path in detours])
    return np.insert(outline, places, np.vstack([path for _, path in detours]), axis=0)
