"""Finds the labels under a path, and which split each belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from densedet.errors import UserError

from .formats import yolo
from .formats.coco import is_coco, read_coco
from .formats.labelme import is_labelme, read_labelme
from .formats.via import is_via, read_via
from .labels import Labels, read_json
from .locate import is_image, split_of, walk
from .problems import Problems, printable

_FORMATS = "COCO JSON, YOLO segmentation, LabelMe or VIA"
_HEAD_BYTES = 1024
_LABELME_KEYS = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_LABEL_KEYS = re.compile(rb'"(info|licenses|images|annotations|categories|filename|_via_\w+)"\s*:')


@dataclass
class Source:
    """The labels of one split, ready to be read."""

    path: Path
    format: str
    split: str | None  # "train", "val" or "test", if its name tells
    read: Callable[[Problems], Labels]

    def __str__(self) -> str:
        return f"{printable(self.path)} ({self.format})"


def find_sources(path: str | os.PathLike[str]) -> dict[str | None, Source]:
    """The labels in a file or under a folder, by split."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    sources = _in_folder(path) if path.is_dir() else _in_file(path)
    if not sources:
        raise UserError(f"{path} holds no labels in a known format ({_FORMATS}).")
    by_split = defaultdict(list)
    for source in sources:
        by_split[source.split].append(source)
    # Beside a training split, files of no split are what it was made from.
    if "train" in by_split and len(by_split.keys() - {None}) > 1:
        by_split.pop(None, None)
    if any(len(rivals) > 1 for rivals in by_split.values()) or {"train", None} <= set(by_split):
        raise several_candidates(path, sources)
    return {split: source for split, (source,) in by_split.items()}


def several_candidates(path: str | os.PathLike[str], sources: list[Source]) -> UserError:
    listed = "".join(f"\n  {source}" for source in sources)
    return UserError(f"{path} holds several sets of labels. Give the path of one:{listed}")


def _in_file(path: Path) -> list[Source]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _yolo_splits(path)
    if path.suffix.lower() != ".json":
        return []
    return _json_source(path, split_of(path.parent.name, path.stem))


def _in_folder(root: Path) -> list[Source]:
    sources = []
    labelme_files, yolo_folders = defaultdict(list), defaultdict(list)
    for folder, names in walk(root):
        parts = folder.relative_to(root).parts
        for path in _label_files(folder, names):
            if path.suffix.lower() != ".json":
                sources += _yolo_splits(path)
                continue
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if _LABELME_KEYS.search(head):
                labelme_files[split_of(*parts)].append(path)
            elif _LABEL_KEYS.search(head) or len(head.strip()) < 16:
                # What is left of a file that was cut off early must be reported too.
                sources += _json_source(path, split_of(*parts, path.stem))
        if not sources and any(yolo.label_file(folder / n).is_file() for n in names if is_image(n)):
            yolo_folders[split_of(*parts)].append(folder)
    for split, paths in labelme_files.items():
        folder = Path(os.path.commonpath([path.parent for path in paths]))
        sources.append(Source(folder, "LabelMe", split, partial(read_labelme, paths, folder)))
    if not sources:
        for split, folders in yolo_folders.items():
            folder = Path(os.path.commonpath(folders))
            entries = [f for f in folders if set(folders).isdisjoint(f.parents)]
            sources.append(Source(folder, "YOLO", split, partial(yolo.read_yolo, entries, None)))
    return sources


def _label_files(folder: Path, names: list[str]) -> list[Path]:
    names = [name for name in names if name.lower().endswith((".json", ".yaml", ".yml"))]
    if any(name.startswith("instances_") for name in names):
        # COCO and CVAT put the labels of their other tasks in the same folder.
        others = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")
        names = [name for name in names if not name.startswith(others)]
    return [folder / name for name in names if (folder / name).is_file()]


def _json_source(path: Path, split: str | None) -> list[Source]:
    document = read_json(path)
    if not isinstance(document, dict):
        return []
    if is_coco(document):
        return [Source(path, "COCO", split, partial(read_coco, path, document))]
    if is_labelme(document):
        return [Source(path, "LabelMe", split, partial(read_labelme, [path], path.parent))]
    if is_via(document):
        return [Source(path, "VIA", split, partial(read_via, path, document))]
    return []


def _yolo_splits(path: Path) -> list[Source]:
    settings = yolo.read_settings(path)
    sources = []
    for split, entries in yolo.split_entries(path, settings).items():
        places = [yolo.resolve(path, settings, entry) for entry in entries]
        found = [place for place in places if place]
        if len(found) == len(places):
            sources.append(Source(found[0], "YOLO", split, partial(yolo.read_yolo, found, path)))
        # Roboflow lists all three splits, whichever it exported.
        elif split == "train" or (split == "val" and "roboflow" not in settings):
            raise UserError(f"{path}: `{split}` names {', '.join(entries)}, which was not found.")
    return sources
