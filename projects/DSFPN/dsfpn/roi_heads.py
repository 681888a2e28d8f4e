"""Dual supervision (section 3.2), and with it DSFPN's Faster and Mask R-CNN."""

from __future__ import annotations

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.roi_heads import select_foreground_proposals
from detectron2.structures import ImageList, Instances, pairwise_iou
from detectron2.utils.events import get_event_storage
from torch import Tensor

from densedet_common import accelerate

from .backbone import lateral_name
from .box_head import DecoupledBoxHead, decouple, detect
from .config import check_config
from .pooler import accelerate_pooler

Features = dict[str, Tensor]
Losses = dict[str, Tensor]


@ROI_HEADS_REGISTRY.register()
class DSFPNROIHeads(StandardROIHeads):
    """The stock heads, with a second set that trains on the bottom-up pyramid (equation 1).

    Args:
        aux_heads: D0 and S0, which read the lateral maps, or None for no dual supervision.
            They run in training only, and start as copies of the main heads when a checkpoint
            has only those.
        aux_stage: the stage whose sampled boxes and targets they reuse.
        box_loss_weight, mask_loss_weight: multiply the losses of this module's own heads.
        kwargs: as for ``StandardROIHeads``.
    """

    mask_stage = 0

    @configurable
    def __init__(
        self,
        *,
        aux_heads: DSFPNROIHeads | None = None,
        aux_stage: int = 0,
        box_loss_weight: float = 1.0,
        mask_loss_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.aux_heads = aux_heads
        self.aux_stage = aux_stage
        self.box_loss_weight = box_loss_weight
        self.mask_loss_weight = mask_loss_weight
        for name, head in self.named_children():
            if name != "keypoint_head":  # its loss takes a view that channels-last logits lack
                accelerate(head)
        accelerate_pooler(self.box_pooler, channels_last=False)
        if self.mask_on:
            accelerate_pooler(self.mask_pooler, channels_last=True)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        check_config(cfg)
        dsfpn = cfg.MODEL.DSFPN
        ret = super().from_config(cfg, input_shape)
        ret.update(box_loss_weight=dsfpn.BOX_LOSS_WEIGHT, mask_loss_weight=dsfpn.MASK_LOSS_WEIGHT)
        if dsfpn.DECOUPLED_HEAD:
            cls._decouple(cfg, input_shape, ret)
        if dsfpn.DUAL_SUPERVISION:
            weights = cls._box_weights_of_stages(cfg)
            stage = ret["aux_stage"] = stage_index(dsfpn.AUX_STAGE, len(weights), "AUX_STAGE")
            ret["aux_heads"] = _build_aux_heads(cfg, input_shape, weights[stage])
        return ret

    @staticmethod
    def _decouple(cfg: CfgNode, input_shape: dict[str, ShapeSpec], ret: dict[str, Any]) -> None:
        ret["box_head"], ret["box_predictor"] = decouple(
            cfg, input_shape, ret["box_head"], ret["box_predictor"]
        )

    @staticmethod
    def _box_weights_of_stages(cfg: CfgNode) -> list[tuple[float, ...]]:
        return [cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS]

    def forward(
        self,
        images: ImageList,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], Losses]:
        if not self.training:
            return super().forward(images, features, proposals, targets)
        assert targets, "'targets' argument is required during training"
        # Only the foreground needs masks, so they are not copied to every sampled box.
        labels = [_without_masks(objects) for objects in targets]
        proposals = self.label_and_sample_proposals(proposals, labels)

        box_losses, stages = self._box_losses(features, proposals, labels)
        # With `train_on_pred_boxes`, `proposals` has moved by now, and `stages` has not.
        mask_proposals = stages[self.mask_stage] if self.mask_stage else proposals
        losses = box_losses | self._mask_losses(features, mask_proposals, targets)
        losses |= self._forward_keypoint(features, proposals)
        if self.aux_heads is not None:
            samples = stages[self.aux_stage]
            with get_event_storage().name_scope("aux"):
                aux_losses, _ = self.aux_heads._box_losses(features, samples, labels)
                aux_losses |= self.aux_heads._mask_losses(features, samples, targets)
            losses |= {f"{name}_aux": loss for name, loss in aux_losses.items()}
        return proposals, losses

    def _forward_box(self, features: Features, proposals: list[Instances], *args: Any) -> Any:
        if self.training or not isinstance(self.box_head, DecoupledBoxHead):
            return super()._forward_box(features, proposals, *args)
        pyramid = [features[level] for level in self.box_in_features]
        pooled = self.box_pooler(pyramid, [boxes.proposal_boxes for boxes in proposals])
        return detect(self.box_head, self.box_predictor, pooled, proposals)

    def _box_losses(
        self, features: Features, proposals: list[Instances], targets: list[Instances]
    ) -> tuple[Losses, list[list[Instances]]]:
        """The weighted detection losses, and the labelled boxes that entered each stage."""
        entered = [Instances(boxes.image_size, **boxes.get_fields()) for boxes in proposals]
        return weighted(self._forward_box(features, proposals), self.box_loss_weight), [entered]

    def _mask_losses(
        self, features: Features, proposals: list[Instances], targets: list[Instances]
    ) -> Losses:
        if not self.mask_on:
            return {}
        foreground, _ = select_foreground_proposals(proposals, self.num_classes)
        samples = [_with_masks(*pair) for pair in zip(foreground, targets, strict=True)]
        return weighted(self._forward_mask(features, samples), self.mask_loss_weight)

    def _twin_name(self, head: str) -> str:
        """The name of the main head that does the job of the auxiliary ``head``."""
        return head

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.aux_heads is not None:
            for head, _ in self.aux_heads.named_children():
                main, aux = f"{prefix}{self._twin_name(head)}.", f"{prefix}aux_heads.{head}."
                for name in [name for name in state_dict if name.startswith(main)]:
                    state_dict.setdefault(aux + name.removeprefix(main), state_dict[name])
        super()._load_from_state_dict(state_dict, prefix, *args)


