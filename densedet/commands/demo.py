"""Train RPSeg for a few minutes, print its AP, and draw its masks and points.

Without --data, it generates a small set of overlapping shapes.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="PATH", help="as for `densedet train`")
    parser.add_argument(
        "--minutes", type=float, default=2.5, metavar="M", help="of training (default: %(default)s)"
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="default: a new folder under output/"
    )


def run(args: argparse.Namespace) -> int:
    from densedet.demo import demo

    demo(args.data, args.minutes, args.output)
    return 0
