import json

import numpy as np
import pytest

from densedet.evaluation import format_results
from tests.densedet.inference.models import detections_of, rectangles

from .scenes import TASKS, as_coco, random_scene, record_of, reference_figures, score

ROW = [(10 * i, 0, 10 * i + 8, 8) for i in range(5)]


@pytest.mark.parametrize("seed", range(3))
def test_every_figure_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    scenes = [random_scene(rng, image_id) for image_id in range(1, 21)]
    results = score(scenes)
    for task in TASKS:
        figures, of_classes = reference_figures(*as_coco(scenes), task)
        assert 1 < figures["AP"] < 90
        assert results[task] == pytest.approx(figures, abs=1e-9)
        assert [c[task] for c in results["classes"].values()] == pytest.approx(of_classes[:3])


def test_hundreds_of_objects_in_an_image_all_count():
    masks = rectangles(
        (60, 80), *[(x, y, x + 3, y + 3) for y, x in 4 * np.argwhere(np.ones((15, 20)))]
    )
    results = score([(record_of(masks), detections_of(masks))])
    assert [results[task]["AP"] for task in TASKS] == [100, 100, 100]
    assert results["classes"]["a"]["objects"] == 300


def test_a_class_without_objects_does_not_lower_the_ap():
    masks = rectangles((10, 50), *ROW)
    results = score([(record_of(masks[:1], [1]), detections_of(masks[:2], [1, 0]))])
    assert results["segm"]["AP"] == 100
    assert list(results["classes"]) == ["b"]


def test_an_object_with_a_box_only_counts_for_boxes_alone():
    masks = rectangles((10, 50), *ROW[:3])
    record = record_of(masks)
    for annotation in record["annotations"][::2]:
        del annotation["segmentation"]
    results = score([(record, detections_of(masks[:2]))])
    assert results["segm"]["AP"] == results["boundary"]["AP"] == 100
    assert results["bbox"]["AR"] == pytest.approx(200 / 3)


def test_the_threshold_is_the_one_of_best_f1():
    masks = rectangles((10, 50), *ROW)
    found = detections_of(masks[[0, 1, 3, 4, 4, 4, 2]], scores=[0.9, 0.8, 0.4, 0.3, 0.3, 0.2, 0.1])
    results = score([(record_of(masks[:3]), found)])
    assert results["score_threshold"] == pytest.approx(0.6)
    assert [results[key] for key in ("precision", "recall", "F1")] == pytest.approx(
        [100, 200 / 3, 80]
    )


def test_a_model_that_finds_nothing_scores_zero_in_valid_json():
    masks = rectangles((10, 50), *ROW)
    results = score([(record_of(masks), detections_of(masks[:0]))])
    assert results["segm"]["AP"] == 0
    assert results["score_threshold"] is None
    assert json.loads(json.dumps(results, allow_nan=False)) == results
    assert "0.0" in format_results(results)


def test_the_table_shows_class_names_as_they_are():
    masks = rectangles((10, 50), *ROW[:2])
    scenes = [(record_of(masks, [0, 1]), detections_of(masks, [0, 1]))]
    rows = format_results(score(scenes, names=["007", "1e3"])).splitlines()
    assert [row.split()[:3] for row in rows[-4:-2]] == [
        ["007", "1", "100.0"],
        ["1e3", "1", "100.0"],
    ]
