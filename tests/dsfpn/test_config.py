import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

import dsfpn

from .models import CONFIGS, DETECTORS, ZOO, dsfpn_config, dsfpn_model, stock_config

PAPERS = sorted(path.name for path in CONFIGS.glob("*_DSFPN_*.yaml"))


def packaged(name):
    cfg = get_cfg()
    dsfpn.add_dsfpn_config(cfg)
    cfg.merge_from_file(str(CONFIGS / name))
    return cfg


@pytest.mark.parametrize("name", [*PAPERS, "mask_rcnn_quick.yaml"])
def test_every_config_builds_the_model_that_its_name_says(name):
    cfg = packaged(name)
    cfg.MODEL.DEVICE = "meta"
    with torch.device("meta"):
        heads = build_model(cfg).roi_heads
    assert isinstance(heads, dsfpn.DSFPNCascadeROIHeads) == ("cascade" in name)
    assert heads.mask_on == ("mask" in name)
    assert (heads.aux_heads is None) == ("dc_only" in name)
    decoupled = any(isinstance(module, dsfpn.DecoupledBoxHead) for module in heads.modules())
    assert decoupled == ("ds_only" not in name)


@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_configs_follow_section_4_1(name):
    cfg = packaged(name)
    solver, resnet = cfg.SOLVER, cfg.MODEL.RESNETS
    images_per_gpu = 1 if "X_101" in name or "cascade_mask" in name else 2
    assert solver.IMS_PER_BATCH / 8 == solver.BASE_LR / 0.01 == images_per_gpu
    epochs = solver.MAX_ITER * solver.IMS_PER_BATCH / 118_287
    assert round(epochs) == (24 if "2x" in name else 12)
    assert [9 * step / solver.MAX_ITER for step in solver.STEPS] == [6, 8]
    family = "R" if resnet.NUM_GROUPS == 1 else "X"
    groups = "" if family == "R" else f"_{resnet.NUM_GROUPS}x{resnet.WIDTH_PER_GROUP}d"
    assert f"_{family}_{resnet.DEPTH}{groups}_DSFPN" in name
    assert cfg.INPUT.MIN_SIZE_TRAIN == (800,)
    assert not solver.AMP.ENABLED
    assert not solver.AMP.AUTO


@pytest.mark.parametrize("detector", DETECTORS)
def test_enable_makes_the_papers_model_from_the_model_zoos(detector):
    name, has_masks = DETECTORS[detector]
    cfg = get_cfg()
    cfg.merge_from_file(str(ZOO / name))
    cfg.MODEL.MASK_ON = has_masks
    cfg.freeze()
    dsfpn.enable(cfg)
    dsfpn.enable(cfg)
    assert cfg.is_frozen()
    assert packaged(f"{detector}_R_50_DSFPN_1x.yaml").MODEL == cfg.MODEL


@pytest.mark.parametrize("name", ["faster_rcnn_R_50_C4_1x.yaml", "retinanet_R_50_FPN_1x.yaml"])
def test_enable_refuses_other_detectors_and_leaves_their_config_alone(name):
    cfg = get_cfg()
    cfg.merge_from_file(str(ZOO / "COCO-Detection" / name))
    before = cfg.clone()
    with pytest.raises(ValueError, match="FPN R-CNN"):
        dsfpn.enable(cfg)
    assert cfg == before


def test_adding_the_keys_claims_nothing_and_keeps_their_values():
    cfg = stock_config("mask_rcnn")
    dsfpn.add_dsfpn_config(cfg)
    assert not cfg.MODEL.DSFPN.DUAL_SUPERVISION
    cfg.MODEL.DSFPN.AUX_STAGE = 1
    dsfpn.add_dsfpn_config(cfg)
    assert cfg.MODEL.DSFPN.AUX_STAGE == 1


@pytest.mark.parametrize(
    ("detector", "key", "value"),
    [
        ("mask_rcnn", "MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone"),
        ("mask_rcnn", "MODEL.ROI_HEADS.NAME", "StandardROIHeads"),
        ("mask_rcnn", "MODEL.ROI_HEADS.IN_FEATURES", ["p4", "p5", "p6"]),
        ("mask_rcnn", "MODEL.META_ARCHITECTURE", "ProposalNetwork"),
        ("mask_rcnn", "MODEL.DSFPN.AUX_STAGE", 1),
        ("faster_rcnn", "MODEL.DSFPN.AUX_BOX_LOSS_WEIGHT", 0.0),
        ("cascade_rcnn", "MODEL.ROI_HEADS.NAME", "CascadeROIHeads"),
        ("cascade_rcnn", "MODEL.DSFPN.AUX_STAGE", 3),
        ("cascade_rcnn", "MODEL.DSFPN.CASCADE.MASK_STAGE", 3),
        ("cascade_rcnn", "MODEL.DSFPN.CASCADE.STAGE_LOSS_WEIGHTS", (1.0, 1.0)),
    ],
)
def test_a_key_that_defeats_the_method_is_refused_by_name(detector, key, value):
    with pytest.raises(ValueError, match=key):
        dsfpn_model(detector, [key, value])


def test_a_switch_on_an_entirely_stock_model_fails_the_check():
    cfg = dsfpn_config("mask_rcnn")
    cfg.MODEL.BACKBONE.NAME, cfg.MODEL.ROI_HEADS.NAME = (
        "build_resnet_fpn_backbone",
        "StandardROIHeads",
    )
    with pytest.raises(ValueError, match="would ignore it"):
        dsfpn.check_config(cfg)
