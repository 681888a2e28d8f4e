import pickle
import subprocess
import sys

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model

from dsfpn import is_auxiliary, strip_auxiliary_heads

from .models import DETECTORS, assert_close, detections_of, dsfpn_config, dsfpn_model, stock_config


def load_as_zoo_file(model, source, folder):
    weights = {name: tensor.numpy() for name, tensor in source.state_dict().items()}
    path = folder / "model_final.pkl"
    path.write_bytes(pickle.dumps({"model": weights, "__author__": "Detectron2 Model Zoo"}))
    DetectionCheckpointer(model).load(str(path))


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("decoupled", [False, True])
def test_a_stock_checkpoint_gives_the_stock_detections(detector, decoupled, tmp_path):
    stock, ours = (
        build_model(stock_config(detector)),
        dsfpn_model(detector, DECOUPLED_HEAD=decoupled),
    )
    load_as_zoo_file(ours, stock, tmp_path)
    assert_close(detections_of(ours), detections_of(stock))
    ours.load_state_dict(stock.state_dict(), strict=True)


@pytest.mark.parametrize(
    ("detector", "stage"), [("mask_rcnn", 0), ("cascade_mask_rcnn", 0), ("cascade_mask_rcnn", 2)]
)
def test_the_auxiliary_heads_start_as_copies_of_a_stock_checkpoints(detector, stage, tmp_path):
    stock, ours = build_model(stock_config(detector)), dsfpn_model(detector, AUX_STAGE=stage)
    load_as_zoo_file(ours, stock, tmp_path)
    aux, main = ours.roi_heads.aux_heads, stock.roi_heads
    head, predictor = main.box_head, main.box_predictor
    if "cascade" in detector:
        head, predictor = head[stage], predictor[stage]
    for copy, original in [
        (aux.box_head.classification, head),
        (aux.box_head.regression, head),
        (aux.box_predictor, predictor),
        (aux.mask_head, main.mask_head),
    ]:
        torch.testing.assert_close(copy.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_trained_auxiliary_heads_are_loaded_as_they_are():
    source, model = dsfpn_model("cascade_mask_rcnn"), dsfpn_model("cascade_mask_rcnn")
    model.load_state_dict(source.state_dict())
    torch.testing.assert_close(model.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "opts", [["MODEL.ROI_HEADS.NUM_CLASSES", 5], ["MODEL.ROI_BOX_HEAD.FC_DIM", 24]]
)
def test_layers_of_another_shape_are_skipped_and_the_rest_is_copied(opts, tmp_path):
    stock, ours = build_model(stock_config("mask_rcnn", opts)), dsfpn_model("mask_rcnn")
    classifier = ours.roi_heads.aux_heads.box_predictor.cls_score.weight.clone()
    load_as_zoo_file(ours, stock, tmp_path)
    aux = ours.roi_heads.aux_heads
    assert torch.equal(aux.box_predictor.cls_score.weight, classifier)
    assert torch.equal(aux.mask_head.deconv.weight, stock.roi_heads.mask_head.deconv.weight)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("decoupled", [False, True])
def test_stripping_keeps_the_detections(detector, decoupled):
    cfg = dsfpn_config(detector, DECOUPLED_HEAD=decoupled)
    cfg.freeze()
    model = build_model(cfg)
    stripped_cfg, weights = strip_auxiliary_heads(cfg, model.state_dict())
    stripped = build_model(stripped_cfg)
    stripped.load_state_dict(weights, strict=True)

    assert cfg.MODEL.DSFPN.DUAL_SUPERVISION
    removed = model.state_dict().keys() - weights.keys()
    assert len(removed) == len(model.roi_heads.aux_heads.state_dict())
    assert all(map(is_auxiliary, removed))
    assert_close(detections_of(stripped), detections_of(model))


PLAIN_DETECTRON2 = """
import sys, torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
cfg = get_cfg()
cfg.merge_from_file("config.yaml")
build_model(cfg).load_state_dict(torch.load("model.pth"), strict=True)
assert "dsfpn" not in sys.modules
"""


def test_without_decoupling_the_stripped_model_needs_none_of_our_code(tmp_path):
    cfg = dsfpn_config("cascade_mask_rcnn", DECOUPLED_HEAD=False)
    cfg, weights = strip_auxiliary_heads(cfg, build_model(cfg).state_dict())
    (tmp_path / "config.yaml").write_text(cfg.dump())
    torch.save(weights, tmp_path / "model.pth")
    subprocess.run([sys.executable, "-c", PLAIN_DETECTRON2], cwd=tmp_path, check=True)
