"""The shapes that LabelMe and VIA both draw."""

import numpy as np

from ..labels import ImageLabels

NO_AREA = "points and lines, which have no area (dropped)"


def rectangle(x0: float, y0: float, x1: float, y1: float) -> np.ndarray:
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], dtype=np.float64)


def ellipse(x: float, y: float, x_radius: float, y_radius: float, angle: float = 0) -> np.ndarray:
    turns = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    outline = (x_radius * np.cos(turns) + 1j * y_radius * np.sin(turns)) * np.exp(1j * angle)
    return np.stack([x + outline.real, y + outline.imag], axis=1)


def keep_boxes_only(images: list[ImageLabels]) -> None:
    """For a set of nothing but rectangles: they mark where objects are, not their outlines."""
    for image in images:
        for label in image.objects:
            corners = np.concatenate(label.polygons)
            label.box = [*corners.min(0).tolist(), *np.ptp(corners, axis=0).tolist()]
            label.polygons = []
