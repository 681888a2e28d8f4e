"""Every config value that follows from the data, the machine or another value.

All are set with ``suggest``, so a value that the user chose always wins.
"""

import math
import os

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm

from ..checkpoint import parse_device
from ..config import LENGTH_KEYS, is_explicit, lookup, merge, preset, suggest
from ..data import Summary
from ..errors import UserError
from ..inference import half_dtype

_INPUT_SIZES = (
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
)
_CANDIDATE_LIMITS = (
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN",
    "MODEL.RPN.PRE_NMS_TOPK_TEST",
    "MODEL.RPN.POST_NMS_TOPK_TRAIN",
    "MODEL.RPN.POST_NMS_TOPK_TEST",
)
# How each source's ImageNet networks were trained. Under other values they load, and are wrong.
_PRETRAINING = {
    "hf://timm/": {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
        "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
    },
    "detectron2://ImageNetPretrained/MSRA/": {
        "INPUT.FORMAT": "BGR",
        "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
        "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
        "MODEL.RESNETS.STRIDE_IN_1X1": True,
    },
}
_COCO_DETECTIONS = 100
_STOCK_SAMPLED_BOXES = 512
_LEAST = {
    **dict.fromkeys(("SOLVER.IMS_PER_BATCH", "SOLVER.MAX_ITER", "TEST.DETECTIONS_PER_IMAGE"), 1),
    **dict.fromkeys(("SOLVER.MINUTES", "SOLVER.EPOCHS", "DATALOADER.NUM_WORKERS"), 0),
    **dict.fromkeys(
        ("SOLVER.BASE_LR", "SOLVER.WEIGHT_DECAY", "TEST.TRAIN_IMAGES", *_INPUT_SIZES), 0
    ),
}
_UNSUPPORTED = (
    "MODEL.KEYPOINT_ON",
    "MODEL.LOAD_PROPOSALS",
    "TEST.PRECISE_BN.ENABLED",
    "TEST.EXPECTED_RESULTS",
)


def derive_training(cfg: CfgNode, train: Summary, validation: list[Summary]) -> None:
    """Fit ``cfg`` to its data and to this machine."""
    _check(cfg)
    for source, conventions in _PRETRAINING.items():
        if cfg.MODEL.WEIGHTS.startswith(source):
            suggest(cfg, conventions)
    _derive_classes(cfg, train)
    if not train.flips_are_safe:
        suggest(cfg, {"INPUT.RANDOM_FLIP": "none", "TEST.AUG.FLIP": False})
    derive_detection_limit(cfg, [train, *validation])
    _derive_sampled_boxes(cfg, train)
    _derive_input_size(cfg, train)
    _derive_machine(cfg)
    _derive_batch(cfg)
    unused = train.num_empty_images if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS else 0
    _derive_length(cfg, train.num_images - unused)
    if is_explicit(cfg, "TEST.EVAL_PERIOD"):
        suggest(cfg, {"TEST.TIME_SHARE": 0.0})


