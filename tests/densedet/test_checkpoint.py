import errno
import os
import pickle
from urllib.error import URLError

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.file_io import PathManager

from densedet import get_config
from densedet.checkpoint import (
    Description,
    atomic_write,
    create_model,
    load_model,
    load_weights,
    read_checkpoint,
    read_description,
    write_checkpoint,
)
from densedet.errors import UserError
from tests.dsfpn.models import TINY, as_opts

from .engine.runs import same_weights, tiny

# Format 1, spelled out: files like this exist, and must always load.
FORMAT_1 = {
    "format_version": 1,
    "config": {"MODEL": {"META_ARCHITECTURE": "RPSeg"}, "INPUT": {"MIN_SIZE_TRAIN": [64]}},
    "class_names": ["cat", "dog"],
    "category_ids": [3, "d"],
    "score_threshold": 0.25,
    "trained_on": "0123456789abcdef",
}


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def saved(cfg, path):
    model = create_model(cfg)
    write_checkpoint(path, model.state_dict(), Description.of(cfg, "abc", range(3)))
    return model


def test_format_1_is_read(tmp_path):
    torch.save({"model": {}, "densedet": FORMAT_1}, tmp_path / "a.pth")
    description = read_description(tmp_path / "a.pth")
    assert (description.class_names, description.score_threshold) == (["cat", "dog"], 0.25)
    assert get_config(tmp_path / "a.pth").INPUT.MIN_SIZE_TRAIN == (64,)


def test_format_1_is_written_in_plain_values(tmp_path):
    names, ids = np.array(["cat", "dog"]), [np.int64(3), "d"]
    description = Description.of(tiny(), names, ids, np.float32(0.25), "0123456789abcdef")
    write_checkpoint(tmp_path / "a.pth", {"w": torch.ones(1)}, description, iteration=4)
    content = torch.load(tmp_path / "a.pth", weights_only=True)
    assert content.keys() == {"model", "densedet", "iteration"}
    assert content["densedet"]["config"]["INPUT"]["MIN_SIZE_TRAIN"] == [64]
    assert content["densedet"] | {"config": FORMAT_1["config"]} == FORMAT_1


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (FORMAT_1 | {"format_version": 2}, "Upgrade"),
        ({"format_version": 1}, "damaged"),
        (3, "damaged"),
    ],
)
def test_a_later_or_damaged_description_is_refused(header, message, tmp_path):
    torch.save({"model": {}, "densedet": header}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=message):
        read_description(tmp_path / "a.pth")


def test_detectron2s_checkpointer_loads_ours(tmp_path):
    original, other = saved(tiny(), tmp_path / "a.pth"), create_model(tiny())
    DetectionCheckpointer(other).load(str(tmp_path / "a.pth"))
    assert same_weights(original.state_dict(), other.state_dict())


@pytest.mark.parametrize("name", ["a.pth", "a.pkl"])
def test_a_file_that_would_run_code_is_refused(name, tmp_path):
    content = {"model": {}, "__author__": MakesFolder(tmp_path / "ran")}
    with open(tmp_path / name, "wb") as file:
        (torch.save if name == "a.pth" else pickle.dump)(content, file)
    with pytest.raises(UserError, match="safely"):
        read_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_weights_that_cannot_be_downloaded_name_the_key_for_a_local_file(monkeypatch):
    def offline(_):
        raise URLError("offline")

    monkeypatch.setattr(PathManager, "get_local_path", offline)
    with pytest.raises(UserError, match=r"offline.*MODEL\.WEIGHTS"):
        read_checkpoint("detectron2://ImageNetPretrained/MSRA/R-50.pkl")


@pytest.mark.parametrize("length", [0, 30, 500])
def test_a_cut_off_file_is_named(length, tmp_path):
    torch.save({"model": {"w": torch.ones(999)}}, tmp_path / "a.pth")
    os.truncate(tmp_path / "a.pth", length)
    with pytest.raises(UserError, match=r"a\.pth.*damaged"):
        read_description(tmp_path / "a.pth")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_model_zoo_pickle_loads_as_arrays(protocol, tmp_path):
    weights = create_model(tiny()).state_dict()
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    arrays["pixel_mean"] = np.zeros((3, 1, 1))
    content = pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol)
    if protocol == 2:  # as NumPy 1 wrote it
        content = content.replace(b"numpy._core", b"numpy.core")
    (tmp_path / "a.pkl").write_bytes(content)
    assert same_weights(load_model(tiny("MODEL.WEIGHTS", tmp_path / "a.pkl")).state_dict(), weights)


def test_caffe2_names_are_converted(tmp_path):
    blobs = {"conv1_w": np.ones((8, 3, 7, 7), "float32"), "conv1_w_momentum": np.zeros(1)}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"blobs": blobs}))
    model = create_model(tiny())
    load_weights(model, read_checkpoint(tmp_path / "a.pkl"))
    assert (model.backbone.bottom_up.stem.conv1.weight == 1).all()


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (("MODEL.ROI_HEADS.NUM_CLASSES", 5), "another shape"),
        (("MODEL.RPSEG.NUM_CONVS", 2), "missing from the file"),
        (("MODEL.MASK_ON", False), "unknown to the model"),
        (("INPUT.FORMAT", "BGR"), "INPUT.FORMAT was 'RGB' and is now 'BGR'"),
        (("MODEL.RPSEG.FORM", "grid"), "FORM was 'boundary'"),
    ],
)
def test_load_model_refuses_a_mismatch(opts, message, tmp_path):
    saved(tiny(), tmp_path / "a.pth")
    with pytest.raises(UserError, match=message):
        load_model(get_config(tmp_path / "a.pth", opts))


@pytest.mark.parametrize("in_file", [True, False])
def test_auxiliary_heads_are_no_mismatch(in_file, tmp_path):
    key = "MODEL.DSFPN.DUAL_SUPERVISION"
    saved(
        get_config("mask_rcnn_R_50_DSFPN_1x.yaml", [*as_opts(TINY), key, in_file]),
        tmp_path / "a.pth",
    )
    assert not load_model(get_config(tmp_path / "a.pth", [key, not in_file])).training


@pytest.mark.parametrize(
    "opts",
    [
        ("MODEL.RPSEG.FORM", "blob"),
        ("MODEL.DEVICE", "gpu"),
        ("MODEL.META_ARCHITECTURE", "Nope"),
        ("MODEL.DSFPN.DUAL_SUPERVISION", True),
    ],
)
def test_a_config_that_builds_no_model_is_the_users_mistake(opts):
    with pytest.raises(UserError, match=f"{opts[1]}|{opts[0]}"):
        create_model(tiny(*opts))


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(error, tmp_path):
    def write():
        with atomic_write(tmp_path / "a") as file:
            file.write(b"new")
            raise error

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(type(error)):
        write()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
