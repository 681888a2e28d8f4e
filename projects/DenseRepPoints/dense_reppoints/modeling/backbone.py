"""RPSeg's feature pyramid: P3 to P7, with a norm after every convolution."""

from itertools import pairwise

import fvcore.nn.weight_init as weight_init
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, build_resnet_backbone
from torch import Tensor, nn

from densedet_common import OpenFPN


class CoarseLevels(nn.Module):
    """An FPN top block: stride-2 convolutions on the last bottom-up feature, with no ReLU."""

    def __init__(self, in_feature: str, channels: list[int], norm: str) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.num_levels = len(channels) - 1
        self.convs = nn.ModuleList(
            Conv2d(before, after, 3, stride=2, padding=1, bias=not norm, norm=get_norm(norm, after))
            for before, after in pairwise(channels)
        )
        for conv in self.convs:
            weight_init.c2_xavier_fill(conv)

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [x]
        for conv in self.convs:
            levels.append(conv(levels[-1]))
        return levels[1:]


class RPSegFPN(OpenFPN):
    """An FPN that also gives its bottom-up features."""

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        bottom_up, _, top_down = self.pyramids(x)
        return top_down | bottom_up

    def output_shape(self) -> dict[str, ShapeSpec]:
        return super().output_shape() | self.bottom_up.output_shape()


@BACKBONE_REGISTRY.register()
def build_rpseg_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> RPSegFPN:
    resnet, fpn = build_resnet_backbone(cfg, input_shape), cfg.MODEL.FPN
    # A level that the head doesn't read would get no gradient, which stalls distributed training.
    num_coarse = len(cfg.MODEL.RPSEG.IN_FEATURES) - len(fpn.IN_FEATURES)
    stages, last = resnet.output_shape(), fpn.IN_FEATURES[-1]
    top = CoarseLevels(last, [stages[last].channels] + [fpn.OUT_CHANNELS] * num_coarse, fpn.NORM)
    backbone = RPSegFPN(resnet, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, top, fpn.FUSE_TYPE)
    levels = [name for name in backbone.output_shape() if name not in stages]
    if levels != list(cfg.MODEL.RPSEG.IN_FEATURES):
        raise ValueError(
            f"MODEL.RPSEG.IN_FEATURES is {cfg.MODEL.RPSEG.IN_FEATURES}. It must name the level of "
            f"each of MODEL.FPN.IN_FEATURES, finest first, and then any coarser ones: {levels}."
        )
    return backbone
