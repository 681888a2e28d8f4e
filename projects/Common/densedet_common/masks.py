"""Binary masks that take memory in proportion to their objects, not to the image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.structures import BitMasks, Boxes, PolygonMasks, polygons_to_bitmask
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align


class CroppedMasks:
    """The masks of one image, each kept as a window that holds all of its pixels.

    It can stand in for detectron2's mask classes in ``Instances``. It has no ``to``, so it stays
    on the CPU when its ``Instances`` move. An object without a mask has an empty one.

    Args:
        crops: N boolean (h, w) tensors, which may have no elements.
        origins: (N, 2) integers, the (x, y) of each crop's first pixel. Crops lie in the image.
        image_size: (height, width).
    """

    def __init__(
        self, crops: Sequence[Tensor], origins: Tensor, image_size: tuple[int, int]
    ) -> None:
        self.crops = list(crops)
        self.origins = origins.reshape(len(self.crops), 2).long()
        self.image_size = image_size

    @classmethod
    def from_masks(
        cls, masks: CroppedMasks | PolygonMasks | BitMasks | Tensor, image_size: tuple[int, int]
    ) -> CroppedMasks:
        """Convert any of detectron2's mask classes, or a (N, H, W) tensor."""
        if isinstance(masks, CroppedMasks):
            return masks
        if isinstance(masks, PolygonMasks):
            windows = [_rasterize(polygons, image_size) for polygons in masks.polygons]
        else:
            dense = masks.tensor if isinstance(masks, BitMasks) else masks
            windows = [trim_mask(mask) for mask in dense.bool().cpu().numpy()]
        return _from_arrays([crop for crop, _ in windows], [xy for _, xy in windows], image_size)

    @classmethod
    def cat(cls, masks: Sequence[CroppedMasks]) -> CroppedMasks:
        crops = [crop for part in masks for crop in part.crops]
        return cls(crops, torch.cat([part.origins for part in masks]), masks[0].image_size)

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, item: int | slice | list[int] | Tensor) -> CroppedMasks:
        index = torch.arange(len(self))[item.cpu() if isinstance(item, Tensor) else item].view(-1)
        crops = [self.crops[i] for i in index.tolist()]
        return CroppedMasks(crops, self.origins[index], self.image_size)

    def __repr__(self) -> str:
        return f"CroppedMasks(num_instances={len(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A loader worker would send each tensor through a shared-memory file of its own.
        arrays = [crop.numpy() for crop in self.crops]
        return _from_arrays, (arrays, self.origins.tolist(), self.image_size)

    def area(self) -> Tensor:
        """(N,) pixel counts."""
        return torch.tensor([np.count_nonzero(c.numpy()) for c in self.crops], dtype=torch.int64)

    def nonempty(self) -> Tensor:
        return self.area() > 0

    def get_bounding_boxes(self) -> Boxes:
        """Tight boxes; an empty mask's has no area."""
        windows = [trim_mask(crop.numpy()) for crop in self.crops]
        boxes = [(x, y, x + crop.shape[1], y + crop.shape[0]) for crop, (x, y) in windows]
        return Boxes(torch.tensor(boxes).view(-1, 4) + self.origins.repeat(1, 2))

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """Each mask inside its box, (N, mask_size, mask_size), on the device of ``boxes``."""
        # An R-CNN asks for one object many times, once for each proposal that matched it.
        rows_of_crop = defaultdict(list)
        for row, crop in enumerate(self.crops):
            rows_of_crop[id(crop)].append(row)
        # RoIAlign repeats the edge pixels outwards, so each crop gets a border of background.
        local_boxes = boxes.detach().cpu().float() - (self.origins - 1).repeat(1, 2)
        resized = torch.zeros(len(self), mask_size, mask_size, dtype=torch.bool)
        for rows in rows_of_crop.values():
            crop = F.pad(self.crops[rows[0]].float(), (1, 1, 1, 1))[None, None]
            coverage = roi_align(crop, [local_boxes[rows]], mask_size, aligned=True)
            resized[rows] = coverage[:, 0] >= 0.5
        return resized.to(boxes.device)

    def to_dense(self, device: torch.device | str = "cpu") -> Tensor:
        """(N, H, W) booleans."""
        dense = torch.zeros(len(self), *self.image_size, dtype=torch.bool, device=device)
        for mask, crop, (x, y) in zip(dense, self.crops, self.origins.tolist(), strict=True):
            mask[y : y + crop.shape[0], x : x + crop.shape[1]] = crop
        return dense

    def to_rle(self) -> list[dict[str, Any]]:
        """COCO's compressed run-length codes, ready for JSON."""
        return [
            _encode(crop.numpy(), x, y, *self.image_size)
            for crop, (x, y) in zip(self.crops, self.origins.tolist(), strict=True)
        ]


def _from_arrays(
    crops: Sequence[np.ndarray], origins: Sequence[Sequence[int]], image_size: tuple[int, int]
) -> CroppedMasks:
    tensors = [torch.from_numpy(crop.copy()) for crop in crops]
    return CroppedMasks(tensors, torch.tensor(origins), image_size)


def trim_mask(mask: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """A boolean mask cut to its box, and the (x, y) of that box's first pixel."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    x, y, width, height = cv2.boundingRect(pixels) if pixels.size else (0, 0, 0, 0)
    return mask[y : y + height, x : x + width], (x, y)


def _rasterize(
    polygons: list[np.ndarray], image_size: tuple[int, int]
) -> tuple[np.ndarray, tuple[int, int]]:
    vertices = [polygon.reshape(-1, 2) for polygon in polygons]
    if vertices:
        every = np.concatenate(vertices)
        low = np.floor(every.min(0)).clip(0, image_size[::-1]).astype(int)
        width, height = np.ceil(every.max(0)).clip(0, image_size[::-1]).astype(int) - low
        if width and height:
            shifted = [(part - low).ravel() for part in vertices]
            return polygons_to_bitmask(shifted, height, width), tuple(low)
    return np.zeros((0, 0), dtype=bool), (0, 0)


def _encode(crop: np.ndarray, x: int, y: int, height: int, width: int) -> dict[str, Any]:
    # COCO's runs go down the image's columns.
    framed = np.zeros((crop.shape[0] + 2, crop.shape[1]), dtype=bool)
    framed[1:-1] = crop
    rows, columns = np.divmod(np.flatnonzero(framed[1:] != framed[:-1]), max(crop.shape[1], 1))
    edges = np.sort((columns + x) * height + rows + y)
    if len(crop) == height:
        # A run that ends at the foot of one column and starts at the head of the next is one run.
        edges, times = np.unique(edges, return_counts=True)
        edges = edges[times == 1]
    edges = np.concatenate([[0], edges[edges < height * width], [height * width]])
    runs = {"size": [height, width], "counts": (edges[1:] - edges[:-1]).tolist()}
    code = mask_util.frPyObjects(runs, height, width)
    return {"size": [height, width], "counts": code["counts"].decode("ascii")}
