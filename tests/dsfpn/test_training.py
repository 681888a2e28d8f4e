import json

import pytest
import torch
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor, DefaultTrainer

import densedet
from densedet.data.synthetic import CLASS_NAMES, write_shapes
from densedet.errors import UserError

from .models import DETECTORS, TINY, as_opts, dsfpn_config

SIZE = 96
SMALL_RUN = {
    "INPUT.MIN_SIZE_TRAIN": (SIZE,),
    "INPUT.MIN_SIZE_TEST": SIZE,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.BASE_LR": 0.002,
    "DATALOADER.NUM_WORKERS": 0,
    "SEED": 0,
}
# Random features need room, and a norm, to tell four images apart in a few hundred steps.
MEMORISING = {
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.FPN.OUT_CHANNELS": 24,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 24,
    "MODEL.ANCHOR_GENERATOR.SIZES": [[20], [32], [48], [64], [96]],
    "INPUT.RANDOM_FLIP": "none",
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.MAX_ITER": 150,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
}


def trainer_config(detector, values):
    values = {**TINY, **SMALL_RUN, "SOLVER.OPTIMIZER": "ADAMW", "TEST.EVAL_PERIOD": 0, **values}
    del values["MODEL.ROI_HEADS.NUM_CLASSES"]
    return densedet.get_config(f"DSFPN/{detector}_R_50_DSFPN_1x.yaml", as_opts(values))


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]


@pytest.fixture
def four_images(tmp_path):
    return write_shapes(tmp_path / "data", 4, 0, SIZE, max_objects=2) / "train"


@pytest.mark.slow
@pytest.mark.parametrize("detector", DETECTORS)
def test_it_memorises_four_images(detector, four_images, tmp_path):
    cfg = trainer_config(detector, MEMORISING)
    results = densedet.train(cfg, four_images, four_images, output_dir=tmp_path / "run")
    for task in ["bbox", "segm"] if "mask" in detector else ["bbox"]:
        assert results[task]["AP50"] >= 90


@pytest.mark.parametrize("detector", ["mask_rcnn", "cascade_mask_rcnn"])
def test_it_trains_on_images_without_objects_and_objects_without_masks(
    detector, four_images, tmp_path
):
    path = four_images / "_annotations.coco.json"
    labels = json.loads(path.read_text())
    empty, box_only, *_ = (image["id"] for image in labels["images"])
    labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] != empty]
    for annotation in labels["annotations"]:
        if annotation["image_id"] == box_only:
            del annotation["segmentation"]
    path.write_text(json.dumps(labels))
    values = {"SOLVER.IMS_PER_BATCH": 1, "SOLVER.MAX_ITER": 4}
    cfg = trainer_config(detector, values | {"DATALOADER.FILTER_EMPTY_ANNOTATIONS": False})

    densedet.train(cfg, four_images, four_images, output_dir=tmp_path / "run")
    weights = torch.load(tmp_path / "run" / "model_final.pth")["model"]
    assert all(tensor.isfinite().all() for tensor in weights.values())
    assert any(row.get("loss_cls_aux", 0) > 0 for row in read_metrics(tmp_path / "run"))


def test_the_trainer_refuses_dual_supervision_on_a_stock_model(four_images, tmp_path):
    stock = {
        "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
        "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
        "SOLVER.MAX_ITER": 1,
    }
    with pytest.raises(UserError, match="DUAL_SUPERVISION"):
        densedet.train(trainer_config("mask_rcnn", stock), four_images, output_dir=tmp_path / "run")


def test_enable_is_all_that_the_stock_trainer_and_predictor_need(four_images, tmp_path):
    name = str(four_images)
    register_coco_instances(name, {}, four_images / "_annotations.coco.json", four_images)
    values = {
        "DATASETS.TRAIN": (name,),
        "DATASETS.TEST": (),
        "MODEL.ROI_HEADS.NUM_CLASSES": len(CLASS_NAMES),
        "INPUT.MASK_FORMAT": "bitmask",
        "SOLVER.MAX_ITER": 2,
        "SOLVER.STEPS": (),
        "SOLVER.WARMUP_ITERS": 0,
        "OUTPUT_DIR": str(tmp_path),
    }
    cfg = dsfpn_config("mask_rcnn", as_opts(SMALL_RUN | values))
    DefaultTrainer(cfg).train()
    assert read_metrics(tmp_path)[-1]["loss_mask_aux"] > 0

    cfg.MODEL.WEIGHTS = str(tmp_path / "model_final.pth")
    image = torch.randint(256, (50, 70, 3), dtype=torch.uint8).numpy()
    assert DefaultPredictor(cfg)(image)["instances"].pred_masks.shape == (8, 50, 70)
