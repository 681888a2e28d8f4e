"""Finds the image files that labels name."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from .images import IMAGE_SUFFIXES
from .problems import Problems

MISSING = "missing images"

_MAX_DEPTH = 5
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "minival"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_of(*names: str) -> str | None:
    """The split that the last telling one of these folder and file names stands for."""
    for name in reversed(names):
        splits = {_SPLITS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
        if len(splits) == 1:
            return splits.pop()
    return None


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def walk(
    root: Path, depth: float = _MAX_DEPTH, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under ``root`` with its files, in order, without the hidden ones."""
    seen = set()
    for folder, children, files in os.walk(root, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        deeper = len(Path(folder).parts) - len(root.parts) < depth
        children[:] = sorted(filter(_is_visible, children)) if deeper else []
        yield Path(folder), sorted(filter(_is_visible, files))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


class ImageFinder:
    """Looks for an annotation file's images where labelling tools and people put them.

    A stated path is often another machine's, so its leading folders are dropped until it fits. It
    is looked for beside the file, in ``images`` and in the folder of the file's split; then one
    level up; then in the folders below.
    """

    def __init__(self, labels: Path, problems: Problems) -> None:
        self.labels = labels
        self.problems = problems
        self.split = split_of(labels.stem) or _split_folder(labels.parent)
        self._folders = cache(self._find_folders)
        self._listing = cache(_list_files)

    def require(self, name: str) -> str | None:
        """As :meth:`find`, and a missing image is recorded as an error."""
        if (file := self.find(name)) is None:
            self.problems.error(MISSING, f"{name}, named in {self.labels}")
        return file

    def find(self, name: str) -> str | None:
        files = self._matches(name) or self._matches(unquote(name))
        self.require_alike(name, files)
        return files[0] if files else None

    def require_alike(self, name: str, files: list[str]) -> None:
        """Record an error unless the files that fit a name are copies of one image."""
        if not all(filecmp.cmp(files[0], file, shallow=False) for file in files[1:]):
            place = f"{name} could be {' or '.join(files)}"
            self.problems.error("images that several files fit equally well", place)

    def _matches(self, name: str) -> list[str]:
        stated_folder, _, base = name.replace("\\", "/").rpartition("/")
        key = _key(base)
        for folders in self._folders(stated_folder):
            if files := [file for folder in folders for file in self._listing(folder).get(key, ())]:
                return [file for file in files if os.path.basename(file) == base] or files
        # If the stated folder exists, the image is gone, and a namesake elsewhere won't do.
        return self._below.get(key, []) if self._folders(stated_folder) == self._folders("") else []

    def _find_folders(self, stated: str) -> list[list[str]]:
        """Groups of folders that fit equally well, best first."""
        exact = _existing([self.labels.parent / stated]) if stated else []
        parts = [part for part in stated.split("/") if part not in ("", ".", "..")]
        for start in range(len(parts) + 1):
            tail = parts[start:]
            groups = [_existing(base.joinpath(*tail) for base in bases) for bases in self._bases]
            if any(groups):
                break
        return [group for group in (exact, *groups) if group]

    @cached_property
    def _bases(self) -> list[list[Path]]:
        here, above = self.labels.parent, self.labels.parent.parent
        near, far = [here, here / "images"], [above, above / "images"]
        if self.split is None:
            return [near, far]
        # COCO's annotations/instances_val2017.json has val2017; labels/val/x.json has images/val.
        holders = [*near, *far, above.parent / "images"]
        folders = [child for holder in holders for child in _subfolders(holder)]
        own = [folder for folder in folders if _split_folder(folder) == self.split]
        return [near, [*own, *(folder / "images" for folder in own)], far]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        root = self.labels.parent
        if re.fullmatch("(ann|annotation|label|json)s?", root.name.lower()):
            root = root.parent
        files = defaultdict(list)
        for folder, names in walk(root):
            # Splits often number their images alike.
            split = split_of(*folder.relative_to(root).parts)
            if not (split and self.split) or split == self.split:
                for name in filter(is_image, names):
                    files[_key(name)].append(str(folder / name))
        return files


def _split_folder(folder: Path) -> str | None:
    """The split of a folder such as val2017, but not of train_cats, which may be another set."""
    return _SPLITS.get(re.sub(r"images?|[\W\d_]", "", folder.name.lower()))


def _existing(folders: Iterable[Path]) -> list[str]:
    return list(filter(os.path.isdir, dict.fromkeys(map(os.path.abspath, folders))))


def _subfolders(folder: Path) -> list[Path]:
    _, names, _ = next(os.walk(folder), (None, [], None))
    return [folder / name for name in sorted(names)]


def _list_files(folder: str) -> dict[str, list[str]]:
    files = defaultdict(list)
    for name in sorted(next(os.walk(folder), (None, None, []))[2]):
        files[_key(name)].append(os.path.join(folder, name))
    return files


def _key(name: str) -> str:
    """Windows and macOS ignore case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()
