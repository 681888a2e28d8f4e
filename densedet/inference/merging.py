"""Multi-scale and flip testing: one set of detections from those of many views."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from .families import Family, RCNNFamily, scale_boxes
from .masks import RunLengthMasks, Window, slices
from .views import View

# Detections of one class whose boxes overlap this much are taken for one object.
_SAME_OBJECT_IOU = 0.6


def merge_views(
    family: Family, views: Sequence[View], nms_threshold: float, limit: int, min_score: float
) -> Instances:
    """Run every view, suppress the duplicates among them, and let all views shape each mask."""
    found = [family.run([view])[0] for view in views]
    found = [detections[detections.pred_boxes.nonempty()] for detections in found]
    upright = [_mirror(detections, view) for detections, view in zip(found, views, strict=True)]
    pool = Instances.cat(upright)
    kept = batched_nms(pool.pred_boxes.tensor, pool.scores, pool.pred_classes, nms_threshold)
    merged = pool[kept[:limit]]
    # The windows are lazy, so a model without masks never computes them.
    if isinstance(family, RCNNFamily):
        merged = merged[merged.scores >= min_score]
        windows = _averaged_masks(family, views, merged)
    else:
        # Points can't be asked for at a given box, so each view's own detection of an object votes.
        voters = torch.stack([_voters(merged, detections) for detections in upright], dim=1)
        _vote_boxes_and_scores(merged, upright, voters)
        order = merged.scores.argsort(descending=True, stable=True)
        order = order[merged.scores[order] >= min_score]
        merged, windows = merged[order], _voted_masks(family, views, found, voters[order])
    if family.has_masks:
        merged.pred_masks = RunLengthMasks.from_windows(windows, merged.image_size)
    return merged


def _mirror(detections: Instances, view: View) -> Instances:
    """Boxes and points taken into, or out of, a view that may be flipped."""
    if not view.flipped:
        return detections
    width = detections.image_size[1]
    mirrored = Instances(detections.image_size, **detections.get_fields())
    x0, y0, x1, y1 = detections.pred_boxes.tensor.unbind(1)
    mirrored.pred_boxes = Boxes(torch.stack([width - x1, y0, width - x0, y1], dim=1))
    for name in filter(detections.has, ["pred_points", "pred_initial_points"]):
        x, y = detections.get(name).unbind(2)
        mirrored.set(name, torch.stack([width - x, y], dim=2))
    return mirrored


def _averaged_masks(family: Family, views: Sequence[View], merged: Instances) -> Iterator[Window]:
    """Ask each view for its masks at the merged boxes, as detectron2 does."""
    if len(merged) == 0:
        return
    grids = []
    for view in views:
        size = view.pixels.shape[1:]
        boxes = scale_boxes(_mirror(merged, view).pred_boxes, merged.image_size, size)
        given = Instances(size, pred_boxes=boxes, pred_classes=merged.pred_classes)
        grid = family.run([view], detected_instances=[given])[0].pred_masks
        grids.append(grid.flip(3) if view.flipped else grid)
    mean = torch.stack(grids).mean(0)
    yield from family.windows(
        Instances(merged.image_size, pred_boxes=merged.pred_boxes, pred_masks=mean)
    )


def _vote_boxes_and_scores(merged: Instances, upright: Sequence[Instances], voters: Tensor) -> None:
    """Average over the views, in place. A view that missed an object scores it 0."""
    boxes, totals = torch.zeros(len(merged), 4), torch.zeros(len(merged))
    for detections, rows in zip(upright, voters.T, strict=True):
        seen = rows >= 0
        scores = detections.scores[rows[seen]]
        boxes[seen] += scores[:, None] * detections.pred_boxes.tensor[rows[seen]]
        totals[seen] += scores
    merged.pred_boxes, merged.scores = Boxes(boxes / totals[:, None]), totals / len(upright)


def _voted_masks(
    family: Family, views: Sequence[View], found: Sequence[Instances], voters: Tensor
) -> Iterator[Window]:
    for rows in voters.tolist():
        ballots = [
            (_upright_window(family, view, detections[row]), detections.scores[row].item())
            for view, detections, row in zip(views, found, rows, strict=True)
            if row >= 0
        ]
        yield _majority(ballots)


def _voters(merged: Instances, detections: Instances) -> Tensor:
    """For each merged object, the row of ``detections`` that shows it, or -1."""
    overlaps = pairwise_iou(merged.pred_boxes, detections.pred_boxes)
    overlaps *= merged.pred_classes[:, None] == detections.pred_classes
    abstention = torch.full((len(merged), 1), _SAME_OBJECT_IOU)
    return torch.cat([abstention, overlaps], dim=1).argmax(1) - 1


def _upright_window(family: Family, view: View, detection: Instances) -> Window:
    # The mask is mirrored and not the points, whose order has a meaning in the organized forms.
    crop, (x, y) = next(family.windows(detection))
    if view.flipped:
        return crop[:, ::-1], (view.image_size[1] - x - crop.shape[1], y)
    return crop, (x, y)


def _majority(ballots: Sequence[tuple[Window, float]]) -> Window:
    """The pixels that hold at least half of the weight."""
    half = sum(weight for _, weight in ballots) / 2
    ballots = [(window, weight) for window, weight in ballots if window[0].size]
    if not ballots:
        return np.zeros((0, 0), dtype=bool), (0, 0)
    left, top = np.min([origin for (_, origin), _ in ballots], axis=0).tolist()
    right, bottom = np.max([np.add(xy, crop.shape[::-1]) for (crop, xy), _ in ballots], axis=0)
    votes = np.zeros((bottom - top, right - left), dtype=np.float32)
    for (crop, (x, y)), weight in ballots:
        region = votes[slices((crop, (x - left, y - top)))]
        np.add(region, weight, out=region, where=crop)
    return votes >= half, (left, top)
