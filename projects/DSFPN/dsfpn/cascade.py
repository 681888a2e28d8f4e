"""DSFPN's Cascade R-CNN and Cascade Mask R-CNN."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from .box_head import decouple
from .roi_heads import DSFPNROIHeads, Features, Losses, stage_index, weighted


@ROI_HEADS_REGISTRY.register()
class DSFPNCascadeROIHeads(DSFPNROIHeads, CascadeROIHeads):
    """The stock cascade, with one auxiliary box head and one auxiliary mask head (equation 2).

    Args:
        stage_loss_weights: αsi, one for each stage. Empty gives every stage 1.
        mask_stage: the mask head trains on the boxes that enter this stage.
        scale_gradients: divide the gradient that each stage gives the pyramid by the number of
            stages, as detectron2 does.
        kwargs: as for :class:`DSFPNROIHeads` and ``CascadeROIHeads``.
    """

    @configurable
    def __init__(
        self,
        *,
        stage_loss_weights: Sequence[float] = (),
        mask_stage: int = -1,
        scale_gradients: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        num_stages = self.num_cascade_stages
        if len(stage_loss_weights) not in (0, num_stages):
            raise ValueError(
                f"MODEL.DSFPN.CASCADE.STAGE_LOSS_WEIGHTS is {stage_loss_weights}, but the cascade "
                f"has {num_stages} stages."
            )
        self.stage_loss_weights = stage_loss_weights or (1.0,) * num_stages
        self.mask_stage = stage_index(mask_stage, num_stages, "CASCADE.MASK_STAGE")
        self.scale_gradients = scale_gradients

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        cascade = cfg.MODEL.DSFPN.CASCADE
        return super().from_config(cfg, input_shape) | {
            "stage_loss_weights": cascade.STAGE_LOSS_WEIGHTS,
            "mask_stage": cascade.MASK_STAGE,
            "scale_gradients": cascade.SCALE_GRADIENTS,
        }

    @staticmethod
    def _decouple(cfg: CfgNode, input_shape: dict[str, ShapeSpec], ret: dict[str, Any]) -> None:
        stages = zip(ret["box_heads"], ret["box_predictors"], strict=True)
        decoupled = [decouple(cfg, input_shape, *stage) for stage in stages]
        ret["box_heads"], ret["box_predictors"] = zip(*decoupled, strict=True)

    @staticmethod
    def _box_weights_of_stages(cfg: CfgNode) -> list[tuple[float, ...]]:
        return list(cfg.MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS)

    def _box_losses(
        self, features: Features, proposals: list[Instances], targets: list[Instances]
    ) -> tuple[Losses, list[list[Instances]]]:
        pyramid = [features[level] for level in self.box_in_features]
        image_sizes = [boxes.image_size for boxes in proposals]
        losses, stages = {}, [proposals]
        for stage, predictor in enumerate(self.box_predictor):
            predictions = self._run_stage(pyramid, stages[stage], stage)
            with get_event_storage().name_scope(f"stage{stage}"):
                stage_losses = predictor.losses(predictions, stages[stage])
            for name, loss in weighted(stage_losses, self.stage_loss_weights[stage]).items():
                losses[f"{name}_stage{stage}"] = loss
            if stage + 1 < self.num_cascade_stages:
                boxes = predictor.predict_boxes(predictions, stages[stage])
                refined = self._create_proposals_from_boxes(boxes, image_sizes)
                stages.append(self._match_and_label_boxes(refined, stage + 1, targets))
        return weighted(losses, self.box_loss_weight), stages

    def _run_stage(
        self, features: list[Tensor], proposals: list[Instances], stage: int
    ) -> tuple[Tensor, Tensor]:
        if self.scale_gradients:
            return super()._run_stage(features, proposals, stage)
        pooled = self.box_pooler(features, [boxes.proposal_boxes for boxes in proposals])
        return self.box_predictor[stage](self.box_head[stage](pooled))

    def _twin_name(self, head: str) -> str:
        return f"{head}.{self.aux_stage}" if head in ("box_head", "box_predictor") else head
