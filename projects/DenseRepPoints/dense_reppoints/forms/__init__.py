"""The forms of Dense RepPoints: each turns a mask into points, and points into a mask."""

from .base import FORM_REGISTRY, Form, build_form, register_form
from .boundary import BoundaryForm, OrganizedBoundaryForm, triangulate
from .contour import ContourForm, OrganizedContourForm, concave_hull
from .conversion import encode, mask_to_points, points_to_mask, round_trip_iou
from .foreground import ForegroundForm, OrganizedForegroundForm
from .grid import GridForm
from .organized import OrganizedForm

__all__ = [
    "FORM_REGISTRY",
    "BoundaryForm",
    "ContourForm",
    "ForegroundForm",
    "Form",
    "GridForm",
    "OrganizedBoundaryForm",
    "OrganizedContourForm",
    "OrganizedForegroundForm",
    "OrganizedForm",
    "build_form",
    "concave_hull",
    "encode",
    "mask_to_points",
    "points_to_mask",
    "register_form",
    "round_trip_iou",
    "triangulate",
]
