"""LabelMe: one JSON file for each image."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..labels import ImageLabels, Labels, ObjectLabel, class_name, read_json, stated_size, vertices
from ..limits import MAX_PIXELS
from ..locate import MISSING, ImageFinder
from ..problems import Problems
from .shapes import NO_AREA, ellipse, keep_boxes_only, rectangle

_NOT_OBJECTS = ("__ignore__", "_background_")


def is_labelme(document: dict[str, Any]) -> bool:
    return "shapes" in document


def read_labelme(paths: list[Path], problems: Problems) -> Labels:
    images: list[ImageLabels] = []
    kinds: set[str] = set()
    finders: dict[Path, ImageFinder] = {}
    for path in paths:
        with problems.reading(path):
            document = read_json(path)
            if path.parent not in finders:
                finders[path.parent] = ImageFinder(path, problems)
            name, found = _find_image(path, document, finders[path.parent])
            if found is None:
                problems.error(MISSING, f"{document['imagePath']}, named in {path}")
            size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
            objects = _read_shapes(path, document["shapes"], kinds, problems)
            images.append(ImageLabels(len(images) + 1, name, found, size, objects))
    if kinds == {"rectangle"}:
        keep_boxes_only(images)
    return Labels.from_images(images)


def _find_image(
    path: Path, document: dict[str, Any], finder: ImageFinder
) -> tuple[str, str | None]:
    stated = str(document["imagePath"])
    # Users rename a photo and its labels together, and imagePath goes stale.
    name = path.stem + Path(stated).suffix
    embedded = str(path) if document.get("imageData") else None
    found = finder.find(stated)
    # After a renumbering, the stale name belongs to another photo.
    if found and Path(found).stem != path.stem and (namesake := finder.find(name)):
        finder.require_alike(f"the image of {path}", [found, namesake])
    return name, found or finder.find(name) or embedded


def _read_shapes(
    path: Path, shapes: list[Any], kinds: set[str], problems: Problems
) -> list[ObjectLabel]:
    objects: dict[object, ObjectLabel] = {}
    for number, shape in enumerate(shapes, 1):
        place = f"{path}, shape {number}"
        with problems.reading(place):
            name, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
            if name in _NOT_OBJECTS:
                problems.warn(f"shapes labelled {name} (dropped)", place)
            elif kind in ("point", "points", "line", "linestrip"):
                problems.warn(NO_AREA, place)
            else:
                group = shape.get("group_id")
                key = number if group in (None, "") else (name, str(group))
                label = objects.get(key) or ObjectLabel(place, name)
                _add_shape(label, kind, shape)
                objects[key] = label
                kinds.add(kind)
    return list(objects.values())


def _add_shape(label: ObjectLabel, kind: str, shape: dict[str, Any]) -> None:
    points = vertices(shape["points"])
    if kind == "mask":
        x, y = points.min(0)
        label.windows.append((_decode_bitmap(shape["mask"]), math.floor(x), math.floor(y)))
    elif kind == "circle":
        centre, rim = points
        radius = math.dist(centre, rim)
        label.polygons.append(ellipse(centre[0], centre[1], radius, radius))
    elif kind == "rectangle":
        label.polygons.append(rectangle(*points.min(0), *points.max(0)))
    elif kind in ("polygon", "oriented_rectangle", "rotation"):
        label.polygons.append(points)
    else:
        raise ValueError(f"the shape type {kind!r} is unknown")


def _decode_bitmap(text: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as bitmap:
            if bitmap.width * bitmap.height > MAX_PIXELS:
                raise ValueError(f"the mask has more than the limit of {MAX_PIXELS:,} pixels")
            return np.atleast_3d(np.asarray(bitmap))[..., 0] > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("the mask is not a readable PNG") from None
