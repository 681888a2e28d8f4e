"""Turns a record into a model's input, at a cost that follows the input's size, not the photo's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation, convert_PIL_to_numpy
from detectron2.structures import Boxes, Instances
from PIL import Image

from densedet_common import CroppedMasks

from . import rle
from .images import read_window
from .summary import xyxy_boxes
from .validation import Record

Window = tuple[np.ndarray, tuple[int, int]]  # a mask's pixels, and the (x, y) of the first

_NO_MASK: Window = np.zeros((0, 0), dtype=bool), (0, 0)


@dataclass
class View:
    """A crop of an image, resized and then mirrored."""

    window: tuple[int, int, int, int]  # x0, y0, x1, y1
    size: tuple[int, int]  # width, height
    flips: tuple[bool, bool] = (False, False)  # of x, of y

    @classmethod
    def draw(cls, augmentations: Sequence[T.Augmentation], width: int, height: int) -> View:
        """Let detectron2's crop, resize and flip, in that order, choose without seeing pixels."""
        view = cls((0, 0, width, height), (width, height))
        for augmentation in augmentations:
            step = augmentation.get_transform(np.empty((*view.size[::-1], 0)))
            if isinstance(step, T.CropTransform):
                x, y, w, h = int(step.x0), int(step.y0), max(int(step.w), 1), max(int(step.h), 1)
                view = cls((x, y, x + w, y + h), (w, h))
            elif isinstance(step, T.ResizeTransform):
                view.size = max(step.new_w, 1), max(step.new_h, 1)
            elif isinstance(step, T.HFlipTransform | T.VFlipTransform):
                view.flips = isinstance(step, T.HFlipTransform), isinstance(step, T.VFlipTransform)
            elif not isinstance(step, T.NoOpTransform):
                raise ValueError(f"{augmentation} is not a crop, a resize or a flip.")
        return view

    @property
    def scale(self) -> np.ndarray:
        return np.divide(self.size, np.subtract(self.window[2:], self.window[:2]))

    def points(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) points of the image, in the view."""
        moved = (points - self.window[:2]) * self.scale
        return np.where(self.flips, self.size - moved, moved)

    def mirror(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[:: -1 if self.flips[1] else 1, :: -1 if self.flips[0] else 1]


class Mapper:
    """Stands in for detectron2's ``DatasetMapper``, with ``gt_masks`` as ``CroppedMasks``.

    An image may mix polygons, run-length codes and objects with a box only, whose masks are empty.

    Args:
        augmentations: detectron2's ``RandomCrop``, ``ResizeShortestEdge`` and ``RandomFlip``, or
            some of them, in that order.
        with_labels: add "instances".
        with_masks: give them ``gt_masks``.
        quick: take ``read_window``'s shortcuts, as training does.
    """

    @configurable
    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        image_format: str = "BGR",
        with_labels: bool = True,
        with_masks: bool = True,
        quick: bool = False,
    ) -> None:
        self.augmentations = augmentations
        self.image_format = image_format
        self.with_labels = with_labels
        self.with_masks = with_masks
        self.quick = quick

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, with_labels: bool = True
    ) -> dict[str, Any]:
        augmentations = build_augmentation(cfg, is_train)
        if is_train and cfg.INPUT.CROP.ENABLED:
            augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        return {
            "augmentations": augmentations,
            "image_format": cfg.INPUT.FORMAT,
            "with_labels": with_labels,
            "with_masks": cfg.MODEL.MASK_ON,
            "quick": is_train,
        }

    def __call__(self, record: Record) -> dict[str, Any]:
        view = View.draw(self.augmentations, record["width"], record["height"])
        sample = {key: value for key, value in record.items() if key != "annotations"}
        sample["image"] = self._image(record["file_name"], view)
        if self.with_labels:
            objects = [a for a in record.get("annotations", ()) if not a.get("iscrowd")]
            is_cropped = view.window != (0, 0, record["width"], record["height"])
            sample["instances"] = self._instances(objects, view, is_cropped)
        return sample

    def _image(self, path: str, view: View) -> torch.Tensor:
        pixels = read_window(path, view.window, view.size, self.quick)
        if self.image_format == "BGR":
            pixels = pixels[..., ::-1]
        elif self.image_format != "RGB":
            pixels = convert_PIL_to_numpy(Image.fromarray(pixels), self.image_format)
        return torch.from_numpy(view.mirror(pixels).transpose(2, 0, 1).copy())

    def _instances(self, objects: list[Record], view: View, is_cropped: bool) -> Instances:
        corners = view.points(xyxy_boxes(objects).reshape(-1, 2, 2))
        boxes = np.sort(corners, axis=1).clip(0, view.size).reshape(-1, 4)
        visible = (boxes[:, 2:] - boxes[:, :2] > 1e-5).all(1)
        objects = [annotation for annotation, keep in zip(objects, visible, strict=True) if keep]
        instances = Instances(
            view.size[::-1],
            gt_boxes=Boxes(torch.from_numpy(boxes[visible])),
            gt_classes=torch.tensor([a["category_id"] for a in objects], dtype=torch.int64),
        )
        if not self.with_masks:
            return instances
        instances.gt_masks = masks = to_masks(objects, view)
        if not is_cropped:
            return instances
        # What a crop leaves of an object may be much smaller than what it leaves of its box.
        is_cut = torch.from_numpy((corners != corners.clip(0, view.size)).any((1, 2))[visible])
        is_cut &= torch.tensor([bool(a.get("segmentation")) for a in objects], dtype=torch.bool)
        instances.gt_boxes.tensor[is_cut] = masks[is_cut].get_bounding_boxes().tensor
        return instances[instances.gt_boxes.nonempty()]


def to_masks(annotations: Sequence[Record], view: View) -> CroppedMasks:
    """The annotations' masks, drawn directly at the view's size."""
    windows = [_NO_MASK] * len(annotations)
    outlined = {}
    for index, annotation in enumerate(annotations):
        segmentation = annotation.get("segmentation")
        if isinstance(segmentation, dict):
            windows[index] = _sample_code(segmentation, view)
        elif polygons := [polygon for polygon in segmentation or () if len(polygon) >= 6]:
            outlined[index] = polygons
    for index, window in zip(outlined, _fill(list(outlined.values()), view), strict=True):
        windows[index] = window
    crops = [torch.from_numpy(pixels.copy()) for pixels, _ in windows]
    return CroppedMasks(crops, torch.tensor([origin for _, origin in windows]), view.size[::-1])


def _sample_code(code: rle.Rle, view: View) -> Window:
    columns, rows = (
        (start + (np.arange(count) + 0.5) / scale).astype(np.int64)
        for start, count, scale in zip(view.window[:2], view.size, view.scale, strict=True)
    )
    pixels, origin = rle.sample(code, columns, rows)
    x, y = np.where(view.flips, np.subtract(view.size, origin) - pixels.shape[::-1], origin)
    return view.mirror(pixels), (int(x), int(y))


def _fill(objects: list[list[list[float]]], view: View) -> list[Window]:
    """Each object's polygons, filled. An image may have hundreds, so they are moved together."""
    if not objects:
        return []
    parts = [polygon for polygons in objects for polygon in polygons]
    points = view.points(np.concatenate(parts).reshape(-1, 2))
    counts = [sum(map(len, polygons)) // 2 for polygons in objects]
    starts = np.cumsum(counts) - counts
    low = np.floor(np.minimum.reduceat(points, starts)).clip(0, view.size).astype(int)
    high = np.ceil(np.maximum.reduceat(points, starts)).clip(0, view.size).astype(int)
    local = (points - np.repeat(low, counts, axis=0)).ravel()
    ends = np.cumsum([len(part) for part in parts]).tolist()
    pieces = (local[end - len(part) : end] for part, end in zip(parts, ends, strict=True))

    windows = []
    for polygons, (x, y), (w, h) in zip(objects, low.tolist(), (high - low).tolist(), strict=True):
        shifted = [next(pieces) for _ in polygons]
        if w and h:
            code = mask_util.merge(mask_util.frPyObjects(shifted, h, w))
            windows.append((mask_util.decode(code).view(bool), (x, y)))
        else:
            windows.append(_NO_MASK)
    return windows
