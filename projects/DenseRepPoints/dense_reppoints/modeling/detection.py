"""From the head's outputs to detections."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .cells import Cells, min_max_box
from .head import RPSegHead
from .outputs import DenseOutputs

_CANDIDATES_PER_DETECTION = 10


class DetectionSelector:
    """Thresholds the cells' scores, reads the survivors' points, and applies NMS."""

    @configurable
    def __init__(
        self,
        *,
        score_threshold: float = 0.05,
        nms_threshold: float = 0.5,
        max_candidates: int = 1000,
        max_detections: int = 100,
        rescore: bool = True,
    ) -> None:
        """
        Args:
            max_candidates: cells of each level that enter NMS.
            rescore: multiply a score by the mean score of the cell's foreground points.
        """
        self.score_threshold = score_threshold
        self.nms_threshold = nms_threshold
        self.max_candidates = max_candidates
        self.max_detections = max_detections
        self.rescore = rescore

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys, limit = cfg.MODEL.RPSEG, cfg.TEST.DETECTIONS_PER_IMAGE
        return {
            "score_threshold": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "nms_threshold": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            "max_candidates": max(keys.TOPK_CANDIDATES_TEST, _CANDIDATES_PER_DETECTION * limit),
            "max_detections": limit,
            "rescore": keys.ATTRIBUTES.RESCORE,
        }

    def __call__(
        self,
        head: RPSegHead,
        dense: DenseOutputs,
        image_sizes: list[tuple[int, int]],
        pixel_sizes: list[float],
    ) -> list[Instances]:
        """Each image's detections at the network's input size. For ``pixel_sizes``, see Targets."""
        cells, rescore = dense.cells, self.rescore and head.attributes is not None
        # Rescoring only lowers a score, so no cell below the threshold can pass it afterwards.
        rows = (dense.class_logits.amax(1).sigmoid() > self.score_threshold).nonzero()[:, 0]
        if not rescore:
            rows = rows[self._best_of_levels(dense.class_logits[rows], cells, rows)]
        scores, sets = dense.class_logits[rows].sigmoid(), head.point_sets(dense, rows)
        fields = {"pred_points": sets.refined, "pred_initial_points": sets.initial}
        if sets.attribute_logits is not None:
            fields["pred_point_scores"] = sets.attribute_logits.sigmoid()
        if rescore:
            scores = scores * _foreground_confidence(fields["pred_point_scores"])[:, None]
        best = self._best_of_levels(scores, cells, rows)

        results = []
        for image, (size, pixel) in enumerate(zip(image_sizes, pixel_sizes, strict=True)):
            own = best[cells.image[rows[best]] == image]
            candidates = Instances(size, **{name: field[own] for name, field in fields.items()})
            results.append(self._suppress(_place(candidates, pixel), scores[own]))
        return results

    def _best_of_levels(self, scores: Tensor, cells: Cells, rows: Tensor) -> Tensor:
        """Indices into ``rows`` of the best cells of each level of each image."""
        by_score = scores.amax(1).argsort(descending=True, stable=True)
        maps, by_map = cells.maps[rows[by_score], 0].sort(stable=True)
        rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(maps, maps)
        return by_score[by_map[rank < self.max_candidates]]

    def _suppress(self, candidates: Instances, scores: Tensor) -> Instances:
        boxes = candidates.pred_boxes
        passed = (scores > self.score_threshold) & boxes.nonempty()[:, None]
        index, classes = passed.nonzero().unbind(1)
        scores = scores[index, classes]
        keep = batched_nms(boxes.tensor[index], scores, classes, self.nms_threshold)
        keep = keep[: self.max_detections]
        detections = candidates[index[keep]]
        detections.scores, detections.pred_classes = scores[keep], classes[keep]
        return detections


def rescale_detections(detections: Instances, height: int, width: int) -> Instances:
    """A copy of ``detections`` with their boxes and points at another image size."""
    old_height, old_width = detections.image_size
    scale = detections.scores.new_tensor([width / old_width, height / old_height])
    size = detections.scores.new_tensor([width, height])
    result = Instances((height, width), **detections.get_fields())
    corners = detections.pred_boxes.tensor.view(-1, 2, 2)
    result.pred_boxes = Boxes((corners * scale).minimum(size).flatten(1))
    result.pred_points = (detections.pred_points * scale).minimum(size)
    if detections.has("pred_initial_points"):
        result.pred_initial_points = detections.pred_initial_points * scale
    return result


def _foreground_confidence(point_scores: Tensor) -> Tensor:
    foreground = point_scores > 0.5
    return (point_scores * foreground).sum(1) / foreground.sum(1).clamp(min=1)


def _place(candidates: Instances, pixel: float) -> Instances:
    """Clamp the points to the image and box them, in detectron2's continuous coordinates."""
    last = candidates.pred_points.new_tensor(candidates.image_size[::-1]) - pixel
    points = candidates.pred_points.clamp(min=0).minimum(last)
    candidates.pred_boxes = Boxes(min_max_box(points) + points.new_tensor([0, 0, pixel, pixel]))
    candidates.pred_points = points + pixel / 2
    candidates.pred_initial_points = candidates.pred_initial_points + pixel / 2
    return candidates
