"""The forms of Dense RepPoints: each turns a mask into points, and points into a mask."""

from .base import FORM_REGISTRY, Form, build_form, register_form
from .boundary import BoundaryForm
from .conversion import mask_to_points, points_to_mask, round_trip_iou

__all__ = [
    "FORM_REGISTRY",
    "BoundaryForm",
    "Form",
    "build_form",
    "mask_to_points",
    "points_to_mask",
    "register_form",
    "round_trip_iou",
]
