"""Times each feature beside its peer, and prints one Markdown table of the ratios."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from . import evaluation, forms, loader, models, ops
from .timing import Row, hardware


def main() -> None:
    names = ["ops", "forms", "loader", "evaluation", "models", "sweep"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--data", nargs="+", type=Path, default=[], help="more sets for the loader")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs, after one warm-up")
    args = parser.parse_args()
    suites: dict[str, Callable[[int], Iterator[Row]]] = {
        "ops": ops.rows,
        "forms": forms.rows,
        "loader": partial(loader.rows, args.data),
        "evaluation": evaluation.rows,
        "models": models.rows,
        "sweep": models.sweep,
    }
    print(hardware(), Row.HEADER, sep="\n\n")
    for name in args.only:
        torch.manual_seed(0)
        for row in suites[name](args.repeats):
            print(row, flush=True)


if __name__ == "__main__":
    main()
