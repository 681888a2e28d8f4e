import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

import dsfpn
from dense_reppoints.released import released_name
from densedet import get_config
from densedet.checkpoint import Description, read_checkpoint, read_description, write_checkpoint
from densedet.cli import main
from tests.dense_reppoints.test_released import seeded_weights

COCO = MetadataCatalog.get("coco_2017_val").thing_classes
PLAIN_DETECTRON2 = """
import sys, numpy, torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
cfg = get_cfg()
cfg.merge_from_file(sys.argv[1] + "/out.yaml")
cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = sys.argv[1] + "/out.pth", "cpu"
found = DefaultPredictor(cfg)(numpy.load(sys.argv[1] + "/image.npy"))["instances"]
assert "dsfpn" not in sys.modules
torch.save(found.scores, sys.argv[1] + "/scores.pt")
"""


def convert(folder, *more):
    return main(["convert", str(folder / "in.pth"), "--output", str(folder / "out.pth"), *more])


@pytest.fixture(scope="module")
def released(parity_dir):
    return seeded_weights(parity_dir)


def save_as_mmdetection(folder, weights, classes):
    content = {"meta": {"CLASSES": tuple(classes)}, "state_dict": weights, "optimizer": {}}
    torch.save(content, folder / "in.pth", _use_new_zipfile_serialization=False)


def test_an_authors_checkpoint_becomes_one_of_ours_with_cocos_classes(released, tmp_path):
    save_as_mmdetection(tmp_path, released, [name.replace(" ", "_") for name in COCO])
    assert convert(tmp_path) == 0
    description = read_description(tmp_path / "out.pth")
    assert (description.class_names[9], description.category_ids[-1]) == ("traffic light", 90)
    predictor = DefaultPredictor(get_config(tmp_path / "out.pth"))
    assert predictor.metadata.thing_classes == COCO
    assert predictor.model.authors_geometry
    state = predictor.model.state_dict()
    for name, tensor in released.items():
        if ours := released_name(name):
            assert torch.equal(state[ours].cpu().flatten(), tensor.flatten()), name


def test_other_classes_keep_their_names(released, tmp_path):
    two = {name: t[:2] if "cls_out" in name else t for name, t in released.items()}
    save_as_mmdetection(tmp_path, two, ["left_door", "roof"])
    assert convert(tmp_path) == 0
    assert read_description(tmp_path / "out.pth").class_names == ["left_door", "roof"]


def test_missing_and_unexpected_tensors_are_named(released, tmp_path, capsys):
    weights = {name.replace("mask_fuse_conv.bias", "extra"): t for name, t in released.items()}
    save_as_mmdetection(tmp_path, weights, COCO)
    assert convert(tmp_path) == 2
    message = capsys.readouterr().err
    assert "1 missing (head.attributes.fuse.bias); 1 unexpected (bbox_head.extra)" in message
    assert not (tmp_path / "out.pth").exists()


def save_dsfpn(folder, decoupled):
    options = ["MODEL.DSFPN.DECOUPLED_HEAD", decoupled, "MODEL.ROI_HEADS.NUM_CLASSES", 2]
    cfg = get_config("DSFPN/mask_rcnn_quick.yaml", [*options, "MODEL.DEVICE", "cpu"])
    description = Description.of(cfg, ["cat", "dog"], [3, 7], score_threshold=0.4)
    write_checkpoint(folder / "in.pth", build_model(cfg).state_dict(), description)


def scores(checkpoint, image):
    cfg = get_config(checkpoint, ["MODEL.DEVICE", "cpu"])
    return DefaultPredictor(cfg)(image)["instances"].scores


@pytest.mark.parametrize("decoupled", [True, False])
def test_dsfpn_loses_its_auxiliary_heads_and_nothing_else(decoupled, tmp_path):
    save_dsfpn(tmp_path, decoupled)
    assert convert(tmp_path) == 0
    assert not any(map(dsfpn.is_auxiliary, read_checkpoint(tmp_path / "out.pth")["model"]))
    description = read_description(tmp_path / "out.pth")
    assert (description.category_ids, description.score_threshold) == ([3, 7], 0.4)

    image = np.random.default_rng(0).integers(255, size=(64, 96, 3), dtype=np.uint8)
    expected = scores(tmp_path / "in.pth", image)
    assert len(expected) > 0
    torch.testing.assert_close(scores(tmp_path / "out.pth", image), expected, rtol=0, atol=1e-3)
    if not decoupled:
        np.save(tmp_path / "image.npy", image)
        subprocess.run([sys.executable, "-c", PLAIN_DETECTRON2, tmp_path], check=True)
        torch.testing.assert_close(torch.load(tmp_path / "scores.pt"), expected, rtol=0, atol=1e-3)


def test_no_file_is_overwritten(tmp_path, capsys):
    save_dsfpn(tmp_path, True)
    (tmp_path / "out.yaml").write_text("mine")
    assert convert(tmp_path) == 2
    assert "out.yaml exists" in capsys.readouterr().err
    assert (tmp_path / "out.yaml").read_text() == "mine"
