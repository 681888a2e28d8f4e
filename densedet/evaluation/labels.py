"""The true objects of an image, in the terms that COCO's metrics use."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode
from detectron2.utils.file_io import PathManager

from densedet.data import get_records
from densedet.inference.masks import Code

Record = dict[str, Any]


@dataclass(frozen=True)
class Labels:
    """G objects. Boxes are (x, y, width, height); an object with a box only has the mask None."""

    classes: np.ndarray
    boxes: np.ndarray
    masks: list[Code | None]
    areas: np.ndarray
    crowds: np.ndarray

    @property
    def masked(self) -> np.ndarray:
        return np.array([mask is not None for mask in self.masks], dtype=bool)

    @classmethod
    def from_record(cls, record: Record, image_size: tuple[int, int]) -> "Labels":
        objects = record.get("annotations", [])
        boxes = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYWH_ABS) for o in objects]
        masks = [_code(o["segmentation"], *image_size) if has_mask(o) else None for o in objects]
        areas = [
            o["area"] if "area" in o else mask_util.area(mask) if mask else box[2] * box[3]
            for o, box, mask in zip(objects, boxes, masks, strict=True)
        ]
        return cls(
            classes=np.array([o["category_id"] for o in objects], dtype=np.int64),
            boxes=np.array(boxes, dtype=np.float64).reshape(-1, 4),
            masks=masks,
            areas=np.array(areas, dtype=np.float64),
            crowds=np.array([o.get("iscrowd", 0) for o in objects], dtype=bool),
        )


def has_mask(annotation: Record) -> bool:
    segmentation = annotation.get("segmentation")
    return segmentation is not None and len(segmentation) > 0


def load_records(dataset_name: str) -> list[Record]:
    """A data set's records, in the order in which pycocotools breaks ties between scores."""
    records = get_records(dataset_name)
    metadata = MetadataCatalog.get(dataset_name)
    if metadata.get("json_file"):
        records = _with_official_areas(records, metadata.json_file)
    if all(isinstance(record.get("image_id"), int) for record in records):
        return sorted(records, key=lambda record: record["image_id"])
    return records


def _with_official_areas(records: list[Record], json_file: str) -> list[Record]:
    """detectron2's COCO reader drops ``area``, which decides what is small, medium and large."""
    with PathManager.open(json_file, "rb") as file:
        official = json.load(file).get("annotations", [])
    areas = {(o["image_id"], *o["bbox"]): {"area": o["area"]} for o in official if "area" in o}

    def restore(record: Record) -> Record:
        objects = record.get("annotations", [])
        objects = [areas.get((record["image_id"], *o["bbox"]), {}) | o for o in objects]
        return record | {"annotations": objects}

    return [restore(record) for record in records]


def _code(segmentation: Any, height: int, width: int) -> Code:
    if isinstance(segmentation, np.ndarray):
        return mask_util.encode(np.asfortranarray(segmentation, dtype=np.uint8))
    if not isinstance(segmentation, dict):
        polygons = [np.ravel(polygon).tolist() for polygon in segmentation]
        return mask_util.merge(mask_util.frPyObjects(polygons, height, width))
    if isinstance(segmentation["counts"], str | bytes):
        return segmentation
    return mask_util.frPyObjects(segmentation, *segmentation["size"])