def _derive_classes(cfg: CfgNode, data: Summary) -> None:
    """The number of classes, and whether there are masks."""
    count = len(data.class_names)
    suggest(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": count})
    if count != cfg.MODEL.ROI_HEADS.NUM_CLASSES:
        raise UserError(
            f"MODEL.ROI_HEADS.NUM_CLASSES is {cfg.MODEL.ROI_HEADS.NUM_CLASSES}, but the data has "
            f"{count}: {data.class_names[:20]}. Leave the key out, and it follows the data."
        )
    if not data.has_masks:
        suggest(cfg, {"MODEL.MASK_ON": False})
        if cfg.MODEL.MASK_ON:
            raise UserError("MODEL.MASK_ON is True, but the data has boxes only. Set it to False.")


def derive_detection_limit(cfg: CfgNode, data: list[Summary]) -> None:
    """Leave room for the objects of the most crowded image, and for some false detections."""
    most = max((summary.max_objects for summary in data), default=0)
    if most > cfg.TEST.DETECTIONS_PER_IMAGE:
        suggest(cfg, {"TEST.DETECTIONS_PER_IMAGE": 50 * math.ceil(1.5 * most / 50)})
    if cfg.TEST.DETECTIONS_PER_IMAGE > _COCO_DETECTIONS:
        needed = 2 * cfg.TEST.DETECTIONS_PER_IMAGE
        suggest(cfg, {key: max(lookup(cfg, key), needed) for key in _CANDIDATE_LIMITS})


def fit_schedule(cfg: CfgNode, steps: int) -> None:
    """Make the run so many steps long, with its milestones at the same shares of it."""
    is_pair = is_explicit(cfg, "SOLVER.STEPS") and is_explicit(cfg, "SOLVER.MAX_ITER")
    if is_pair or not is_explicit(cfg, "SOLVER.STEPS"):
        stretch = steps / (cfg.SOLVER.MAX_ITER if is_pair else preset(cfg, "SOLVER.MAX_ITER"))
        milestones = [max(round(step * stretch), 1) for step in cfg.SOLVER.STEPS]
        merge(cfg, {"SOLVER.STEPS": milestones}, explicit=False)
    merge(cfg, {"SOLVER.MAX_ITER": steps}, explicit=False)


def _check(cfg: CfgNode) -> None:
    for key in _UNSUPPORTED:
        if lookup(cfg, key):
            raise UserError(f"densedet's trainer has no {key}. Use detectron2's DefaultTrainer.")
    for key, least in _LEAST.items():
        values = np.ravel(lookup(cfg, key))
        if not (values.size and np.isfinite(values).all() and (values >= least).all()):
            raise UserError(f"{key} must be finite and at least {least}, not {lookup(cfg, key)}.")


def _derive_sampled_boxes(cfg: CfgNode, data: Summary) -> None:
    """An R-CNN's heads starve if they see far fewer boxes than a typical image has objects."""
    key = "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE"
    needed = min(2 * data.num_objects // data.num_images, _STOCK_SAMPLED_BOXES)
    suggest(cfg, {key: max(lookup(cfg, key), needed)})


def _derive_input_size(cfg: CfgNode, data: Summary) -> None:
    auto, size = cfg.INPUT.AUTO_SIZE, cfg.INPUT.MIN_SIZE_TEST
    if not (auto.ENABLED and size) or any(is_explicit(cfg, key) for key in _INPUT_SIZES):
        return
    # A typical image's shorter side: its own, and in the input, where the longer one may limit it.
    native, longer = np.median(np.sort(data.image_sizes, axis=1), axis=0)
    shown = min(size, cfg.INPUT.MAX_SIZE_TEST * native / longer)
    small_object = max(np.quantile(data.relative_sizes, 0.25), 1e-6)
    needed = min(auto.OBJECT_SIZE / small_object, native)
    wanted = 32 * round(min(size * needed / shown, auto.LIMIT) / 32)
    if size < wanted:
        scaled = {
            key: np.rint(np.multiply(lookup(cfg, key), wanted / size)) for key in _INPUT_SIZES
        }
        suggest(cfg, {key: value.astype(int).tolist() for key, value in scaled.items()})


def _derive_machine(cfg: CfgNode) -> None:
    device = parse_device(cfg)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    own_cores = (cores or 1) // comm.get_local_size()
    # On the CPU a worker takes a core from the model, whose other threads then wait for it.
    spare = own_cores // 8 if device.type == "cpu" else own_cores
    suggest(cfg, {"DATALOADER.NUM_WORKERS": min(cfg.DATALOADER.NUM_WORKERS, spare)})
    if cfg.SOLVER.AMP.AUTO:
        suggest(cfg, {"SOLVER.AMP.ENABLED": half_dtype(device) is not None})


def _derive_batch(cfg: CfgNode) -> None:
    """Fit the batch to the ranks, and the learning rate and the step counts to the batch."""
    solver, ranks = cfg.SOLVER, comm.get_world_size()
    written_for = preset(cfg, "SOLVER.IMS_PER_BATCH")
    if solver.REFERENCE_WORLD_SIZE and is_explicit(cfg, "SOLVER.REFERENCE_WORLD_SIZE"):
        cfg.merge_from_other_cfg(DefaultTrainer.auto_scale_workers(cfg, ranks))
        return
    per_rank = math.ceil(written_for / (solver.REFERENCE_WORLD_SIZE or ranks))
    suggest(cfg, {"SOLVER.IMS_PER_BATCH": per_rank * ranks})
    if solver.REFERENCE_WORLD_SIZE:
        suggest(cfg, {"SOLVER.REFERENCE_WORLD_SIZE": ranks})
    if solver.IMS_PER_BATCH % ranks:
        raise UserError(f"SOLVER.IMS_PER_BATCH {solver.IMS_PER_BATCH} is no multiple of {ranks}.")
    ratio = solver.IMS_PER_BATCH / written_for
    # The linear rule of arXiv:1706.02677 for SGD, and the square root of arXiv:2205.10287 for Adam.
    rate = preset(cfg, "SOLVER.BASE_LR") * ratio ** (
        1 if solver.OPTIMIZER.upper() == "SGD" else 0.5
    )
    scaled = {
        "SOLVER.BASE_LR": rate,
        "SOLVER.MAX_ITER": math.ceil(preset(cfg, "SOLVER.MAX_ITER") / ratio),
        "SOLVER.STEPS": [round(step / ratio) for step in preset(cfg, "SOLVER.STEPS")],
        "SOLVER.WARMUP_ITERS": round(preset(cfg, "SOLVER.WARMUP_ITERS") / ratio),
    }
    suggest(cfg, scaled)


def _derive_length(cfg: CfgNode, num_images: int) -> None:
    stated = [key for key in LENGTH_KEYS if lookup(cfg, key)]
    length = next((key for key in stated if is_explicit(cfg, key)), stated[0])
    merge(cfg, {key: 0.0 for key in LENGTH_KEYS[:2] if key != length}, explicit=False)
    if is_explicit(cfg, "SOLVER.WARMUP_ITERS"):
        suggest(cfg, {"SOLVER.MAX_WARMUP_SHARE": 1.0})
    if length == "SOLVER.EPOCHS":
        fit_schedule(cfg, math.ceil(cfg.SOLVER.EPOCHS * num_images / cfg.SOLVER.IMS_PER_BATCH))
    elif length == "SOLVER.MAX_ITER":
        fit_schedule(cfg, cfg.SOLVER.MAX_ITER)
