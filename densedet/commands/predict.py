"""Find objects in images, folders and videos with a checkpoint.

Writes predictions.json (COCO results), objects.csv and pictures/ into the output folder. An
unreadable file is reported and skipped, and the exit status is then 1.
"""

import argparse
import os
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT")
    add("sources", metavar="SOURCE", nargs="+", type=Path, help="an image, a video or a folder")
    add("--output", metavar="DIR", type=Path, default=Path("predictions"), help="(%(default)s)")
    add("--overwrite", action="store_true", help="replace an earlier run's results")

    add = parser.add_argument_group("model").add_argument
    add("--score-threshold", metavar="T", type=float, help="(the checkpoint's, of best F1)")
    add("--half", action="store_true", help="half precision, where the hardware has it")
    add("--augment", action="store_true", default=None, help="test at several scales and flipped")
    add("--batch-size", metavar="N", type=int)
    add("--config-file", metavar="FILE", help="for a checkpoint from another trainer")
    add("--opts", metavar="KEY VALUE", nargs="+", default=[], help="changes to the config")

    add = parser.add_argument_group("pictures").add_argument
    for part in ("pictures", "masks", "boxes", "labels"):
        add(f"--no-{part}", dest=part, action="store_false")
    add("--points", action="store_true", help="RPSeg's points: foreground bright, background dark")
    add("--mesh", choices=["triangulation", "hull"], help="join the points")
    add("--initial", action="store_true", help="the initial points beside the refined ones")
    add("--colors", choices=["object", "class"], default="object", help="what a colour stands for")

    add = parser.add_argument_group("labels to correct and train on").add_argument
    add("--export", choices=["labelme", "coco"], action="append", default=[], help="may repeat")
    add(
        "--simplify",
        metavar="PIXELS",
        type=float,
        default=0.0,
        help="let polygons stray this far from their masks, for fewer vertices (0: exact)",
    )


def run(args: argparse.Namespace) -> int:
    # A damaged video gets our one line, and not the decoder's many.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    import cv2

    from densedet.errors import UserError
    from densedet.prediction import Predictor
    from densedet.prediction.exports import EXPORTS
    from densedet.prediction.job import check_output, gather_files, predict_files
    from densedet.prediction.writers import PictureWriter, ResultsWriter, TableWriter, Writer
    from densedet.visualization import Style

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    output = args.output.expanduser()
    files = gather_files(args.sources, output)
    predictor = Predictor(
        args.checkpoint,
        args.half,
        args.score_threshold,
        augment=args.augment,
        batch_size=args.batch_size,
        config_file=args.config_file,
        opts=args.opts,
    )
    style = Style(
        args.masks, args.boxes, args.labels, args.points, args.mesh, args.initial, args.colors
    )
    if style.needs_points and hasattr(predictor.model, "roi_heads"):
        raise UserError("--points, --mesh and --initial need an RPSeg checkpoint.")

    writers: list[Writer] = [ResultsWriter(), TableWriter()]
    writers += [PictureWriter(style)] if args.pictures else []
    writers += [EXPORTS[name](predictor.classes, args.simplify) for name in set(args.export)]
    check_output(output, writers, files, args.overwrite)
    tally = predict_files(predictor, files, output, writers)
    print(
        f"Found {tally.objects:,} objects with a score of at least {predictor.score_threshold:.2f} "
        f"in {tally.images:,} images. The results are in {output}."
    )
    if tally.errors:
        print(f"{len(tally.errors):,} of {len(files):,} files could not be read.")
    return 1 if tally.errors else 0
