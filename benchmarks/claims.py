"""The papers' comparisons at small scale: the quick recipes, with equal steps and seeds."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from densedet import get_config
from densedet.config import merge

from .accuracy import DSFPN, RPSEG
from .runs import train_once
from .timing import hardware, print_table

Keys = dict[str, Any]

# The quick recipe's fine attribute maps would favour the forms that have attributes.
PAPERS_HEAD = {"HEAD": "efficient", "ATTRIBUTES.NAME": "per_point"}


def form(name: str, points: int = 81, organized: bool = False) -> tuple[str, Keys]:
    keys = {"FORM": name, "NUM_POINTS": points, "ORGANIZED": organized} | PAPERS_HEAD
    title = f"{name}{', organized' * organized}, {points} points"
    return title, {f"MODEL.RPSEG.{key}": value for key, value in keys.items()}


def switches(dual: bool, decoupled: bool) -> Keys:
    return {
        "MODEL.DSFPN.DUAL_SUPERVISION": dual,
        "MODEL.DSFPN.DECOUPLED_HEAD": decoupled,
        # The paper's ablation is of Faster R-CNN, and DS is meant for a backbone that learns.
        "MODEL.MASK_ON": False,
        "MODEL.BACKBONE.FREEZE_AT": 3,
        "SOLVER.BACKBONE_LR_FACTOR": 0.05,
    }


FORMS = [
    # Table 2: the forms, organized and not.
    *(
        form(name, organized=o)
        for name in ("boundary", "contour", "foreground")
        for o in (False, True)
    ),
    # Tables 2f and 3: more points against fewer, and free points against the grid.
    *(form("boundary", points) for points in (25, 225)),
    *(form("grid", points) for points in (25, 81, 225)),
    # Table 4: boxes without mask supervision.
    form("box"),
]
SWITCHES = [
    ("neither", switches(False, False)),
    ("DS", switches(True, False)),
    ("DC", switches(False, True)),
    ("DS and DC", switches(True, True)),
]
PAPERS = {"dense-reppoints": (RPSEG, FORMS), "dsfpn": (DSFPN, SWITCHES)}


def spread(values: Sequence[float | None]) -> str:
    """The mean, and each seed's value."""
    known = [value for value in values if value is not None]
    each = ", ".join(f"{value:.1f}" for value in known)
    return f"{statistics.mean(known):.1f} ({each})" if known else ""


def row(args: argparse.Namespace, config: str, name: str, keys: Keys) -> tuple[str, str, str]:
    sizes = {
        f"INPUT.{end}_SIZE_{use}": args.size for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")
    }
    cfg = get_config(config, ["SOLVER.MAX_ITER", args.steps])
    merge(cfg, sizes | keys)
    title = f"{name}, {args.steps} steps at {args.size} px"
    runs = [train_once(cfg, args.data, args.output, title, seed) for seed in range(args.seeds)]
    return name, spread([run.box_ap for run in runs]), spread([run.mask_ap for run in runs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled folder")
    parser.add_argument("--papers", nargs="+", choices=PAPERS, default=list(PAPERS))
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--size", type=int, default=192, help="the input's longer side")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("output/claims"))
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    for paper in args.papers:
        config, variants = PAPERS[paper]
        rows = [row(args, config, *variant) for variant in variants]
        print_table(rows, [paper, "box AP", "mask AP"])


if __name__ == "__main__":
    main()
