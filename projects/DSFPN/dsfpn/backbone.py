"""An FPN that gives its bottom-up pyramid beside its top-down one."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor
from torch.nn import functional as F

from densedet_common import accelerate

from .config import check_config


def lateral_name(level: str) -> str:
    """The name of the bottom-up map that lies beside a top-down one, such as "p2"."""
    return f"{level}_lateral"


class DSFPN(FPN):
    """FPN, with the outputs of its 1×1 lateral convolutions as "p2_lateral" and so on.

    They are taken before the top-down sum. The arguments and the parameters are FPN's.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.levels = self._out_features[: len(self.in_features)]

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        bottom_up = self.bottom_up(x)
        features = {}
        merged = None
        for level, source, lateral_conv, output_conv in zip(
            self.levels[::-1],
            self.in_features[::-1],
            self.lateral_convs,
            self.output_convs,
            strict=True,
        ):
            lateral = features[lateral_name(level)] = lateral_conv(bottom_up[source])
            merged = lateral if merged is None else self._fuse(lateral, merged)
            features[level] = output_conv(merged)
        if self.top_block is not None:
            extra = self.top_block({**features, **bottom_up}[self.top_block.in_feature])
            features.update(zip(self._out_features[len(self.levels) :], extra, strict=True))
        return features

    def _fuse(self, lateral: Tensor, coarser: Tensor) -> Tensor:
        fused = F.interpolate(coarser, scale_factor=2.0, mode="nearest").add_(lateral)
        return fused.div_(2) if self._fuse_type == "avg" else fused

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = super().output_shape()
        return shapes | {lateral_name(level): shapes[level] for level in self.levels}


@BACKBONE_REGISTRY.register()
def build_resnet_dsfpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DSFPN:
    """The DSFPN version of detectron2's ``build_resnet_fpn_backbone``."""
    check_config(cfg)
    backbone = DSFPN(
        bottom_up=build_resnet_backbone(cfg, input_shape),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelMaxPool(),
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
    return accelerate(backbone)
