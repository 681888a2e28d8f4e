"""What differs between RPSeg and the R-CNNs once the network has run.

Either family's detections are ``Instances`` on the CPU. Their masks are still in the network's own
terms, points or a small grid for each box, and become pixels a few objects at a time.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

import dense_reppoints
from densedet.errors import UserError

from .masks import Window
from .views import View

# How many pixels of masks may be in memory at once, before they are run-length coded.
_PIXELS_AT_ONCE = 2**25


class Family:
    """Runs a model on views, and brings its detections to the image that they were made from."""

    has_masks: bool

    def __init__(self, model: nn.Module) -> None:
        self.model: Any = model

    def run(self, views: Sequence[View], **given: object) -> list[Instances]:
        """Detections at the size of the image, still mirrored where the view is."""
        inputs = [
            {"image": view.pixels, "height": view.image_size[0], "width": view.image_size[1]}
            for view in views
        ]
        outputs = self.model.inference(inputs, do_postprocess=False, **given)
        return [
            self.rescale(_to_cpu(output), view.image_size)
            for output, view in zip(outputs, views, strict=True)
        ]

    def rescale(self, detections: Instances, size: tuple[int, int]) -> Instances:
        raise NotImplementedError

    def windows(self, detections: Instances) -> Iterator[Window]:
        """Each detection's mask."""
        raise NotImplementedError


class RPSegFamily(Family):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.has_masks = self.model.form is not None

    def rescale(self, detections: Instances, size: tuple[int, int]) -> Instances:
        return dense_reppoints.rescale_detections(detections, *size)

    def windows(self, detections: Instances) -> Iterator[Window]:
        points, scores = detections.pred_points, detections.get_fields().get("pred_point_scores")
        size = detections.image_size
        extents = (points.amax(1) - points.amin(1)).prod(1).clamp(max=size[0] * size[1])
        _, counts = (extents.cumsum(0) // _PIXELS_AT_ONCE).unique_consecutive(return_counts=True)
        for rows in torch.arange(len(points)).split(counts.tolist()):
            masks = self.model.form.decode(
                points[rows], None if scores is None else scores[rows], size
            )
            for crop, (x, y) in zip(masks.crops, masks.origins.tolist(), strict=True):
                yield crop.numpy(), (x, y)


class RCNNFamily(Family):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.has_masks = self.model.roi_heads.mask_on

    def rescale(self, detections: Instances, size: tuple[int, int]) -> Instances:
        names = filter(detections.has, ["scores", "pred_classes", "pred_masks"])
        rescaled = Instances(size, **{name: detections.get(name) for name in names})
        rescaled.pred_boxes = scale_boxes(detections.pred_boxes, detections.image_size, size)
        return rescaled

    def windows(self, detections: Instances) -> Iterator[Window]:
        height, width = detections.image_size
        grids, boxes = detections.pred_masks[:, 0].numpy(), detections.pred_boxes.tensor.tolist()
        for grid, (x0, y0, x1, y1) in zip(grids, boxes, strict=True):
            # detectron2's bilinear pasting, which is separable: two small matrix products.
            across, x = _bilinear_weights(x0, x1, grid.shape[1], width)
            down, y = _bilinear_weights(y0, y1, grid.shape[0], height)
            yield down @ (grid @ across.T) >= 0.5, (x, y)


def family_of(model: nn.Module) -> Family:
    if isinstance(model, dense_reppoints.RPSeg):
        return RPSegFamily(model)
    if isinstance(model, GeneralizedRCNN):
        return RCNNFamily(model)
    raise UserError(f"densedet runs RPSeg and GeneralizedRCNN, not {type(model).__name__}.")


def scale_boxes(boxes: Boxes, old: Sequence[int], new: Sequence[int]) -> Boxes:
    """Boxes in an image of size ``old``, moved to one of size ``new``."""
    boxes = boxes.clone()
    boxes.scale(new[1] / old[1], new[0] / old[0])
    boxes.clip(new)
    return boxes


def _to_cpu(detections: Instances) -> Instances:
    detections = detections.to("cpu")
    for name, field in detections.get_fields().items():
        if isinstance(field, Tensor) and field.is_floating_point():
            detections.set(name, field.float())
    return detections


def _bilinear_weights(low: float, high: float, cells: int, limit: int) -> tuple[np.ndarray, int]:
    """(pixels, cells) weights for the pixels that ``[low, high]`` touches, and the first pixel."""
    first = max(int(low), 0)
    centres = np.arange(first, min(int(high) + 1, limit), dtype=np.float32) + 0.5
    positions = (centres - low) * (cells / (high - low)) - 0.5
    return np.maximum(1 - abs(positions[:, None] - np.arange(cells, dtype=np.float32)), 0), first
