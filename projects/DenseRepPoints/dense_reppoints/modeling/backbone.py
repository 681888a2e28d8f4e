"""RPSeg's feature pyramid: P3 to P7, with a norm after every convolution."""

from itertools import pairwise

import fvcore.nn.weight_init as weight_init
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone, build_resnet_backbone
from torch import Tensor, nn
from torch.nn import functional as F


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


class RPSegFPN(FPN):
    """An FPN with ``num_coarse`` more levels, which also gives its bottom-up features."""

    def __init__(
        self, bottom_up: Backbone, in_features: list[str], channels: int, norm: str, num_coarse: int
    ) -> None:
        last = in_features[-1]
        shape = bottom_up.output_shape()[last]
        top_block = CoarseLevels(last, [shape.channels] + [channels] * num_coarse, norm)
        super().__init__(bottom_up, in_features, channels, norm, top_block)
        self.levels = list(super().output_shape())

    def output_shape(self) -> dict[str, ShapeSpec]:
        return super().output_shape() | self.bottom_up.output_shape()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = self.bottom_up(x)
        pyramid, merged = self.top_block(features[self.top_block.in_feature]), None
        top_down = zip(self.in_features[::-1], self.lateral_convs, self.output_convs, strict=True)
        for name, lateral, output in top_down:
            above = 0 if merged is None else F.interpolate(merged, scale_factor=2.0)
            merged = lateral(features[name]) + above
            pyramid.insert(0, output(merged))
        return dict(zip(self.levels, pyramid, strict=True)) | features


@BACKBONE_REGISTRY.register()
def build_rpseg_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> RPSegFPN:
    resnet = build_resnet_backbone(cfg, input_shape)
    fpn = cfg.MODEL.FPN
    # A level that the head doesn't read would get no gradient, which stalls distributed training.
    num_coarse = len(cfg.MODEL.RPSEG.IN_FEATURES) - len(fpn.IN_FEATURES)
    backbone = RPSegFPN(resnet, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, max(num_coarse, 0))
    levels = backbone.levels
    if levels != list(cfg.MODEL.RPSEG.IN_FEATURES):
        raise ValueError(
            f"MODEL.RPSEG.IN_FEATURES is {cfg.MODEL.RPSEG.IN_FEATURES}. It must name the level of "
            f"each of MODEL.FPN.IN_FEATURES, finest first, and then any coarser ones: {levels}."
        )
    return backbone
