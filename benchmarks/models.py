"""Whole R-50 models beside stock Mask R-CNN: from a photo to masks, and a training step."""

import contextlib
import copy
import io
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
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
from .timing import DEVICE, Job, Row, compare
from .workload import DETECTIONS, DSFPN, RELEASED, RPSEG, STOCK

FOLDER_SIZE = 4
# About as many as a COCO image has.
TRAINING_OBJECTS = 9


class Bench:
    """The three models at one input size, and a folder of 640×480 photos."""

    def __init__(self, size: int, folder: Path, repeats: int) -> None:
        write_shapes(folder, FOLDER_SIZE, 1, size=(480, 640), max_objects=12)
        records = get_records(str(register_splits(folder).train))
        self.record = max(records, key=lambda record: len(record["annotations"]))
        self.photo = read_image(self.record["file_name"])
        self.size, self.folder, self.repeats = size, folder, repeats
        configs = {STOCK: STOCK, "RPSeg": RPSEG, "DSFPN": DSFPN}
        self.models = {name: self._calibrate(config) for name, config in configs.items()}
        self.files = {n: workload.save(m, folder / f"{n}.pth") for n, m in self.models.items()}
        self.shape = self.models[STOCK].aug.get_transform(self.photo)
        self.case = f"{self.shape.new_h}×{self.shape.new_w}"

    def _calibrate(self, config: str, *options: object) -> DefaultPredictor:
        cfg = workload.config(config, self.size)
        cfg.merge_from_list(options)
        return workload.calibrated_predictor(cfg, self.photo)

    def _photo_jobs(self, models: dict[str, DefaultPredictor]) -> dict[str, Job]:
        for name, model in models.items():
            boxes, masks, side = workload.describe_work(model, self.photo)
            work = f"{boxes} boxes into NMS, {masks} masks of median √area {side} px"
            print(f"{name} at {self.case}: {work}", file=sys.stderr)
        return {
            name if name == STOCK else f"{name}, `DefaultPredictor`": partial(model, self.photo)
            for name, model in models.items()
        }

    def interfaces(self) -> list[Row]:
        jobs, stock = self._photo_jobs(self.models), self.models[STOCK]
        channels_last = copy.deepcopy(stock)
        channels_last.model.to(memory_format=torch.channels_last)
        jobs["stock, channels-last"] = partial(channels_last, self.photo)
        # Without native half precision, autocast is emulated and many times slower.
        has_half = half_dtype(torch.device(DEVICE)) is not None
        if has_half:
            jobs["stock, autocast"] = partial(torch.autocast(DEVICE)(stock), self.photo)
        for name in ("RPSeg", "DSFPN"):
            for half in (False, True)[: 1 + has_half]:
                predictor = densedet.Predictor(self.files[name], half=half)
                call = "`Predictor(half=True)`" if half else "`Predictor`"
                jobs[f"{name}, {call}"] = partial(self._dense_masks, predictor)
        return compare(self.case, jobs, self.repeats)

    def _dense_masks(self, predictor: "densedet.Predictor") -> object:
        return predictor(self.photo).instances

    def detections(self, count: int) -> list[Row]:
        models = copy.deepcopy(self.models)
        for model in models.values():
            workload.limit_detections(model, count)
        case = self.case if count == DETECTIONS else f"{self.case}, masks: {count}"
        return compare(case, self._photo_jobs(models), self.repeats)

    def points(self, counts: list[int]) -> list[Row]:
        key = "MODEL.RPSEG.NUM_POINTS"
        ours = {f"RPSeg of {n} points": self._calibrate(RPSEG, key, n) for n in counts}
        jobs = self._photo_jobs({STOCK: self.models[STOCK], **ours})
        return compare(self.case, jobs, self.repeats)

    def released(self) -> list[Row]:
        """The peer has less to do: it stops before NMS and the masks."""
        ours = self._calibrate(RELEASED)
        plain = workload.decelerate(copy.deepcopy(ours.model))
        padded = [-(-side // 32) * 32 for side in (self.shape.new_h, self.shape.new_w)]
        image = torch.randn(1, 3, *padded, device=DEVICE)
        dense = torch.no_grad()(lambda: dense_head(plain.head, plain.backbone(image)))
        jobs = {"dense plain PyTorch": dense, **self._photo_jobs({"released RPSeg": ours})}
        return compare(self.case, jobs, self.repeats)

    def whole_folder(self) -> list[Row]:
        """From checkpoints and JPEG files to COCO results."""
        photos = self.folder / "train"
        jobs: dict[str, Job] = {"stock, in a loop": partial(self._stock_loop, photos)}
        for name in ("RPSeg", "DSFPN"):
            jobs[f"{name}, `densedet predict`"] = partial(_predict, self.files[name], photos)
        return compare(f"{self.case}, {FOLDER_SIZE} photos", jobs, 1)

    def _stock_loop(self, photos: Path) -> None:
        cfg = self.models[STOCK].cfg.clone()
        cfg.MODEL.WEIGHTS = str(self.files[STOCK])
        loaded = DefaultPredictor(cfg)
        for index, path in enumerate(photos.glob("*.jpg")):
            instances_to_coco_json(loaded(cv2.imread(str(path)))["instances"].to("cpu"), index)

    def training(self, objects: int = TRAINING_OBJECTS) -> list[Row]:
        record = workload.with_objects(self.record, objects)
        jobs = {
            name if name == STOCK else f"{name}, training step": _training_job(model, record)
            for name, model in self.models.items()
        }
        return compare(f"{self.case}, objects: {objects}", jobs, self.repeats)


def _predict(checkpoint: Path, photos: Path) -> None:
    quiet = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as output,
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        words = ["predict", str(checkpoint), str(photos), "--output", output, "--no-pictures"]
        if command_line(words):
            raise RuntimeError(quiet.getvalue())


def _training_job(predictor: DefaultPredictor, record: dict[str, object]) -> Job:
    cfg, model = predictor.cfg.clone(), copy.deepcopy(predictor.model).train()
    cfg.SOLVER.BASE_LR = 0.0  # the work stays the same
    optimizer, batch = build_optimizer(cfg, model), [DatasetMapper(cfg, True)(record)]

    def step() -> None:
        with EventStorage():
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            optimizer.step()

    return step


@contextlib.contextmanager
def _bench(size: int, repeats: int) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        yield Bench(size, Path(folder), repeats)


def rows(repeats: int) -> Iterator[Row]:
    """Every interface, on a usual input and a small one."""
    for size in (800, 320):
        with _bench(size, repeats) as bench:
            for job in (bench.interfaces, bench.whole_folder, bench.released, bench.training):
                yield from job()


def sweep(repeats: int) -> Iterator[Row]:
    """The ends of the ranges of objects, points and sizes, one at a time."""
    with _bench(800, repeats) as bench:
        yield from bench.points([25, 729])
        for count in (1, 300):
            yield from bench.detections(count)
            yield from bench.training(count)
    with _bench(1000, repeats) as bench:
        yield from bench.detections(DETECTIONS)
        yield from bench.training()
