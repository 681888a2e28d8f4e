"""Untrained models that have the same work to do as trained ones.

Untrained weights find nothing, which would leave RPSeg's sparse head, NMS and both mask decoders
idle. Here every model gets about ``CANDIDATES`` boxes into NMS and returns ``DETECTIONS`` masks of
the size of real objects.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultPredictor
from detectron2.layers import Conv2d, FrozenBatchNorm2d, batched_nms
from detectron2.modeling.roi_heads import fast_rcnn
from detectron2.structures import BoxMode
from torch import Tensor, nn

import dsfpn
from dense_reppoints import RPSeg
from dense_reppoints.modeling import detection
from densedet import get_config
from densedet.checkpoint import Description, write_checkpoint

CANDIDATES, DETECTIONS = 1000, 30
RPSEG = "DenseRepPoints/rpseg_boundary_R_50_FPN_1x.yaml"
RELEASED = "DenseRepPoints/rpseg_released_R_50_FPN_1x.yaml"
DSFPN = "DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml"
STOCK = "stock Mask R-CNN"


def config(name: str, size: int) -> CfgNode:
    options = ["MODEL.WEIGHTS", "", "TEST.DETECTIONS_PER_IMAGE", DETECTIONS]
    options += ["INPUT.MIN_SIZE_TEST", size, "INPUT.MIN_SIZE_TRAIN", [size]]
    if name != STOCK:
        return get_config(name, options)
    # With both of the paper's parts off and our classes swapped out, only detectron2's code runs.
    plain = get_config(DSFPN, [*options, "MODEL.DSFPN.DECOUPLED_HEAD", False])
    cfg = get_config(DSFPN)
    cfg.merge_from_other_cfg(dsfpn.strip_auxiliary_heads(plain, {})[0])
    cfg.MODEL.DSFPN.DUAL_SUPERVISION = cfg.MODEL.DSFPN.DECOUPLED_HEAD = False
    return cfg


def calibrated_predictor(cfg: CfgNode, photo: np.ndarray) -> DefaultPredictor:
    torch.manual_seed(0)
    predictor = DefaultPredictor(cfg)
    model = predictor.model
    with _unit_variance(model):
        predictor(photo)
    (_calibrate_rpseg if isinstance(model, RPSeg) else _calibrate_rcnn)(predictor, photo)
    return predictor


def limit_detections(predictor: DefaultPredictor, count: int) -> None:
    model = predictor.model
    if isinstance(model, RPSeg):
        model.selector.max_detections = count
    else:
        model.roi_heads.box_predictor.test_topk_per_image = count


def with_objects(record: dict[str, Any], count: int) -> dict[str, Any]:
    """``record``, labelled with so many ellipses of COCO's range of sizes, as polygons."""
    generator, annotations = np.random.default_rng(0), []
    for radius in np.geomspace(120, 8, count):
        axes = radius * generator.uniform(0.6, 1, 2)
        centre = generator.uniform(axes, (record["width"], record["height"]) - axes)
        annotations.append(ellipse(centre, axes, generator.integers(80)))
    return record | {"annotations": annotations}


