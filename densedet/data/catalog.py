"""Puts data sets in detectron2's catalogs."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from .config import DataOptions
from .dataset import Split, class_ids, read_splits, require_known
from .discovery import find_sources, several_candidates
from .locate import MISSING
from .problems import Problems
from .splitting import DataPath, check_splits, choose_sources, hold_out, validation_source
from .summary import as_names, classes_of, fingerprint, get_records
from .validation import check_file

logger = logging.getLogger(__name__)

_DEFAULTS = DataOptions()


@dataclass(frozen=True)
class Splits:
    """The catalog names of a data set's splits, and lines that tell the user how it was read."""

    train: str | None
    val: str
    notes: list[str]

    def save(self, folder: DataPath) -> None:
        """Record each split's images in ``folder/split.json``."""
        files = {
            split: [record["file_name"] for record in get_records(name)]
            for split, name in (("train", self.train), ("val", self.val))
            if name
        }
        Path(folder, "split.json").write_text(json.dumps(files, indent=1))


def register_dataset(
    name: str,
    path: DataPath,
    *,
    classes: Sequence[str] | None = None,
    options: DataOptions = _DEFAULTS,
) -> None:
    """Check the labels of one split and register them, in place of any of that name.

    Args:
        path: an annotation file, or the folder of one split.
        classes: the class names in the order to use, such as the training split's. By default,
            the file's own.
    """
    sources = list(find_sources(path).values())
    if len(sources) > 1:
        raise several_candidates(path, sources)
    problems = Problems()
    (split,), notes = read_splits(sources, problems, options.crowds, classes)
    # Labels that come without their images still serve to score predictions.
    files = (record["file_name"] for record in split.records)
    labels_only = (
        MISSING in problems.errors and split.records and not any(map(os.path.isfile, files))
    )
    if labels_only:
        problems.warnings[MISSING] = problems.errors.pop(MISSING)
    problems.raise_errors()
    for note in notes + problems.warning_lines():
        logger.warning("%s: %s", name, note)
    _register(name, split, images_checked=not labels_only)


def register_splits(
    data: DataPath,
    val_data: DataPath | None = None,
    *,
    classes: Sequence[str] | None = None,
    options: DataOptions = _DEFAULTS,
) -> Splits:
    """Check and register a training and a validation split, which are found or else made."""
    problems = Problems()
    sources, notes = choose_sources(data, val_data)
    splits, more_notes = read_splits(sources, problems, options.crowds, classes)
    problems.raise_errors()
    if len(splits) == 1:
        train, val, note = hold_out(splits[0], options)
        notes.append(note)
    else:
        train, val = splits
    notes += more_notes + check_splits(train, [val], problems)
    problems.raise_errors()
    return Splits(
        _register(_catalog_name(data, "train"), train),
        _register(_catalog_name(data, "val"), val),
        notes + problems.warning_lines(),
    )


def register_validation(
    data: DataPath,
    classes: Sequence[str] | None = None,
    *,
    trained_on: str | None = None,
    split_before: bool = False,
    options: DataOptions = _DEFAULTS,
) -> Splits:
    """Check and register the images to evaluate a model on.

    They are the validation split if there is one. Otherwise they are all the images, unless the
    model was trained on a part of them.

    Args:
        classes: the model's class names.
        trained_on: the fingerprint of the model's training images.
        split_before: the model was trained and validated on this path, which may have changed.
    """
    problems = Problems()
    found = find_sources(data)
    source = validation_source(found)
    companion = next(
        (found[key] for key in ("train", None) if found.get(key, source) != source), None
    )
    (val,), notes = read_splits([source], problems, options.crowds, classes, companion)
    problems.raise_errors()
    train, held_out, _ = hold_out(val, options)
    if fingerprint(train.records, list(train.classes)) == trained_on:
        val = held_out
        notes.append(f"Evaluating on the {len(val.records):,} images that training held out.")
    elif split_before and len(found) == 1:
        val = held_out  # an image's side follows its name, so none of these was trained on
        notes.append(
            f"The data has changed since training. Evaluating on the {len(val.records):,} images "
            "that are held out of it now."
        )
    else:
        notes.append(f"Evaluating on all {len(val.records):,} images of {source}.")
    name = _register(_catalog_name(data, "val"), val)
    return Splits(None, name, notes + problems.warning_lines())


def match_classes(name: str, classes: Sequence[str]) -> str:
    """The name of a registered data set whose classes are numbered as ``classes`` are."""
    own = classes_of(name)
    if list(own) == list(classes):
        return name
    names, numbers = list(own), {name: number for number, name in enumerate(classes)}
    records = get_records(name)
    used = {names[a["category_id"]] for record in records for a in record.get("annotations", ())}
    require_known(used, classes, name)
    renumbered = []
    for record in records:
        annotations = [
            {**a, "category_id": numbers[names[a["category_id"]]]}
            for a in record.get("annotations", ())
        ]
        renumbered.append({**record, "annotations": annotations})
    checked = MetadataCatalog.get(name).get("images_checked", False)
    return _register(f"{name}.matched", Split(renumbered, [], class_ids(classes, own)), checked)


def check_images(names: str | Sequence[str]) -> None:
    """Raise one error that lists registered data sets' unreadable or wrongly sized images."""
    for name in as_names(names):
        if name in DatasetCatalog and MetadataCatalog.get(name).get("images_checked"):
            continue
        problems = Problems()
        for record in get_records(name):
            check_file(record["file_name"], (record["width"], record["height"]), problems)
        problems.raise_errors()
        MetadataCatalog.get(name).images_checked = True


def _catalog_name(data: DataPath, split: str) -> str:
    return re.sub(r"\W+", "_", Path(os.path.abspath(data)).stem) + f".{split}"


def _register(name: str, split: Split, images_checked: bool = True) -> str:
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop(name, None)  # a notebook's cell may run twice
    DatasetCatalog.register(name, lambda: split.records)
    metadata = MetadataCatalog.get(name).set(
        thing_classes=list(split.classes),
        thing_dataset_id_to_contiguous_id={key: i for i, key in enumerate(split.classes.values())},
        evaluator_type="coco",
    )
    if images_checked:
        metadata.images_checked = True
    return name
