import json

import numpy as np
import pytest
from detectron2.data import MetadataCatalog
from hypothesis import assume, given
from hypothesis import strategies as st

from densedet.data import DataOptions, register_splits, summarize
from densedet.errors import UserError
from tests.densedet.data.files import (
    SQUARE,
    TRIANGLE,
    assert_read_or_refused,
    bitmaps,
    class_names,
    coco,
    compressed,
    decoded,
    filled,
    load,
    named_objects,
    objects_in,
    uncompressed,
    write_coco,
    write_json,
)

TWO = (
    {"bbox": [10, 5, 20, 20], "area": 400, "iscrowd": 0},
    {"segmentation": [TRIANGLE], "category_id": 2, "bbox": [2, 2, 10, 10], "area": 45},
)


def without_ids(records):
    return [{**record, "image_id": None} for record in records]


@given(
    image_ids=st.lists(st.integers(0, 10**12), min_size=2, max_size=2, unique=True),
    category_ids=st.lists(st.integers(0, 200), min_size=2, max_size=2, unique=True).map(sorted),
    spell=st.sampled_from([int, str, float, "id-{}".format]),
    annotation_id=st.sampled_from([0, 7, None]),
)
def test_ids_do_not_matter(tmp_path_factory, image_ids, category_ids, spell, annotation_id):
    document = coco(["a.jpg", "b.jpg"], objects=TWO)
    path = write_coco(tmp_path_factory.mktemp("ids"), document)
    clean = load(path)
    for entry, key in zip(
        document["images"] + document["categories"], image_ids + category_ids, strict=True
    ):
        entry["id"] = spell(key)
    for entry in document["annotations"]:
        entry["id"] = annotation_id
        entry["image_id"] = spell(image_ids[entry["image_id"] - 1])
        entry["category_id"] = spell(category_ids[entry["category_id"] - 1])
    assert without_ids(load(write_json(path, document))) == without_ids(clean)
    assert class_names() == ["cat", "dog"]


@pytest.mark.parametrize(
    "change",
    [
        {"area": None, "bbox": None, "iscrowd": None},
        {"bbox": [], "iscrowd": False},
        {"bbox": ["2", "2", "10", "10.0"], "area": "45", "iscrowd": "0"},
        {"area": 100},  # the box's
        {"bbox": [2, 2, 30, 22]},
        {"segmentation": TRIANGLE},
        {"segmentation": [[str(number) for number in TRIANGLE]]},
        {"segmentation": [[2, 2], [12, 2], [2, 12]]},
        {"segmentation": [[[2, 2], [12, 2], [2, 12]]]},
        {"segmentation": [[1, 1, 5, 5], TRIANGLE, []]},
    ],
    ids=str,
)
def test_other_spellings_of_an_annotation_read_as_the_clean_one(tmp_path, change):
    clean = objects_in(write_coco(tmp_path, objects=[TWO[1]]))
    assert objects_in(write_coco(tmp_path, objects=[TWO[1] | change])) == clean
    assert clean[0]["area"] == filled(TRIANGLE).sum()


def test_the_files_own_ids_area_and_box_are_kept(tmp_path):
    document = coco(
        objects=[{"category_id": 9, "image_id": 0, "area": 391.5, "bbox": [10, 5, 21, 20]}]
    )
    document["categories"][0]["id"], document["images"][0]["id"] = 9, 0
    (record,) = load(write_coco(tmp_path, document))
    assert record["image_id"] == 0
    assert MetadataCatalog.get("loaded").thing_dataset_id_to_contiguous_id == {2: 0, 9: 1}
    assert record["annotations"][0]["area"] == 391.5
    assert record["annotations"][0]["bbox"] == [10, 5, 21, 20]


