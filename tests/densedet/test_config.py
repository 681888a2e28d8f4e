from importlib.resources import files
from pathlib import Path

import detectron2
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog

from densedet import get_config
from densedet.checkpoint import Description, write_checkpoint
from densedet.config import is_explicit, own_copy
from densedet.errors import UserError

QUICK = "DenseRepPoints/rpseg_quick.yaml"
PACKAGED = Path(str(files("densedet_configs")))
ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"


def checkpoint(path, names, **changes):
    cfg = get_config(QUICK, [item for pair in changes.items() for item in pair])
    write_checkpoint(path, {}, Description.of(cfg, names, range(1, len(names) + 1)))
    return path


@pytest.mark.parametrize("name", [QUICK, "rpseg_quick.yaml", f"configs/{QUICK}", PACKAGED / QUICK])
def test_a_packaged_config_is_found_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = get_config(name)
    assert cfg.MODEL.META_ARCHITECTURE == "RPSeg"
    assert not is_explicit(cfg, "SOLVER.BASE_LR")


def test_a_stock_config_reads_as_in_detectron2():
    path = ZOO / "Misc" / "cascade_mask_rcnn_R_50_FPN_1x.yaml"
    stock = get_cfg()
    stock.merge_from_file(str(path))
    ours = get_config(path)
    assert all(ours.MODEL[key] == value for key, value in stock.MODEL.items() if key != "DEVICE")
    assert (ours.SOLVER.STEPS, ours.DATASETS.TRAIN) == (stock.SOLVER.STEPS, stock.DATASETS.TRAIN)


def test_values_are_explicit_from_own_files_options_and_assignments(tmp_path):
    (tmp_path / "own.yaml").write_text(f"_BASE_: {QUICK}\nSEED: -1")
    cfg = get_config(tmp_path / "own.yaml", ["VIS_PERIOD", 0])
    cfg.TEST.EVAL_PERIOD = 7
    for copy in (cfg, cfg.clone(), own_copy(cfg)):
        assert all(is_explicit(copy, key) for key in ("SEED", "VIS_PERIOD", "TEST.EVAL_PERIOD"))
        assert not is_explicit(copy, "SOLVER.BASE_LR")


def test_a_callers_config_gains_our_keys_and_keeps_its_own():
    stock = get_cfg()
    stock.MODEL.MINE = 3
    cfg = own_copy(stock)
    assert (cfg.MODEL.MINE, cfg.SOLVER.EPOCHS) == (3, 0)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("DATASETS.TEST", '("val")', ("val",)),
        ("DATASETS.TEST", "val", ("val",)),
        ("INPUT.MIN_SIZE_TRAIN", "320", (320,)),
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-3", 0.001),
        ("MODEL.MASK_ON", "false", False),
        ("OUTPUT_DIR", "2024", "2024"),
        ("OUTPUT_DIR", "runs/1st try", "runs/1st try"),
    ],
)
def test_options_are_read_as_users_write_them(key, text, value):
    node = get_config(QUICK, [key, text])
    for name in key.split("."):
        node = node[name]
    assert (node, type(node)) == (value, type(value))


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["SOLVER.BASELR", "1"], "Did you mean SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER must be of type int"),
        (["INPUT.MIN_SIZE_TRAIN", "a,b"], "MIN_SIZE_TRAIN must be of type int"),
        (["INPUT.MIN_SIZE_TRAIN", "(320, 'b')"], "MIN_SIZE_TRAIN must be of type int"),
        (["SOLVER.MAX_ITER"], "pairs"),
    ],
)
def test_a_wrong_option_is_named(opts, message):
    with pytest.raises(UserError, match=message):
        get_config(QUICK, opts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SEED: !!python/object/apply:os.mkdir [ran]", "not plain YAML"),
        ("SEED: [", "not plain YAML"),
        ("- a", "not a config"),
        ("_BASE_: own.yaml", "its own _BASE_"),
        ("_BASE_: absent.yaml", "no config at"),
        ("MODEL: {NOPE: 1}", "MODEL.NOPE in own.yaml"),
    ],
)
def test_a_bad_file_is_refused_and_never_run(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        get_config("own.yaml")
    assert not Path("ran").exists()


def test_a_file_with_a_byte_order_mark_reads_alike(tmp_path):
    (tmp_path / "own.yaml").write_text("OUTPUT_DIR: café", encoding="utf-8-sig")
    assert get_config(tmp_path / "own.yaml").OUTPUT_DIR == "café"


def test_a_checkpoint_gives_its_config_but_not_its_machine_or_folder(tmp_path):
    changes = {"MODEL.DEVICE": "cuda:7", "OUTPUT_DIR": "/elsewhere", "MODEL.RPSEG.NUM_POINTS": 49}
    cfg = get_config(checkpoint(tmp_path / "a.pth", ["cat"], **changes))
    fresh = get_config(QUICK)
    assert (str(tmp_path / "a.pth"), 49) == (cfg.MODEL.WEIGHTS, cfg.MODEL.RPSEG.NUM_POINTS)
    assert (cfg.MODEL.DEVICE, cfg.OUTPUT_DIR) == (fresh.MODEL.DEVICE, fresh.OUTPUT_DIR)


def test_two_checkpoints_in_one_process_keep_their_own_class_names(tmp_path):
    classes = [["cat"], ["dog", "é"], ["cat"]]
    configs = [get_config(checkpoint(tmp_path / "a.pth", names)) for names in classes]
    for cfg, names in zip(configs, classes, strict=True):
        for dataset in (cfg.DATASETS.TRAIN[0], cfg.DATASETS.TEST[0]):
            assert MetadataCatalog.get(dataset).thing_classes == names


def test_a_checkpoint_of_a_built_in_data_set_keeps_its_name(tmp_path):
    coco = MetadataCatalog.get("coco_2017_val").thing_classes
    assert get_config(checkpoint(tmp_path / "a.pth", coco)).DATASETS.TEST == ("coco_2017_val",)


def test_a_checkpoint_without_a_config_asks_for_one(tmp_path):
    torch.save({"model": {}}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="--config-file"):
        get_config(tmp_path / "a.pth")
