"""Draws detections on their image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from detectron2.structures import Instances

from dense_reppoints.forms import concave_hull, triangulate
from densedet.errors import UserError

from .canvas import Canvas, Color, mix

# Saturated hues that stand out on photos, ordered so that neighbours differ.
_PALETTE: list[Color] = [
    tuple(bytes.fromhex(code)[::-1])  # type: ignore[misc]
    for code in [
        *("00b4ff", "ff5a36", "3ddc6a", "ffc400", "c561ff", "00e0c6"),
        *("ff4fa3", "4d6bff", "b5e61d", "ff9130", "8fd8ff", "e0244a"),
    ]
]
# Points need room: a smaller image is enlarged until its longer side is near this.
_SIDE_FOR_POINTS = 1000
# From this many objects on, the small ones go without labels.
_CROWD = 30


@dataclass(frozen=True)
class Style:
    """What a picture shows.

    Attributes:
        points: RPSeg's points, the foreground bright and the background dark.
        mesh: also the points' Delaunay "triangulation", or the foreground's concave "hull".
        initial: also a panel on the left with the points before their refinement.
        colors: one for each "object", or for each "class".
        scale: enlarge the image this many times. By default, only small images with points are.
    """

    masks: bool = True
    boxes: bool = True
    labels: bool = True
    points: bool = False
    mesh: Literal["triangulation", "hull"] | None = None
    initial: bool = False
    colors: Literal["object", "class"] = "object"
    scale: int | None = None

    def __post_init__(self) -> None:
        if self.mesh not in (None, "triangulation", "hull"):
            raise UserError(f"mesh is {self.mesh!r}: use 'triangulation', 'hull' or None.")
        if self.colors not in ("object", "class"):
            raise UserError(f"colors is {self.colors!r}: use 'object' or 'class'.")
        if self.scale is not None and self.scale not in range(1, 17):
            raise UserError(f"scale is {self.scale!r}: use a whole number from 1 to 16.")

    @property
    def needs_points(self) -> bool:
        return self.points or self.initial or self.mesh is not None


def draw(
    image: np.ndarray, detections: Instances, class_names: Sequence[str], style: Style
) -> np.ndarray:
    """A BGR picture of a ``Detector``'s output on its BGR image."""
    if style.needs_points and not detections.has("pred_points"):
        raise UserError("Only RPSeg models have points to draw.")
    fitting = max(round(_SIDE_FOR_POINTS / max(image.shape[:2])), 1) if style.needs_points else 1
    scale = int(style.scale or fitting)
    keys = detections.pred_classes.tolist() if style.colors == "class" else range(len(detections))
    colors = [_PALETTE[key % len(_PALETTE)] for key in keys]

    canvas = Canvas(image, scale)
    if style.masks and detections.has("pred_masks"):
        _draw_masks(canvas, detections, colors, faint=style.needs_points)
    if style.boxes:
        for box, color in zip(detections.pred_boxes.tensor.tolist(), colors, strict=True):
            canvas.box(box, color, canvas.unit)
    if style.needs_points:
        _draw_points(canvas, detections, "pred_points", colors, style.mesh)
    if style.labels and style.colors == "class" and len(detections) >= _CROWD:
        _draw_legend(canvas, detections, class_names)
    if style.labels:
        _draw_labels(canvas, detections, class_names, colors)
    if not style.initial:
        return canvas.pixels

    before = Canvas(image, scale)
    _draw_points(before, detections, "pred_initial_points", colors, style.mesh)
    gap = np.full((len(canvas.pixels), 2 * round(4 * canvas.unit), 3), 255, dtype=np.uint8)
    return np.hstack([before.pixels, gap, canvas.pixels])


def _draw_masks(canvas: Canvas, detections: Instances, colors: list[Color], faint: bool) -> None:
    # Small objects go on top.
    order = np.argsort(-detections.pred_masks.area(), kind="stable").tolist()
    for index, window in zip(order, detections.pred_masks[order].windows(), strict=True):
        canvas.tint(window, colors[index], opacity=0.25 if faint else 0.45)
        if not faint:
            canvas.outline(window, mix(colors[index], 255, 0.35), 1.6 * canvas.unit)


def _draw_labels(
    canvas: Canvas, detections: Instances, class_names: Sequence[str], colors: list[Color]
) -> None:
    sides = detections.pred_boxes.area().sqrt().numpy() * canvas.scale
    sizes = (sides / 8).clip(12 * canvas.unit, 20 * canvas.unit).clip(min=10)
    for index in detections.scores.argsort(descending=True, stable=True).tolist():
        text = f"{class_names[detections.pred_classes[index]]} {detections.scores[index]:.2f}"
        # In a crowd, tags that are wider than their objects would hide them all.
        if len(detections) < _CROWD or sides[index] >= 0.6 * sizes[index] * len(text):
            x0, y0, _, y1 = detections.pred_boxes.tensor[index].tolist()
            canvas.label(text, x0, [(y0, 1), (y0, 0), (y1, 0)], colors[index], sizes[index])


def _draw_legend(canvas: Canvas, detections: Instances, class_names: Sequence[str]) -> None:
    classes, counts = detections.pred_classes.unique(return_counts=True)
    for line, (index, count) in enumerate(zip(classes.tolist(), counts.tolist(), strict=True)):
        text, color = f"{count} × {class_names[index]}", _PALETTE[index % len(_PALETTE)]
        canvas.label(text, 0, [(0, -line)], color, 18 * canvas.unit)


def _draw_points(
    canvas: Canvas, detections: Instances, field: str, colors: list[Color], mesh: str | None
) -> None:
    sets = detections.get(field)
    scores = detections.get_fields().get("pred_point_scores", torch.ones(sets.shape[:2]))
    sides = detections.pred_boxes.area().sqrt().numpy() * canvas.scale
    radii = (sides / sets.shape[1] ** 0.5 / 5).clip(canvas.unit, 4 * canvas.unit)
    for points, inside, color, radius in zip(
        sets.numpy(), (scores >= 0.5).numpy(), colors, radii.tolist(), strict=True
    ):
        bright, dark = mix(color, 255, 0.45), mix(color, 0, 0.7)
        if mesh == "triangulation":
            triangles = triangulate(torch.from_numpy(points))
            canvas.lines(triangles.numpy(), color, 0.7 * canvas.unit)
        elif mesh == "hull" and len(hull := concave_hull(torch.from_numpy(points[inside]))):
            canvas.lines([hull.numpy()], color, 2 * canvas.unit)
        # Each dot has a rim of the other tone, to show on any background.
        canvas.dots(points[~inside], color, radius + 0.5 * canvas.unit)
        canvas.dots(points[~inside], dark, radius)
        canvas.dots(points[inside], dark, radius + 0.5 * canvas.unit)
        canvas.dots(points[inside], bright, radius)
