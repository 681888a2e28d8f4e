"""Peak memory for 300 large detections on 12-megapixel photos, beyond the loaded model's. Linux.

The models are the quick configs, untrained, and set to report 300 overlapping objects.
"""

import contextlib
import gc
import io
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util
import torch

import densedet
from densedet.checkpoint import Description, create_model, write_checkpoint
from densedet.cli import main as command

from .timing import hardware, print_table, resident_megabytes

HEIGHT, WIDTH, DETECTIONS, PHOTOS = 3000, 4000, 300, 3
MODELS: dict[str, tuple[str, list[Any]]] = {
    "RPSeg": ("rpseg_quick.yaml", []),
    "DSFPN": (
        "mask_rcnn_quick.yaml",
        ["MODEL.ANCHOR_GENERATOR.SIZES", [[160]], "MODEL.RPN.NMS_THRESH", 1.0],
    ),
}


def write_model(name: str, path: Path) -> None:
    config, opts = MODELS[name]
    keys = ["MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 1.0]
    cfg = densedet.get_config(config, [*opts, *keys, "TEST.DETECTIONS_PER_IMAGE", DETECTIONS])
    torch.manual_seed(0)
    weights = create_model(cfg).state_dict()
    for key, tensor in weights.items():
        if re.search(r"(attributes|mask_head).*bias", key):
            tensor.fill_(1.0)  # so that the masks fill their boxes
        if key == "head.initial_predictor.bias":
            tensor.uniform_(-8, 8)  # so that the points spread widely
    write_checkpoint(path, weights, Description.of(cfg, "abc", [1, 2, 3], 1e-6))


def write_photos(folder: Path, count: int = PHOTOS) -> None:
    folder.mkdir()
    for seed in range(count):
        noise = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), dtype=np.uint8)
        cv2.imwrite(str(folder / f"{seed}.jpg"), cv2.resize(noise, (WIDTH, HEIGHT)))


def _measure(interface: str, checkpoint: Path, photos: Path) -> dict[str, Any]:
    predictor = densedet.Predictor(checkpoint)
    loaded, start = resident_megabytes("VmRSS"), time.perf_counter()
    if interface == "Predictor":
        result = predictor(photos / "0.jpg")
        result.draw()
        result.polygons()
        objects = result.to_coco()
    else:
        del predictor
        gc.collect()
        with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
            command(["predict", str(checkpoint), str(photos), "--output", output])
            objects = json.loads(Path(output, "predictions.json").read_text())
    return {
        "MB": resident_megabytes("VmHWM") - loaded,
        "seconds": time.perf_counter() - start,
        "objects": len(objects),
        "pixels": sum(int(mask_util.area(found["segmentation"])) for found in objects),
    }


def measure(interface: str, checkpoint: Path, photos: Path) -> dict[str, Any]:
    """Run "Predictor" on one photo, or "predict" on all, in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, interface, checkpoint, photos).result()


def main() -> None:
    print(hardware())
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        checkpoint, photos = Path(folder, "model.pth"), Path(folder, "photos")
        write_photos(photos)
        for name in MODELS:
            write_model(name, checkpoint)
            one, many = (measure(way, checkpoint, photos) for way in ("Predictor", "predict"))
            share = 100 * one["pixels"] / one["objects"] / (HEIGHT * WIDTH)
            rows.append([name, one["objects"], share, one["MB"], many["MB"], one["seconds"]])
    headers = ["model", "objects", "mean mask, % of the photo", "Predictor, MB"]
    print_table(rows, [*headers, f"predict on {PHOTOS} photos, MB", "Predictor, s"])
    print(f"Dense masks would take {DETECTIONS * HEIGHT * WIDTH / 1e6:.0f} MB for each photo.")


if __name__ == "__main__":
    main()
