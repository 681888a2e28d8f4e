"""Scores detections image by image, so that no mask outlives its image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances
from detectron2.utils import comm

from .labels import Labels, Record
from .matching import Matches, in_size_ranges, match
from .metrics import summarize
from .overlaps import boundary_overlaps, box_overlaps, mask_overlaps


class Scorer:
    """Matches detections with labels, and sums up the matches of all ranks.

    Args:
        class_names: the classes that records and detections index.
        tasks: "bbox", optionally followed by "segm" and then "boundary".
    """

    def __init__(self, class_names: Sequence[str], tasks: Sequence[str]) -> None:
        self.class_names = class_names
        self.tasks = tasks
        self._matches: dict[int, dict[str, Matches]] = {}

    def add(self, position: int, record: Record, detections: Instances) -> None:
        """Score a ``Detector``'s output. Of equal scores, the lower ``position`` ranks first."""
        labels = Labels.from_record(record, detections.image_size)
        order = detections.scores.argsort(descending=True, stable=True)
        scores, classes = detections.scores[order].numpy(), detections.pred_classes[order].numpy()
        counted = in_size_ranges(labels.areas) & ~labels.crowds[:, None]

        def matches(overlaps: np.ndarray, areas: np.ndarray, counted: np.ndarray) -> Matches:
            outcomes = match(overlaps, areas, counted, labels.crowds)
            return Matches(scores.astype(np.float64), classes, outcomes, labels.classes, counted)

        corners = detections.pred_boxes.tensor[order].numpy()
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).astype(np.float64)
        overlaps = box_overlaps(boxes, classes, labels)
        found = self._matches[position] = {"bbox": matches(overlaps, boxes[:, 2:].prod(1), counted)}
        if "segm" in self.tasks:
            masks = detections.pred_masks[order]
            # Finding an object that has no mask to compare with is neither right nor wrong.
            counted, areas = counted & labels.masked[:, None], masks.area()
            overlaps = mask_overlaps(masks.codes, classes, labels, overlaps)
            found["segm"] = matches(overlaps, areas, counted)
            if "boundary" in self.tasks:
                overlaps = boundary_overlaps(masks.codes, labels, overlaps, detections.image_size)
                found["boundary"] = matches(overlaps, areas, counted)

    def results(self) -> dict[str, Any]:
        """The figures for all ranks' images. Every rank must call it."""
        images = {i: found for part in comm.all_gather(self._matches) for i, found in part.items()}
        ordered = [images[position] for position in sorted(images)]
        joined = {task: Matches.cat([found[task] for found in ordered]) for task in self.tasks}
        return summarize(joined, self.class_names)
