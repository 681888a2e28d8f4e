"""Public data sets, as their authors saved them."""

import json

import pytest

from densedet.data import register_splits, summarize
from densedet.errors import UserError
from tests.densedet.data.files import decoded, load, named_objects, objects_in


@pytest.mark.parametrize(
    ("folder", "images", "objects", "classes"),
    [
        ("animals", [700, 210], 1341, 7),
        ("balloon", [61, 13], 305, 1),
        ("nanoparticles", [93, 4], 9999, 3),
        ("fruits_nuts", [15, 3], 165, 3),
        ("coco_tiny", [80, 80], 1520, 80),
        ("exports/roboflow", [7, 1], 49, 3),
        ("exports/labelme", [3, 1], 17, 10),
        ("exports/yolo", [4, 4], 30, 80),
        ("exports/makesense/train/labels/marbles_two_class_VGG_json_format.json", [2, 1], 50, 2),
    ],
)
def test_counts(shared_data, folder, images, objects, classes):
    splits = register_splits(shared_data / folder)
    summaries = [summarize(splits.train), summarize(splits.val)]
    assert [summary.num_images for summary in summaries] == images
    assert sum(summary.num_objects + summary.num_crowds for summary in summaries) == objects
    assert len(summaries[0].class_names) == classes


def test_labels_without_images_with_repeated_ids_and_a_real_category_0(shared_data):
    load(shared_data / "taco")
    assert summarize("loaded").describe() == "1,500 images, 4,784 objects, 60 classes"
    assert summarize("loaded").category_ids == list(range(60))


def test_the_same_labels_in_two_formats_read_alike(shared_data):
    folder = shared_data / "exports/makesense"
    found = []
    for kind in ("coco", "VGG"):
        objects = objects_in(folder / f"train/labels/marbles_two_class_{kind}_json_format.json")
        masks = [decoded(a["segmentation"], 500, 500).tobytes() for a in objects]
        found.append((masks, named_objects()))
    assert found[0] == found[1]
    with pytest.raises(UserError, match="several sets of labels"):
        load(folder)


def test_cocos_boxes_areas_and_crowds_are_untouched(shared_data):
    path = shared_data / "coco_tiny/annotations/instances_val2017.json"
    official = json.loads(path.read_text())["annotations"]
    ours, theirs = (
        sorted((a["bbox"], a["iscrowd"], a["iscrowd"] or a["area"]) for a in annotations)
        for annotations in (objects_in(path), official)
    )
    assert ours == theirs
