import tracemalloc

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st

from densedet.data import Mapper, add_data_config, build_test_loader, build_train_loader, rle
from densedet.data.mapper import View, to_masks
from tests.densedet.data.files import (
    SQUARE,
    TRIANGLE,
    bitmaps,
    coco,
    compressed,
    filled,
    load,
    uncompressed,
    write_coco,
)


def config(*options):
    cfg = get_cfg()
    add_data_config(cfg)
    cfg.merge_from_list(["MODEL.MASK_ON", True, "DATALOADER.NUM_WORKERS", 0])
    cfg.merge_from_list(["INPUT.MIN_SIZE_TRAIN", (45, 60), "INPUT.MIN_SIZE_TEST", 24])
    cfg.merge_from_list(["DATASETS.TRAIN", ("loaded",), "SOLVER.IMS_PER_BATCH", 2, *options])
    return cfg


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        (),
        ("INPUT.RANDOM_FLIP", "vertical", "INPUT.FORMAT", "RGB"),
        ("INPUT.RANDOM_FLIP", "none", "INPUT.MAX_SIZE_TRAIN", 25, "INPUT.FORMAT", "L"),
        ("INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", [0.5, 0.5]),
    ],
    ids=["default", "vertical", "capped", "cropped"],
)
def test_samples_are_detectron2s(tmp_path, options, seed):
    objects = [{}, {"segmentation": [TRIANGLE, [30, 20, 39, 20, 39, 29]], "category_id": 2}]
    (record,) = load(
        write_coco(tmp_path, objects=objects[: 1 if "INPUT.CROP.SIZE" in options else 2])
    )
    cfg = config(*options, "INPUT.MASK_FORMAT", "bitmask")
    samples = []
    for mapper in (Mapper(cfg), DatasetMapper(cfg)):
        np.random.seed(seed)
        samples.append(mapper(record))
    ours, stock = (sample["instances"] for sample in samples)
    assert (samples[0]["image"].int() - samples[1]["image"]).abs().max() <= 2
    assert ours.image_size == stock.image_size
    assert torch.equal(ours.gt_classes, stock.gt_classes)
    assert torch.allclose(
        ours.gt_boxes.tensor, stock.gt_boxes.tensor, atol=cfg.INPUT.CROP.ENABLED + 1e-4
    )
    assert (ours.gt_masks.to_dense() != stock.gt_masks.tensor).sum() <= 2


@given(bitmaps, st.data())
def test_a_run_length_code_is_sampled_at_the_views_pixel_centres(mask, data):
    spans = [
        st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True) for side in mask.shape
    ]
    (y0, y1), (x0, x1) = (sorted(data.draw(span)) for span in spans)
    size = data.draw(st.tuples(st.integers(1, 40), st.integers(1, 40)))
    view = View((x0, y0, x1, y1), size, data.draw(st.tuples(st.booleans(), st.booleans())))
    columns, rows = (
        (start + (np.arange(count) + 0.5) / scale).astype(int)
        for start, count, scale in zip((x0, y0), size, view.scale, strict=True)
    )
    expected = view.mirror(mask[np.ix_(rows, columns)])
    masks = to_masks([{"segmentation": code(mask)} for code in (compressed, uncompressed)], view)
    assert all(np.array_equal(found, expected) for found in masks.to_dense())


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=9))
def test_long_runs_are_read_back(runs):
    code = rle.compress({"size": [1, sum(runs)], "counts": runs}, 1, sum(runs))
    assert rle.run_lengths(code).tolist() == runs


def test_masks_of_a_huge_photo_take_no_more_memory_than_the_view():
    code = rle.from_window(np.ones((1000, 1000), dtype=bool), 5000, 2000, 10_000, 10_000)
    square = [5000, 2000, 6000, 2000, 6000, 3000, 5000, 3000]
    tracemalloc.start()
    masks = to_masks(
        [{"segmentation": code}, {"segmentation": [square]}],
        View((0, 0, 10_000, 10_000), (100, 100)),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    assert masks.get_bounding_boxes().tensor.tolist() == [[50, 20, 60, 30]] * 2


def test_an_image_may_mix_boxes_polygons_codes_and_crowds(tmp_path):
    box = {"segmentation": None, "bbox": [1, 2, 3, 4]}
    objects = [box, {}, {"segmentation": compressed(filled(SQUARE))}, {"iscrowd": 1}]
    (record,) = load(write_coco(tmp_path, objects=objects))
    instances = Mapper(config("INPUT.MIN_SIZE_TRAIN", (60,)))(record)["instances"]
    assert instances.gt_masks.area().tolist() == [0, 1600, 1600]
    assert torch.equal(*instances.gt_masks.to_dense()[1:])
    assert not Mapper(config("MODEL.MASK_ON", False))(record)["instances"].has("gt_masks")


def test_a_crop_drops_what_it_misses_and_tightens_what_it_cuts(tmp_path):
    (record,) = load(write_coco(tmp_path))
    corner = [40, 0, 40, 30, 30, 30, 30, 10, 0, 10, 0, 0]
    frame = {"bbox": [0, 0, 40, 30], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
    record["annotations"] = [frame, frame | {"segmentation": [corner]}]
    cfg = config("INPUT.MIN_SIZE_TRAIN", (0,), "INPUT.CROP.ENABLED", True)
    cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE = "absolute", [12, 12]
    np.random.seed(0)
    samples = [Mapper(cfg)(record)["instances"] for _ in range(30)]
    assert {len(instances) for instances in samples} == {1, 2}
    for instances in samples:
        assert instances.gt_boxes.tensor[0].tolist() == [0, 0, 12, 12]
        assert torch.equal(
            instances.gt_boxes.tensor[1:], instances.gt_masks.get_bounding_boxes().tensor[1:]
        )


@pytest.mark.parametrize(("filter_empty", "counts"), [(False, {0, 1}), (True, {1})])
def test_images_without_objects_are_trained_on_unless_filtered(tmp_path, filter_empty, counts):
    document = coco(["a.jpg", "b.jpg"])
    del document["annotations"][1]
    load(write_coco(tmp_path, document))
    batch = next(
        iter(build_train_loader(config("DATALOADER.FILTER_EMPTY_ANNOTATIONS", filter_empty)))
    )
    assert {len(sample["instances"].gt_masks) for sample in batch} == counts


def test_hundreds_of_masks_cross_from_a_worker(tmp_path):
    load(write_coco(tmp_path, objects=[{}] * 600))
    batch = next(iter(build_train_loader(config("DATALOADER.NUM_WORKERS", 1))))
    assert batch[0]["instances"].gt_masks.nonempty().sum() == 600


def test_test_images_are_those_that_detectron2_predicts_on(tmp_path):
    (record,) = load(write_coco(tmp_path, size=(400, 300)))
    ((plain,),) = build_test_loader(config(), "loaded")
    ((labelled,),) = build_test_loader(config(), "loaded", with_labels=True)
    stock = DatasetMapper(config(), False)(record)
    assert plain.keys() == stock.keys()
    assert torch.equal(plain["image"], stock["image"])
    assert labelled["instances"].image_size == (24, 32)
