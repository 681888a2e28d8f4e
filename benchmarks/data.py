"""Checking time against a data set's size, our mapper beside detectron2's, and training's memory.

python -m benchmarks.data scaling [--images N ...]
python -m benchmarks.data mapper [PATH ...] [--size PIXELS]
python -m benchmarks.data memory PATH
"""

import argparse
import contextlib
import io
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper
from PIL import Image

import densedet
from densedet.data import Mapper, get_records, register_splits
from densedet.data.check import check
from densedet.data.synthetic import write_shapes
from densedet.data.validation import Record

from .timing import hardware, median_seconds, print_table

ORIGINALS = 50
MAPPED = 30


def write_large_set(folder: Path, originals: Path, count: int) -> None:
    """``count`` images, each a link to one of a few, with its labels."""
    source = json.loads((originals / "_annotations.coco.json").read_text())
    images = []
    annotations: list[Record] = []
    for number in range(count):
        original = source["images"][number % ORIGINALS]
        name = f"{number}.jpg"
        os.link(originals / original["file_name"], folder / name)
        images.append(original | {"id": number, "file_name": name})
        for entry in source["annotations"]:
            if entry["image_id"] == original["id"]:
                annotations.append(entry | {"id": len(annotations), "image_id": number})
    document = source | {"images": images, "annotations": annotations}
    (folder / "labels.json").write_text(json.dumps(document))


def seconds_and_decodings(job: Callable[[], object]) -> tuple[float, int]:
    # Pillow asks for a decoder whenever it reads pixels.
    spy = mock.patch.object(Image, "_getdecoder", wraps=Image._getdecoder)
    with spy as decoders, contextlib.redirect_stdout(io.StringIO()):
        start = time.process_time()
        job()
        return time.process_time() - start, decoders.call_count


def scaling(scratch: Path, counts: list[int]) -> None:
    originals = write_shapes(scratch / "shapes", ORIGINALS, 0, max_objects=3) / "train"
    rows = []
    for count in counts:
        folder = scratch / str(count)
        folder.mkdir()
        write_large_set(folder, originals, count)
        jobs: dict[str, Callable[[], object]] = {
            "loading for training": partial(register_splits, folder),
            "densedet check": partial(check, folder, scratch / "sheet.jpg", 20),
        }
        for name, job in jobs.items():
            seconds, decodings = seconds_and_decodings(job)
            rows.append([name, f"{count:,}", seconds, round(1e6 * seconds / count), decodings])
    print_table(rows, ["", "images", "CPU s", "µs an image", "images decoded"])


def map_all(mapper: Callable[[Record], object], records: list[Record]) -> None:
    np.random.seed(0)
    for record in records:
        mapper(record)


def mappers(scratch: Path, paths: list[Path], size: int) -> None:
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.MASK_ON", True, "INPUT.MIN_SIZE_TRAIN", (size,)])
    paths = paths or [
        write_shapes(scratch / "shapes_256_px", MAPPED, 1),
        write_shapes(scratch / "shapes_3_megapixels", 4, 1, size=(1536, 2048)),
    ]
    rows = []
    for path in paths:
        records = get_records(register_splits(path).train or "")[:MAPPED]
        rivals = [Mapper(cfg), DatasetMapper(cfg, instance_mask_format="bitmask")]
        objects = [annotation for record in records for annotation in record["annotations"]]
        if all(isinstance(a.get("segmentation"), list) for a in objects if not a["iscrowd"]):
            # This one leaves the polygons for the model to fill, in the training step.
            rivals.append(DatasetMapper(cfg, instance_mask_format="polygon"))
        times = median_seconds(*(partial(map_all, rival, records) for rival in rivals), repeats=3)
        rows.append([path.name, *(1e3 * seconds / len(records) for seconds in times)])
    print_table(rows, [f"ms an image, at {size} px", "ours", "stock, bitmasks", "stock, polygons"])


def memory(scratch: Path, path: Path) -> None:
    cfg = densedet.get_config("DenseRepPoints/rpseg_quick.yaml", ["DATALOADER.NUM_WORKERS", 0])
    densedet.train(cfg, path, epochs=1, output_dir=scratch)
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux's unit
    print(f"Peak memory in one epoch and its validation: {kibibytes * 1024 / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["scaling", "mapper", "memory"])
    parser.add_argument("paths", nargs="*", type=Path, help="data sets (default: generated ones)")
    parser.add_argument("--images", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--size", type=int, default=256, help="the shorter side after resizing")
    args = parser.parse_args()
    torch.set_num_threads(1)  # as in a loader's worker
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        if args.what == "scaling":
            scaling(Path(scratch), args.images)
        elif args.what == "mapper":
            mappers(Path(scratch), args.paths, args.size)
        elif len(args.paths) == 1:
            memory(Path(scratch), args.paths[0])
        else:
            parser.error("memory takes one data set")


if __name__ == "__main__":
    main()