def weighted(losses: Losses, weight: float) -> Losses:
    return {name: loss * weight for name, loss in losses.items()}


def stage_index(stage: int, num_stages: int, key: str) -> int:
    """Check the stage that ``MODEL.DSFPN.<key>`` names. Negative ones count from the last."""
    if not -num_stages <= stage < num_stages:
        raise ValueError(
            f"MODEL.DSFPN.{key} is {stage}, but this detector's last stage is {num_stages - 1}."
        )
    return stage % num_stages


def _build_aux_heads(
    cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_weights: tuple[float, ...]
) -> DSFPNROIHeads:
    """The auxiliary heads are a two-stage detector's, pointed at the bottom-up pyramid."""
    laterals = [lateral_name(level) for level in cfg.MODEL.ROI_HEADS.IN_FEATURES]
    if missing := [name for name in laterals if name not in input_shape]:
        raise ValueError(
            f"MODEL.DSFPN.DUAL_SUPERVISION needs the maps {missing}, which MODEL.BACKBONE.NAME "
            f"{cfg.MODEL.BACKBONE.NAME!r} doesn't give. Use build_resnet_dsfpn_backbone, with "
            "MODEL.ROI_HEADS.IN_FEATURES among p2 to p5."
        )
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_HEADS.IN_FEATURES = laterals
    cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS = box_weights
    cfg.MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES = False
    cfg.MODEL.KEYPOINT_ON = cfg.MODEL.DSFPN.DUAL_SUPERVISION = False
    cfg.MODEL.DSFPN.BOX_LOSS_WEIGHT = cfg.MODEL.DSFPN.AUX_BOX_LOSS_WEIGHT
    cfg.MODEL.DSFPN.MASK_LOSS_WEIGHT = cfg.MODEL.DSFPN.AUX_MASK_LOSS_WEIGHT
    return DSFPNROIHeads(cfg, input_shape)


def _without_masks(targets: Instances) -> Instances:
    fields = {name: value for name, value in targets.get_fields().items() if name != "gt_masks"}
    return Instances(targets.image_size, **fields)


def _with_masks(foreground: Instances, targets: Instances) -> Instances:
    """Give each foreground box its object's mask, and drop those whose object has a box only."""
    if len(foreground) == 0 or not targets.has("gt_masks"):
        return foreground[:0]
    objects = pairwise_iou(targets.gt_boxes, foreground.gt_boxes).argmax(dim=0)
    has_mask = targets.gt_masks.nonempty().to(objects.device)[objects]
    samples = foreground[has_mask]
    samples.gt_masks = targets.gt_masks[objects[has_mask]]
    return samples
