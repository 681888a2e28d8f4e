import json
import shutil
from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from densedet.data import (
    DataOptions,
    Summary,
    check_images,
    match_classes,
    register_splits,
    register_validation,
    summarize,
)
from densedet.errors import UserError
from tests.densedet.data.files import (
    SQUARE,
    class_names,
    coco,
    filled,
    load,
    named_objects,
    shape,
    uncompressed,
    write_coco,
    write_image,
    write_json,
    write_labelme,
)

NAMES = [f"{number}.jpg" for number in range(40)]


def files(name):
    return {Path(record["file_name"]).name for record in DatasetCatalog.get(name)}


def test_existing_splits_are_used_and_test_serves_only_without_validation(tmp_path):
    for split in ("train", "test", "valid"):
        write_coco(tmp_path / split, names=[f"{split}.jpg"])
    splits = register_splits(tmp_path)
    assert (files(splits.train), files(splits.val), splits.notes) == (
        {"train.jpg"},
        {"valid.jpg"},
        [],
    )
    assert files(register_splits(tmp_path, tmp_path / "test").val) == {"test.jpg"}
    shutil.rmtree(tmp_path / "valid")
    splits = register_splits(tmp_path)
    assert files(splits.val) == {"test.jpg"}
    assert "`test` serves" in splits.notes[0]


def test_cocos_layout_with_its_other_files(tmp_path):
    for split in ("train2017", "val2017"):
        write_image(tmp_path / split / "a.jpg")
        for task in ("instances", "captions", "person_keypoints"):
            write_json(tmp_path / f"annotations/{task}_{split}.json", coco())
    (tmp_path / "metrics.json").write_text('{"iteration": 1}\n{"iteration": 2}\n')
    (record,) = DatasetCatalog.get(register_splits(tmp_path).val)
    assert record["file_name"] == str(tmp_path / "val2017/a.jpg")


def test_labelme_folders_are_splits(tmp_path):
    for folder, name in (("train/day 1", "a"), ("train/day 2", "b"), ("val", "c")):
        write_labelme(tmp_path / folder, [shape(SQUARE)], name)
    splits = register_splits(tmp_path)
    assert (files(splits.train), files(splits.val)) == ({"a.jpg", "b.jpg"}, {"c.jpg"})


def test_several_candidates_are_listed(tmp_path):
    write_json(tmp_path / "old.json", coco())
    write_coco(tmp_path)
    with pytest.raises(UserError, match=r"(?s)several.*labels\.json \(COCO\).*old\.json \(COCO\)"):
        register_splits(tmp_path)


