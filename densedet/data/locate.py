"""Finds the image files that labels name."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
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


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under ``root`` with its files, in order, without the hidden ones."""
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        deeper = len(Path(folder).parts) - len(root.parts) < _MAX_DEPTH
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
        self.split = split_of(labels.parent.name, labels.stem)
        self._folders = cache(self._find_folders)
        self._listing = cache(_list_files)

    def find(self, *names: str, labels: Path | None = None) -> str | None:
        """The file of the first name that has one. Otherwise None, and an error is recorded."""
        for name in dict.fromkeys([*names, *map(unquote, names)]):
            if files := self._matches(name):
                if not all(filecmp.cmp(files[0], file, shallow=False) for file in files[1:]):
                    place = f"{name} could be {' or '.join(files)}"
                    self.problems.error("images that several files fit equally well", place)
                return files[0]
        self.problems.error(MISSING, f"{names[0]}, named in {labels or self.labels}")
        return None

    def _matches(self, name: str) -> list[str]:
        stated_folder, _, base = name.replace("\\", "/").rpartition("/")
        for folders in self._folders(stated_folder):
            files = [
                file for folder in folders for file in self._listing(folder).get(_key(base), ())
            ]
            if files:
                return [file for file in files if os.path.basename(file) == base] or files
        return self._below.get(_key(base), []) if self._is_loose(stated_folder) else []

    def _is_loose(self, stated_folder: str) -> bool:
        """Whether the stated folder is nowhere. If it exists, a namesake elsewhere won't do."""
        return self._folders(stated_folder) == self._folders("")

    def _find_folders(self, stated: str) -> list[list[str]]:
        """Groups of folders that fit equally well, best first."""
        if stated and os.path.isabs(stated) and os.path.isdir(stated):
            return [[stated], *self._folders("")]
        parts = [part for part in stated.split("/") if part not in ("", ".")]
        for start in range(len(parts) + 1):
            groups = [
                list(
                    dict.fromkeys(os.path.abspath(base.joinpath(*parts[start:])) for base in bases)
                )
                for bases in self._bases
            ]
            groups = [list(filter(os.path.isdir, folders)) for folders in groups]
            if any(groups) and parts[start:][-1:] != [".."]:
                return groups
            if parts[start:] and set(parts[start:]) == {".."}:
                return [groups[0], *self._folders("")]
        return []

    @cached_property
    def _bases(self) -> list[list[Path]]:
        here, above = self.labels.parent, self.labels.parent.parent
        near, far = [here, here / "images"], [above, above / "images"]
        if self.split:
            # COCO's instances_val2017.json has val2017; labels/val/x.json has images/val.
            holders = [*near, *far, above.parent / "images"]
            folders = [child for holder in holders for child in _subfolders(holder)]
            own = [folder for folder in folders if split_of(folder.name) == self.split]
            named = [folder for folder in own if folder == here or folder.name in self.labels.stem]
            split_folders = [path for folder in own for path in (folder, folder / "images")]
            best = [path for folder in named for path in (folder, folder / "images")]
            if split_of(self.labels.stem) and not split_of(here.name):
                return [best, split_folders, near, far]
            return [near, split_folders, far]
        return [near, far]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        root = self.labels.parent
        if root.name.lower().startswith(("ann", "label", "json")):
            root = root.parent
        files = defaultdict(list)
        for folder, names in walk(root):
            # Splits often number their images alike.
            if self.split is None or split_of(*folder.relative_to(root).parts) in (
                None,
                self.split,
            ):
                for name in filter(is_image, names):
                    files[_key(name)].append(str(folder / name))
        return files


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
