"""The interface of a form, and the registry of forms.

Shapes: G objects with masks, P positives, R detections, n points. Points are (x, y) in continuous
pixels, in which pixel i covers [i, i + 1).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from densedet_common import CroppedMasks

from ..ops import chamfer_distance
from .pixels import read_pixels, trim

MIN_POINTS, MAX_POINTS = 9, 4096
# A pixel is foreground where the interpolated scores exceed this (section 5.2).
SCORE_THRESHOLD = 0.5


class Form(ABC):
    """A way to describe a mask by ``num_points`` points (section 4.1).

    A subclass writes :meth:`sample_crops` and :meth:`rasterize`. The rest suits an unorganized set.
    """

    #: Whether each point carries a foreground score.
    has_attributes: ClassVar[bool] = False
    #: Whether the network places each point, or only the points' box.
    free_points: ClassVar[bool] = True

    def __init__(self, num_points: int) -> None:
        if not MIN_POINTS <= num_points <= MAX_POINTS:
            raise ValueError(
                f"A form needs at least {MIN_POINTS} points and at most {MAX_POINTS}, "
                f"not {num_points}."
            )
        self.num_points = num_points

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_points={self.num_points})"

    @abstractmethod
    def sample_crops(self, crops: Sequence[np.ndarray]) -> Tensor:
        """(G, n, 2) targets for masks that are cut to their boxes, with each box as [0, 1]².

        There is at least one mask, each is a contiguous array of 0 and 1 bytes, and none is empty.
        """

    @abstractmethod
    def rasterize(self, points: Tensor, scores: Tensor | None, windows: Tensor) -> list[Tensor]:
        """Each object's (h, w) boolean mask inside its window.

        Args:
            points: (R, n, 2) finite float32 on the CPU, in image pixels.
            scores: (R, n), for a form with attributes.
            windows: (R, 4) integers x1, y1, x2, y2: the pixels of the image that the points' box
                touches, which may be none.
        """

    def sample(self, masks: CroppedMasks) -> Tensor:
        """(G, n, 2) target points on the CPU, drawn from torch's RNG; zeros for an empty mask."""
        points = torch.zeros(len(masks), self.num_points, 2, dtype=torch.float32)
        trimmed = [trim(crop) for crop in masks.crops]
        rows = [row for row, (crop, _) in enumerate(trimmed) if crop.size]
        if rows:
            crops, boxes = zip(*(trimmed[row] for row in rows), strict=True)
            corner, size = torch.tensor(boxes, dtype=torch.float32)[:, None].split(2, dim=2)
            corner = corner + masks.origins[rows, None]
            # A box's right and lower edges belong to the next pixel, which is background.
            last = torch.nextafter(corner + size, corner)
            points[rows] = (corner + self.sample_crops(crops).float() * size).clamp(corner, last)
        return points

    def attributes(self, masks: CroppedMasks, points: Tensor) -> Tensor:
        """The true (G, n) foreground scores of (G, n, 2) points on the CPU."""
        return read_pixels(masks, points)

    def loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """(P,) distances between (P, n, 2) point sets: equation 5."""
        return chamfer_distance(points, targets)

    def arrange(self, points: Tensor) -> Tensor:
        """The form's (..., n, 2) points, given those that the network predicts. Differentiable."""
        return points

    def template(self) -> Tensor:
        """(n, 2) points that span [-1, 1]², column by column: where training starts."""
        columns = torch.arange(self.num_points).tensor_split(round(math.sqrt(self.num_points)))
        across = torch.linspace(-1, 1, len(columns))
        x = torch.cat([at.expand(len(column)) for at, column in zip(across, columns, strict=True)])
        y = torch.cat([torch.linspace(-1, 1, len(column)) for column in columns])
        return torch.stack([x, y], dim=1)

    def decode(
        self, points: Tensor, scores: Tensor | None, image_size: tuple[int, int]
    ) -> CroppedMasks:
        """The masks of (R, n, 2) points and their (R, n) scores, which may be on any device.

        Points that are not finite are ignored, and a mask may be empty.
        """
        if points.shape[1:] != (self.num_points, 2):
            raise ValueError(
                f"{self} takes points of shape (R, {self.num_points}, 2), "
                f"not {tuple(points.shape)}."
            )
        if self.has_attributes and (scores is None or scores.shape != points.shape[:2]):
            found = None if scores is None else tuple(scores.shape)
            raise ValueError(
                f"{self} needs a foreground score for each point: expected shape "
                f"{tuple(points.shape[:2])}, found {found}."
            )
        height, width = image_size
        points, scores = _tame(points, scores if self.has_attributes else None, max(height, width))
        limit = torch.tensor([width, height, width, height])
        windows = pixel_boxes(points).long().clamp(min=0).minimum(limit)
        crops = self.rasterize(points, scores, windows)
        return CroppedMasks(crops, windows[:, :2], (height, width))


def _tame(points: Tensor, scores: Tensor | None, reach: int) -> tuple[Tensor, Tensor | None]:
    """Finite float32 points on the CPU, no farther than ``reach`` from an image of that size."""
    points = points.detach().to("cpu", torch.float32)
    if scores is not None:
        scores = scores.detach().to("cpu", torch.float32).nan_to_num(0, 1, 0)
    if not points.sum().isfinite():
        # A copy of the object's first finite point adds nothing to its shape.
        finite = points.isfinite().all(dim=2)
        first = finite.byte().argmax(dim=1, keepdim=True)
        source = torch.arange(points.shape[1]).where(finite, first)
        points = points.take_along_dim(source[..., None], dim=1).nan_to_num(0, 0, 0)
        scores = None if scores is None else scores.gather(1, source)
    return points.clamp(-reach, 2 * reach), scores


def pixel_boxes(points: Tensor) -> Tensor:
    """The (R, 4) min-max boxes of (R, n, 2) points, widened to whole pixels."""
    x, y = points.unbind(dim=2)
    return torch.stack(
        [x.amin(1).floor(), y.amin(1).floor(), x.amax(1).ceil(), y.amax(1).ceil()], 1
    )


def finite_points(points: Tensor) -> Tensor:
    """Those of one object's (n, 2) points that are finite, as float32 on the CPU."""
    points = points.detach().to("cpu", torch.float32)
    return points[points.isfinite().all(dim=1)]


FormT = TypeVar("FormT", bound=type[Form])

#: The class of each form, by its name and then by whether it is organized.
FORM_REGISTRY: dict[str, dict[bool, type[Form]]] = {}


def register_form(name: str, *, organized: bool = False) -> Callable[[FormT], FormT]:
    """Decorate a :class:`Form`, so that ``MODEL.RPSEG.FORM`` and ``mask_to_points`` can name it."""

    def register(form: FormT) -> FormT:
        variants = FORM_REGISTRY.setdefault(name, {})
        if organized in variants:
            raise ValueError(f"{name!r} already names {variants[organized].__name__}.")
        variants[organized] = form
        return form

    return register


def build_form(name: str, num_points: int, organized: bool = False) -> Form:
    if name not in FORM_REGISTRY:
        raise ValueError(f"There is no form {name!r}. Choose from: {', '.join(FORM_REGISTRY)}.")
    if organized not in FORM_REGISTRY[name]:
        kind = "organized" if organized else "unorganized"
        raise ValueError(
            f"The {name} form has no {kind} variant: set organized to {not organized}."
        )
    return FORM_REGISTRY[name][organized](num_points)
