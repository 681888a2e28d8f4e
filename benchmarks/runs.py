"""Training runs that are made once: a finished one is read back, and a stopped one goes on."""

import contextlib
import io
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from detectron2.config import CfgNode

import densedet
from densedet.config import merge


@dataclass(frozen=True)
class Outcome:
    """The final model's, on the validation split."""

    steps: int
    input_size: int
    box_ap: float
    mask_ap: float | None


def train_once(cfg: CfgNode, data: Path, output: Path, name: str, seed: int) -> Outcome:
    folder = output / data.name / re.sub(r"\W+", "_", f"{name} seed {seed}")
    cfg = cfg.clone()
    merge(cfg, {"SEED": seed, "TEST.EVAL_PERIOD": 0})
    # The run's folder has the log.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        results = densedet.train(cfg, data, output_dir=folder, resume=True)
    last_step = torch.load(folder / "model_final.pth", "cpu", weights_only=True)["iteration"]
    size = densedet.get_config(folder / "config.yaml").INPUT.MIN_SIZE_TEST
    mask_ap = results.get("segm", {}).get("AP")
    return Outcome(last_step + 1, size, results["bbox"]["AP"], mask_ap)
