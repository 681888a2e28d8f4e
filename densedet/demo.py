"""The whole job in a few minutes: data, training, AP and pictures."""

from itertools import count
from pathlib import Path

import numpy as np

from .config import get_config
from .data import DataOptions, get_records, register_splits
from .data.synthetic import write_shapes
from .engine import train
from .prediction import Predictor

_NUM_PICTURES = 8


def demo(data: Path | None, minutes: float, output: Path | None) -> None:
    if output is None:
        folders = (Path("output", f"demo-{n}" if n > 1 else "demo") for n in count(1))
        output = next(folder for folder in folders if not folder.exists())
    if data is None:
        data = output / "shapes"
        if not data.exists():
            print(f"Generating labelled shapes in {data}.", flush=True)
            write_shapes(data)
    cfg = get_config("DenseRepPoints/rpseg_quick.yaml")
    train(cfg, data, minutes=minutes, output_dir=output)

    records = get_records(register_splits(data, options=DataOptions.from_config(cfg)).val)
    chosen = np.random.default_rng(0).permutation(len(records))[:_NUM_PICTURES]
    predictor, pictures = Predictor(output / "model_best.pth"), output / "pictures"
    pictures.mkdir(exist_ok=True)
    for number, index in enumerate(chosen, start=1):
        result = predictor(records[index]["file_name"])
        result.save(pictures / f"{number}_masks.jpg")
        result.save(pictures / f"{number}_points.jpg", points=True, masks=False, boxes=False)
    print(f"Masks and points on {len(chosen)} validation images are in {pictures}.")