@given(bitmaps)
def test_both_kinds_of_run_length_code_give_the_mask(tmp_path_factory, mask):
    assume(mask.any())
    objects = [{"segmentation": code(mask)} for code in (compressed, uncompressed)]
    path = write_coco(tmp_path_factory.mktemp("rle"), objects=objects, size=mask.shape[::-1])
    first, second = objects_in(path)
    assert first == second
    assert np.array_equal(decoded(first["segmentation"]), mask)
    assert first["area"] == mask.sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 0}, "unlisted categories"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, "5 coordinates"),
        ({"segmentation": [[1, 2, 3, None, 5, 6]]}, "not a finite number"),
        ({"segmentation": {"size": [30, 40], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [30, 40], "counts": "not a code"}}, "not a COCO run-length"),
        ({"segmentation": {"size": [40, 30], "counts": [0, 1200]}}, r"is \[40, 30\]"),
        ({"bbox": [1, 2, 3]}, "3 numbers"),
        ({"iscrowd": "maybe"}, "not 0 or 1"),
    ],
)
def test_a_malformed_annotation_is_named(tmp_path, change, message):
    with pytest.raises(UserError, match=message) as error:
        load(write_coco(tmp_path, objects=[{}, change]))
    assert "labels.json, annotation 2" in str(error.value)


@pytest.mark.parametrize("section", ["images", "categories"])
def test_two_things_with_one_id_are_an_error(tmp_path, section):
    document = coco(["a.jpg", "b.jpg"])
    document[section][1]["id"] = 1
    with pytest.raises(UserError, match="both have the id 1"):
        load(write_coco(tmp_path, document))


@pytest.mark.parametrize(
    "unused",
    [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 5, "name": "animal"},
        {"id": 0, "name": "_background_"},
    ],
)
def test_an_unused_parent_or_background_is_no_class(tmp_path, unused):
    document = coco()
    document["categories"] = [unused] + [
        c | {"supercategory": "animal"} for c in document["categories"]
    ]
    load(write_coco(tmp_path, document))
    assert class_names() == ["cat", "dog"]
    assert MetadataCatalog.get("loaded").thing_dataset_id_to_contiguous_id == {1: 0, 2: 1}


def test_a_category_0_with_objects_is_a_class(tmp_path):
    document = coco(objects=[{"category_id": 0}])
    document["categories"].append({"id": 0, "name": "foil", "supercategory": "none"})
    load(write_coco(tmp_path, document))
    assert named_objects() == ["foil"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_accents_spaces_and_byte_order_marks(tmp_path, encoding):
    document = coco(["é t.JPG"], ["crème brûlée"])
    path = write_coco(tmp_path / "mes données", document)
    path.write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    assert load(path.parent)[0]["file_name"] == str(path.parent / "é t.JPG")
    assert named_objects() == ["crème brûlée"]


BRUSH = {"segmentation": uncompressed(filled(SQUARE)), "iscrowd": 1}


@pytest.mark.parametrize(
    ("objects", "setting", "crowds"),
    [
        ([BRUSH], "auto", 0),
        ([BRUSH, {}], "auto", 0),
        ([BRUSH | {"attributes": {"occluded": False}}, *[{}] * 20], "auto", 0),
        ([BRUSH, *[{}] * 20], "auto", 1),
        ([BRUSH | {"iscrowd": True}, *[{}] * 20], "auto", 1),
        ([BRUSH, *[{}] * 20], "objects", 0),
        ([BRUSH, {}], "ignore", 1),
    ],
)
def test_cvats_brush_masks_are_objects_and_cocos_crowds_are_not(tmp_path, objects, setting, crowds):
    path = write_coco(tmp_path, objects=objects)
    splits = register_splits(path, options=DataOptions(crowds=setting))
    assert summarize(splits.train).num_crowds == crowds
    (note,) = [note for note in splits.notes if "DATASETS.CROWDS" in note]
    assert note.startswith(f"1 of {len(objects)} annotations")


@given(st.data())
def test_no_value_gives_a_traceback(tmp_path_factory, data):
    document = coco(objects=[TWO[1], {"segmentation": {"size": [30, 40], "counts": [5, 9, 1186]}}])
    assert_read_or_refused(write_coco(tmp_path_factory.mktemp("junk"), document), document, data)
