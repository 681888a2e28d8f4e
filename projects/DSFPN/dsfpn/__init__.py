"""Dually Supervised FPN (arXiv:1912.03730). Importing it registers the backbone and ROI heads."""

from .backbone import DSFPN, build_resnet_dsfpn_backbone, lateral_name
from .box_head import DecoupledBoxHead, DecoupledOutputLayers
from .cascade import DSFPNCascadeROIHeads
from .config import add_dsfpn_config, check_config, enable
from .export import is_auxiliary, strip_auxiliary_heads
from .roi_heads import DSFPNROIHeads
from .rpn import build_accelerated_rpn_head

__all__ = [
    "DSFPN",
    "DSFPNCascadeROIHeads",
    "DSFPNROIHeads",
    "DecoupledBoxHead",
    "DecoupledOutputLayers",
    "add_dsfpn_config",
    "build_accelerated_rpn_head",
    "build_resnet_dsfpn_backbone",
    "check_config",
    "enable",
    "is_auxiliary",
    "lateral_name",
    "strip_auxiliary_heads",
]
