"""Plot AP on a sample of the training set beside validation AP, for one or more runs (Figure 7).

The runs must have been trained with TEST.TRAIN_IMAGES set to the sample's size.
"""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

from densedet.cli import run_command
from densedet.engine.run_folder import RunFolder
from densedet.errors import UserError

# For each split, the AP after so many steps.
Curves = dict[str, dict[int, float]]

# Each split's prefix in metrics.json, and its line style.
_SPLITS = {"training": ("train/", "o-"), "validation": ("", "o--")}


def read_curves(folder: str, task: str) -> Curves:
    """The curves of the run in ``folder``, for "bbox" or "segm"."""
    run_folder = RunFolder(folder)
    rows = run_folder.read_metrics()
    curves = {}
    for split, (prefix, _) in _SPLITS.items():
        key = f"{prefix}{task}/AP"
        curves[split] = {int(row["iteration"]) + 1: row[key] for row in rows if key in row}
        if not curves[split]:
            raise UserError(
                f"{run_folder.metrics} has no {key}. Give the OUTPUT_DIR of a run that was "
                "validated with TEST.TRAIN_IMAGES above 0."
            )
    return curves


def draw(runs: dict[str, Curves], task: str) -> Figure:
    """One colour for each named run."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    labels = []
    for index, (name, curves) in enumerate(runs.items()):
        for split, (_, style) in _SPLITS.items():
            axes.plot(*zip(*curves[split].items(), strict=True), style, color=f"C{index}", ms=3)
            labels.append(f"{split}, {name}")
    for text in axes.legend(labels).get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="step", ylabel=f"{task} AP")
    axes.grid(alpha=0.3)
    return figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="OUTPUT_DIR")
    parser.add_argument("--task", choices=["bbox", "segm"], default="bbox")
    parser.add_argument("--output", type=Path, default=Path("learning_curves.png"), metavar="FILE")


def run(args: argparse.Namespace) -> int:
    runs = {folder: read_curves(folder, args.task) for folder in args.runs}
    draw(runs, args.task).savefig(args.output)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__]))
