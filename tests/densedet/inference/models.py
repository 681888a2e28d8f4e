"""Tiny untrained models that find something in any image, and masks to test with."""

import cv2
import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.structures import Boxes, Instances
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import densedet
from densedet.checkpoint import Description, create_model, write_checkpoint
from densedet.inference import RunLengthMasks
from densedet_common import CroppedMasks
from tests.dsfpn.models import TINY, as_opts

NAMES = ["=1+1", "café", "007"]
IDS = [0, 7, 3]
RCNNS = ["faster_rcnn", "mask_rcnn", "cascade_rcnn", "cascade_mask_rcnn"]
SMALL = {"INPUT.MIN_SIZE_TEST": 64, "INPUT.MAX_SIZE_TEST": 128, "TEST.AUG.MIN_SIZES": (64, 96)}

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14), fill=st.nothing())


def tiny_model(kind, *opts):
    """A config and its model. ``kind`` is one of RCNNS, or "rpseg"."""
    values = TINY | SMALL | {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.001}
    name = f"DSFPN/{kind}_R_50_DSFPN_1x.yaml"
    if kind == "rpseg":
        name = "DenseRepPoints/rpseg_boundary_R_50_FPN_1x.yaml"
        values |= {"MODEL.FPN.OUT_CHANNELS": 64, "MODEL.RPSEG.NUM_CONVS": 1}
        values |= {"MODEL.RPSEG.NUM_POINTS": 49}
    cfg = densedet.get_config(name, [*as_opts(values), *opts])
    torch.manual_seed(0)
    model = create_model(cfg).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bn3.weight") or "conv3.weight" in name:
                parameter *= 0.2  # or 50 layers without a norm would overflow
            if "mask_head.predictor.weight" in name:
                parameter.normal_(std=1)
    return cfg, model


def save_model(path, kind, *opts, score_threshold=0.002):
    cfg, model = tiny_model(kind, *opts)
    write_checkpoint(path, model.state_dict(), Description.of(cfg, NAMES, IDS, score_threshold))
    return path


def photo(height=90, width=120, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def encode(mask):
    code = mask_util.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def detections_of(masks, classes=None, scores=None):
    """A Detector's output for (N, H, W) masks."""
    masks = np.asarray(masks, dtype=bool)
    size = masks.shape[1:]
    boxes = CroppedMasks.from_masks(torch.from_numpy(masks), size).get_bounding_boxes()
    return Instances(
        size,
        pred_boxes=Boxes(boxes.tensor),
        scores=torch.linspace(0.9, 0.5, len(masks)) if scores is None else torch.tensor(scores),
        pred_classes=torch.tensor([0] * len(masks) if classes is None else classes).long(),
        pred_masks=RunLengthMasks([encode(mask) for mask in masks], size),
    )


def rectangles(size, *boxes):
    masks = np.zeros((len(boxes), *size), dtype=bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = True
    return masks
