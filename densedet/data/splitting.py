"""Chooses the training and the validation images."""

import filecmp
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from .config import DataOptions
from .dataset import Split
from .discovery import Source, find_sources, several_candidates
from .problems import Problems

DataPath = str | os.PathLike[str]

_ROBOFLOW_COPY = re.compile(r"\.rf\.[^/]*$")
_MAX_SHARE_OF_BACKGROUND = 0.3


def choose_sources(data: DataPath, val_data: DataPath | None) -> tuple[list[Source], list[str]]:
    """The training source, then the validation source if there is one; and notes."""
    found = find_sources(data)
    train = found.get("train") or found.get(None)
    if train is None and len(found) > 1:
        raise several_candidates(data, list(found.values()))
    if train is None:
        train = found.popitem()[1]
    if val_data is not None:
        return [train, validation_source(find_sources(val_data))], []
    if "val" in found:
        return [train, found["val"]], []
    if "test" in found:
        return [train, found["test"]], ["There is no validation split, so `test` serves as one."]
    return [train], []


def validation_source(found: dict[str | None, Source]) -> Source:
    return next(found[split] for split in ("val", "test", None, "train") if split in found)


def hold_out(split: Split, options: DataOptions) -> tuple[Split, Split, str]:
    """A training part, a validation part and a note.

    An image's side depends on its own name alone, so that new images move no old ones, and
    Roboflow's augmented copies of a photo stay together.
    """
    draws = [_draw(_photo(name), options.split_seed) for name in split.image_names]
    pairs = zip(draws, split.records, strict=True)
    labelled = sorted({draw for draw, record in pairs if record["annotations"]})
    if len(labelled) < 2:
        return (
            split,
            split,
            "Too few photos to hold any out: the AP is that of the training images.",
        )
    # However few the photos, each side gets one with objects.
    threshold = min(max(options.val_fraction, labelled[0] + 2**-49), labelled[-1])
    held = [draw < threshold for draw in draws]
    note = (
        f"There is no validation split, so {sum(held):,} of {len(held):,} images are held out "
        f"(DATASETS.VAL_FRACTION {options.val_fraction}, DATASETS.SPLIT_SEED {options.split_seed})."
    )
    return split.select([not is_held for is_held in held]), split.select(held), note


def check_splits(train: Split, others: Sequence[Split], problems: Problems) -> list[str]:
    """Record what would make training or its AP misleading, and return notes."""
    trained = _classes_with_objects(train)
    if not trained and not problems.errors:
        problems.error("nothing to train on", "the training images have no objects")
    for split in others:
        for name in sorted(_classes_with_objects(split) - trained):
            problems.warn("classes without any training object", name)
        if split is not train:
            _check_overlap(train, split, problems)
    empty = sum(not record["annotations"] for record in train.records)
    if empty <= _MAX_SHARE_OF_BACKGROUND * len(train.records):
        return []
    return [
        f"{empty:,} of {len(train.records):,} training images have no objects and teach the "
        "background. If they are just not labelled yet, remove them, or set "
        "DATALOADER.FILTER_EMPTY_ANNOTATIONS True."
    ]


def _photo(name: str) -> str:
    return _ROBOFLOW_COPY.sub("", name.replace("\\", "/"))


def _draw(name: str, seed: int) -> float:
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


def _classes_with_objects(split: Split) -> set[str]:
    names = list(split.classes)
    annotations = (annotation for record in split.records for annotation in record["annotations"])
    return {names[a["category_id"]] for a in annotations if not a["iscrowd"]}


def _check_overlap(train: Split, other: Split, problems: Problems) -> None:
    # A name alone proves nothing, since splits often number their images from 1.
    by_name = defaultdict(list)
    for record in train.records:
        by_name[_photo(os.path.basename(record["file_name"]))].append(record["file_name"])
    for file in (record["file_name"] for record in other.records):
        for twin in by_name.get(_photo(os.path.basename(file)), [])[:10]:
            if _ROBOFLOW_COPY.search(file) or _same_content(file, twin):
                problems.warn("held-out photos that are also trained on", f"{file} and {twin}")
                break


def _same_content(first: str, second: str) -> bool:
    return os.path.isfile(first) and os.path.isfile(second) and filecmp.cmp(first, second, False)
