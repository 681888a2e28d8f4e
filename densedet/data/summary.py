"""What a registered data set holds: all that training derives its settings from."""

from __future__ import annotations

import difflib
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from densedet.errors import UserError

from .images import read_header
from .labels import Id
from .validation import Record

_SIDE = re.compile(r"\b(left|right|lhs|rhs|l|r)\b")


@dataclass(frozen=True)
class Summary:
    """Counts and sizes. Crowds are not objects.

    Attributes:
        category_ids: the data set's own id of each class.
        objects_per_image: (I,).
        image_sizes: (I, 2), each image's height and width.
        object_sizes: (N,), the square root of each object's box area, in pixels.
        relative_sizes: (N,), the same as a fraction of the image's shorter side.
        fingerprint: changes with the images' names, the labels or the classes, but not when the
            data set is moved.
    """

    class_names: list[str]
    category_ids: list[Id]
    objects_per_class: list[int]
    num_masks: int
    num_crowds: int
    objects_per_image: np.ndarray
    image_sizes: np.ndarray
    object_sizes: np.ndarray
    relative_sizes: np.ndarray
    fingerprint: str

    @classmethod
    def from_records(cls, records: Sequence[Record], classes: dict[str, Id]) -> Summary:
        by_image = [[a for a in r.get("annotations", ()) if not a.get("iscrowd")] for r in records]
        objects = [annotation for annotations in by_image for annotation in annotations]
        counts = np.array([len(annotations) for annotations in by_image], dtype=int)
        image_sizes = np.array([(r["height"], r["width"]) for r in records]).reshape(-1, 2)
        boxes = xyxy_boxes(objects)
        sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1))
        numbers = np.array([annotation["category_id"] for annotation in objects], dtype=int)
        return cls(
            class_names=list(classes),
            category_ids=list(classes.values()),
            objects_per_class=np.bincount(numbers, minlength=len(classes)).tolist(),
            num_masks=sum(bool(annotation.get("segmentation")) for annotation in objects),
            num_crowds=sum(len(r.get("annotations", ())) for r in records) - len(objects),
            objects_per_image=counts,
            image_sizes=image_sizes,
            object_sizes=sizes,
            relative_sizes=sizes / np.repeat(image_sizes.min(1), counts),
            fingerprint=fingerprint(records, list(classes)),
        )

    @property
    def num_images(self) -> int:
        return len(self.objects_per_image)

    @property
    def num_empty_images(self) -> int:
        return int((self.objects_per_image == 0).sum())

    @property
    def max_objects(self) -> int:
        """The most objects in one image."""
        return int(self.objects_per_image.max(initial=0))

    @property
    def num_objects(self) -> int:
        return len(self.object_sizes)

    @property
    def has_masks(self) -> bool:
        return self.num_masks > 0

    @property
    def flips_are_safe(self) -> bool:
        """False if a mirror would change an object's class, as from left_door to right_door."""
        words = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name) for name in self.class_names]
        sides = {side for name in words for side in _SIDE.findall(name.lower())}
        # A lone letter is a side only beside its opposite. Names such as leftdoor come in pairs.
        names = {name.lower() for name in self.class_names}
        paired = any("left" in name and name.replace("left", "right") in names for name in names)
        return not (paired or sides - {"l", "r"} or sides == {"l", "r"})

    def describe(self) -> str:
        parts = [
            count(self.num_images, "image"),
            count(self.num_objects, "object"),
            count(len(self.class_names), "class", "classes"),
        ]
        if self.num_masks < self.num_objects:
            parts.append(count(self.num_objects - self.num_masks, "object") + " with a box only")
        if self.num_crowds:
            parts.append(count(self.num_crowds, "crowd"))
        return ", ".join(parts)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def summarize(names: str | Sequence[str]) -> Summary:
    """Summarize any registered data set, or several that have the same classes."""
    first, *others = as_names(names)
    records = [record for name in (first, *others) for record in get_records(name)]
    classes = classes_of(first)
    for name in others:
        if list(classes_of(name)) != list(classes):
            raise UserError(f"The data sets {first} and {name} have different classes.")
    return Summary.from_records(records, classes)


def as_names(names: str | Sequence[str]) -> list[str]:
    """In a config, ("val") is a string, where ("val",) was meant."""
    return [names] if isinstance(names, str) else list(names)


def get_records(name: str) -> list[Record]:
    """``DatasetCatalog.get``, with errors for users."""
    if name not in DatasetCatalog:
        known = difflib.get_close_matches(name, DatasetCatalog.list(), n=10, cutoff=0)
        raise UserError(
            f"No data set is registered as {name!r}. Give a path with --data, or a known name, "
            f"such as {', '.join(known)}."
        )
    try:
        records = DatasetCatalog.get(name)
    except FileNotFoundError as error:
        raise UserError(
            f"The data set {name} needs {error.filename}, which does not exist. Set "
            "DETECTRON2_DATASETS to the folder that holds it, or give your own data with --data."
        ) from None
    for record in records:
        if "width" not in record or "height" not in record:  # detectron2's mapper allows that
            record["width"], record["height"], _ = read_header(record["file_name"])
    return records


def classes_of(name: str) -> dict[str, Id]:
    """A registered data set's class names, with its own ids."""
    metadata = MetadataCatalog.get(name)
    if metadata.get("thing_classes") is None:
        # register_coco_instances fills in the metadata when the records are first loaded.
        records = get_records(name)
        numbers = [a["category_id"] for record in records for a in record.get("annotations", ())]
        if metadata.get("thing_classes") is None:
            return {str(number): number for number in range(max(numbers, default=-1) + 1)}
    ids = {i: key for key, i in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    classes: dict[str, Id] = {}
    for number, label in enumerate(metadata.thing_classes):
        # Each class keeps its place, even if it repeats a name.
        classes[f"{label} ({number})" if label in classes else label] = ids.get(number, number)
    return classes


def xyxy_boxes(annotations: Sequence[Record]) -> np.ndarray:
    """(N, 4), without the cost of a ``BoxMode.convert`` for each box."""
    boxes = np.array([a["bbox"] for a in annotations], dtype=np.float64).reshape(-1, 4)
    has_sides = np.array([a["bbox_mode"] == BoxMode.XYWH_ABS for a in annotations], dtype=bool)
    boxes[has_sides, 2:] += boxes[has_sides, :2]
    return boxes


def fingerprint(records: Sequence[Record], classes: list[str]) -> str:
    digest = hashlib.sha256(ascii(classes).encode())
    for record in records:
        labels = [
            (
                int(a["category_id"]),
                bool(a.get("iscrowd")),
                *map(float, (a.get("area", 0), *a["bbox"])),
            )
            for a in record.get("annotations", ())
        ]
        digest.update(ascii((os.path.basename(record["file_name"]), labels)).encode())
    return digest.hexdigest()[:16]
