import logging

import pytest
import torch

from densedet import get_config
from densedet.checkpoint import Description, create_model, write_checkpoint
from densedet.config import own_copy
from densedet.engine.weights import load_initial_weights
from densedet.errors import UserError
from tests.dsfpn.models import TINY, as_opts, stock_config

from .runs import tiny

COUNT = "MODEL.ROI_HEADS.NUM_CLASSES"


def random_weights(cfg):
    return {
        name: torch.rand_like(t) if t.is_floating_point() else t
        for name, t in create_model(cfg).state_dict().items()
    }


def start(cfg, path, names):
    cfg.MODEL.WEIGHTS = str(path)
    model = create_model(cfg)
    load_initial_weights(cfg, model, list(names))
    return model.state_dict()


def new_layers(weights, loaded):
    names = weights.keys() & loaded.keys()
    return {
        name.rpartition(".")[0] for name in names if not torch.equal(weights[name], loaded[name])
    }


@pytest.mark.parametrize(("names", "count"), [("abc", 0), ("xyz", 1), ("cba", 1), ("ab", 1)])
def test_fine_tuning_replaces_the_class_layer_alone_and_says_so(names, count, tmp_path, caplog):
    weights = random_weights(tiny(COUNT, 3))
    write_checkpoint(tmp_path / "a.pth", weights, Description.of(tiny(COUNT, 3), "abc", range(3)))
    with caplog.at_level(logging.INFO):
        layers = new_layers(weights, start(tiny(COUNT, len(names)), tmp_path / "a.pth", names))
    assert len(layers) == count
    assert all("class" in layer and layer in caplog.text for layer in layers)
    assert ("start anew" in caplog.text) == bool(count)


def test_dsfpn_fine_tunes_from_a_stock_detector_with_other_classes(tmp_path):
    weights = random_weights(own_copy(stock_config("mask_rcnn")))
    torch.save({"model": weights}, tmp_path / "a.pth")
    cfg = get_config("DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml", [*as_opts(TINY), COUNT, 2])
    loaded = start(cfg, tmp_path / "a.pth", "ab")
    layers = {layer.rpartition(".")[2] for layer in new_layers(weights, loaded)}
    assert layers == {"cls_score", "bbox_pred", "predictor"}
    copied = loaded["roi_heads.aux_heads.box_head.regression.fc1.weight"]
    assert torch.equal(copied, weights["roi_heads.box_head.fc1.weight"])


def test_a_backbone_alone_loads_with_its_running_moments_and_without_remarks(tmp_path, caplog):
    weights = {n: t for n, t in random_weights(tiny()).items() if ".bottom_up." in n}
    torch.save(weights, tmp_path / "a.pth")
    with caplog.at_level(logging.INFO):
        assert not new_layers(weights, start(tiny(), tmp_path / "a.pth", "a"))
    assert "anew" not in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("MODEL.RPSEG.NUM_POINTS", 16), "another shape"),
        (("MODEL.RESNETS.DEPTH", 101), "unknown to the model"),
    ],
)
def test_weights_of_another_architecture_are_refused(change, cause, tmp_path):
    torch.save({"model": random_weights(tiny(*change))}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=cause):
        start(tiny(), tmp_path / "a.pth", "a")


def test_weights_under_foreign_names_are_refused(tmp_path):
    torch.save({"conv1.weight": torch.zeros(8, 3, 7, 7)}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="missing from the file"):
        start(tiny(), tmp_path / "a.pth", "a")


def test_a_checkpoint_of_another_channel_order_is_refused(tmp_path):
    other = tiny("INPUT.FORMAT", "BGR")
    write_checkpoint(tmp_path / "a.pth", random_weights(other), Description.of(other, "a", [1]))
    with pytest.raises(UserError, match="FORMAT was 'BGR'"):
        start(tiny(), tmp_path / "a.pth", "a")
