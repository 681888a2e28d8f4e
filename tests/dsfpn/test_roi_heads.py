import pytest
import torch
from detectron2.modeling import StandardROIHeads, build_model
from detectron2.structures import Keypoints, PolygonMasks

from densedet_common import CroppedMasks
from dsfpn import is_auxiliary

from .models import (
    DETECTORS,
    NEITHER,
    STOCK_CASCADE,
    assert_close,
    detections_of,
    dsfpn_model,
    gradients_of,
    losses_of,
    make_batch,
    record_inputs,
    stock_config,
)

each_detector = pytest.mark.parametrize("detector", DETECTORS)
each_mask_detector = pytest.mark.parametrize("detector", ["mask_rcnn", "cascade_mask_rcnn"])


@pytest.mark.parametrize(
    ("detector", "opts"),
    [
        *((detector, []) for detector in DETECTORS),
        ("mask_rcnn", ["MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES", True]),
    ],
)
def test_with_both_switches_off_it_is_stock_detectron2(detector, opts):
    torch.manual_seed(0)
    stock = build_model(stock_config(detector, opts))
    torch.manual_seed(0)
    ours = dsfpn_model(detector, opts, **NEITHER, **STOCK_CASCADE)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)

    losses, expected = losses_of(ours), losses_of(stock)
    assert_close(losses, expected)
    assert_close(
        gradients_of(ours, sum(losses.values())), gradients_of(stock, sum(expected.values()))
    )
    assert_close(detections_of(ours), detections_of(stock))


@each_detector
@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("decoupled", [False, True])
def test_the_switches_are_independent(detector, dual, decoupled):
    model = dsfpn_model(detector, DUAL_SUPERVISION=dual, DECOUPLED_HEAD=decoupled)
    expected = {"loss_cls_aux", "loss_box_reg_aux"}
    expected |= {"loss_mask_aux"} if "mask" in detector else set()
    assert {name for name in losses_of(model) if "aux" in name} == (expected if dual else set())
    hidden = [name for name in model.state_dict() if "box_head" in name]
    assert {"regression" in name or "classification" in name for name in hidden} == {decoupled}


@each_detector
def test_auxiliary_losses_reach_the_resnet_and_the_laterals_and_nothing_top_down(detector):
    model = dsfpn_model(detector)
    # One object for each level's range of sizes.
    batch = make_batch([(0, 0, size, size) for size in (60, 150, 300, 600)])
    batch[0]["instances"].gt_classes.clamp_(max=2)
    for name, loss in losses_of(model, batch).items():
        gradients = gradients_of(model, loss)
        if "aux" not in name:
            assert not any(map(is_auxiliary, gradients))
            continue
        reached = {key.split(".")[1] for key, grad in gradients.items() if grad.any()}
        assert reached == {"bottom_up", "aux_heads", *(f"fpn_lateral{i}" for i in range(2, 6))}
        assert gradients["backbone.bottom_up.stem.conv1.weight"].any()


@each_detector
def test_classification_and_regression_share_no_layer_after_the_pooler(detector):
    model = dsfpn_model(detector)
    for name, loss in losses_of(model).items():
        layers = {part for key in gradients_of(model, loss) for part in key.split(".")}
        layers &= {"classification", "cls_score", "regression", "bbox_pred"}
        if name.startswith("loss_cls"):
            assert layers == {"classification", "cls_score"}
        elif name.startswith("loss_box_reg"):
            assert layers == {"regression", "bbox_pred"}


@pytest.mark.parametrize("on_pred_boxes", [False, True])
def test_the_auxiliary_heads_reuse_the_main_heads_samples(on_pred_boxes):
    model = dsfpn_model("mask_rcnn", ["MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES", on_pred_boxes])
    main = record_inputs(model.roi_heads.box_pooler)
    aux = record_inputs(model.roi_heads.aux_heads.box_pooler)
    losses_of(model)
    [(_, main_boxes)], [(_, aux_boxes)] = main, aux
    assert all(torch.equal(a.tensor, b.tensor) for a, b in zip(main_boxes, aux_boxes, strict=True))


