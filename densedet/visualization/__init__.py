"""Pictures of detections: masks, boxes, labels and RPSeg's points."""

from .pictures import Style, draw

__all__ = ["Style", "draw"]
