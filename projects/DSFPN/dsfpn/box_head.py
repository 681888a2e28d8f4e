"""The decoupled head of section 3.3."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_box_head
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor, nn


class DecoupledBoxHead(nn.Module):
    """Equation 3: two box heads of one shape, which read the same pooled features.

    It also loads the weights of a single box head, into both, and is then the same function.
    """

    def __init__(self, classification: nn.Module, regression: nn.Module) -> None:
        super().__init__()
        self.classification = classification
        self.regression = regression

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.classification(x), self.regression(x)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, own in self.classification.state_dict().items():
            # A checkpointer skips tensors of the wrong shape only under names that it knows.
            if prefix + name in state_dict and state_dict[prefix + name].shape == own.shape:
                shared = state_dict.pop(prefix + name)
                state_dict[f"{prefix}classification.{name}"] = shared
                state_dict[f"{prefix}regression.{name}"] = shared
        super()._load_from_state_dict(state_dict, prefix, *args)


class DecoupledOutputLayers(FastRCNNOutputLayers):
    """The stock output layers, each reading its own half of a :class:`DecoupledBoxHead`."""

    def forward(self, x: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        classification, regression = x
        return self.cls_score(classification.flatten(1)), self.bbox_pred(regression.flatten(1))


def detect(
    head: DecoupledBoxHead, predictor: FastRCNNOutputLayers, x: Tensor, proposals: list[Instances]
) -> list[Instances]:
    """Inference on pooled features, with regression only for the boxes that pass the threshold."""
    logits = predictor.cls_score(head.classification(x).flatten(1))
    probabilities = torch.cat(predictor.predict_probs((logits, None), proposals))
    passed = (probabilities[:, :-1] > predictor.test_score_thresh).any(1)
    deltas = logits.new_zeros(len(x), predictor.bbox_pred.out_features)
    deltas[passed] = predictor.bbox_pred(head.regression(x[passed]).flatten(1))
    return predictor.inference((logits, deltas), proposals)[0]


def decouple(
    cfg: CfgNode, input_shape: dict[str, ShapeSpec], head: nn.Module, predictor: nn.Module
) -> tuple[DecoupledBoxHead, DecoupledOutputLayers]:
    """The decoupled version of a box head and its predictor, on features of ``input_shape``."""
    size = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
    channels = input_shape[cfg.MODEL.ROI_HEADS.IN_FEATURES[0]].channels
    regression = build_box_head(cfg, ShapeSpec(channels=channels, height=size, width=size))
    return DecoupledBoxHead(head, regression), DecoupledOutputLayers(
        cfg, head.output_shape, box2box_transform=predictor.box2box_transform
    )
