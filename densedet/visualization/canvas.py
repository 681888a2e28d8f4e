"""Anti-aliased drawing on an image, in time and memory that follow the size of each shape."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from densedet.inference.masks import Window, slices

Color = tuple[int, int, int]  # BGR

# OpenCV takes coordinates in fixed point, with this many binary places.
_SHIFT = 4


class Canvas:
    """A copy of a BGR image, enlarged ``scale`` times.

    Positions are in the image's continuous pixels, and widths in the canvas's.
    """

    def __init__(self, image: np.ndarray, scale: int) -> None:
        self.pixels = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
        self.scale = scale
        # The width of a fine line, which keeps a picture's look at any resolution.
        self.unit = max(max(self.pixels.shape[:2]) / 1000, 0.75)
        self._labelled = np.zeros(self.pixels.shape[:2], dtype=bool)

    def tint(self, window: Window, color: Color, opacity: float) -> None:
        crop, origin = self._enlarge(window)
        if crop.size:
            region = self.pixels[slices((crop, origin))]
            blend = np.column_stack([np.eye(3) * (1 - opacity), np.multiply(color, opacity)])
            cv2.copyTo(cv2.transform(region, blend), crop, region)

    def outline(self, window: Window, color: Color, width: float) -> None:
        crop, origin = self._enlarge(window)
        if crop.size:
            rings, _ = cv2.findContours(crop, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=origin)
            cv2.polylines(self.pixels, rings, True, color, _thickness(width), cv2.LINE_AA)

    def lines(self, paths: Iterable[np.ndarray], color: Color, width: float) -> None:
        """Closed paths, each (V, 2)."""
        fixed = [self._fixed(path) for path in paths]
        cv2.polylines(self.pixels, fixed, True, color, _thickness(width), cv2.LINE_AA, _SHIFT)

    def box(self, corners: Sequence[float], color: Color, width: float) -> None:
        x0, y0, x1, y1 = corners
        self.lines([np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])], color, width)

    def dots(self, points: np.ndarray, color: Color, radius: float) -> None:
        size = round(radius * 2**_SHIFT)
        for centre in self._fixed(points).tolist():
            cv2.circle(self.pixels, centre, size, color, cv2.FILLED, cv2.LINE_AA, _SHIFT)

    def label(
        self, text: str, left: float, spots: Sequence[tuple[float, int]], color: Color, size: float
    ) -> None:
        """A tag at the first free spot, if any. A spot is a y, and the tags' heights above it."""
        tag = _tag(text, color, round(size))[: self.pixels.shape[0], : self.pixels.shape[1]]
        room = np.subtract(self.pixels.shape[1::-1], tag.shape[1::-1])
        for top, rise in spots:
            corner = np.multiply((left, top), self.scale) - (0, rise * len(tag))
            x, y = corner.round().clip(0, room).astype(int)
            place = slices((tag, (x, y)))
            if not self._labelled[place].any():
                self.pixels[place], self._labelled[place] = tag, True
                return

    def _fixed(self, points: np.ndarray) -> np.ndarray:
        fixed = (np.nan_to_num(points) * self.scale - 0.5) * 2**_SHIFT
        return fixed.round().clip(-(2**24), 2**24).astype(np.int32)

    def _enlarge(self, window: Window) -> Window:
        crop, (x, y) = window[0].view(np.uint8), window[1]
        if self.scale > 1 and crop.size:
            padded = cv2.resize(np.pad(crop, 1) * 255, None, fx=self.scale, fy=self.scale)
            crop = (padded[self.scale : -self.scale, self.scale : -self.scale] > 127).view(np.uint8)
        return crop, (x * self.scale, y * self.scale)


def mix(color: Color, grey: int, share: float) -> Color:
    """A colour moved towards black (0) or white (255)."""
    blue, green, red = (round(value + (grey - value) * share) for value in color)
    return blue, green, red


def _thickness(width: float) -> int:
    return max(round(width), 1)


def _tag(text: str, color: Color, size: int) -> np.ndarray:
    # OpenCV's own fonts have no accents.
    font, text = _font(size), " ".join(text.split())
    tag = Image.new("RGB", (round(font.getlength(text) + 0.6 * size), round(1.35 * size)), color)
    ink = "black" if np.dot(color, (0.114, 0.587, 0.299)) > 135 else "white"
    ImageDraw.Draw(tag).text((tag.width / 2, tag.height / 2), text, ink, font, anchor="mm")
    return np.asarray(tag)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
