"""COCO JSON, as COCO, Roboflow, CVAT, Label Studio and makesense.ai write it."""

from collections import Counter
from pathlib import Path
from typing import Any

from ..labels import Id, ImageLabels, Labels, ObjectLabel, class_name, stated_size, vertices
from ..locate import ImageFinder
from ..problems import Problems

_FLAGS = {"0": False, "false": False, "none": False, "": False, "1": True, "true": True}


def is_coco(document: dict[str, Any]) -> bool:
    return isinstance(document.get("images"), list) and (
        "categories" in document or "annotations" in document
    )


def read_coco(path: Path, document: dict[str, Any], problems: Problems) -> Labels:
    categories = document.get("categories") or []
    names = _read_categories(path, categories, problems)
    images = _read_images(path, document["images"], problems)
    uses: Counter[Id] = Counter()
    seen = set()
    for number, entry in enumerate(document.get("annotations") or [], 1):
        place = f"{path}, annotation number {number}"
        with problems.reading(place):
            if (key := entry.get("id")) is not None:
                place = f"{path}, annotation {key}"
                if _id(key) in seen:
                    problems.warn("annotations that repeat an id (all are used)", place)
                seen.add(_id(key))
            image, category = _id(entry["image_id"]), _id(entry["category_id"])
            if category not in names:
                problems.error("annotations of unlisted categories", f"{place}: {category}")
            elif image not in images:
                problems.warn("annotations of unlisted images (dropped)", f"{place}: {image}")
            else:
                uses[category] += 1
                with problems.reading(place):
                    images[image].objects.append(_read_object(entry, place, names[category]))

    # Roboflow may give the unused parent the name of a real class, whose id is the one to keep.
    ids = {names[key]: key for key in sorted(names, key=uses.__getitem__)}
    order = sorted(ids.values()) if _all_numbers(names) else list(names)
    if not _all_numbers(images):
        for labels in images.values():
            labels.id = str(labels.id)
    classes = {names[key]: key for key in order if ids[names[key]] == key}
    return Labels(classes, list(images.values()), _parents(categories))


def _read_categories(path: Path, entries: list[Any], problems: Problems) -> dict[Id, str]:
    names: dict[Id, str] = {}
    for number, entry in enumerate(entries, 1):
        with problems.reading(f"{path}, category number {number}"):
            key, name = _id(entry["id"]), class_name(entry["name"])
            if names.setdefault(key, name) != name:
                raise ValueError(f"{names[key]!r} and {name!r} both have the id {key}")
    return names


def _parents(categories: list[dict[str, Any]]) -> set[str]:
    """The categories that others belong to, and the root that Roboflow lists first."""
    parents = set()
    for entry in categories:
        name, parent = class_name(entry["name"]), str(entry.get("supercategory")).strip()
        if parent == "none" and _id(entry["id"]) == 0:
            parents.add(name)
        elif parent and parent != name:
            parents.add(class_name(parent))
    return parents


def _read_images(path: Path, entries: list[Any], problems: Problems) -> dict[Id, ImageLabels]:
    finder = ImageFinder(path, problems)
    images: dict[Id, ImageLabels] = {}
    for number, entry in enumerate(entries, 1):
        with problems.reading(f"{path}, image number {number}"):
            key, name = _id(entry["id"]), str(entry["file_name"])
            if key not in images:
                size = stated_size(entry.get("width"), entry.get("height"))
                images[key] = ImageLabels(key, name, finder.require(name), size)
            elif images[key].name != name:
                raise ValueError(f"{images[key].name} and {name} both have the id {key}")
    return images


def _read_object(entry: dict[str, Any], place: str, name: str) -> ObjectLabel:
    label = ObjectLabel(place, name)
    segmentation = entry.get("segmentation") or []
    if isinstance(segmentation, list) and segmentation and isinstance(segmentation[0], dict):
        (segmentation,) = segmentation
    if isinstance(segmentation, dict):
        label.rle = segmentation
    elif segmentation and not _is_list_of_polygons(segmentation):
        label.polygons = [vertices(segmentation)]
    else:
        label.polygons = [vertices(polygon) for polygon in segmentation if polygon]
    if entry.get("bbox"):
        label.box = [float(number) for number in entry["bbox"]]
        if len(label.box) != 4:
            raise ValueError(f"bbox has {len(label.box)} numbers, not x, y, width and height")
    label.area = float(entry.get("area") or 0)
    flag = str(_id(entry.get("iscrowd"))).lower()
    if flag not in _FLAGS:
        raise ValueError(f"iscrowd is {flag!r}, not 0 or 1")
    label.crowd = _FLAGS[flag]
    # CVAT gives every annotation this attribute.
    label.brushed = label.crowd and "occluded" in (entry.get("attributes") or ())
    return label


def _is_list_of_polygons(segmentation: list[Any]) -> bool:
    """Some tools write one polygon without the outer list, flat or as pairs."""
    return isinstance(segmentation[0], list) and any(
        len(part) != 2 or isinstance(part[0], list) for part in segmentation
    )


def _id(value: object) -> Id:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = str(value).strip()
    digits = text.removesuffix(".0")
    return int(digits) if digits.removeprefix("-").isdecimal() else text


def _all_numbers(by_id: dict[Id, Any]) -> bool:
    return all(isinstance(key, int) for key in by_id)
