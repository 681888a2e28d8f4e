"""Turns one object's label into a sound annotation: a box in the image, a mask and an area."""

from typing import Any

import numpy as np
import pycocotools.mask as mask_util
from detectron2.structures import BoxMode

from . import rle
from .labels import ObjectLabel
from .limits import MAX_OUTLINE, MAX_VERTICES
from .problems import Problems

Box = tuple[float, float, float, float]  # x0, y0, x1, y1

# Tools put a vertex on the border a little outside it, which is not worth a word.
_OVERHANG = 2


def to_annotation(
    label: ObjectLabel, width: int, height: int, problems: Problems
) -> dict[str, Any] | None:
    """detectron2's annotation without its class, or None if the object is nowhere in the image."""
    polygons = _sound_polygons(label, width, height, problems)
    codes = mask_util.frPyObjects([p.ravel() for p in polygons], height, width) if polygons else []
    codes += [rle.from_window(*window, height, width) for window in label.windows]
    if label.rle:
        codes.append(rle.compress(label.rle, height, width))
    code = rle.unite(codes) if codes else None
    area = float(mask_util.area(code)) if code else 0.0

    extent = None
    if polygons and len(polygons) == len(codes):
        corners = np.concatenate(polygons)
        extent = _inside((*corners.min(0).tolist(), *corners.max(0).tolist()), width, height)
        segmentation: Any = [polygon.ravel().tolist() for polygon in polygons]
    elif area:
        x, y, w, h = mask_util.toBbox(code).tolist()
        extent, segmentation = (x, y, x + w, y + h), code

    bbox = _choose_box(label, extent, width, height, problems)
    if bbox is None:
        problems.warn("objects with no area inside their image (dropped)", label.place)
        return None
    annotation = {"bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS, "iscrowd": int(label.crowd)}
    if not area:
        if label.polygons or codes:
            problems.warn("objects whose mask covers no pixel (the box is used)", label.place)
        return {**annotation, "area": bbox[2] * bbox[3]}
    return {**annotation, "area": _choose_area(label, area), "segmentation": segmentation}


def _sound_polygons(
    label: ObjectLabel, width: int, height: int, problems: Problems
) -> list[np.ndarray]:
    polygons = []
    for polygon in label.polygons:
        if len(polygon) > MAX_VERTICES:
            raise ValueError(f"a polygon has more than the limit of {MAX_VERTICES:,} vertices")
        if len(polygon) < 3:
            problems.warn("polygons with fewer than three vertices (dropped)", label.place)
            continue
        low, (right, bottom) = polygon.min(), polygon.max(0).tolist()
        if not -1e12 < low <= right + bottom - low < 1e12:
            raise ValueError("a polygon has a coordinate that is empty or not a finite number")
        if max(-low, right - width, bottom - height) > _OVERHANG:
            problems.warn("polygons that leave their image (clipped)", label.place)
            polygon = _clip(polygon, width, height)
        if len(polygon) >= 3:
            polygons.append(polygon)
    # pycocotools takes memory in proportion to the outline.
    if sum(map(len, polygons)) * (width + height) > MAX_OUTLINE:
        outline = sum(np.abs(p - np.roll(p, 1, axis=0)).max(1).sum() for p in polygons)
        if outline > MAX_OUTLINE:
            raise ValueError(f"the outline is longer than the limit of {MAX_OUTLINE:,} pixels")
    return polygons


def _clip(polygon: np.ndarray, width: int, height: int) -> np.ndarray:
    """Sutherland and Hodgman's clipping, which unlike shapely's takes self-crossing polygons."""
    for axis, sign, border in ((0, 1, 0), (1, 1, 0), (0, -1, width), (1, -1, height)):
        depth = sign * (polygon[:, axis] - border)
        following, next_depth = np.roll(polygon, -1, axis=0), np.roll(depth, -1)
        crosses = depth * next_depth < 0
        share = depth / np.where(crosses, depth - next_depth, 1)
        crossings = polygon + share[:, None] * (following - polygon)
        polygon = np.stack([polygon, crossings], 1)[np.stack([depth >= 0, crosses], 1)]
    return polygon


def _choose_box(
    label: ObjectLabel, extent: Box | None, width: int, height: int, problems: Problems
) -> list[float] | None:
    """The stated box, which keeps the AP equal to other tools', unless the mask belies it."""
    box = extent
    if label.box:
        x, y, w, h = label.box
        stated = _inside((x, y, x + w, y + h), width, height)
        if stated and (extent is None or _agree(stated, extent)):
            if max(-x, -y, x + w - width, y + h - height) <= _OVERHANG:
                return label.box
            box = stated
        elif extent:
            problems.warn("boxes that do not fit their mask (the mask's is used)", label.place)
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]] if box else None


def _inside(box: Box, width: int, height: int) -> Box | None:
    x0, y0, x1, y1 = max(box[0], 0.0), max(box[1], 0.0), min(box[2], width), min(box[3], height)
    return (x0, y0, float(x1), float(y1)) if x1 > x0 and y1 > y0 else None


def _agree(box: Box, extent: Box) -> bool:
    tolerance = _OVERHANG + 0.25 * max(extent[2] - extent[0], extent[3] - extent[1])
    return all(abs(a - b) <= tolerance for a, b in zip(box, extent, strict=True))


def _choose_area(label: ObjectLabel, pixels: float) -> float:
    """The stated area if it is the mask's. Roboflow and others state the box's."""
    stated = label.area or 0
    is_the_boxs = label.box and abs(stated - label.box[2] * label.box[3]) <= 1e-4 * stated
    # A polygon's exact area differs from its pixel count by a little of its outline.
    is_close = abs(stated - pixels) <= 0.05 * pixels + 2 * pixels**0.5
    return stated if stated > 0 and is_close and not is_the_boxs else pixels
