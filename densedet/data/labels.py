"""What every reader yields: labels as their file states them, not yet checked."""

from __future__ import annotations

import json
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from densedet.errors import UserError

from .limits import MAX_FILE_BYTES
from .rle import Rle

Id = int | str

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")  # spaces and control characters


@dataclass(slots=True)
class ObjectLabel:
    """One object: the union of its polygons, its run-length code and its windows, or a box."""

    place: str  # its file and id, for messages
    name: str
    polygons: list[np.ndarray] = field(default_factory=list)  # each (V, 2)
    rle: Rle | None = None
    windows: list[tuple[np.ndarray, int, int]] = field(default_factory=list)  # bitmap, x, y
    box: list[float] | None = None  # x, y, width, height
    area: float | None = None
    crowd: bool = False
    brushed: bool = False  # marked as a crowd by a tool that marks every painted mask so


@dataclass(slots=True)
class ImageLabels:
    id: Id
    name: str  # as the labels spell it
    path: str | None  # None if it was not found
    size: tuple[int, int] | None = None  # the stated (width, height)
    objects: list[ObjectLabel] = field(default_factory=list)
    normalized: bool = False  # coordinates are fractions of the image's sides


@dataclass
class Labels:
    """One split.

    Attributes:
        classes: the id of each class name, in the data set's order.
        placeholders: classes that are left out unless an object has them.
    """

    classes: dict[str, Id]
    images: list[ImageLabels]
    placeholders: set[str] = field(default_factory=set)

    @classmethod
    def from_images(cls, images: list[ImageLabels]) -> Labels:
        """For formats that have no list of classes."""
        names = sorted({label.name for image in images for label in image.objects})
        return cls({name: number for number, name in enumerate(names, 1)}, images)

    def objects(self) -> list[ObjectLabel]:
        return [label for image in self.images for label in image.objects]


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_lines(path: Path) -> list[str]:
    try:
        return read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: cut off, or not valid JSON in UTF-8 ({error})") from None


def class_name(name: object) -> str:
    """One spelling for names that look the same."""
    text = _BLANKS.sub(" ", str(name)).strip()
    if name is None or not text:
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", text)


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def vertices(coordinates: Any) -> np.ndarray:
    """(V, 2) from x, y, x, y, ... or from pairs, as numbers or as strings."""
    numbers = np.array(coordinates, dtype=np.float64)
    if numbers.size % 2:
        raise ValueError(f"a polygon has {numbers.size} coordinates, which is not x, y pairs")
    return numbers.reshape(-1, 2)
