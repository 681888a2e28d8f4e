"""An FPN that gives its bottom-up pyramid beside its top-down one."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor

from densedet_common import OpenFPN, accelerate

from .config import check_config


def lateral_name(level: str) -> str:
    """The name of the bottom-up map that lies beside a top-down one, such as "p2"."""
    return f"{level}_lateral"


class DSFPN(OpenFPN):
    """FPN, with the outputs of its 1×1 lateral convolutions as "p2_lateral" and so on.

    They are taken before the top-down sum. The arguments and the parameters are FPN's.
    """

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        _, lateral, top_down = self.pyramids(x)
        return top_down | {lateral_name(level): maps for level, maps in lateral.items()}

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = super().output_shape()
        return shapes | {lateral_name(level): shapes[level] for level in self.merged_levels}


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
