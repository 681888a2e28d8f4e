"""A page of labelled images, on which misplaced labels show at a glance."""

import colorsys
import os
import random
from collections.abc import Sequence

import cv2
import numpy as np

from densedet.errors import UserError
from densedet.visualization.canvas import Canvas, Color, mix

from .images import read_header, read_window
from .mapper import View, to_masks
from .summary import xyxy_boxes
from .validation import Record

_WIDTH, _GAP, _ROW_HEIGHT = 1600, 6, 300
_MAX_TAGS = 8
_CROWD: Color = (160, 160, 160)


def contact_sheet(records: Sequence[Record], class_names: Sequence[str], count: int) -> np.ndarray:
    """A BGR picture of up to ``count`` images, in rows of equal width."""
    rows: list[list[Record]] = [[]]
    for record in _choose(records, count):
        if sum(map(_aspect, rows[-1])) * _ROW_HEIGHT > 0.9 * _WIDTH:
            rows.append([])
        rows[-1].append(record)
    strips = []
    for row in rows:
        aspects = np.array([_aspect(record) for record in row])
        room = _WIDTH - _GAP * (len(row) + 1)
        height = max(min(int(room / aspects.sum()), _ROW_HEIGHT * 5 // 4), 1)
        strip = np.full((height + _GAP, _WIDTH, 3), 255, dtype=np.uint8)
        x = _GAP
        for record, width in zip(row, (aspects * height).clip(1, room).astype(int), strict=True):
            strip[_GAP:, x : x + width] = _tile(record, class_names, int(width), height)
            x += width + _GAP
        strips.append(strip)
    return np.vstack([*strips, np.full((_GAP, _WIDTH, 3), 255, dtype=np.uint8)])


def _choose(records: Sequence[Record], count: int) -> list[Record]:
    """A seeded sample that shows as many of the classes as it can."""
    seen: set[int] = set()
    novel: list[Record] = []
    others: list[Record] = []
    for record in random.Random(0).sample(records, len(records)):
        classes = {annotation["category_id"] for annotation in record["annotations"]}
        (novel if classes - seen else others).append(record)
        seen |= classes
    return (novel + others)[:count]


def _aspect(record: Record) -> float:
    """Width over height. A strip is squeezed, so that it neither fills nor vanishes from a row."""
    return min(max(record["width"] / record["height"], 0.2), 5)


def _tile(record: Record, class_names: Sequence[str], width: int, height: int) -> np.ndarray:
    view = View((0, 0, record["width"], record["height"]), (width, height))
    try:
        # The whole file, even if the labels state another size: the misfit is what is to be seen.
        whole = (0, 0, *read_header(record["file_name"])[:2])
        pixels = read_window(record["file_name"], whole, view.size, quick=True)
    except UserError:
        pixels = np.zeros((height, width, 3), dtype=np.uint8)
    canvas = Canvas(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), scale=1)
    objects = sorted(record["annotations"], key=lambda annotation: -annotation["area"])
    colors = [_CROWD if a["iscrowd"] else _color(a["category_id"]) for a in objects]
    boxes = view.points(xyxy_boxes(objects).reshape(-1, 2)).reshape(-1, 4).tolist()
    masks = to_masks(objects, view)
    for crop, (x, y), box, color in zip(
        masks.crops, masks.origins.tolist(), boxes, colors, strict=True
    ):
        canvas.tint((crop.numpy(), (x, y)), color, opacity=0.35)
        canvas.outline((crop.numpy(), (x, y)), mix(color, 255, 0.3), 1)
        if len(objects) <= _MAX_TAGS or not crop.any():
            canvas.box(box, color, 1)

    canvas.label(os.path.basename(record["file_name"]), 0, [(height, 1)], (40, 40, 40), 11)
    tagged = set()
    for annotation, box, color in zip(objects, boxes, colors, strict=True):
        text = class_names[annotation["category_id"]] + " (crowd)" * annotation["iscrowd"]
        if len(objects) <= _MAX_TAGS or text not in tagged:
            canvas.label(text, box[0], [(box[1], 1), (box[1], 0)], color, 12)
            tagged.add(text)
    return canvas.pixels


def _color(number: int) -> Color:
    # Steps of the golden ratio keep any few hues far apart.
    red, green, blue = colorsys.hsv_to_rgb((0.55 + 0.618 * number) % 1, 0.85, 255)
    return round(blue), round(green), round(red)
