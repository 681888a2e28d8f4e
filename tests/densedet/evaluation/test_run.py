import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import Boxes, BoxMode, Instances

import densedet
from densedet.errors import UserError
from densedet.evaluation import Scorer, evaluate, format_results
from densedet.evaluation.labels import Labels, load_records
from densedet.inference import Classes, Detector, RunLengthMasks, coco_results
from densedet.inference.masks import decode_window
from tests.densedet.inference.models import IDS, NAMES, photo, tiny_model

from .scenes import reference_figures

MetadataCatalog.get("three_classes").thing_classes = NAMES


def model_of(kind, *opts):
    return tiny_model(kind, "DATASETS.TRAIN", ("three_classes",), *opts)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Photos labelled with half of what the tiny Mask R-CNN finds in them."""
    folder, images, objects = tmp_path_factory.mktemp("labelled"), [], []
    stream = Detector(*model_of("mask_rcnn")).stream(range(1, 4), lambda i: (i, photo(seed=i)))
    for number, found in stream:
        cv2.imwrite(str(folder / f"{number}.png"), photo(seed=number))
        images.append({"id": number, "file_name": f"{number}.png", "height": 90, "width": 120})
        found = found[torch.from_numpy(found.pred_masks.area() > 0)][::2]
        for result, area in zip(
            coco_results(found, number, IDS), found.pred_masks.area(), strict=True
        ):
            objects.append(result | {"id": len(objects) + 1, "area": int(area), "iscrowd": 0})
    categories = [{"id": i, "name": name} for i, name in zip(IDS, NAMES, strict=True)]
    return folder, {"info": {}, "images": images, "categories": categories, "annotations": objects}


def register(folder, dataset):
    (folder / "labels.json").write_text(json.dumps(dataset))
    densedet.register_dataset("mine", folder / "labels.json")
    return "mine"


def test_pycocotools_gives_the_written_detections_the_same_ap(labelled, tmp_path):
    results = evaluate(*model_of("mask_rcnn"), register(*labelled), output_dir=tmp_path)
    written = json.loads((tmp_path / "coco_instances_results.json").read_text())
    assert 20 < results["segm"]["AP"] < 100
    assert results["segm"] == pytest.approx(reference_figures(labelled[1], written, "segm")[0])


def test_ids_from_zero_or_as_text_and_classes_in_another_order_change_nothing(labelled):
    folder, clean = labelled
    odd = {
        "images": [image | {"id": f"photo {image['id']}"} for image in clean["images"]],
        "categories": [{"id": 9, "name": "unused"}]
        + [category | {"id": 8 - category["id"]} for category in clean["categories"]],
        "annotations": [
            o | {"id": 0, "image_id": f"photo {o['image_id']}", "category_id": 8 - o["category_id"]}
            for o in clean["annotations"]
        ],
    }
    cfg, model = model_of("mask_rcnn")
    results = [evaluate(cfg, model, register(folder, dataset)) for dataset in (clean, odd)]
    assert results[1]["classes"] == results[0]["classes"]
    assert results[1]["segm"] == pytest.approx(results[0]["segm"])


def test_a_model_that_knows_none_of_the_classes_is_refused(labelled):
    folder, dataset = labelled
    renamed = [category | {"name": f"x{category['id']}"} for category in dataset["categories"]]
    with pytest.raises(UserError, match="no class in common"):
        evaluate(*model_of("mask_rcnn"), register(folder, dataset | {"categories": renamed}))


def test_the_quick_mode_skips_boundaries_and_test_time_augmentation(labelled):
    name = register(*labelled)
    plain = evaluate(*model_of("mask_rcnn"), name)
    cfg, model = model_of("mask_rcnn", "TEST.AUG.ENABLED", True)
    quick = evaluate(cfg, model, name, quick=True)
    assert "boundary" not in quick
    assert quick["segm"] == plain["segm"] != evaluate(cfg, model, name)["segm"]


def test_a_model_without_masks_gets_box_ap_alone_here_on_a_sample(labelled):
    results = evaluate(*model_of("faster_rcnn"), register(*labelled), max_images=1)
    assert "segm" not in results
    counted = sum(figures["objects"] for figures in results["classes"].values())
    assert 0 < counted < len(labelled[1]["annotations"])


def test_a_set_without_labels_gets_a_submission_file_with_its_own_ids(labelled, tmp_path):
    folder, dataset = labelled
    (tmp_path / "info.json").write_text(json.dumps(dataset | {"annotations": []}))
    register_coco_instances("test-dev", {}, str(tmp_path / "info.json"), str(folder))
    results = evaluate(*model_of("rpseg", "OUTPUT_DIR", tmp_path), "test-dev")
    written = json.loads(Path(results["submission"]).read_text())
    assert {o["image_id"] for o in written} == {1, 2, 3}
    assert {o["category_id"] for o in written} <= set(IDS)
    assert written[0].keys() == {"image_id", "category_id", "bbox", "score", "segmentation"}
    assert results["submission"] in format_results(results)


def test_labels_may_be_any_that_detectron2_takes():
    mask = np.zeros((10, 10), dtype=bool)
    mask[2:6, 1:4] = True
    kinds = [
        mask,
        [[1, 2, 4, 2, 4, 6, 1, 6]],
        {"size": [10, 10], "counts": [12, 4, 6, 4, 6, 4, 64]},
    ]
    box = {"bbox": [1, 2, 4, 6], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
    labels = Labels.from_record(
        {"annotations": [box | {"segmentation": s} for s in kinds]}, (10, 10)
    )
    assert labels.boxes.tolist() == [[1, 2, 3, 4]] * 3
    assert np.array_equal(RunLengthMasks(labels.masks, (10, 10)).to_dense(), [mask] * 3)


@pytest.mark.parametrize("by_detectron2", [True, False])
def test_on_coco_the_official_areas_and_crowds_are_used(shared_data, by_detectron2):
    (labels_file,) = (shared_data / "coco_tiny").glob("annotations/instances_val*.json")
    name = f"coco_sample_{by_detectron2}"
    if by_detectron2:
        register_coco_instances(name, {}, str(labels_file), "")
    else:
        densedet.register_dataset(name, labels_file)
    records, rng, results = load_records(name), np.random.default_rng(0), []
    classes = Classes.of_dataset(name)
    scorer = Scorer(classes.names, ["bbox", "segm"])
    for position, record in enumerate(records):
        size = record["height"], record["width"]
        labels = Labels.from_record(record, size)
        shifted = [(c, xy + rng.integers(-2, 3, 2)) for c, xy in map(decode_window, labels.masks)]
        corners = labels.boxes + rng.normal(0, 1, labels.boxes.shape).clip(0)
        found = Instances(
            size,
            pred_boxes=Boxes(BoxMode.convert(corners, BoxMode.XYWH_ABS, BoxMode.XYXY_ABS)),
            scores=torch.rand(len(shifted)),
            pred_classes=torch.from_numpy(labels.classes),
            pred_masks=RunLengthMasks.from_windows(shifted, size),
        )
        scorer.add(position, record, found)
        results += coco_results(found, record["image_id"], classes.ids)
    dataset = json.loads(labels_file.read_text()) | {"info": {}}
    for task in ("bbox", "segm"):
        assert scorer.results()[task] == pytest.approx(reference_figures(dataset, results, task)[0])


def evaluate_on_rank(rank, folder):
    torch.distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), rank=rank, world_size=2
    )
    densedet.register_dataset("mine", folder / "labels.json")
    results = evaluate(*model_of("mask_rcnn"), "mine", output_dir=folder / "two")
    (folder / f"rank{rank}.txt").write_text(json.dumps(results))


@pytest.mark.slow
def test_two_ranks_get_the_results_of_one(labelled):
    folder, _ = labelled
    results = evaluate(*model_of("mask_rcnn"), register(*labelled), output_dir=folder / "one")
    torch.multiprocessing.spawn(evaluate_on_rank, (folder,), nprocs=2)
    for rank in range(2):
        assert json.loads((folder / f"rank{rank}.txt").read_text())["segm"] == results["segm"]
    one, two = (json.loads(next((folder / n).iterdir()).read_text()) for n in ("one", "two"))
    assert [o["image_id"] for o in two] == [o["image_id"] for o in one]
