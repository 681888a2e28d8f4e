import numpy as np
import pytest
import torch
from detectron2.modeling import GeneralizedRCNNWithTTA
from detectron2.structures import Boxes, Instances

from densedet.inference import Detector, detector, families
from densedet.inference.merging import merge_views
from densedet.inference.views import View, ViewMaker

from .models import RCNNS, photo, rectangles, tiny_model


def detect(cfg, model, *images, **options):
    stream = Detector(cfg, model, **options).stream(images, lambda image: (None, image))
    return [found for _, found in stream]


def stock_input(pixels, image):
    return {"image": pixels, "height": image.shape[0], "width": image.shape[1]}


def assert_same(ours, stock):
    assert len(ours) > 0
    assert torch.equal(ours.pred_classes, stock.pred_classes)
    torch.testing.assert_close(ours.scores, stock.scores, rtol=0, atol=1e-5)
    torch.testing.assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor, rtol=0, atol=1e-2)
    assert ours.has("pred_masks") == stock.has("pred_masks")
    if ours.has("pred_masks"):
        masks = stock.pred_masks
        masks = masks if isinstance(masks, torch.Tensor) else masks.to_dense()
        assert masks.any()
        assert (ours.pred_masks.to_dense() != masks).sum() <= 1e-3 * masks.sum()


@pytest.mark.parametrize("kind", ["rpseg", "mask_rcnn", "cascade_rcnn"])
def test_detections_are_those_of_the_models_own_postprocessing(kind, monkeypatch):
    monkeypatch.setattr(families, "_PIXELS_AT_ONCE", 3000)
    (cfg, model), image = tiny_model(kind), photo()
    (view,) = ViewMaker(cfg, augment=False)(image)
    with torch.no_grad():
        stock = model([stock_input(view.pixels, image)])[0]["instances"]
    assert_same(*detect(cfg, model, image), stock)


@pytest.mark.parametrize("kind", ["rpseg", "mask_rcnn"])
def test_an_images_result_does_not_depend_on_its_batch(kind):
    cfg, model = tiny_model(kind)
    images = [photo(90, 120), photo(150, 70, seed=1), photo(90, 110, seed=2), photo(40, 200, 3)]
    together = detect(cfg, model, *images, batch_size=4)
    for image, found in zip(images, together, strict=True):
        assert_same(found, *detect(cfg, model, image))


@pytest.mark.parametrize("kind", ["rpseg", "mask_rcnn"])
@pytest.mark.parametrize("augment", [False, True])
def test_an_image_may_have_no_detections(kind, augment):
    cfg, model = tiny_model(kind, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0)
    (found,) = detect(cfg, model, photo(), augment=augment)
    assert found.pred_masks.to_dense().shape == (0, 90, 120)


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (900, 1)])
def test_images_of_any_shape_are_taken(size):
    (found,) = detect(*tiny_model("rpseg"), photo(*size))
    assert found.image_size == size


def test_a_model_in_training_stays_in_training():
    cfg, model = tiny_model("rpseg")
    detect(cfg, model.train(), photo())
    assert model.training


@pytest.mark.parametrize("kind", ["rpseg", "mask_rcnn"])
def test_half_precision_runs_the_network_alone_in_half(kind, monkeypatch):
    monkeypatch.setattr(detector, "half_dtype", lambda _: torch.bfloat16)
    (cfg, model), seen = tiny_model(kind), []
    model.backbone.register_forward_hook(lambda _, __, maps: seen.append(maps["p3"].dtype))
    (found,) = detect(cfg, model, photo(), half=True)
    assert seen == [torch.bfloat16]
    assert found.scores.dtype == torch.float32
    assert found.pred_masks.area().any()


def test_a_stream_reads_only_a_few_images_ahead():
    read = []
    stream = Detector(*tiny_model("rpseg"), batch_size=2).stream(
        range(1000), lambda index: (read.append(index), photo())
    )
    next(stream)
    assert len(read) <= 5


@pytest.mark.parametrize("kind", RCNNS)
def test_an_rcnns_multi_scale_testing_is_detectron2s(kind):
    (cfg, model), image = tiny_model(kind, "INPUT.FORMAT", "BGR"), photo()
    with torch.no_grad():
        pixels = torch.from_numpy(image).permute(2, 0, 1)
        stock = GeneralizedRCNNWithTTA(cfg, model, batch_size=1)([stock_input(pixels, image)])
    assert_same(*detect(cfg, model, image, augment=True), stock[0]["instances"])


@pytest.mark.parametrize("form", ["boundary", "box"])
def test_with_flips_rpseg_finds_the_mirror_image_in_a_mirrored_photo(form):
    (cfg, model), image = tiny_model("rpseg", "MODEL.RPSEG.FORM", form), photo(96, 192)
    found, mirrored = detect(cfg, model, image, image[:, ::-1].copy(), augment=True)
    assert len(found) == cfg.TEST.DETECTIONS_PER_IMAGE
    torch.testing.assert_close(found.pred_points[..., 0], 192 - mirrored.pred_points[..., 0])
    if form != "box":
        assert found.pred_masks.area().any()
        assert torch.equal(found.pred_masks.to_dense(), mirrored.pred_masks.to_dense().flip(2))


class BoxesAsMasks(families.Family):
    """Each view's pixels are the box and the score of the one object that it sees."""

    has_masks = True

    def run(self, views):
        box, score = views[0].pixels[None].split(4, dim=1)
        fields = {"scores": score[0], "pred_classes": torch.tensor([0])}
        return [Instances(views[0].image_size, pred_boxes=Boxes(box), **fields)]

    def windows(self, detections):
        (mask,) = rectangles(detections.image_size, detections.pred_boxes.tensor[0].int())
        yield mask, (0, 0)


def test_two_views_outvote_the_most_confident_one():
    views = [
        View(torch.tensor([2, 2, 24, 20, 0.9]), (30, 30)),
        View(torch.tensor([2, 2, 20, 20, 0.6]), (30, 30)),
        View(torch.tensor([10, 2, 28, 20, 0.6]), (30, 30), flipped=True),
    ]
    merged = merge_views(BoxesAsMasks(None), views, nms_threshold=0.5, limit=10, min_score=0)
    assert np.array_equal(merged.pred_masks.to_dense(), rectangles((30, 30), (2, 2, 20, 20)))
    assert merged.scores.tolist() == pytest.approx([0.7])
    assert merged.pred_boxes.tensor[0].tolist() == pytest.approx([2, 2, 20 + 4 * 0.9 / 2.1, 20])


@pytest.mark.parametrize(("limit", "side"), [(128, 1), (64, 2)])
def test_detectron2s_default_scales_follow_the_models_own_size(limit, side):
    stock = tuple(range(400, 1201, 100))
    cfg, _ = tiny_model("faster_rcnn", "TEST.AUG.MIN_SIZES", stock, "INPUT.MAX_SIZE_TEST", limit)
    views = ViewMaker(cfg, augment=True)(photo())
    assert [view.pixels.shape[side] for view in views[::2]] == list(range(32, 97, 8))


def test_a_model_trained_without_flips_is_tested_without_them():
    cfg, _ = tiny_model("faster_rcnn", "INPUT.RANDOM_FLIP", "none")
    assert [view.flipped for view in ViewMaker(cfg, augment=True)(photo())] == [False, False]
