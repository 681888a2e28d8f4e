"""Show what a data set holds and what is wrong with it.

Prints the images and objects of each split and class, the objects' sizes, how well each form and
point count of Dense RepPoints can represent the masks, and every problem. Saves a contact sheet of
labelled images. The exit status is 2 if there are errors, which would stop training.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="an annotation file or a folder, as for --data")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the contact sheet, a .jpg or .png file (default: NAME_contact_sheet.jpg)",
    )
    parser.add_argument(
        "--images",
        type=int,
        default=20,
        metavar="N",
        help="how many images it shows; 0 for no sheet (default: %(default)s)",
    )
    parser.add_argument(
        "--crowds",
        choices=("auto", "objects", "ignore"),
        default="auto",
        help="what iscrowd means, as DATASETS.CROWDS in training (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from densedet.data.check import check

    output = args.output or Path(f"{args.path.resolve().stem}_contact_sheet.jpg")
    check(args.path, output, args.images, args.crowds)
    return 0
