"""Whole models beside stock Mask R-CNN R-50: from a photo to masks, and a training step."""

import argparse
import contextlib
import copy
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.data import DatasetMapper
from detectron2.engine import DefaultPredictor
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage

import densedet
from densedet.cli import main as command_line
from densedet.data import get_records, read_image, register_splits
from densedet.data.synthetic import write_shapes
from densedet.inference import half_dtype
from tests.dense_reppoints.modeling.reference import dense_head

from . import workload
from .timing import DEVICE, hardware, median_seconds, peak_megabytes, print_table
from .workload import DSFPN, RELEASED, RPSEG, STOCK

Job = Callable[[], object]
NAMES = {STOCK: STOCK, RPSEG: "RPSeg", DSFPN: "DSFPN", RELEASED: "released RPSeg"}
FOLDER_SIZE = 4


def compare(title: str, jobs: dict[str, Job], repeats: int) -> None:
    """The first job is the peer."""
    times = median_seconds(*jobs.values(), repeats=repeats)
    rows = [
        (name, round(time * 1e3), f"{times[0] / time:.2f}×", peak_megabytes(job))
        for (name, job), time in zip(jobs.items(), times, strict=True)
    ]
    print_table(rows, [title, "ms", "ratio", "peak MB"])


def under_autocast(job: Job) -> None:
    with torch.autocast(DEVICE):
        job()


def photo_jobs(
    predictors: dict[str, DefaultPredictor], files: dict[str, Path], photo: np.ndarray
) -> dict[str, Job]:
    stock, channels_last = predictors[STOCK], copy.deepcopy(predictors[STOCK])
    channels_last.model.to(memory_format=torch.channels_last)
    jobs: dict[str, Job] = {
        f"{STOCK}, DefaultPredictor": partial(stock, photo),
        f"{STOCK}, channels-last": partial(channels_last, photo),
    }
    # Without native half precision, autocast is emulated and many times slower.
    has_half = half_dtype(torch.device(DEVICE)) is not None
    if has_half:
        jobs[f"{STOCK}, autocast"] = partial(under_autocast, partial(stock, photo))
    for name, file in files.items():
        jobs[f"{NAMES[name]}, DefaultPredictor"] = partial(predictors[name], photo)
        for half in (False, True)[: 1 + has_half]:
            ours = densedet.Predictor(file, half=half)
            jobs[f"{NAMES[name]}, Predictor(half={half})"] = partial(dense_masks, ours, photo)
    return jobs


def dense_masks(predictor: Any, photo: np.ndarray) -> object:
    return predictor(photo).instances


def folder_jobs(stock: DefaultPredictor, files: dict[str, Path], photos: Path) -> dict[str, Job]:
    def stock_loop() -> None:

        loaded = DefaultPredictor(stock.cfg)
        for index, path in enumerate(photos.glob("*.jpg")):
            instances_to_coco_json(loaded(cv2.imread(str(path)))["instances"].to("cpu"), index)

    def predict(file: Path) -> None:
        quiet = io.StringIO()
        with (
            tempfile.TemporaryDirectory() as output,
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            words = ["predict", str(file), str(photos), "--output", output, "--no-pictures"]
            if command_line(words):
                raise RuntimeError(quiet.getvalue())

    ours = {f"{NAMES[name]}, densedet predict": partial(predict, f) for name, f in files.items()}
    return {f"{STOCK}, a loop to COCO results": stock_loop, **ours}


def released_jobs(predictor: DefaultPredictor, photo: np.ndarray) -> dict[str, Job]:
    model = predictor.model
    image = torch.randn(1, 3, *(-(-side // 32) * 32 for side in resized(predictor, photo)))

    @torch.no_grad()
    def dense() -> object:
        return dense_head(plain.head, plain.backbone(image.to(DEVICE)))

    plain = workload.decelerate(copy.deepcopy(model))
    return {
        "dense plain PyTorch, without NMS or masks": dense,
        "released RPSeg, DefaultPredictor": partial(predictor, photo),
    }


def resized(predictor: DefaultPredictor, photo: np.ndarray) -> tuple[int, int]:
    transform = predictor.aug.get_transform(photo)
    return transform.new_h, transform.new_w


def training_job(predictor: DefaultPredictor, record: dict[str, Any]) -> Job:
    cfg, model = predictor.cfg.clone(), copy.deepcopy(predictor.model).train()
    cfg.SOLVER.BASE_LR, cfg.INPUT.MASK_FORMAT = 0.0, "bitmask"  # the work stays the same
    optimizer, batch = build_optimizer(cfg, model), [DatasetMapper(cfg, True)(record)]

    def step() -> None:
        with EventStorage():
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            optimizer.step()

    return step


def run(size: int, parts: list[str], repeats: int, folder: Path) -> None:
    write_shapes(folder, FOLDER_SIZE, 1, size=(480, 640), max_objects=12)
    records = get_records(str(register_splits(folder).train))
    record = max(records, key=lambda record: len(record["annotations"]))
    photo = read_image(record["file_name"])
    names = [STOCK, RPSEG, DSFPN, *[RELEASED] * ("released" in parts)]
    predictors = {name: workload.calibrated_predictor(name, size, photo) for name in names}
    files = {n: workload.save(predictors[n], folder / f"{i}.pth") for i, n in enumerate(names[:3])}
    predictors[STOCK].cfg.MODEL.WEIGHTS = str(files.pop(STOCK))
    work = [(NAMES[name], *workload.describe_work(predictors[name], photo)) for name in names]
    print_table(work, [f"Work at {size} px", "boxes into NMS", "masks", "median √area, px"])

    if "photo" in parts:
        compare(f"A 640×480 photo at {size} px", photo_jobs(predictors, files, photo), repeats)
    if "folder" in parts:
        jobs = folder_jobs(predictors[STOCK], files, folder / "train")
        compare(f"Loading, and {FOLDER_SIZE} photos at {size} px", jobs, 1)
    if "released" in parts:
        compare(f"729 points at {size} px", released_jobs(predictors[RELEASED], photo), 1)
    if "training" in parts:
        jobs = {NAMES[name]: training_job(predictors[name], record) for name in names[:3]}
        compare(f"A step on {len(record['annotations'])} objects at {size} px", jobs, repeats)


def main() -> None:
    parts = ["photo", "folder", "released", "training"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[320, 800], help="shorter sides")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as folder:
            run(size, args.parts, args.repeats, Path(folder))


if __name__ == "__main__":
    main()
