"""Reads the splits of one data set together, so that they agree on classes and crowds."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from densedet.errors import UserError

from .discovery import Source
from .labels import Id, Labels, ObjectLabel
from .limits import MAX_CLASSES
from .problems import Problems, printable
from .validation import Record, to_records

_BACKGROUND = re.compile(r"_*(background|bg|ignore)_*", re.IGNORECASE)
# One annotation in a hundred is a crowd in COCO.
_MAX_SHARE_OF_REAL_CROWDS = 0.2


@dataclass
class Split:
    """Checked records, with the name that the labels give each image, and each class's own id."""

    records: list[Record]
    image_names: list[str]
    classes: dict[str, Id]

    def select(self, keep: Sequence[bool]) -> Split:
        return replace(
            self,
            records=list(itertools.compress(self.records, keep)),
            image_names=list(itertools.compress(self.image_names, keep)),
        )


def read_splits(
    sources: Sequence[Source],
    problems: Problems,
    crowds: str = "auto",
    classes: Sequence[str] | None = None,
    companion: Source | None = None,
) -> tuple[list[Split], list[str]]:
    """Each source's split, and notes on what was decided. Errors are left in ``problems``.

    Args:
        crowds: the value of ``DATASETS.CROWDS``.
        classes: a model's class names, to use in place of the data's own.
        companion: a split that is not needed, but has a say in what ``iscrowd`` means.
    """
    every = [_read(source, problems) for source in sources]
    objects = [label for labels in every for label in labels.objects()]
    used = {label.name for label in objects}
    if classes is None:
        classes = _own_classes(every, used)
        _check_spellings(classes, problems)
    else:
        require_known(used, classes, sources[0].path)
    if companion and any(label.crowd for label in objects):
        objects += _read(companion, Problems()).objects()
    notes = _settle_crowds(objects, crowds)
    splits = []
    for labels in every:
        records = to_records(labels, list(classes), problems)
        names = [image.name for image, record in zip(labels.images, records, strict=True) if record]
        splits.append(Split(list(filter(None, records)), names, class_ids(classes, labels.classes)))
    return splits, notes


def require_known(used: set[str], classes: Sequence[str], place: object) -> None:
    if unknown := sorted(used - set(classes)):
        raise UserError(
            f"{place} has objects of classes that the model lacks: {_some(unknown)}. "
            f"The model's classes are {_some(classes)}."
        )


def class_ids(classes: Sequence[str], own: dict[str, Id]) -> dict[str, Id]:
    """A split's own id for each class, and a free one for each class that it lacks."""
    taken = [key for key in own.values() if isinstance(key, int)]
    free = itertools.count(max(taken, default=0) + 1)
    return {name: own[name] if name in own else next(free) for name in classes}


def _read(source: Source, problems: Problems) -> Labels:
    labels = Labels({}, [])
    with problems.reading(source.path):
        labels = source.read(problems)
    if not labels.images and not problems.errors:
        problems.error("labels without any image", source)
    return labels


def _some(names: Sequence[str]) -> str:
    return printable(", ".join(names[:20])) + (", ..." if len(names) > 20 else "")


def _own_classes(every: list[Labels], used: set[str]) -> list[str]:
    placeholders = set().union(*(labels.placeholders for labels in every))
    names = dict.fromkeys(name for labels in every for name in labels.classes)
    if len(names) > MAX_CLASSES:
        raise UserError(f"The data has more than the limit of {MAX_CLASSES:,} classes.")
    return [
        name
        for name in names
        if name in used or not (name in placeholders or _BACKGROUND.fullmatch(name))
    ]


def _check_spellings(classes: Sequence[str], problems: Problems) -> None:
    """Labels are typed, so Cat and cat may be a slip. A and a may not be, so they stay apart."""
    first: dict[str, str] = {}
    for name in classes:
        key = re.sub(r"[ _.-]", "", unicodedata.normalize("NFKC", name).casefold())
        if (other := first.setdefault(key, name)) != name:
            problems.warn("classes spelled almost alike (kept apart)", f"{other} and {name}")


def _settle_crowds(objects: list[ObjectLabel], setting: str) -> list[str]:
    """COCO's crowds are regions to ignore, but CVAT marks every brush mask as a crowd."""
    crowds = [label for label in objects if label.crowd]
    if not crowds:
        return []
    if setting == "auto":
        masks = [label for label in crowds if label.rle]
        are_many = len(masks) > _MAX_SHARE_OF_REAL_CROWDS * len(objects)
        singles = masks if are_many or any(label.brushed for label in masks) else []
    else:
        singles = crowds if setting == "objects" else []
    for label in singles:
        label.crowd = False
    counts = f"of {len(objects):,} annotations are marked iscrowd"
    if singles:
        return [
            f"{len(singles):,} {counts} and are used as objects, as CVAT means them "
            "(DATASETS.CROWDS ignore would ignore them)."
        ]
    return [
        f"{len(crowds):,} {counts} and are ignored as crowds "
        "(DATASETS.CROWDS objects would use them)."
    ]
