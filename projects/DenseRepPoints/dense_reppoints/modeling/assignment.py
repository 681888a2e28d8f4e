"""Which cells learn which object.

An assigner takes one image's (G, 4) objects, G > 0, a (L, 4) box for each cell, and the cells. It
returns (L,) indices of objects, or BACKGROUND or IGNORED.
"""

from collections.abc import Callable

import torch
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor

from .cells import Cells

BACKGROUND = -1
IGNORED = -2

Assigner = Callable[[Tensor, Tensor, Cells], Tensor]

# An object belongs to the level on which it is 4 to 8 cells across.
_CELLS_ACROSS = 4
_POSITIVE_IOU, _IGNORED_IOU = 0.5, 0.4
_ATSS_CANDIDATES = 9
_CENTRAL_IOU = 0.15


def assign_nearest(objects: Tensor, boxes: Tensor, cells: Cells) -> Tensor:
    """RepPoints' initial stage: the cell nearest each object's centre, on the level of its size."""
    sizes = (objects[:, 2:] - objects[:, :2]).clamp(min=1e-6)
    level = torch.log2(sizes.prod(1).sqrt() / (_CELLS_ACROSS * cells.strides[0]))
    level = level.floor().clamp(0, len(cells.strides) - 1).long()
    first_rows = torch.searchsorted(cells.level[: cells.per_image], level)
    start, height, width = cells.maps[first_rows].unbind(1)
    stride, centres = cells.stride[first_rows, None], _centres(objects)
    xy = (centres / stride - 0.5).ceil().clamp(min=0).minimum(torch.stack([width, height], 1) - 1)
    distance = ((xy * stride - centres) / sizes).norm(dim=1)
    x, y = xy.long().unbind(1)
    every = torch.arange(len(objects), device=objects.device)
    return _best_claim(start + y * width + x, every, -distance, cells.per_image)


def assign_by_iou(objects: Tensor, boxes: Tensor, cells: Cells) -> Tensor:
    """RepPoints' refined stage: thresholds on the IoU, and each object's best cell."""
    iou = pairwise_iou(Boxes(objects), Boxes(boxes))
    best, matches = iou.max(0)
    matches = matches.masked_fill(best < _POSITIVE_IOU, IGNORED)
    matches = matches.masked_fill(best < _IGNORED_IOU, BACKGROUND)
    top, top_cell = iou.max(1)
    every = torch.arange(len(objects), device=objects.device)
    claims = _best_claim(top_cell, every.masked_fill(top <= 0, BACKGROUND), top, len(boxes))
    return torch.where(claims >= 0, claims, matches)


def assign_atss(objects: Tensor, boxes: Tensor, cells: Cells) -> Tensor:
    """Adaptive training sample selection (Zhang et al., 2020)."""
    return _assign_candidates(
        objects, boxes, cells, lambda iou: iou.mean(1, keepdim=True) + iou.std(1, keepdim=True)
    )


def assign_central(objects: Tensor, boxes: Tensor, cells: Cells) -> Tensor:
    """ATSS's candidates on every level whose boxes are of roughly the object's size.

    A briefly trained classifier can't tell neighbouring levels apart. If only one of them learns an
    object's points, the other reports it again with a box that is too far off for NMS to remove.
    """
    return _assign_candidates(objects, boxes, cells, lambda iou: _CENTRAL_IOU)


def _assign_candidates(
    objects: Tensor, boxes: Tensor, cells: Cells, threshold: Callable[[Tensor], Tensor | float]
) -> Tensor:
    """Of each level's boxes nearest an object, those centred in it whose IoU passes the threshold.

    An object too thin to hold a box's centre would get no cell, and so keeps its nearest one.
    """
    centres = _centres(boxes)
    distances = torch.cdist(_centres(objects), centres, compute_mode="donot_use_mm_for_euclid_dist")
    nearest = [
        level.topk(min(_ATSS_CANDIDATES, count), largest=False).indices + sum(cells.counts[:index])
        for index, (level, count) in enumerate(
            zip(distances.split(cells.counts, 1), cells.counts, strict=True)
        )
    ]
    candidates = torch.cat(nearest, 1)
    iou = paired_iou(objects[:, None], boxes[candidates])
    low, high = objects[:, None].chunk(2, -1)
    inside = ((centres[candidates] > low) & (centres[candidates] < high)).all(-1)
    positive = inside & (iou >= threshold(iou))

    every = torch.arange(len(objects), device=objects.device)[:, None]
    claimants = torch.where(positive, every, BACKGROUND).flatten()
    strength = torch.where(positive, iou, -1).flatten()
    matches = _best_claim(candidates.flatten(), claimants, strength, len(boxes))
    fallback = assign_nearest(objects, boxes, cells)
    needed = (fallback >= 0) & ~positive.any(1)[fallback]
    return torch.where(needed, fallback, matches)


ASSIGNERS: dict[str, Assigner] = {
    "nearest": assign_nearest,
    "iou": assign_by_iou,
    "atss": assign_atss,
    "central": assign_central,
}


def square_anchors(cells: Cells, scale: float) -> Tensor:
    """(T, 4): a square of ``scale`` strides around each cell."""
    return torch.cat([cells.xy - scale / 2, cells.xy + scale / 2], 1) * cells.stride[:, None]


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of (..., 4) boxes that broadcast."""
    overlap = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0)
    area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return overlap.prod(-1) / (area_a + area_b - overlap.prod(-1)).clamp(min=1e-6)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _best_claim(cell: Tensor, claimant: Tensor, strength: Tensor, num_cells: int) -> Tensor:
    """Give each claimed cell to its strongest claimant, and the others to the background."""
    strongest = strength.new_full((num_cells,), -torch.inf)
    strongest.scatter_reduce_(0, cell, strength, "amax")
    winners = claimant.masked_fill(strength < strongest[cell], BACKGROUND)
    return claimant.new_full((num_cells,), BACKGROUND).scatter_reduce_(0, cell, winners, "amax")
