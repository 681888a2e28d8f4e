"""Tiny versions of the four detectors, and batches for them."""

from pathlib import Path

import detectron2
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

import dsfpn

CONFIGS = Path(__file__).resolve().parents[2] / "configs" / "DSFPN"
ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
# Each detector's model-zoo config, and whether it has masks.
DETECTORS = {
    "faster_rcnn": ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", False),
    "mask_rcnn": ("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", True),
    "cascade_rcnn": ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", False),
    "cascade_mask_rcnn": ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", True),
}
TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.PIXEL_STD": [57.0, 57.0, 57.0],
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 40,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 50,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 50,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 1,
    "TEST.DETECTIONS_PER_IMAGE": 8,
}
NEITHER = {"DUAL_SUPERVISION": False, "DECOUPLED_HEAD": False}
STOCK_CASCADE = {"CASCADE.MASK_STAGE": 0, "CASCADE.SCALE_GRADIENTS": True}


def as_opts(values, prefix=""):
    return [item for key, value in values.items() for item in (prefix + key, value)]


def stock_config(detector, opts=()):
    name, has_masks = DETECTORS[detector]
    cfg = get_cfg()
    cfg.merge_from_file(str(ZOO / name))
    cfg.merge_from_list([*as_opts(TINY), "MODEL.MASK_ON", has_masks, *opts])
    return cfg


def dsfpn_config(detector, opts=(), **keys):
    """``keys`` are those under MODEL.DSFPN."""
    cfg = stock_config(detector)
    dsfpn.enable(cfg)
    cfg.merge_from_list([*opts, *as_opts(keys, "MODEL.DSFPN.")])
    return cfg


def dsfpn_model(detector, opts=(), **keys):
    return build_model(dsfpn_config(detector, opts, **keys))


def make_batch(boxes=((8, 6, 40, 50), (44, 20, 90, 56)), masked=None):
    """Two noisy images with these objects. The masks of those not ``masked`` are empty."""
    generator = torch.Generator().manual_seed(1)
    masks = torch.zeros(len(boxes), 64, 96, dtype=torch.bool)
    for index in range(len(boxes)) if masked is None else masked:
        left, top, right, bottom = boxes[index]
        masks[index, top : (top + bottom) // 2, left:right] = True
    objects = Instances(
        (64, 96),
        gt_boxes=Boxes(torch.tensor(boxes).view(-1, 4)),
        gt_classes=torch.arange(len(boxes)),
        gt_masks=BitMasks(masks),
    )
    images = torch.rand(2, 3, 64, 96, generator=generator) * 255
    return [{"image": image, "instances": objects} for image in images]


def losses_of(model, batch=None):
    torch.manual_seed(2)
    with EventStorage():
        return model.train()(batch or make_batch())


def gradients_of(model, loss):
    """The gradient of each parameter that ``loss`` depends on."""
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
    return {name: grad for name, grad in zip(names, gradients, strict=True) if grad is not None}


@torch.no_grad()
def detections_of(model):
    found = model.eval().inference(make_batch(), do_postprocess=False)
    assert all(len(instances) > 0 for instances in found)
    return [
        {name: getattr(field, "tensor", field) for name, field in instances.get_fields().items()}
        for instances in found
    ]


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4)


def record_inputs(module):
    """A list that receives the arguments of each call of ``module``."""
    calls = []
    module.register_forward_pre_hook(lambda _, args: calls.append(args))
    return calls
