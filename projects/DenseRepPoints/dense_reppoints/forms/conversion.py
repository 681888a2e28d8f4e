"""Masks to points and back, without a model."""

import torch
from torch import Tensor

from densedet_common import CroppedMasks

from .base import Form, build_form


def mask_to_points(
    mask: Tensor, form: str, num_points: int, organized: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Describe an (H, W) boolean mask by points. Unorganized forms draw from torch's RNG.

    Returns:
        (n, 2) points, as (x, y) in continuous pixels, and (n,) foreground scores from 0 to 1, or
        None for a form without attributes. Both are on the mask's device. An empty mask's points
        all lie at (0, 0), and decode to an empty mask.
    """
    if mask.dim() != 2:
        raise ValueError(f"Expected one mask of shape (H, W), found {tuple(mask.shape)}.")
    masks = CroppedMasks([mask.bool().cpu()], torch.zeros(1, 2), (mask.shape[0], mask.shape[1]))
    points, attributes = encode(build_form(form, num_points, organized), masks)
    return points[0].to(mask.device), None if attributes is None else attributes[0].to(mask.device)


def points_to_mask(
    points: Tensor,
    attributes: Tensor | None,
    form: str,
    image_size: tuple[int, int],
    organized: bool = False,
) -> Tensor:
    """Decode (n, 2) points and their (n,) foreground scores into an (H, W) boolean mask."""
    if points.dim() != 2 or points.shape[1] != 2:
        raise ValueError(f"Expected points of shape (n, 2), found {tuple(points.shape)}.")
    scores = None if attributes is None else attributes[None]
    masks = build_form(form, len(points), organized).decode(points[None], scores, image_size)
    return masks.to_dense(points.device)[0]


def encode(form: Form, masks: CroppedMasks) -> tuple[Tensor, Tensor | None]:
    """What a perfect network would predict: (G, n, 2) points and, if any, (G, n) attributes."""
    points = form.sample(masks)
    return points, form.attributes(masks, points) if form.has_attributes else None


def round_trip_iou(form: Form, masks: CroppedMasks) -> Tensor:
    """(G,) IoU of each mask with what is left of it after the trip to points and back.

    It shows how much the form can hold at its number of points. An empty mask's is NaN.
    """
    decoded = form.decode(*encode(form, masks), masks.image_size)
    shared = torch.tensor([_overlap(masks, decoded, row) for row in range(len(masks))])
    return shared / (masks.area() + decoded.area() - shared)


def _overlap(first: CroppedMasks, second: CroppedMasks, row: int) -> int:
    a, b = first.crops[row], second.crops[row]
    dx, dy = (second.origins[row] - first.origins[row]).tolist()
    a, b = a[max(dy, 0) :, max(dx, 0) :], b[max(-dy, 0) :, max(-dx, 0) :]
    height, width = min(a.shape[0], b.shape[0]), min(a.shape[1], b.shape[1])
    return int((a[:height, :width] & b[:height, :width]).count_nonzero())
