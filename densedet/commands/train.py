"""Train a model, or evaluate one.

examples:
  densedet train --config-file DenseRepPoints/rpseg_quick.yaml --data photos --minutes 5
  densedet train --resume OUTPUT_DIR output
  densedet train --eval-only --data photos MODEL.WEIGHTS output/model_best.pth
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import UserError

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", metavar="FILE", help="a YAML file, a packaged config or a checkpoint")
    add("--data", metavar="PATH", help="an annotation file or a folder: COCO, YOLO, LabelMe or VIA")
    add(
        "--val-data",
        metavar="PATH",
        help="validation data (default: found in, or split from, --data)",
    )
    length = parser.add_mutually_exclusive_group().add_argument
    length("--epochs", type=float, metavar="N", help="train for N passes over the data")
    length("--minutes", type=float, metavar="M", help="train for M minutes of steps")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS")
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("opts", nargs="*", metavar="KEY VALUE", help="config values, such as OUTPUT_DIR runs/a")

    add = parser.add_argument_group("several GPUs (not needed under torchrun)").add_argument
    add("--num-gpus", type=int, default=1, metavar="N", help="GPUs, or CPU processes, a machine")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="R", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0")


def run(args: argparse.Namespace) -> int:
    from ..engine import Cluster, evaluate_weights, launch, train

    cfg = _config(args)
    cluster = Cluster(max(args.num_gpus, 1), args.num_machines, args.machine_rank, args.dist_url)
    job = (
        partial(evaluate_weights, cfg)
        if args.eval_only
        else partial(train, cfg, resume=args.resume)
    )
    launch(job, cluster, cfg.MODEL.DEVICE)
    return 0


def _config(args: argparse.Namespace) -> CfgNode:
    from ..config import get_config, merge, pair_up
    from ..engine.run import choices
    from ..engine.run_folder import RunFolder

    opts = pair_up(args.opts)
    cfg = get_config(args.config_file or _checkpoint_with_config(args, opts))
    # In this order, SOLVER.MAX_ITER wins over --epochs, and DATASETS.TEST over --data's own.
    merge(cfg, choices(epochs=args.epochs, minutes=args.minutes))
    merge(cfg, choices(data=args.data, val_data=args.val_data) | opts)
    if args.eval_only and args.resume and (last := RunFolder(cfg.OUTPUT_DIR).last_checkpoint()):
        merge(cfg, {"MODEL.WEIGHTS": last})
    return cfg


def _checkpoint_with_config(args: argparse.Namespace, opts: dict[str, Any]) -> str:
    from detectron2.config import get_cfg

    from ..checkpoint import SUFFIXES
    from ..engine.run_folder import RunFolder

    folder = RunFolder(opts.get("OUTPUT_DIR", get_cfg().OUTPUT_DIR))
    source = str((args.resume and folder.last_checkpoint()) or opts.get("MODEL.WEIGHTS", ""))
    if not source.endswith(SUFFIXES):
        raise UserError(
            "Give --config-file, such as DenseRepPoints/rpseg_quick.yaml or "
            "DSFPN/mask_rcnn_quick.yaml, or one of densedet's checkpoints as MODEL.WEIGHTS."
        )
    return source
