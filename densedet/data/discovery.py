"""Finds the labels under a path, and which split each belongs to."""

import logging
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

logger = logging.getLogger(__name__)

_FORMATS = "COCO JSON, YOLO segmentation, LabelMe or VIA"
_LABELME, _DAMAGED = "LabelMe", "cut off, or not valid JSON"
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
        return printable(f"{self.path} ({self.format})")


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
    # Beside a training split, files of no split are usually what it was made from.
    if "train" in by_split and len(by_split.keys() - {None}) > 1:
        for source in by_split.pop(None, ()):
            logger.warning("%s belongs to no split, and is not used.", source)
    if any(len(rivals) > 1 for rivals in by_split.values()) or {"train", None} <= set(by_split):
        raise several_candidates(path, sources)
    return {split: source for split, (source,) in by_split.items()}


def several_candidates(path: str | os.PathLike[str], sources: list[Source]) -> UserError:
    listed = "".join(f"\n  {source}" for source in sources)
    return UserError(f"{path} holds several sets of labels. Give the path of one:{listed}")


def _in_file(path: Path) -> list[Source]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _yolo_splits(path)
    return _json_source(path, None) if path.suffix.lower() == ".json" else []


def _in_folder(root: Path) -> list[Source]:
    sources = []
    labelme_files = defaultdict(list)
    for folder, names in walk(root):
        parts = folder.relative_to(root).parts
        found = [s for path in _label_files(folder, names) for s in _candidates(path, parts)]
        # LabelMe's files are one set, and a damaged file among them is one of them.
        one_set = (_LABELME, _DAMAGED) if any(s.format == _LABELME for s in found) else ()
        for source in found:
            if source.format in one_set:
                labelme_files[split_of(*parts)].append(source.path)
            else:
                sources.append(source)
    for split, paths in labelme_files.items():
        folder = Path(os.path.commonpath([path.parent for path in paths]))
        sources.append(Source(folder, _LABELME, split, partial(read_labelme, paths)))
    return sources or _yolo_folders(root)


def _label_files(folder: Path, names: list[str]) -> list[Path]:
    names = [name for name in names if name.lower().endswith((".json", ".yaml", ".yml"))]
    if any(name.startswith("instances_") for name in names):
        # COCO and CVAT put the labels of their other tasks in the same folder.
        others = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", "labels_")
        names = [name for name in names if not name.startswith(others)]
    return [folder / name for name in names if (folder / name).is_file()]


def _candidates(path: Path, folders: tuple[str, ...]) -> list[Source]:
    if path.suffix.lower() != ".json":
        return _yolo_splits(path)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").strip()
    if _LABELME_KEYS.search(head):  # there may be many, so they are parsed only once
        return [Source(path, _LABELME, None, partial(read_labelme, [path]))]
    split = split_of(*folders, path.stem)
    try:
        return [] if head.startswith(b"[") else _json_source(path, split)
    except UserError as error:
        # Other programs' files, such as a run's metrics.json, need not be JSON.
        was_labels = _LABEL_KEYS.search(head) or (len(head) < 32 and path.name != "metrics.json")
        return [Source(path, _DAMAGED, split, partial(_fail, error))] if was_labels else []


def _fail(error: UserError, problems: Problems) -> Labels:
    """Waits until the file is read, so that one message has the other splits' errors too."""
    raise error


def _json_source(path: Path, split: str | None) -> list[Source]:
    document = read_json(path)
    if not isinstance(document, dict):
        return []
    if is_coco(document):
        return [Source(path, "COCO", split, partial(read_coco, path, document))]
    if is_labelme(document):
        return [Source(path, _LABELME, split, partial(read_labelme, [path]))]
    if is_via(document):
        return [Source(path, "VIA", split, partial(read_via, path, document))]
    return []


def _yolo_splits(path: Path) -> list[Source]:
    settings = yolo.read_settings(path)
    sources = []
    for split, entries in yolo.split_entries(path, settings).items():
        found = list(filter(None, (yolo.resolve(path, settings, entry) for entry in entries)))
        # Roboflow lists all three splits, whichever it exported.
        is_optional = split == "test" or entries == ["../valid/images"]
        if len(found) == len(entries):
            read = partial(yolo.read_yolo, found, path)
            sources.append(Source(found[0], f"YOLO, from {path.name}", split, read))
        elif not is_optional:
            raise UserError(f"{path}: `{split}` names {', '.join(entries)}, which was not found.")
    return sources


def _yolo_folders(root: Path) -> list[Source]:
    """Images with YOLO's text files, where no YAML lists them."""
    by_split: dict[str | None, dict[Path, None]] = defaultdict(dict)
    for folder, names in walk(root):
        taken = by_split[split_of(*folder.relative_to(root).parts)]
        label_files = (yolo.label_file(folder / name) for name in names if is_image(name))
        if taken.keys().isdisjoint(folder.parents) and any(map(Path.is_file, label_files)):
            taken[folder] = None
    return [
        Source(
            Path(os.path.commonpath(folders)), "YOLO", split, partial(yolo.read_yolo, folders, None)
        )
        for split, found in by_split.items()
        if (folders := list(found))
    ]
