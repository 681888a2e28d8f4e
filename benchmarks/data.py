"""Checking time against a data set's size, and training's peak memory."""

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

import torch
from PIL import Image

import densedet
from densedet.data import register_splits
from densedet.data.check import check
from densedet.data.synthetic import write_shapes
from densedet.data.validation import Record

from .timing import hardware, print_table

ORIGINALS = 50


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


def memory(scratch: Path, path: Path) -> None:
    cfg = densedet.get_config("DenseRepPoints/rpseg_quick.yaml", ["DATALOADER.NUM_WORKERS", 0])
    densedet.train(cfg, path, epochs=1, output_dir=scratch)
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux's unit
    print(f"Peak memory in one epoch and its validation: {kibibytes * 1024 / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    counts = [10_000, 100_000]
    commands.add_parser("scaling").add_argument("--images", nargs="+", type=int, default=counts)
    commands.add_parser("memory").add_argument("data", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        if args.command == "scaling":
            scaling(Path(scratch), args.images)
        else:
            memory(Path(scratch), args.data)


if __name__ == "__main__":
    main()
