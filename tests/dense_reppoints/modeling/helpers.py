from importlib.resources import files

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Instances

from dense_reppoints import add_dense_reppoints_config

CONFIGS = files("densedet_configs") / "DenseRepPoints"
TINY = {
    "MODEL.WEIGHTS": "",
    "MODEL.RESNETS.DEPTH": 18,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.FPN.OUT_CHANNELS": 64,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.RPSEG.NUM_POINTS": 25,
    "MODEL.RPSEG.NUM_CONVS": 1,
    "MODEL.RPSEG.ATTRIBUTES.NUM_CONVS": 1,
}


def config(name, options=None):
    """A packaged config, with nothing but this project registered."""
    cfg = get_cfg()
    add_dense_reppoints_config(cfg)
    cfg.merge_from_file(str(CONFIGS / name))
    cfg.MODEL.DEVICE = "cpu"
    cfg.merge_from_list([item for pair in (options or {}).items() for item in pair])
    return cfg


def tiny_config(name="rpseg_boundary_R_50_FPN_1x.yaml", **keys):
    """``keys`` are under MODEL.RPSEG, with two underscores for a dot."""
    options = {f"MODEL.RPSEG.{key.replace('__', '.')}": value for key, value in keys.items()}
    return config(name, TINY | options)


def lively_model(cfg):
    """A model whose head is random enough for cells, points and classes to differ."""
    model = build_model(cfg)
    for name, parameter in model.head.named_parameters():
        if "norm" not in name:
            torch.nn.init.normal_(parameter, std=0.03)
    return model


def scene(size=(96, 128), boxes=((10, 12, 60, 70), (50, 30, 120, 90))):
    """A training input with an L-shaped object in each box."""
    masks = torch.zeros(len(boxes), *size, dtype=torch.bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes, strict=True):
        mask[y0:y1, x0:x1] = True
        mask[y0 : (y0 + y1) // 2, (x0 + x1 + 1) // 2 : x1] = False
    instances = Instances(size, gt_masks=BitMasks(masks), gt_classes=torch.arange(len(boxes)) % 3)
    instances.gt_boxes = instances.gt_masks.get_bounding_boxes()
    return {"image": torch.rand(3, *size) * 255, "instances": instances}