def ellipse(centre: np.ndarray, axes: np.ndarray, kind: Any) -> dict[str, Any]:
    """An annotation in both COCO's format and detectron2's."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outline = centre + axes * np.column_stack([np.cos(angles), np.sin(angles)])
    return {
        "category_id": int(kind),
        "bbox": [*(centre - axes), *(2 * axes)],
        "bbox_mode": BoxMode.XYWH_ABS,
        "area": np.pi * axes.prod(),
        "iscrowd": 0,
        "segmentation": [outline.ravel().tolist()],
    }


def save(predictor: DefaultPredictor, path: Path) -> Path:
    ids = list(range(predictor.cfg.MODEL.ROI_HEADS.NUM_CLASSES))
    threshold = predictor.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
    description = Description.of(predictor.cfg, list(map(str, ids)), ids, threshold)
    write_checkpoint(path, predictor.model.state_dict(), description)
    return path


def describe_work(predictor: DefaultPredictor, photo: np.ndarray) -> list[int]:
    """The boxes that enter NMS, the non-empty masks that come out, and their median √area."""
    module = detection if isinstance(predictor.model, RPSeg) else fast_rcnn
    with mock.patch.object(module, "batched_nms", wraps=batched_nms) as nms:
        areas = predictor(photo)["instances"].pred_masks.sum((1, 2))
    return [len(nms.call_args.args[0]), int((areas > 0).sum()), int(areas.median() ** 0.5)]


@contextmanager
def _unit_variance(model: nn.Module) -> Iterator[None]:
    """The next forward pass sets the frozen norms, or activations would grow without bound."""

    def fit(conv: Any, inputs: tuple[Tensor]) -> None:
        output = conv._conv_forward(inputs[0], conv.weight, None)
        conv.norm.running_var, conv.norm.running_mean = torch.var_mean(output, (0, 2, 3))

    frozen = [m for m in model.modules() if isinstance(getattr(m, "norm", None), FrozenBatchNorm2d)]
    handles = [conv.register_forward_pre_hook(fit) for conv in frozen]
    yield
    for handle in handles:
        handle.remove()


def _output_of(layer: nn.Module, predictor: DefaultPredictor, photo: np.ndarray) -> Tensor:
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda *call: outputs.append(call[2])):
        predictor(photo)
    return outputs[0]


def _standardize(layer: Any, logits: Tensor, spread: float = 1.0) -> Tensor:
    """Give each class's logits a mean of 0 and one deviation, so that all classes are found."""
    deviation, mean = torch.std_mean(logits, 0)
    deviation /= spread
    layer.weight.data /= deviation[:, None]
    layer.bias.data = (layer.bias.data - mean) / deviation
    return (logits - mean) / deviation


def _calibrate_rpseg(predictor: DefaultPredictor, photo: np.ndarray) -> None:
    head = predictor.model.head
    # Sets 12 cells across, of scattered points that are all foreground.
    head.initial_predictor.bias.data += 2 * head.template.flatten()
    head.initial_predictor.bias.data += 0.2 * torch.randn_like(head.initial_predictor.bias)
    getattr(head.attributes, "maps", head.attributes).predictor.bias.data += 8
    layer = head.classifier.predictor
    logits = _standardize(layer, _output_of(layer, predictor, photo))
    threshold = torch.tensor(predictor.model.selector.score_threshold).logit()
    layer.bias.data += threshold - logits.flatten().topk(CANDIDATES).values[-1]


def _calibrate_rcnn(predictor: DefaultPredictor, photo: np.ndarray) -> None:
    heads = predictor.model.roi_heads
    layer, threshold = heads.box_predictor.cls_score, heads.box_predictor.test_score_thresh
    logits = _standardize(layer, _output_of(layer, predictor, photo), 2.0).double().exp()
    # The background weight at which each class's probability would just reach the threshold.
    classes = logits[:, :-1]
    limits = (classes / threshold - classes.sum(1, keepdim=True)) / logits[:, -1:]
    layer.bias.data[-1] += limits.flatten().topk(CANDIDATES).values[-1].log()
    heads.box_predictor.bbox_pred.bias.data.view(-1, 4)[:, 2:] += 5  # boxes e times as wide
    heads.mask_head.predictor.bias.data += 8


def decelerate(model: Any) -> Any:
    """Undo ``densedet_common.accelerate``, so that the model runs on PyTorch's kernels alone."""
    for layer in model.modules():
        if isinstance(layer, nn.Sequential):
            layer.__class__ = nn.Sequential
        if isinstance(layer, Conv2d):
            layer.__class__ = Conv2d
            layer.weight.data = layer.weight.data.clone(memory_format=torch.contiguous_format)
    return model
