from importlib.resources import files

import pytest
import torch
from detectron2.structures import BoxMode
from detectron2.utils import comm

from densedet import get_config
from densedet.config import merge
from densedet.data import Summary
from densedet.engine import derive
from densedet.errors import UserError

PAPER = "DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml"
QUICK = "DenseRepPoints/rpseg_quick.yaml"


def summary(classes=("a", "b"), images=32, objects=2, side=400, size=(1000, 1000), masks=True):
    one = {"bbox": [0, 0, side, side], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0}
    one["segmentation"] = [[0, 0, side, 0, 0, side]] * masks
    record = {"file_name": "a.jpg", "height": size[0], "width": size[1]}
    records = [{**record, "annotations": [one] * objects}] * images
    return Summary.from_records(records, {name: i for i, name in enumerate(classes)})


def derived(source, *opts, **data):
    cfg = get_config(source, ["MODEL.DEVICE", "cpu", *opts]) if isinstance(source, str) else source
    derive.derive_training(cfg, summary(**data), [])
    return cfg


def schedule(cfg):
    solver = cfg.SOLVER
    return solver.BASE_LR, solver.MAX_ITER, solver.STEPS, solver.WARMUP_ITERS


@pytest.mark.parametrize("path", sorted(files("densedet_configs").glob("*/*_[12]x*.yaml")), ids=str)
def test_a_papers_recipe_stays_as_published_on_any_machine(path, monkeypatch):
    monkeypatch.setattr(derive, "half_dtype", lambda _: torch.bfloat16)
    published = get_config(path)
    cfg = derived(published.clone(), classes=list(map(str, range(80))), objects=93, side=10)
    assert cfg.SOLVER == published.SOLVER
    assert (cfg.INPUT, cfg.TEST, cfg.MODEL) == (published.INPUT, published.TEST, published.MODEL)
    assert not cfg.SOLVER.AMP.ENABLED


@pytest.mark.parametrize(("source", "other"), [(PAPER, QUICK), (QUICK, PAPER)])
def test_another_sources_imagenet_weights_bring_their_conventions(source, other):
    def conventions(cfg):
        model = cfg.MODEL
        return cfg.INPUT.FORMAT, model.PIXEL_MEAN, model.PIXEL_STD, model.RESNETS.STRIDE_IN_1X1

    theirs = get_config(other)
    assert conventions(get_config(source)) != conventions(theirs)
    assert conventions(derived(source, "MODEL.WEIGHTS", theirs.MODEL.WEIGHTS)) == conventions(
        theirs
    )


def test_the_class_count_comes_from_the_data():
    assert derived(PAPER).MODEL.ROI_HEADS.NUM_CLASSES == 2


@pytest.mark.parametrize("count", [3, 80])
def test_an_explicit_class_count_that_disagrees_is_an_error(count):
    with pytest.raises(UserError, match=f"NUM_CLASSES is {count}, but the data has 2"):
        derived(PAPER, "MODEL.ROI_HEADS.NUM_CLASSES", count)


def test_data_with_boxes_only_trains_no_masks():
    assert not derived(PAPER, masks=False).MODEL.MASK_ON
    with pytest.raises(UserError, match="boxes only"):
        derived(PAPER, "MODEL.MASK_ON", True, masks=False)


def test_left_and_right_classes_are_never_flipped_unless_the_user_says_so():
    sides = ("left_door", "right_door")
    cfg = derived(PAPER, classes=sides)
    assert (cfg.INPUT.RANDOM_FLIP, cfg.TEST.AUG.FLIP) == ("none", False)
    assert (
        derived(PAPER, "INPUT.RANDOM_FLIP", "vertical", classes=sides).INPUT.RANDOM_FLIP != "none"
    )


def test_crowded_images_raise_the_limits_on_detections_and_proposals():
    cfg = derived(PAPER, objects=700, images=1)
    assert 700 < cfg.TEST.DETECTIONS_PER_IMAGE < cfg.MODEL.RPN.POST_NMS_TOPK_TEST
    assert (
        derived(PAPER, "TEST.DETECTIONS_PER_IMAGE", 100, objects=700).TEST.DETECTIONS_PER_IMAGE
        == 100
    )


def test_crowded_images_raise_the_number_of_boxes_that_a_slim_r_cnn_trains_on():
    cfg = derived("DSFPN/mask_rcnn_quick.yaml", objects=200, images=1)
    assert cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE == 400