def test_a_path_without_labels_or_objects_is_an_error(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        register_splits(tmp_path / "nowhere")
    with pytest.raises(UserError, match="no labels in a known format"):
        register_splits(tmp_path)
    with pytest.raises(UserError, match="have no objects"):
        register_splits(write_coco(tmp_path, objects=[]))


def test_the_automatic_split_is_seeded_recorded_and_unmoved_by_new_images(tmp_path):
    splits = register_splits(write_coco(tmp_path, names=NAMES[:30]))
    train, val = files(splits.train), files(splits.val)
    assert sorted(train | val) == sorted(NAMES[:30])
    assert len(train) + len(val) == 30
    assert 3 <= len(val) <= 10
    splits.save(tmp_path)
    recorded = json.loads((tmp_path / "split.json").read_text())
    assert {Path(file).name for file in recorded["val"]} == val

    splits = register_splits(write_coco(tmp_path, names=NAMES[::-1]))
    assert train < files(splits.train)
    assert val <= files(splits.val)
    assert not val <= files(register_splits(tmp_path, options=DataOptions(split_seed=1)).val)


@pytest.mark.parametrize("seed", range(4))
def test_two_photos_go_to_two_sides_with_their_copies(tmp_path, seed):
    names = [f"{photo}_jpg.rf.{copy}.jpg" for photo in "ab" for copy in range(3)]
    splits = register_splits(
        write_coco(tmp_path, names=names), options=DataOptions(split_seed=seed)
    )
    assert sorted([sorted(files(splits.train)), sorted(files(splits.val))]) == [
        names[:3],
        names[3:],
    ]


def test_overlap_is_reported_but_a_shared_name_is_not_overlap(tmp_path):
    write_coco(tmp_path / "train", names=["1.jpg", "2.jpg", "x_jpg.rf.a.jpg"])
    write_coco(tmp_path / "valid", names=["1.jpg", "2.jpg", "x_jpg.rf.b.jpg"])
    shutil.copy(tmp_path / "train/2.jpg", tmp_path / "valid")
    (note,) = register_splits(tmp_path).notes
    assert "also trained on: 2," in note


def test_many_images_without_objects_are_kept_with_a_warning(tmp_path):
    document = coco(NAMES[:10])
    del document["annotations"][3:]
    splits = register_splits(write_coco(tmp_path, document), tmp_path)
    assert summarize(splits.train).num_empty_images == 7
    assert "7 of 10 training images have no objects" in splits.notes[0]


def test_splits_classes_are_matched_by_name(tmp_path):
    both = [{"category_id": 1}, {"category_id": 2}]
    write_coco(tmp_path / "train", classes=["cat", "dog"], objects=both)
    write_coco(tmp_path / "val", classes=["dog", "owl"], objects=both)
    splits = register_splits(tmp_path)
    assert class_names(splits.train) == class_names(splits.val) == ["cat", "dog", "owl"]
    assert named_objects(splits.val) == ["dog", "owl"]
    assert summarize(splits.val).category_ids == [3, 1, 2]
    assert "Classes without any training object: 1, such as owl" in splits.notes


def test_a_models_classes_are_matched_by_name_or_refused(tmp_path):
    write_coco(tmp_path)
    name = register_validation(tmp_path, ["owl", "cat"]).val
    assert summarize(name).objects_per_class == [0, 1]
    assert match_classes(name, ["owl", "cat"]) == name
    assert summarize(match_classes(name, ["cat", "emu"])).objects_per_class == [1, 0]
    with pytest.raises(UserError, match="the model lacks: cat"):
        register_validation(tmp_path, ["owl"])
    with pytest.raises(UserError, match="the model lacks: cat"):
        match_classes(name, ["owl"])


def test_evaluation_leaves_out_the_images_that_the_model_was_trained_on(tmp_path):
    splits = register_splits(write_coco(tmp_path, names=NAMES))
    held_out, trained = files(splits.val), summarize(splits.train)
    own = register_validation(tmp_path, trained.class_names, trained_on=trained.fingerprint)
    assert files(own.val) == held_out
    assert files(register_validation(tmp_path, trained_on="another").val) == set(NAMES)


def test_crowds_are_decided_once_for_all_splits(tmp_path):
    crowd = {"segmentation": uncompressed(filled(SQUARE)), "iscrowd": 1}
    write_coco(tmp_path / "train", objects=[{}] * 20)
    write_coco(tmp_path / "val", objects=[{}, crowd])
    assert summarize(register_splits(tmp_path).val).num_crowds == 1
    assert summarize(register_validation(tmp_path).val).num_crowds == 1


def test_the_fingerprint_follows_the_labels_and_not_the_folder(tmp_path):
    def fingerprint(folder, **options):
        load(write_coco(tmp_path / folder, **options))
        return summarize("loaded").fingerprint

    assert fingerprint("here") == fingerprint("there")
    changes = {"names": ["b.jpg"], "classes": ["cat", "owl"], "objects": [{"category_id": 2}]}
    assert all(fingerprint("here", **{k: v}) != fingerprint("there") for k, v in changes.items())


@pytest.mark.parametrize(
    ("names", "safe"),
    [
        (["left_door", "right_door"], False),
        (["FrontLeftWheel"], False),
        (["kidney_L", "kidney_R"], False),
        (["leftarm", "rightarm"], False),
        (["leftover", "bright light", "size L", "cleft"], True),
    ],
)
def test_flips_are_unsafe_for_classes_with_a_side(names, safe):
    assert Summary.from_records([], dict.fromkeys(names, 0)).flips_are_safe == safe


def test_detectron2s_own_registration_is_summarized_and_checked(tmp_path):
    box = {"bbox": [10, 5, 20, 5], "iscrowd": 0}
    path = write_coco(tmp_path, names=["a.jpg", "b.jpg"], objects=[box, box, box | {"iscrowd": 1}])
    register_coco_instances("stock_pets", {}, str(path), str(tmp_path))
    summary = summarize("stock_pets")
    assert summary.describe() == "2 images, 4 objects, 2 classes, 2 crowds"
    assert (summary.class_names, summary.category_ids) == (["cat", "dog"], [1, 2])
    assert (summary.max_objects, summary.object_sizes[0], summary.relative_sizes[0]) == (
        2,
        10,
        1 / 3,
    )
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(UserError, match=r"b\.jpg: No such file"):
        check_images("stock_pets")
    path.unlink()
    with pytest.raises(UserError, match="DETECTRON2_DATASETS"):
        summarize("stock_pets")
    DatasetCatalog.remove("stock_pets")
    MetadataCatalog.remove("stock_pets")


def test_a_wrong_name_gets_known_ones():
    with pytest.raises(UserError, match="such as coco_2017_val"):
        summarize("coco2017_val")


def test_labels_without_any_image_register_but_do_not_load(tmp_path):
    assert len(load(write_json(tmp_path / "labels.json", coco()))) == 1
    with pytest.raises(UserError, match=r"a\.jpg"):
        check_images("loaded")


def test_labels_beside_the_splits_are_reported_as_unused(tmp_path, caplog):
    for folder in ("train", "val", "more"):
        write_labelme(tmp_path / folder, [shape(SQUARE)], folder)
    assert files(register_splits(tmp_path).train) == {"train.jpg"}
    assert "more (LabelMe) belongs to no split" in caplog.text


def test_renumbered_labelme_files_do_not_land_on_each_others_photos(tmp_path):
    for name, stale in ("12", "21"):
        write_labelme(tmp_path, [shape(SQUARE)], name, imagePath=f"{stale}.jpg")
    with pytest.raises(UserError, match=r"1\.json could be .*2\.jpg or .*1\.jpg"):
        load(tmp_path)
