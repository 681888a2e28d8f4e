import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import COCOEvaluator
from detectron2.layers import DeformConv
from detectron2.modeling import build_model
from detectron2.structures import BoxMode, PolygonMasks
from detectron2.utils.visualizer import Visualizer
from PIL import Image

from dense_reppoints.modeling.targets import Targets
from densedet_common.layers import PortableDeformConv

from .helpers import CONFIGS, config, lively_model, scene, tiny_config

VARIANTS = [
    {},
    {"NUM_POINTS": 9},
    {"NUM_POINTS": 52, "ORGANIZED": True},
    {"NUM_POINTS": 730},
    {"FORM": "contour", "POINTS_PER_GROUP": 0},
    {"FORM": "foreground", "HEAD": "base"},
    {"FORM": "grid"},
    {"FORM": "box"},
    {"ATTRIBUTES__NAME": "per_level", "REFINED_ASSIGNER": "atss", "LOSS__BOX": "giou"},
    {"name": "rpseg_quick.yaml"},
    {"name": "rpseg_quick.yaml", "FORM": "contour"},
    {"name": "rpseg_quick.yaml", "FORM": "box", "HEAD": "efficient"},
]


@pytest.mark.parametrize("keys", VARIANTS, ids=str)
def test_every_parameter_gets_a_finite_gradient_with_or_without_objects(keys, device):
    model = build_model(tiny_config(**keys)).to(device)
    thin = scene((64, 64), [(5, 5, 6, 60), (30, 30, 32, 32)])
    for batch in ([scene(), scene(boxes=[]), thin], [scene(boxes=[])]):
        model.zero_grad()
        loss = sum(model(batch).values())
        loss.backward()
        assert loss.isfinite()
        for name, parameter in model.named_parameters():
            assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("keys", VARIANTS, ids=str)
@torch.no_grad()
def test_detections_are_at_the_original_size(keys, device):
    model = lively_model(tiny_config(**keys)).to(device).eval()
    model.selector.max_detections = 7
    inputs = [{"image": scene()["image"], "height": 150, "width": 200}]
    found, form = model(inputs)[0]["instances"], model.form
    assert len(found) == 7
    assert found.pred_points.shape == (7, model.head.form.num_points, 2)
    corners = torch.cat([found.pred_points.amin(1), found.pred_points.amax(1)], 1)
    torch.testing.assert_close(found.pred_boxes.tensor, corners)
    assert corners.min() >= 0
    assert corners[:, 2].max() <= 200
    assert corners[:, 3].max() <= 150
    assert found.has("pred_point_scores") == bool(form and form.has_attributes)
    assert found.has("pred_masks") == bool(form)
    assert form is None or found.pred_masks.shape == (7, 150, 200)

    model.selector.score_threshold = 1.0
    assert len(model(inputs)[0]["instances"]) == 0


@torch.no_grad()
def test_an_images_detections_do_not_depend_on_its_batch():
    model = lively_model(tiny_config()).eval()
    model.selector.max_candidates = 5
    first, second = scene(), scene()
    alone = model.inference([second], do_postprocess=False)[0]
    together = model.inference([first, second], do_postprocess=False)[1]
    assert len(alone) > 0
    torch.testing.assert_close(together.scores, alone.scores)
    torch.testing.assert_close(together.pred_points, alone.pred_points, rtol=0, atol=1e-2)


def test_an_object_without_a_mask_supervises_its_box_alone():
    model, image = build_model(tiny_config()), scene()
    full = model([image])
    image["instances"].gt_masks.tensor[:] = False
    boxes_only = model([image])
    for name, loss in boxes_only.items():
        assert loss == (0 if "points" in name or "attribute" in name else full[name]), name


def test_polygons_and_bitmasks_give_the_same_targets():
    form, instances = build_model(tiny_config()).form, scene(boxes=[(10, 20, 50, 60)])["instances"]
    points = torch.tensor([[[12.0, 22], [45, 22], [45, 55], [5, 55], [-9, 500], [49.9, 59.9]]])
    drawn = []
    outline = [10, 20, 30, 20, 30, 40, 50, 40, 50, 60, 10, 60]
    for masks in (instances.gt_masks, PolygonMasks([[outline]])):
        instances.gt_masks = masks
        torch.manual_seed(0)
        targets = Targets([instances], form, [0.0], torch.device("cpu"))
        assert targets.on_mask(torch.tensor([0]), points).tolist() == [[1, 0, 1, 0, 0, 1]]
        drawn.append(targets.points)
    torch.testing.assert_close(*drawn)