@each_mask_detector
def test_each_weight_scales_its_own_losses(detector):
    model = dsfpn_model(detector)
    weighted = dsfpn_model(
        detector,
        AUX_BOX_LOSS_WEIGHT=2.0,
        BOX_LOSS_WEIGHT=3.0,
        AUX_MASK_LOSS_WEIGHT=5.0,
        MASK_LOSS_WEIGHT=7.0,
    )
    weighted.load_state_dict(model.state_dict())
    factors = {"loss_cls_aux": 2, "loss_box_reg_aux": 2, "loss_mask_aux": 5, "loss_mask": 7}
    factors |= {"loss_rpn_cls": 1, "loss_rpn_loc": 1}
    expected = {name: loss * factors.get(name, 3) for name, loss in losses_of(model).items()}
    assert_close(losses_of(weighted), expected)


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
@torch.no_grad()
def test_inference_regresses_only_the_boxes_that_pass_and_detects_the_same(share):
    model = dsfpn_model("mask_rcnn")
    heads = model.roi_heads
    calls, head_calls = record_inputs(heads), record_inputs(heads.box_head.classification)
    detections_of(model)
    _, features, proposals, _ = calls[0]
    logits, _ = heads.box_predictor(heads.box_head(*head_calls[0]))
    best = logits.softmax(1)[:, :-1].amax(1)
    threshold = heads.box_predictor.test_score_thresh = best.quantile(share).item()

    regressed = record_inputs(heads.box_head.regression)
    ours = heads._forward_box(features, proposals)
    assert len(regressed[0][0]) == (best > threshold).sum()
    stock = StandardROIHeads._forward_box(heads, features, proposals)
    for found, expected in zip(ours, stock, strict=True):
        torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor)
        torch.testing.assert_close(found.scores, expected.scores)


@each_detector
def test_inference_never_runs_the_auxiliary_heads(detector):
    model = dsfpn_model(detector)
    calls = [record_inputs(module) for module in model.roi_heads.aux_heads.modules()]
    detections_of(model)
    assert not any(calls)


@each_detector
@pytest.mark.parametrize("keeps_masks", [False, True])
def test_a_batch_without_objects_gives_every_parameter_a_finite_gradient(detector, keeps_masks):
    model, batch = dsfpn_model(detector), make_batch([])
    if not keeps_masks:
        batch[0]["instances"].remove("gt_masks")
    gradients = gradients_of(model, sum(losses_of(model, batch).values()))
    assert gradients.keys() == dict(model.named_parameters()).keys()
    assert all(grad.isfinite().all() for grad in gradients.values())


def as_polygons(objects):
    outlines = [[[x0, y0, x1, y0, x1, y1]] for x0, y0, x1, y1 in objects.gt_boxes.tensor.tolist()]
    return PolygonMasks(
        [o if full else [] for o, full in zip(outlines, objects.gt_masks.nonempty(), strict=True)]
    )


@each_mask_detector
@pytest.mark.parametrize(
    "convert",
    [
        lambda objects: objects.gt_masks,
        lambda objects: CroppedMasks.from_masks(objects.gt_masks, objects.image_size),
        as_polygons,
    ],
    ids=["bitmasks", "cropped", "polygons"],
)
def test_an_object_with_a_box_only_supervises_no_mask_head(detector, convert):
    model, batch = dsfpn_model(detector), make_batch(masked=[1])
    batch[0]["instances"].gt_masks = convert(batch[0]["instances"])
    heads = model.roi_heads, model.roi_heads.aux_heads
    calls = [record_inputs(head.mask_head) for head in heads]
    losses_of(model, batch)
    for [(_, samples)] in calls:
        assert {int(label) for image in samples for label in image.gt_classes} == {1}
        assert all(image.gt_masks.nonempty().all() for image in samples)


@each_mask_detector
def test_data_without_masks_trains_the_boxes(detector):
    model, batch = dsfpn_model(detector), make_batch()
    batch[0]["instances"].remove("gt_masks")
    losses = losses_of(model, batch)
    assert losses["loss_mask"] == losses["loss_mask_aux"] == 0
    assert losses["loss_box_reg_aux"] > 0


@each_mask_detector
def test_it_trains_in_mixed_precision(detector, device):
    model = dsfpn_model(detector).to(device)
    with torch.autocast(device.type):
        loss = sum(losses_of(model).values())
    assert all(grad.isfinite().all() for grad in gradients_of(model, loss).values())


def test_a_keypoint_r_cnn_trains():
    batch = make_batch()
    objects = batch[0]["instances"]
    centres = objects.gt_boxes.get_centers()[:, None].expand(-1, 17, -1)
    objects.gt_keypoints = Keypoints(torch.cat([centres, torch.full((2, 17, 1), 2.0)], 2))
    opts = ["MODEL.KEYPOINT_ON", True, "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS", (8,)]
    assert losses_of(dsfpn_model("faster_rcnn", opts), batch)["loss_keypoint"] > 0


@pytest.mark.parametrize("modulated", [False, True])
def test_a_deformable_resnet_trains(modulated):
    opts = ["MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False, False, False, True]]
    model = dsfpn_model("faster_rcnn", [*opts, "MODEL.RESNETS.DEFORM_MODULATED", modulated])
    gradients = gradients_of(model, sum(losses_of(model).values()))
    assert gradients["backbone.bottom_up.res5.0.conv2_offset.weight"].any()


def test_stock_components_merged_over_ours_are_refused():
    opts = ["MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone"]
    with pytest.raises(ValueError, match="would ignore it"):
        dsfpn_model("faster_rcnn", [*opts, "MODEL.ROI_HEADS.NAME", "StandardROIHeads"])
