import pytest
import torch
from detectron2.structures import pairwise_iou

from .models import assert_close, dsfpn_model, gradients_of, losses_of, make_batch, record_inputs

IOUS = (0.5, 0.6, 0.7)


def moving_cascade(**keys):
    """A cascade whose stages each move the boxes."""
    model = dsfpn_model("cascade_mask_rcnn", **keys)
    for predictor in model.roi_heads.box_predictor:
        torch.nn.init.constant_(predictor.bbox_pred.bias, 0.4)
    return model


def assert_pools_the_foreground(mask_call, box_call, iou):
    objects = make_batch()[0]["instances"].gt_boxes
    for pooled, boxes in zip(mask_call[1], box_call[1], strict=True):
        assert len(pooled) > 0
        assert torch.equal(pooled.tensor, boxes.tensor[pairwise_iou(objects, boxes).amax(0) >= iou])


@pytest.mark.parametrize("stage", range(3))
def test_aux_stage_picks_the_boxes_the_iou_threshold_and_the_box_weights(stage):
    model = moving_cascade(AUX_STAGE=stage)
    heads, aux = model.roi_heads, model.roi_heads.aux_heads
    stages, aux_boxes, aux_masks = map(
        record_inputs, (heads.box_pooler, aux.box_pooler, aux.mask_pooler)
    )
    losses_of(model)

    same = [torch.equal(boxes[0].tensor, aux_boxes[0][1][0].tensor) for _, boxes in stages]
    assert same == [index == stage for index in range(3)]
    assert_pools_the_foreground(aux_masks[0], stages[stage], IOUS[stage])
    transforms = aux.box_predictor.box2box_transform, heads.box_predictor[stage].box2box_transform
    assert tuple(transforms[0].weights) == tuple(transforms[1].weights)


def test_the_mask_head_trains_on_the_boxes_that_enter_stage_three():
    model = moving_cascade()
    stages, masks = map(record_inputs, (model.roi_heads.box_pooler, model.roi_heads.mask_pooler))
    losses_of(model)
    assert_pools_the_foreground(masks[0], stages[2], IOUS[2])


def test_each_stage_has_its_own_loss_weight():
    model = dsfpn_model("cascade_rcnn")
    weighted = dsfpn_model("cascade_rcnn", **{"CASCADE.STAGE_LOSS_WEIGHTS": (1.0, 0.5, 0.25)})
    weighted.load_state_dict(model.state_dict())
    factors = {"stage1": 0.5, "stage2": 0.25}
    expected = {name: loss * factors.get(name[-6:], 1) for name, loss in losses_of(model).items()}
    assert_close(losses_of(weighted), expected)


def test_the_pyramid_gets_each_stages_whole_gradient():
    ours = dsfpn_model("cascade_rcnn")
    scaled = dsfpn_model("cascade_rcnn", **{"CASCADE.SCALE_GRADIENTS": True})
    scaled.load_state_dict(ours.state_dict())
    whole, third = (
        gradients_of(model, losses_of(model)["loss_cls_stage1"])["backbone.fpn_output2.weight"]
        for model in (ours, scaled)
    )
    assert whole.any()
    torch.testing.assert_close(whole, 3 * third, rtol=1e-3, atol=1e-7)