def test_coordinates_and_losses_stay_in_float32_under_autocast(device):
    model = build_model(tiny_config("rpseg_quick.yaml")).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        dense = model.dense_outputs([scene()])
        sets = model.head.point_sets(dense, torch.arange(5, device=device))
        losses = model([scene()])
    sum(losses.values()).backward()
    assert dense.pyramid[0].dtype == torch.bfloat16 or device.type == "cuda"
    assert {t.dtype for t in (sets.initial, sets.refined, *losses.values())} == {torch.float32}


@pytest.mark.parametrize("name", sorted(p.name for p in CONFIGS.iterdir()))
def test_every_config_builds(name):
    with torch.device("meta"):
        model = build_model(config(name, {"MODEL.DEVICE": "meta"}))
    assert (model.form is None) == ("_box_" in name)


def test_a_deformable_backbone_trains_on_the_cpu():
    cfg = tiny_config("rpseg_boundary_X_101_DCN_FPN_1x.yaml")
    cfg.MODEL.RESNETS.merge_from_list(["DEPTH", 50, "NUM_GROUPS", 4])
    model = build_model(cfg)
    assert not any(isinstance(module, DeformConv) for module in model.modules())
    sum(model([scene()]).values()).backward()
    block = model.backbone.bottom_up.res4[0]
    assert isinstance(block.conv2, PortableDeformConv)
    assert block.conv2.weight.grad.any()
    assert block.conv2_offset.weight.grad.any()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"HEAD": "fast"}, "HEAD is 'fast'; use one of efficient, base"),
        ({"FORM": "edge"}, "no form 'edge'"),
        ({"NUM_GROUPS": 26}, "26 groups of a set of 25"),
        ({"IN_FEATURES": ["p3", "p5", "p4"]}, "finest first"),
    ],
)
def test_a_bad_key_is_named(keys, message):
    with pytest.raises(ValueError, match=message):
        build_model(tiny_config(**keys))


def test_stock_detectron2_trains_evaluates_predicts_and_draws(tmp_path):
    image = np.random.default_rng(0).integers(255, size=(64, 96, 3), dtype=np.uint8)
    Image.fromarray(image).save(tmp_path / "a.png")
    triangle = {"bbox": [10, 10, 50, 40], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 1}
    triangle["segmentation"] = [[10, 10, 60, 10, 10, 50]]
    record = {"file_name": str(tmp_path / "a.png"), "image_id": 1, "height": 64, "width": 96}
    DatasetCatalog.register("rpseg_stock", lambda: [record | {"annotations": [triangle]}])
    MetadataCatalog.get("rpseg_stock").thing_classes = ["a", "b", "c"]
    cfg = tiny_config()
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("rpseg_stock",), ()
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (64,), 64
    cfg.SOLVER.merge_from_list(["MAX_ITER", 2, "IMS_PER_BATCH", 1, "STEPS", (1,)])
    cfg.DATALOADER.NUM_WORKERS, cfg.OUTPUT_DIR = 0, str(tmp_path)
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST, cfg.MODEL.RPSEG.ATTRIBUTES.RESCORE = 0.0, False
    DefaultTrainer(cfg).train()

    cfg.DATASETS.TEST, cfg.MODEL.WEIGHTS = ("rpseg_stock",), str(tmp_path / "model_final.pth")
    predictor = DefaultPredictor(cfg)
    evaluator = COCOEvaluator("rpseg_stock", output_dir=str(tmp_path))
    assert set(DefaultTrainer.test(cfg, predictor.model, evaluator)) == {"bbox", "segm"}
    instances = predictor(image)["instances"][:3]
    drawn = Visualizer(image, predictor.metadata).draw_instance_predictions(instances)
    assert (drawn.get_image() != image).any()
