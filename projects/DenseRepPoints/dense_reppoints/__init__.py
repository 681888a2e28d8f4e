"""Dense RepPoints (Yang et al., 2019) for detectron2. Importing it registers RPSeg."""

from .config import add_dense_reppoints_config
from .forms import FORM_REGISTRY, Form, mask_to_points, points_to_mask, register_form
from .modeling import RPSeg, rescale_detections

__all__ = [
    "FORM_REGISTRY",
    "Form",
    "RPSeg",
    "add_dense_reppoints_config",
    "mask_to_points",
    "points_to_mask",
    "register_form",
    "rescale_detections",
]
