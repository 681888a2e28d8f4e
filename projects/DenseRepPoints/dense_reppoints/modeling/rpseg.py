"""The RepPoints Segmenter of section 4.3."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from densedet_common import accelerate, require_kernels

from ..forms import Form, build_form
from .criterion import RPSegCriterion
from .detection import DetectionSelector, rescale_detections
from .head import RPSegHead
from .outputs import DenseOutputs
from .targets import Targets

Inputs = Sequence[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class RPSeg(nn.Module):
    """Detects objects as point sets, and decodes the sets into masks.

    Inputs and outputs are in detectron2's standard format. For R detections, the output also has
    ``pred_points`` and ``pred_initial_points`` (R, n, 2) and, if the form has attributes,
    ``pred_point_scores`` (R, n).

    Attributes:
        authors_geometry: set in checkpoints converted from the authors'. Their coordinates count
            pixels rather than measure them, so a box ends one pixel short, and their attribute
            maps have a scale of their own. It is a buffer because it belongs to the weights.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    authors_geometry: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: RPSegHead,
        form: Form | None,
        criterion: RPSegCriterion,
        selector: DetectionSelector,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        """
        Args:
            form: turns masks into points and back; None to learn and predict boxes alone.
        """
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.form = form
        self.criterion = criterion
        self.selector = selector
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(-1, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(-1, 1, 1), False)
        self.register_buffer("authors_geometry", torch.tensor(False))
        accelerate(self)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        require_kernels(torch.device(cfg.MODEL.DEVICE))
        keys, form = cfg.MODEL.RPSEG, None
        if cfg.MODEL.MASK_ON and keys.FORM != "box":
            form = build_form(keys.FORM, keys.NUM_POINTS, keys.ORGANIZED)
        backbone = build_backbone(cfg)
        return {
            "backbone": backbone,
            "head": RPSegHead(cfg, backbone.output_shape(), form),
            "form": form,
            "criterion": RPSegCriterion(cfg, form),
            "selector": DetectionSelector(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def forward(self, batched_inputs: Inputs) -> Any:
        """The losses in training, and :meth:`inference` otherwise."""
        if not self.training:
            return self.inference(batched_inputs)
        dense = self.dense_outputs(batched_inputs)
        # On a GPU, the targets are drawn while the network is still running.
        instances = [image["instances"] for image in batched_inputs]
        pixel_sizes = _pixel_sizes(batched_inputs, dense)
        targets = Targets(instances, self.form, pixel_sizes, self.device)
        return self.criterion(self.head, dense, targets)

    def dense_outputs(self, batched_inputs: Inputs) -> DenseOutputs:
        """Run the backbone, and the part of the head that every cell needs."""
        authors_geometry = bool(self.authors_geometry)
        images = [image["image"].to(self.device) for image in batched_inputs]
        images = [(image - self.pixel_mean) / self.pixel_std for image in images]
        batch = ImageList.from_tensors(images, self.backbone.size_divisibility).tensor
        features = self.backbone(batch.contiguous(memory_format=torch.channels_last))
        return self.head(features, authors_geometry)

    def inference(self, batched_inputs: Inputs, do_postprocess: bool = True) -> list[Any]:
        """``{"instances": Instances}`` for each image.

        Without ``do_postprocess``, bare ``Instances`` at the network's input size, with no masks.
        """
        dense = self.dense_outputs(batched_inputs)
        sizes = [tuple(image["image"].shape[1:]) for image in batched_inputs]
        detections = self.selector(self.head, dense, sizes, _pixel_sizes(batched_inputs, dense))
        if not do_postprocess:
            return detections
        return [
            {"instances": self._postprocess(found, image)}
            for found, image in zip(detections, batched_inputs, strict=True)
        ]

    def _postprocess(self, detections: Instances, image: dict[str, Any]) -> Instances:
        height, width = detections.image_size
        result = rescale_detections(
            detections, image.get("height", height), image.get("width", width)
        )
        if self.form is not None:
            scores = result.get_fields().get("pred_point_scores")
            masks = self.form.decode(result.pred_points, scores, result.image_size)
            result.pred_masks = masks.to_dense(self.device)
        return result


def _pixel_sizes(batched_inputs: Inputs, dense: DenseOutputs) -> list[float]:
    """In the authors' geometry, the size of each original image's pixel in the input; else zero."""
    heights = [image["image"].shape[1] for image in batched_inputs]
    return [
        height / image.get("height", height) if dense.authors_geometry else 0.0
        for height, image in zip(heights, batched_inputs, strict=True)
    ]
