"""RPSeg's losses, each for one cell. Equations 5 and 6 are the forms' ``loss``.

T: cells   K: classes   P: positive cells   n: points in a set
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

ClassLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
BoxLoss = Callable[[Tensor, Tensor], Tensor]


def focal_loss(logits: Tensor, one_hot: Tensor, iou: Tensor) -> Tensor:
    """(T, K), (T, K), (T,) -> (T,)."""
    return sigmoid_focal_loss(logits, one_hot, alpha=0.25, gamma=2).sum(1)


def quality_focal_loss(logits: Tensor, one_hot: Tensor, iou: Tensor) -> Tensor:
    """Li et al., 2020: a positive's target is its IoU, so that scores rank good boxes first."""
    targets = one_hot * iou[:, None]
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (entropy * (logits.sigmoid() - targets).square()).sum(1)


def smooth_l1_box_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """(P, 4), (P, 4) -> (P,)."""
    return F.smooth_l1_loss(boxes, targets, beta=0.11, reduction="none").sum(1)


def border_loss(points: Tensor, boxes: Tensor) -> Tensor:
    """How far (P, n, 2) points lie outside (P, 4) boxes, on average: (P,)."""
    low, high = boxes[:, None].chunk(2, -1)
    return (torch.relu(low - points) + torch.relu(points - high)).sum((1, 2)) / points.shape[1]


def attribute_loss(logits: Tensor, on_mask: Tensor) -> Tensor:
    """(P, n), (P, n) -> (P,)."""
    return F.binary_cross_entropy_with_logits(logits, on_mask.to(logits), reduction="none").mean(1)


CLASS_LOSSES: dict[str, ClassLoss] = {"focal": focal_loss, "quality": quality_focal_loss}
BOX_LOSSES: dict[str, BoxLoss] = {"smooth_l1": smooth_l1_box_loss, "giou": generalized_box_iou_loss}