@pytest.mark.parametrize(
    ("data", "size"),
    [
        ({"side": 400}, 256),
        ({"side": 40}, 512),
        ({"side": 40, "size": (500, 1000)}, 512),
        ({"side": 4}, 768),
        ({"side": 4, "size": (320, 320)}, 320),
    ],
)
def test_small_objects_enlarge_the_input_within_bounds_and_only_once(data, size, tmp_path):
    cfg = get_config(QUICK)
    sizes = {f"INPUT.{end}_SIZE_{use}": 256 for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")}
    auto = {"INPUT.AUTO_SIZE.OBJECT_SIZE": 20, "INPUT.AUTO_SIZE.LIMIT": 768}
    merge(cfg, sizes | auto, explicit=False)
    for _ in range(2):
        derived(cfg, **data)
        assert ((size,), size) == (cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TEST)


def test_one_explicit_input_size_fixes_them_all():
    cfg = derived(QUICK, "INPUT.MIN_SIZE_TRAIN", 128, side=4)
    assert cfg.INPUT.MIN_SIZE_TEST == get_config(QUICK).INPUT.MIN_SIZE_TEST


def test_the_schedule_follows_the_batch_size():
    cfg = derived(PAPER, "SOLVER.IMS_PER_BATCH", 2)
    assert schedule(cfg) == (0.0025, 720000, (480000, 640000), 8000)


def test_it_does_so_after_an_assignment_too_and_by_the_square_root_for_adamw():
    cfg = get_config(QUICK)
    rate = cfg.SOLVER.BASE_LR
    cfg.SOLVER.IMS_PER_BATCH *= 4
    assert pytest.approx(2 * rate) == derived(cfg).SOLVER.BASE_LR


def test_explicit_values_do_not_follow_the_batch_size():
    opts = ["SOLVER.BASE_LR", 0.02, "SOLVER.MAX_ITER", 900, "SOLVER.WARMUP_ITERS", 500]
    cfg = derived(PAPER, "SOLVER.IMS_PER_BATCH", 2, *opts)
    assert schedule(cfg) == (0.02, 900, (600, 800), 500)
    assert cfg.SOLVER.MAX_WARMUP_SHARE == 1


def test_epochs_set_the_length_and_move_the_milestones():
    assert schedule(derived(PAPER, "SOLVER.EPOCHS", 4.5))[1:3] == (9, (6, 8))
    assert schedule(derived(PAPER, "SOLVER.EPOCHS", 4.5, "SOLVER.STEPS", (2,)))[1:3] == (9, (2,))


def test_a_later_length_replaces_an_earlier_one(tmp_path):
    (tmp_path / "own.yaml").write_text("SOLVER: {MAX_ITER: 1000, STEPS: [500], MINUTES: 3}")
    solver = derived(str(tmp_path / "own.yaml"), "SOLVER.EPOCHS", 5).SOLVER
    assert (solver.MAX_ITER, solver.STEPS, solver.MINUTES) == (10, (5,), 0)


def test_an_assigned_step_count_wins_over_a_recipes_own_length():
    cfg = get_config(QUICK)
    cfg.SOLVER.MAX_ITER = 7
    solver = derived(cfg).SOLVER
    assert (solver.MAX_ITER, solver.EPOCHS, solver.MINUTES) == (7, 0, 0)


def test_the_batch_grows_to_fit_the_ranks_unless_it_is_explicit(monkeypatch):
    monkeypatch.setattr(comm, "get_world_size", lambda: 3)
    solver = derived(PAPER).SOLVER
    assert (18, pytest.approx(0.0225)) == (solver.IMS_PER_BATCH, solver.BASE_LR)
    with pytest.raises(UserError, match="no multiple of 3"):
        derived(PAPER, "SOLVER.IMS_PER_BATCH", 16)


def test_detectron2s_reference_world_size_keeps_its_meaning():
    solver = derived(PAPER, "SOLVER.REFERENCE_WORLD_SIZE", 8).SOLVER
    assert (solver.IMS_PER_BATCH, solver.BASE_LR, solver.MAX_ITER) == (2, 0.0025, 720000)
    assert solver.STEPS == (480000, 640000)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_precision_follows_the_hardware_unless_it_is_explicit(dtype, monkeypatch):
    monkeypatch.setattr(derive, "half_dtype", lambda _: dtype)
    assert derived(QUICK).SOLVER.AMP.ENABLED is (dtype is not None)
    assert not derived(QUICK, "SOLVER.AMP.ENABLED", False).SOLVER.AMP.ENABLED


@pytest.mark.parametrize(("cores", "workers"), [(2, 0), (16, 2), (128, 4)])
def test_loader_workers_take_only_cores_that_the_model_can_spare(cores, workers, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    assert workers == derived(PAPER).DATALOADER.NUM_WORKERS
    assert derived(PAPER, "DATALOADER.NUM_WORKERS", 4).DATALOADER.NUM_WORKERS == 4


@pytest.mark.parametrize(
    "opts",
    [
        ("SOLVER.IMS_PER_BATCH", 0),
        ("SOLVER.MAX_ITER", 0),
        ("SOLVER.EPOCHS", -1),
        ("SOLVER.MINUTES", float("inf")),
        ("TEST.PRECISE_BN.ENABLED", True),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused_by_name(opts):
    with pytest.raises(UserError, match=opts[0]):
        derived(PAPER, *opts)
