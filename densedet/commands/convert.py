"""Import an authors' Dense RepPoints checkpoint, or strip DSFPN's auxiliary heads.

A DSFPN checkpoint's config is written beside the output. Unless its box head is decoupled, plain
detectron2 loads the two.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="FILE")
    parser.add_argument(
        "--output", type=Path, required=True, metavar="FILE", help="a new .pth file"
    )
    parser.add_argument(
        "--config-file", metavar="FILE", help="the model, for a checkpoint from another trainer"
    )


def run(args: argparse.Namespace) -> int:
    from densedet.convert import convert

    for file in convert(args.checkpoint, args.output, args.config_file):
        print(f"Wrote {file}")
    return 0
