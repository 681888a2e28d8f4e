"""Mask AP for minutes of training: the quick configs beside a slimmed stock Mask R-CNN."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from densedet import get_config
from densedet.config import lookup, merge

from .runs import train_once
from .timing import hardware, print_table

RPSEG, DSFPN = "DenseRepPoints/rpseg_quick.yaml", "DSFPN/mask_rcnn_quick.yaml"

# What the peer takes from RPSeg's recipe: the ImageNet network, and the rule for the input size.
SHARED = [
    *(f"MODEL.{key}" for key in ("WEIGHTS", "PIXEL_MEAN", "PIXEL_STD")),
    *(f"MODEL.RESNETS.{key}" for key in ("DEPTH", "RES2_OUT_CHANNELS", "STRIDE_IN_1X1")),
    *(f"INPUT.AUTO_SIZE.{key}" for key in ("ENABLED", "OBJECT_SIZE", "LIMIT")),
    "INPUT.FORMAT",
]
# Only detectron2's modules, in our trainer. For crowded images it raises the proposals, as ours.
SLIMMED = {
    "MODEL.DSFPN.DUAL_SUPERVISION": False,
    "MODEL.DSFPN.DECOUPLED_HEAD": False,
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RPN.HEAD_NAME": "StandardRPNHead",
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.MASK_ON": True,
    "MODEL.FPN.OUT_CHANNELS": 96,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 96,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 512,
    # Without these norms, the peer spends a short run's first hundreds of steps on a plateau.
    "MODEL.FPN.NORM": "GN",
    "MODEL.ROI_MASK_HEAD.NORM": "GN",
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 300,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 300,
    "DATALOADER.FILTER_EMPTY_ANNOTATIONS": False,
    "SOLVER.OPTIMIZER": "ADAMW",
    "SOLVER.WEIGHT_DECAY": 0.05,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.STEPS": (),
    "SOLVER.WARMUP_ITERS": 50,
    "SOLVER.AMP.AUTO": True,
}


def peer(rate: float, freeze_at: int) -> CfgNode:
    cfg, ours = get_config("DSFPN/Base-DSFPN.yaml"), get_config(RPSEG)
    shortest, longest = ours.INPUT.MIN_SIZE_TEST, ours.INPUT.MAX_SIZE_TEST
    sizes = {
        "INPUT.MIN_SIZE_TRAIN": (shortest,),
        "INPUT.MAX_SIZE_TRAIN": longest,
        "INPUT.MIN_SIZE_TEST": shortest,
        "INPUT.MAX_SIZE_TEST": longest,
    }
    recipe = {"SOLVER.BASE_LR": rate, "MODEL.BACKBONE.FREEZE_AT": freeze_at}
    merge(
        cfg, SLIMMED | {key: lookup(ours, key) for key in SHARED} | sizes | recipe, explicit=False
    )
    merge(cfg, {"MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 64})
    return cfg


# Each model's config, and its share of the time.
MODELS = {
    "peer-trained": (partial(peer, 3e-4, 2), 1.0),
    "peer-frozen": (partial(peer, 1e-3, 5), 1.0),
    "rpseg": (partial(get_config, RPSEG), 0.5),
    "dsfpn": (partial(get_config, DSFPN), 0.5),
}


def rows(args: argparse.Namespace, data: Path) -> Iterator[tuple[object, ...]]:
    for name in args.models:
        config, share = MODELS[name]
        cfg, minutes = config(), args.minutes * share
        merge(cfg, {"SOLVER.MINUTES": minutes})
        run = train_once(cfg, data, args.output, f"{name} {minutes:g} min", args.seed)
        yield name, minutes, run.input_size, run.steps, run.box_ap, run.mask_ap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="labelled folders")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, default=5, help="the peer's; ours get half")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"))
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    for data in args.data:
        print_table(rows(args, data), [data.name, "minutes", "px", "steps", "box AP", "mask AP"])


if __name__ == "__main__":
    main()
