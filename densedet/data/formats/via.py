"""The VGG Image Annotator's JSON exports and projects, versions 1 and 2."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from densedet.errors import UserError

from ..labels import ImageLabels, Labels, ObjectLabel, class_name
from ..locate import ImageFinder
from ..problems import Problems
from .shapes import NO_AREA, ellipse, keep_boxes_only, rectangle

# VIA has no classes, only attributes that the user names. These are taken to hold the class.
_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name", "object")
_ONLY_CLASS = "object"


def is_via(document: dict[str, Any]) -> bool:
    return any(isinstance(entry, dict) and "regions" in entry for entry in _entries(document))


def read_via(path: Path, document: dict[str, Any], problems: Problems) -> Labels:
    finder = ImageFinder(path, problems)
    attribute = _class_attribute(path, document)
    images: list[ImageLabels] = []
    kinds = set()
    for number, entry in enumerate(_entries(document), 1):
        with problems.reading(f"{path}, image number {number}"):
            name = str(entry["filename"])
            images.append(ImageLabels(number, name, finder.require(name)))
            for index, region in enumerate(_regions(entry), 1):
                place = f"{path}, {name}, region {index}"
                with problems.reading(place):
                    shape = region["shape_attributes"]
                    if shape["name"] == "point":
                        problems.warn(NO_AREA, place)
                        continue
                    label = ObjectLabel(place, _class_of(region, attribute), [_outline(shape)])
                    images[-1].objects.append(label)
                    kinds.add(shape["name"])
    if kinds == {"rect"}:
        keep_boxes_only(images)
    return Labels.from_images(images)


def _entries(document: dict[str, Any]) -> list[Any]:
    return list(document.get("_via_img_metadata", document).values())


def _regions(entry: dict[str, Any]) -> list[Any]:
    regions = entry.get("regions") or []
    return list(regions.values()) if isinstance(regions, dict) else regions


def _values(region: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are filled in. A checkbox's value is its ticked options."""
    values = {
        key: "+".join(sorted(filter(value.get, value))) if isinstance(value, dict) else value
        for key, value in (region.get("region_attributes") or {}).items()
    }
    return {key: value for key, value in values.items() if value is not None and str(value).strip()}


def _class_attribute(path: Path, document: dict[str, Any]) -> str | None:
    regions = [region for entry in _entries(document) for region in _regions(entry)]
    uses = Counter(key for region in regions for key in _values(region))
    by_lower_case = {key.lower(): key for key in uses}
    known = [by_lower_case[key] for key in _CLASS_ATTRIBUTES if key in by_lower_case]
    if len(uses) > 1 and not known:
        raise UserError(
            f"{path}: the class could be in any of the region attributes {sorted(uses)}; "
            "rename the right one to 'class' in VIA"
        )
    return max(known or uses, key=uses.__getitem__, default=None)


def _class_of(region: dict[str, Any], attribute: str | None) -> str:
    if attribute is None:
        return _ONLY_CLASS
    if (value := _values(region).get(attribute)) is None:
        raise ValueError(f"its attribute {attribute!r}, which holds the class, is empty")
    return class_name(value)


def _outline(shape: dict[str, Any]) -> np.ndarray:
    kind = shape["name"]
    if kind in ("polygon", "polyline"):  # a polygon that was not closed is saved as a polyline
        if len(shape["all_points_x"]) != len(shape["all_points_y"]):
            raise ValueError("all_points_x and all_points_y differ in length")
        return np.array([shape["all_points_x"], shape["all_points_y"]], dtype=np.float64).T
    if kind == "rect":
        x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
        return rectangle(x, y, x + width, y + height)
    if kind in ("circle", "ellipse"):
        radii = ("r", "r") if kind == "circle" else ("rx", "ry")
        x, y, x_radius, y_radius = (float(shape[key]) for key in ("cx", "cy", *radii))
        return ellipse(x, y, x_radius, y_radius, float(shape.get("theta", 0)))
    raise ValueError(f"the shape {kind!r} is unknown")
