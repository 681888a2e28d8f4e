"""The authors' released checkpoints (mmdetection 1.x), under our names."""

import re

import torch
from torch import Tensor, nn

from densedet_common import resnet_name

_HEAD_LAYERS = {
    "cls_convs": "classifier.tower",
    "reppoints_cls_conv": "classifier.pool",
    "reppoints_cls_out": "classifier.predictor",
    "reg_convs": "point_tower",
    "reppoints_pts_init_conv": "initial_conv",
    "reppoints_pts_init_out": "initial_predictor",
    "reppoints_pts_refine_conv": "refiner.conv",
    "reppoints_pts_refine_out": "refiner.predictor",
    "mask_convs": "attributes.tower",
    "mask_fuse_conv": "attributes.fuse",
    "reppoints_mask_init_conv": "attributes.conv",
    "reppoints_mask_init_out": "attributes.maps.predictor",
}
_LAYERS = {
    **{f"neck.lateral_convs.{i}": f"backbone.fpn_lateral{i + 3}" for i in range(3)},
    **{f"neck.fpn_convs.{i}": f"backbone.fpn_output{i + 3}" for i in range(3)},
    **{f"neck.fpn_convs.{i + 3}": f"backbone.top_block.convs.{i}" for i in range(2)},
    **{f"bbox_head.{theirs}": f"head.{ours}" for theirs, ours in _HEAD_LAYERS.items()},
}
CLASS_BIAS = "bbox_head.reppoints_cls_out.bias"


def released_name(name: str) -> str | None:
    """Our name for one of their tensors; None for a counter that frozen norms don't keep."""
    if name.startswith("backbone."):
        return resnet_name(name.removeprefix("backbone."))
    name = re.sub(r"\.conv\.(?=weight$)", ".", name).replace(".gn.", ".norm.")
    for theirs, ours in _LAYERS.items():
        if name.startswith(f"{theirs}."):
            return ours + name.removeprefix(theirs)
    return name


def load_released_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Load the ``state_dict`` of an authors' checkpoint into a model of ``rpseg_released_*.yaml``.

    Raises:
        ValueError: a tensor is missing, unexpected or of another shape.
    """
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    renamed = {"authors_geometry": torch.tensor(True)}
    unexpected, misshapen = [], []
    for theirs, tensor in weights.items():
        name = released_name(theirs)
        if name is None:
            continue
        if name not in shapes:
            unexpected.append(theirs)
            continue
        # Their 1×1 convolutions in the head are our linear layers.
        renamed[name] = tensor.flatten(1) if len(shapes[name]) == 2 < tensor.dim() else tensor
        if renamed[name].shape != shapes[name]:
            misshapen.append(theirs)
    missing = [name for name in shapes if name not in renamed]
    problems = [
        f"{len(names)} {kind} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})"
        for kind, names in [
            ("missing", missing),
            ("unexpected", unexpected),
            ("misshapen", misshapen),
        ]
        if names
    ]
    if problems:
        raise ValueError(f"Its tensors don't fit the released model: {'; '.join(problems)}.")
    model.load_state_dict(renamed)
