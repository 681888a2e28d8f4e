"""The tables of ``densedet check``."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tabulate import tabulate

from dense_reppoints.forms import FORM_REGISTRY, build_form, round_trip_iou
from densedet_common import CroppedMasks

from .mapper import View, to_masks
from .problems import printable
from .summary import Summary
from .validation import Record

POINT_COUNTS = (9, 25, 81, 225, 729)

_MASKS_TRIED = 100
# Larger photos are reduced to this, as they are for training.
_LONGER_SIDE = 1333
_QUANTILES = {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "most": 1}


def class_table(summaries: dict[str, Summary]) -> str:
    """Each split's objects of each class."""
    first = next(iter(summaries.values()))
    counts = np.array([summary.objects_per_class for summary in summaries.values()]).T
    rows = [
        [printable(name), printable(key), *(f"{number:,}" for number in numbers)]
        for name, key, numbers in zip(first.class_names, first.category_ids, counts, strict=True)
        if numbers.any()
    ]
    table = _table(rows, ["Class", "id", *summaries])
    if unused := [name for name, n in zip(first.class_names, counts, strict=True) if not n.any()]:
        table += f"\nClasses without objects: {printable(', '.join(unused))}"
    return table


def size_table(summaries: dict[str, Summary]) -> str:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(summary, field) for summary in summaries.values()])

    measures = {
        "image width, px": joined("image_sizes")[:, 1],
        "image height, px": joined("image_sizes")[:, 0],
        "objects in an image": joined("objects_per_image"),
        "object size (root of box area), px": joined("object_sizes"),
        "object size, % of shorter side": 100 * joined("relative_sizes"),
    }
    rows = [
        [name, *(f"{value:,.0f}" for value in np.quantile(values, list(_QUANTILES.values())))]
        for name, values in measures.items()
        if len(values)
    ]
    return _table(rows, ["Sizes", *_QUANTILES])


def round_trip_table(records: Sequence[Record]) -> str:
    """How much of these masks each form and point count keeps; empty if there are no masks."""
    samples = [masks for masks in _sample_masks(records) if len(masks)]
    if not samples:
        return ""
    rows = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for name, variants in FORM_REGISTRY.items():
            for organized in variants:
                forms = [build_form(name, count, organized) for count in POINT_COUNTS]
                ious = [torch.cat([round_trip_iou(form, m) for m in samples]) for form in forms]
                title = f"{name}, organized" if organized and len(variants) > 1 else name
                rows.append([title, *(f"{100 * iou.mean():.1f}" for iou in ious)])
    caption = f"Mean IoU of {sum(map(len, samples))} masks turned into points and back:\n"
    return caption + _table(rows, ["Form", *(f"{count} points" for count in POINT_COUNTS)])


def _sample_masks(records: Sequence[Record]) -> Iterator[CroppedMasks]:
    masked = [
        (index, annotation)
        for index, record in enumerate(records)
        for annotation in record["annotations"]
        if "segmentation" in annotation and not annotation["iscrowd"]
    ]
    by_image = defaultdict(list)
    for index, annotation in random.Random(0).sample(masked, min(len(masked), _MASKS_TRIED)):
        by_image[index].append(annotation)
    for index, annotations in by_image.items():
        width, height = records[index]["width"], records[index]["height"]
        scale = min(_LONGER_SIDE / max(width, height), 1)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        masks = to_masks(annotations, View((0, 0, width, height), size))
        yield masks[masks.nonempty()]


def _table(rows: list[list[str]], headers: list[str]) -> str:
    # Without this, a class named 1e3 would be printed as 1000.
    alignment = ["left"] + ["right"] * (len(headers) - 1) if rows else None
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)
