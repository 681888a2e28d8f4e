"""Assigns cells to objects in both stages, and weighs the losses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from torch import Tensor

from ..forms import Form
from ._options import choose
from .assignment import ASSIGNERS, BACKGROUND, IGNORED, Assigner, paired_iou, square_anchors
from .cells import Cells, min_max_box
from .head import RPSegHead
from .layers import full_precision
from .losses import BOX_LOSSES, CLASS_LOSSES, BoxLoss, ClassLoss, attribute_loss, border_loss
from .outputs import DenseOutputs
from .targets import Targets

# Coordinates enter the losses in units of this many strides.
_LOSS_UNIT = 4


@dataclass
class Positives:
    """One stage's positive cells, with weights that average a loss over them."""

    matches: Tensor  # (T,) indices into the batch's objects, or BACKGROUND or IGNORED
    rows: Tensor  # (P,)
    objects: Tensor  # (P,)
    weight: Tensor  # a scalar
    mask_weights: Tensor  # (P,), averaging over the objects that have masks


class RPSegCriterion:
    @configurable
    def __init__(
        self,
        *,
        form: Form | None,
        initial_assigner: Assigner,
        refined_assigner: Assigner | None,
        anchor_scale: float,
        class_loss: ClassLoss,
        box_loss: BoxLoss,
        box_weights: Sequence[float],
        border_weights: Sequence[float],
        point_weights: Sequence[float],
        attribute_weight: float,
    ) -> None:
        """
        Args:
            form: gives the point loss; None for boxes alone.
            initial_assigner: matches squares of ``anchor_scale`` strides.
            refined_assigner: matches the initial points' boxes; None keeps the initial positives.
            box_weights, border_weights, point_weights: for the initial and the refined stage.
        """
        self.form = form
        self.initial_assigner = initial_assigner
        self.refined_assigner = refined_assigner
        self.anchor_scale = anchor_scale
        self.class_loss = class_loss
        self.box_loss = box_loss
        weights = zip(box_weights, border_weights, point_weights, strict=True)
        self.stage_weights = dict(zip(("initial", "refined"), weights, strict=True))
        self.attribute_weight = attribute_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, form: Form | None) -> dict[str, Any]:
        keys = cfg.MODEL.RPSEG
        refined_assigners = {**ASSIGNERS, "same": None}
        return {
            "form": form,
            "initial_assigner": choose("INITIAL_ASSIGNER", keys.INITIAL_ASSIGNER, ASSIGNERS),
            "refined_assigner": choose(
                "REFINED_ASSIGNER", keys.REFINED_ASSIGNER, refined_assigners
            ),
            "anchor_scale": keys.ANCHOR_SCALE,
            "class_loss": choose("LOSS.CLASS", keys.LOSS.CLASS, CLASS_LOSSES),
            "box_loss": choose("LOSS.BOX", keys.LOSS.BOX, BOX_LOSSES),
            "box_weights": keys.LOSS.BOX_WEIGHTS,
            "border_weights": keys.LOSS.BORDER_WEIGHTS,
            "point_weights": keys.LOSS.POINT_WEIGHTS,
            "attribute_weight": keys.LOSS.ATTRIBUTE_WEIGHT,
        }

    def __call__(self, head: RPSegHead, dense: DenseOutputs, targets: Targets) -> dict[str, Tensor]:
        initial, refined = self.assign(head, dense, targets)
        sets = head.point_sets(dense, refined.rows)
        points = sets.initial if initial is refined else head.initial_points(dense, initial.rows)
        with full_precision(points.device):
            losses = {
                "loss_class": self._classes(dense.class_logits, sets.refined, refined, targets),
                **self._geometry("initial", points, initial, dense.cells, targets),
                **self._geometry("refined", sets.refined, refined, dense.cells, targets),
            }
            if sets.attribute_logits is not None and sets.attribute_points is not None:
                labels = targets.on_mask(refined.objects, sets.attribute_points)
                each = attribute_loss(sets.attribute_logits, labels) * refined.mask_weights
                losses["loss_attribute"] = self.attribute_weight * each.sum()
        return losses

    @torch.no_grad()
    def assign(
        self, head: RPSegHead, dense: DenseOutputs, targets: Targets
    ) -> tuple[Positives, Positives]:
        """The positives of the initial and of the refined stage."""
        anchors = square_anchors(dense.cells, self.anchor_scale)
        initial = _positives(self.initial_assigner, anchors, dense.cells, targets)
        if self.refined_assigner is None:
            return initial, initial
        boxes = head.initial_boxes(dense)
        return initial, _positives(self.refined_assigner, boxes, dense.cells, targets)

    def _classes(
        self, logits: Tensor, points: Tensor, positives: Positives, targets: Targets
    ) -> Tensor:
        one_hot, iou = torch.zeros_like(logits), logits.new_zeros(len(logits))
        one_hot[positives.rows, targets.classes[positives.objects]] = 1
        boxes = min_max_box(points.detach())
        iou[positives.rows] = paired_iou(boxes, targets.boxes[positives.objects])
        each = self.class_loss(logits, one_hot, iou) * (positives.matches != IGNORED)
        return each.sum() * positives.weight

    def _geometry(
        self, stage: str, points: Tensor, positives: Positives, cells: Cells, targets: Targets
    ) -> dict[str, Tensor]:
        box_weight, border_weight, point_weight = self.stage_weights[stage]
        unit = _LOSS_UNIT * cells.stride[positives.rows, None]
        points, boxes = points / unit[:, None], targets.boxes[positives.objects] / unit
        box = self.box_loss(min_max_box(points), boxes).sum() * positives.weight
        border = border_loss(points, boxes).sum() * positives.weight
        losses = {
            f"loss_box_{stage}": box_weight * box,
            f"loss_border_{stage}": border_weight * border,
        }
        if self.form is not None:
            each = self.form.loss(points, targets.points[positives.objects] / unit[:, None])
            losses[f"loss_points_{stage}"] = point_weight * (each * positives.mask_weights).sum()
        return losses


def _positives(assigner: Assigner, boxes: Tensor, cells: Cells, targets: Targets) -> Positives:
    matches = torch.full_like(cells.image, BACKGROUND).view(cells.batch, -1)
    boxes, first = boxes.view(cells.batch, -1, 4), 0
    for image, objects in enumerate(targets.boxes.split(targets.counts)):
        if len(objects):
            local = assigner(objects, boxes[image], cells)
            matches[image] = torch.where(local >= 0, local + first, local)
        first += len(objects)
    matches = matches.flatten()
    rows = (matches >= 0).nonzero()[:, 0]
    has_mask = targets.has_mask[matches[rows]]

    # DDP averages gradients over the ranks. Dividing by the average count makes the result that of
    # one process with all the images.
    counts = torch.stack([(matches >= 0).sum(), has_mask.sum()])
    if comm.get_world_size() > 1:
        torch.distributed.all_reduce(counts)
    weight, mask_weight = comm.get_world_size() / counts.clamp(min=1)
    return Positives(matches, rows, matches[rows], weight, has_mask * mask_weight)
