"""The RPSeg meta-architecture and its parts."""

from .backbone import RPSegFPN, build_rpseg_resnet_fpn_backbone
from .criterion import RPSegCriterion
from .detection import DetectionSelector, rescale_detections
from .head import RPSegHead
from .rpseg import RPSeg

__all__ = [
    "DetectionSelector",
    "RPSeg",
    "RPSegCriterion",
    "RPSegFPN",
    "RPSegHead",
    "build_rpseg_resnet_fpn_backbone",
    "rescale_detections",
]
