import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densedet.data import geometry, register_splits, summarize, validation
from densedet.data.labels import ObjectLabel
from densedet.data.problems import Problems
from densedet.errors import UserError
from tests.densedet.data.files import (
    HEIGHT,
    WIDTH,
    coco,
    decoded,
    filled,
    load,
    objects_in,
    region,
    write_coco,
    write_image,
    write_via,
)


@given(st.lists(st.tuples(st.integers(-60, 100), st.integers(-60, 100)), min_size=3, max_size=7))
def test_any_polygon_keeps_its_pixels_inside_the_image(points):
    label = ObjectLabel("here", "cat", [np.array(points, dtype=float)])
    annotation = geometry.to_annotation(label, WIDTH, HEIGHT, Problems()) or {}
    mask = decoded(annotation.get("segmentation", [[0] * 6]))
    # A clipped edge is rounded anew, which may move a pixel here and there along it.
    assert (mask != filled(np.ravel(points).tolist())).sum() <= 6 * len(points)
    if annotation:
        x, y, width, height = annotation["bbox"]
        assert 0 <= x < x + width <= WIDTH + 1e-9
        assert 0 <= y < y + height <= HEIGHT + 1e-9


def test_odd_objects_are_mended_or_dropped_and_counted(tmp_path):
    objects = [
        {"segmentation": [[1, 1, 9, 9]], "bbox": [1, 1, 8, 8]},
        {"segmentation": [], "bbox": [3, 4, 5, 6]},
        {"segmentation": [[0, 0, 20, 20, 20, 0, 0, 20]]},
        {"segmentation": [[5, 5, 25, 5, 25, 6, 5, 6]]},
        {"segmentation": [[30, 20, 1e9, 20, 1e9, 1e9, 30, 1e9]]},
        {"segmentation": [[50, 50, 60, 50, 60, 60]]},
        {"segmentation": [], "bbox": [3, 4, 0, 6]},
        {"image_id": 99},
    ]
    path = write_coco(tmp_path, objects=objects)
    found = objects_in(path)
    assert [a["area"] for a in found] == [64, 30, 200, 20, 100]
    assert ["segmentation" in a for a in found] == [False, False, True, True, True]
    notes = "\n".join(register_splits(path).notes)
    assert f"no area inside their image (dropped): 2, such as {path}, annotation 6" in notes
    assert "fewer than three vertices (dropped): 1" in notes
    assert "unlisted images (dropped): 1" in notes


def test_coordinates_as_fractions_are_an_error(tmp_path):
    with pytest.raises(UserError, match="fractions of the image"):
        load(write_coco(tmp_path, objects=[{"segmentation": [[0.1, 0.1, 0.9, 0.1, 0.5, 0.8]]}]))


def test_a_turned_photo_needs_labels_of_its_upright_size(tmp_path):
    path = write_coco(tmp_path)
    write_image(tmp_path / "a.jpg", (HEIGHT, WIDTH), orientation=6)
    assert load(path)[0]["width"] == WIDTH
    write_image(tmp_path / "a.jpg", (WIDTH, HEIGHT), orientation=6)
    with pytest.raises(UserError, match=r"(?s)EXIF rotation.*a\.jpg"):
        load(path)


def test_labels_without_a_size_that_fit_only_the_unturned_photo_are_an_error(tmp_path):
    path = write_via(tmp_path, [region([1, 1, 39, 1, 39, 20])])
    write_image(tmp_path / "a.jpg", orientation=8)
    with pytest.raises(UserError, match="EXIF rotation"):
        load(path)


def test_a_missing_size_is_the_files(tmp_path):
    path = write_coco(tmp_path)
    path.write_text(path.read_text().replace(', "width": 40, "height": 30', ""))
    load(path)
    assert summarize("loaded").image_sizes.tolist() == [[HEIGHT, WIDTH]]


def test_one_message_lists_every_bad_file_of_every_split(tmp_path):
    write_coco(tmp_path / "train", names=["gone.jpg", "cut.jpg", "small.jpg", "fine.jpg"])
    (tmp_path / "train/gone.jpg").unlink()
    write_image(tmp_path / "train/small.jpg", (20, 15))
    for path in (tmp_path / "train/cut.jpg", write_coco(tmp_path / "valid")):
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError) as error:
        register_splits(tmp_path)
    for part in ("gone.jpg", "cut.jpg", "40x30 in the labels, 20x15", "valid/labels.json: cut off"):
        assert part in str(error.value)
    assert "fine.jpg" not in str(error.value)


def test_a_long_list_is_cut_short_and_names_stay_text(tmp_path):
    path = write_coco(tmp_path, coco([f"\x1b[2J{number}.jpg" for number in range(30)]))
    for image in tmp_path.glob("*.jpg"):
        image.unlink()
    with pytest.raises(UserError, match="and 10 more") as error:
        register_splits(path)
    assert "\x1b" not in str(error.value)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (geometry, "MAX_VERTICES"),
        (geometry, "MAX_OUTLINE"),
        (validation, "MAX_OBJECTS"),
        (validation, "MAX_PIXELS"),
    ],
)
def test_labels_past_a_limit_are_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(UserError, match="the limit of"):
        load(write_coco(tmp_path, objects=[{}] * 4))
