"""The one path from pixels to detections, which evaluation and prediction share."""

from .classes import Classes, coco_results
from .detector import Detector, half_dtype
from .masks import RunLengthMasks

__all__ = ["Classes", "Detector", "RunLengthMasks", "coco_results", "half_dtype"]
