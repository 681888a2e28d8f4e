import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densedet.data import register_splits, summarize
from densedet.errors import UserError
from tests.densedet.data.files import (
    HEIGHT,
    WIDTH,
    class_names,
    coco,
    load,
    named_objects,
    objects_in,
    region,
    shape,
    write_coco,
    write_image,
    write_labelme,
    write_via,
    write_yolo,
    yolo_line,
)

vertex = st.tuples(st.integers(0, WIDTH), st.integers(0, HEIGHT))


@given(st.lists(vertex, min_size=3, max_size=8))
def test_a_polygon_reads_alike_in_all_four_formats(tmp_path_factory, points):
    folder = tmp_path_factory.mktemp("formats")
    polygons = [np.ravel(points).tolist(), [0, 0, 20, 0, 0, 15]]
    write_yolo(folder / "yolo", map(yolo_line, polygons))
    paths = [
        folder / "yolo",
        write_labelme(folder / "labelme", list(map(shape, polygons))),
        write_via(folder / "via", list(map(region, polygons))),
    ]
    document = coco(objects=[{"segmentation": [polygon]} for polygon in polygons])
    expected = objects_in(write_coco(folder / "coco", document))
    for path in paths:
        for found, wanted in zip(objects_in(path), expected, strict=True):
            assert found["area"] == pytest.approx(wanted["area"])
            assert np.allclose(found["bbox"], wanted["bbox"])
            assert np.allclose(found.get("segmentation", 0), wanted.get("segmentation", 0))


@pytest.mark.parametrize(
    "splits",
    [
        "train: images/train\nval: images/val\ntest:",
        "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest: null",
        "train: ../images/train\nval: ../images/val\ntest: ../test/images",
        "train: /content/pets/images/train\nval: C:\\pets\\images\\val",
        "train: [images/train]\nval: val.txt",
    ],
)
def test_the_yamls_paths_are_found_wherever_it_was_written(tmp_path, splits):
    write_yolo(tmp_path, [yolo_line(), yolo_line()])
    write_yolo(tmp_path, [yolo_line(number=1)], "val")
    (tmp_path / "val.txt").write_text("./images/val/a.jpg\n")
    (tmp_path / "data.yaml").write_text(f"{splits}\nnames: [no, 007]")
    for path in (tmp_path, tmp_path / "data.yaml"):
        found = register_splits(path)
        assert named_objects(found.train) == ["no", "no"]
        assert named_objects(found.val) == ["007"]


def test_a_split_that_is_not_there_is_an_error(tmp_path):
    write_yolo(tmp_path, [yolo_line()])
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/vall\nnames: [cat]")
    with pytest.raises(UserError, match="`val` names images/vall"):
        register_splits(tmp_path)


def test_nothing_in_the_yaml_is_run(tmp_path):
    write_yolo(tmp_path, [yolo_line()])
    marker = tmp_path / "ran"
    (tmp_path / "data.yaml").write_text(
        f"train: images/train\nnames: {{0: cat}}\ndownload: open('{marker}', 'w')\n"
        f"other: !!python/object/apply:builtins.open ['{marker}', w]"
    )
    assert len(objects_in(tmp_path)) == 1
    assert not marker.exists()


@pytest.mark.parametrize(
    ("file", "text", "names"),
    [
        ("classes.txt", "\ufeffcat\r\nbig dog\r\n", ["cat", "big dog"]),
        ("data.yaml", "train: images/train\nnames: [cat, dog]", ["cat", "dog"]),
        ("notes.txt", "", ["1"]),
    ],
)
def test_the_folder_of_one_split_takes_its_names_from_above(tmp_path, file, text, names):
    write_yolo(tmp_path, [yolo_line(number=1)])
    (tmp_path / file).write_text(text)
    load(tmp_path / "images" / "train")
    assert class_names() == names


def test_five_numbers_are_a_box_and_no_file_is_background(tmp_path):
    write_yolo(tmp_path, ["0 0.5 0.5 0.5 0.2", ""])
    write_image(tmp_path / "images/train/b.PNG")
    first, second = load(tmp_path)
    assert first["annotations"][0]["bbox"] == pytest.approx([10, 12, 20, 6])
    assert second["annotations"] == []
    assert not summarize("loaded").has_masks


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.2 0.2", "2 is not the number of a class"),
        ("0 10 5 30 5 30 25", "pixels, not fractions"),
        ("0 0.1 0.1 0.5 0.1 0.5", "5 coordinates"),
        ("0 0,5 0,5 0,2 0,2", "'0,5'"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    write_yolo(tmp_path, [yolo_line(), line])
    (tmp_path / "classes.txt").write_text("cat\ndog")
    with pytest.raises(UserError, match=rf"a\.txt, line 2: .*{message}"):
        load(tmp_path)


def test_labels_whose_image_is_gone_are_an_error(tmp_path):
    write_yolo(tmp_path, [yolo_line()])
    write_yolo(tmp_path, [yolo_line()], name="b")
    (tmp_path / "images/train/b.jpg").unlink()
    with pytest.raises(UserError, match=r"the image of .*b\.txt"):
        load(tmp_path)


def test_another_data_sets_names_are_not_taken(tmp_path):
    write_image(tmp_path / "pets/a.jpg")
    (tmp_path / "pets/a.txt").write_text(yolo_line())
    (tmp_path / "cars.yaml").write_text("names: [car]")
    load(tmp_path / "pets")
    assert class_names() == ["0"]
