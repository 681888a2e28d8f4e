"""The detections in one image."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.structures import Instances

from densedet.checkpoint import StrPath
from densedet.errors import UserError
from densedet.inference import Classes, coco_results
from densedet.inference.polygons import trace_polygons
from densedet.visualization import Style, draw

from .sources import Frame

_NOTEBOOK_SIDE = 1200


class Prediction:
    """The objects found in one image, by falling score. A notebook shows it as a picture.

    Indexing selects objects as ``Instances`` does: ``result[result.detections.scores > 0.9]``.

    Attributes:
        detections: ``Instances`` on the CPU whose ``pred_masks`` are still run-length coded.
        classes: the ``names`` and category ``ids`` that ``pred_classes`` index.
        path: the file that the image came from, if any.
        frame: its number in a video, from 0.
    """

    def __init__(self, source: Frame, detections: Instances, classes: Classes) -> None:
        self._source = source
        self.detections = detections
        self.classes = classes
        self.path = source.path
        self.frame = source.number

    def __len__(self) -> int:
        return len(self.detections)

    def __getitem__(self, item: Any) -> "Prediction":
        return Prediction(self._source, self.detections[item], self.classes)

    def __repr__(self) -> str:
        height, width = self.detections.image_size
        return f"Prediction({len(self)} objects in {self.path or 'an image'}, {width}×{height})"

    @property
    def image(self) -> np.ndarray:
        """The (H, W, 3) BGR image. One of many files is read again, so that results stay small."""
        return self._source.read()

    @property
    def names(self) -> list[str]:
        """Each object's class name."""
        return [self.classes.names[index] for index in self.detections.pred_classes.tolist()]

    @property
    def areas(self) -> list[float]:
        """Each object's size in pixels: its mask's, or without masks its box's."""
        found = self.detections
        return (found.pred_masks if found.has("pred_masks") else found.pred_boxes).area().tolist()

    @cached_property
    def instances(self) -> Instances:
        """detectron2's standard output, whose ``pred_masks`` take a byte a pixel each."""
        instances = Instances(self.detections.image_size, **self.detections.get_fields())
        if instances.has("pred_masks"):
            instances.pred_masks = instances.pred_masks.to_dense()
        return instances

    def to_coco(self, image_id: int | str = 1) -> list[dict[str, Any]]:
        """COCO results, with the training set's own category ids."""
        return coco_results(self.detections, image_id, self.classes.ids)

    def polygons(self, tolerance: float = 0.0) -> list[list[np.ndarray]]:
        """For each object, a (V, 2) polygon of (x, y) for each part of its mask.

        They fill the mask's pixels exactly, holes included, unless a ``tolerance`` in pixels lets
        them be simpler.
        """
        if not self.detections.has("pred_masks"):
            raise UserError("This model predicts boxes only, so there are no polygons.")
        windows = self.detections.pred_masks.windows()
        return [trace_polygons(window, tolerance) for window in windows]

    def draw(self, **style: Any) -> np.ndarray:
        """A BGR picture. The keywords are those of :class:`densedet.visualization.Style`."""
        return draw(self.image, self.detections, self.classes.names, Style(**style))

    def save(self, path: StrPath, **style: Any) -> None:
        """Write the picture, in the format that the suffix names."""
        path = Path(path).expanduser()
        if self.path is not None and path.exists() and path.samefile(self.path):
            raise UserError(f"{path} is the image itself. Save the picture under another name.")
        encoded = encode_picture(self.draw(**style), path.suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded)

    def show(self, **style: Any) -> "Picture":
        """The picture, as the value of a notebook's cell."""
        return Picture(self.draw(**style))

    def _repr_jpeg_(self) -> bytes:
        return self.show()._repr_jpeg_()


class Picture:
    """BGR pixels that a notebook displays."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels

    def _repr_jpeg_(self) -> bytes:
        ratio = min(_NOTEBOOK_SIDE / max(self.pixels.shape[:2]), 1)
        size = [max(round(side * ratio), 1) for side in self.pixels.shape[1::-1]]
        return encode_picture(cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA), ".jpg")


def encode_picture(pixels: np.ndarray, suffix: str) -> bytes:
    if not cv2.haveImageWriter(suffix):
        raise UserError(f"Pictures can't be saved as {suffix!r}. Use .jpg or .png.")
    # JPEG's usual halving of the colours would blur fine lines.
    sharp: Sequence[int] = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    is_jpeg = suffix.lower() in (".jpg", ".jpeg")
    return cv2.imencode(suffix, pixels, sharp if is_jpeg else ())[1].tobytes()
