"""YOLO segmentation: a YAML file of classes and splits, and a text file for each image."""

import os
from pathlib import Path
from typing import Any

import yaml

from densedet.errors import UserError

from ..labels import (
    Id,
    ImageLabels,
    Labels,
    ObjectLabel,
    class_name,
    read_bytes,
    read_lines,
    vertices,
)
from ..limits import MAX_CLASSES
from ..locate import MISSING, is_image, split_of, walk
from ..problems import Problems

_NAME_FILES = ("classes.txt", "obj.names", "labels/classes.txt")
_NULLS = ("", "~", "null", "None")


def read_settings(path: Path) -> dict[str, Any]:
    """A data set's YAML; empty if the file is something else."""
    try:
        # This loader makes nothing but strings, lists and dicts: a class named `no` stays one.
        settings = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    if not isinstance(settings, dict) or not {"names", "nc"} & set(settings):
        return {}
    if "kpt_shape" in settings:
        raise UserError(f"{path}: describes keypoints (kpt_shape), not masks or boxes")
    return {key: value for key, value in settings.items() if value not in _NULLS}


def split_entries(path: Path, settings: dict[str, Any]) -> dict[str, list[str]]:
    """For each split, its folders of images and files that list images, as the YAML has them."""
    keys = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
    splits = {
        split: settings[key] if isinstance(settings[key], list) else [settings[key]]
        for key, split in keys.items()
        if settings.get(key)
    }
    if not all(isinstance(entry, str) for entries in splits.values() for entry in entries):
        raise UserError(f"{path}: a split must be a path or a list of paths")
    return splits


def resolve(path: Path, settings: dict[str, Any], entry: str) -> Path | None:
    """Roboflow's entries begin with a spurious "../", and `path` is often another machine's."""
    parts = list(Path(entry.replace("\\", "/")).parts)
    roots = [path.parent / str(settings.get("path", "")), path.parent]
    inside = [part for part in parts if part != ".."]
    shorter = (inside[start:] for start in range(1, len(inside)))
    tails = [inside, parts, *(tail for tail in shorter if split_of(*tail))]
    places = (root.joinpath(*tail) for tail in tails for root in roots)
    return next((Path(os.path.abspath(place)) for place in places if place.exists()), None)


def label_file(image: Path) -> Path:
    """In `labels` in place of the last `images`, or else beside the image."""
    head, found, tail = str(image).rpartition(f"{os.sep}images{os.sep}")
    parallel = Path(f"{head}{os.sep}labels{os.sep}{tail}").with_suffix(".txt")
    return parallel if found and parallel.is_file() else image.with_suffix(".txt")


def read_yolo(entries: list[Path], settings_file: Path | None, problems: Problems) -> Labels:
    names = _read_names(settings_file) if settings_file else _names_near(entries[0])
    images: list[ImageLabels] = []
    for entry in entries:
        for image in _list_images(entry):
            name = image.relative_to(entry).as_posix() if entry in image.parents else image.name
            objects = _read_objects(label_file(image), names, problems)
            images.append(ImageLabels(len(images) + 1, name, str(image), None, objects, True))
        for orphan in _labels_without_images(entry, images):
            problems.error(MISSING, f"the image of {orphan}")
    if names is None:
        names = {int(label.name): label.name for image in images for label in image.objects}
    classes: dict[str, Id] = {}
    for number, name in sorted(names.items()):
        classes.setdefault(name, number)
    return Labels(classes, images)


def _read_names(path: Path) -> dict[int, str]:
    settings = read_settings(path)
    names = settings.get("names") or range(min(int(settings["nc"]), MAX_CLASSES + 1))
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(isinstance(n, str | int) and n != "" for _, n in pairs):
        raise UserError(f"{path}: `names` must give each class a name")
    return {int(number): class_name(name) for number, name in pairs}


def _names_near(folder: Path) -> dict[int, str] | None:
    """The classes of a folder that was given without its YAML."""
    for parent in [folder, *folder.parents]:
        for path in sorted(parent.glob("*.y*ml")):
            if read_settings(path):
                return _read_names(path)
        for path in (parent / name for name in _NAME_FILES):
            if path.is_file():
                names = filter(str.strip, read_lines(path))
                return dict(enumerate(map(class_name, names)))
        if "images" not in parent.parts[-2:] and not split_of(parent.name):
            break  # this is the data set's own folder, and what lies above is another's
    return None


def _list_images(entry: Path) -> list[Path]:
    if entry.is_dir():
        return [folder / name for folder, names in walk(entry) for name in names if is_image(name)]
    lines = (line.strip().replace("\\", "/") for line in read_lines(entry))
    # CVAT lists its images under a `data` folder that the export does not have.
    places = (
        (entry.parent / line, entry.parent / line.removeprefix("data/")) for line in lines if line
    )
    return [stated if stated.exists() else shortened for stated, shortened in places]


def _labels_without_images(entry: Path, images: list[ImageLabels]) -> list[Path]:
    head, found, tail = f"{entry}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    if not found or not entry.is_dir():
        return []
    root = Path(head, "labels", tail)
    stems = {os.path.splitext(image.name)[0] for image in images} | {"classes"}
    files = (folder / name for folder, names in walk(root) for name in names if name[-4:] == ".txt")
    return [file for file in files if file.relative_to(root).as_posix()[:-4] not in stems]


def _read_objects(
    path: Path, names: dict[int, str] | None, problems: Problems
) -> list[ObjectLabel]:
    if not path.is_file():
        problems.warn("images without a label file (used as background)", path)
        return []
    objects = []
    with problems.reading(path):
        for number, line in enumerate(read_lines(path), 1):
            if line.strip():
                place = f"{path}, line {number}"
                with problems.reading(place):
                    objects.append(_read_line(line, place, names))
    return objects


def _read_line(line: str, place: str, names: dict[int, str] | None) -> ObjectLabel:
    first, *numbers = map(float, line.split())
    if not first.is_integer() or first < 0 or (names is not None and first not in names):
        raise ValueError(f"{first:g} is not the number of a class")
    label = ObjectLabel(place, str(int(first)) if names is None else names[int(first)])
    points = vertices(numbers)
    if len(points) and points.min(0).max() > 1.5:
        raise ValueError("the coordinates are pixels, not fractions of the image's sides")
    if len(points) == 2:
        x, y, width, height = numbers
        label.box = [x - width / 2, y - height / 2, width, height]
    else:
        label.polygons = [points]
    return label
