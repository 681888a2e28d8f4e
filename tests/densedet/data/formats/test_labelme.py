import base64
import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from densedet.data import read_image
from densedet.errors import UserError
from tests.densedet.data.files import (
    HEIGHT,
    SQUARE,
    TRIANGLE,
    WIDTH,
    assert_read_or_refused,
    bitmaps,
    class_names,
    decoded,
    filled,
    load,
    named_objects,
    objects_in,
    png_text,
    shape,
    write_labelme,
)


def mask_shape(window, x, y, **fields):
    corners = [x, y, x + window.shape[1] - 1, y + window.shape[0] - 1]
    return shape(corners, "mask", mask=png_text(window.astype(np.uint8)), **fields)


def test_shapes_with_one_label_and_group_are_one_object(tmp_path):
    shapes = [
        shape(SQUARE, group_id=0),
        shape(TRIANGLE, group_id=0),
        shape(TRIANGLE, label="dog", group_id=0),
        shape(SQUARE, group_id=None),
        shape(TRIANGLE, group_id=None),
    ]
    objects = objects_in(write_labelme(tmp_path, shapes))
    assert named_objects() == ["cat", "dog", "cat", "cat"]
    assert np.array_equal(decoded(objects[0]["segmentation"]), filled(SQUARE, TRIANGLE))


@given(bitmaps, st.integers(-5, WIDTH), st.integers(-5, HEIGHT))
def test_a_mask_shape_keeps_every_pixel_inside_the_image(tmp_path_factory, window, x, y):
    canvas = np.zeros((100, 100), dtype=bool)
    canvas[y + 5 : y + 5 + window.shape[0], x + 5 : x + 5 + window.shape[1]] = window
    expected = canvas[5 : 5 + HEIGHT, 5 : 5 + WIDTH]
    assume(expected.any())
    (found,) = objects_in(
        write_labelme(tmp_path_factory.mktemp("mask"), [mask_shape(window, x, y)])
    )
    assert np.array_equal(decoded(found["segmentation"]), expected)


def test_a_group_may_mix_masks_and_polygons(tmp_path):
    shapes = [mask_shape(np.ones((20, 20)), 10, 5, group_id=3), shape(TRIANGLE, group_id=3)]
    (found,) = objects_in(write_labelme(tmp_path, shapes))
    assert np.array_equal(decoded(found["segmentation"]), filled(SQUARE, TRIANGLE))


def test_rectangles_are_masks_beside_outlines_and_boxes_alone(tmp_path):
    rectangle = shape([30, 25, 10, 5], "rectangle")
    (alone,) = objects_in(write_labelme(tmp_path, [rectangle]))
    assert alone["bbox"] == [10, 5, 20, 20]
    assert "segmentation" not in alone
    square, circle = objects_in(
        write_labelme(tmp_path, [rectangle, shape([20, 15, 26, 23], "circle")])
    )
    assert np.array_equal(decoded(square["segmentation"]), filled(SQUARE))
    assert circle["area"] == pytest.approx(np.pi * 10**2, rel=0.02)


def test_what_is_no_object_is_dropped_and_reported(tmp_path, caplog):
    others = [shape(SQUARE, label="__ignore__"), shape([1, 1], "point"), shape(SQUARE, "linestrip")]
    assert len(objects_in(write_labelme(tmp_path, [shape(SQUARE), *others]))) == 1
    assert class_names() == ["cat"]
    assert "__ignore__ (dropped): 1" in caplog.text
    assert "no area (dropped): 2" in caplog.text


def test_a_renamed_photo_is_found_by_its_labels_name(tmp_path):
    write_labelme(tmp_path, [shape(SQUARE)], "new", imagePath="..\\camera\\IMG_1.jpg")
    assert load(tmp_path)[0]["file_name"] == str(tmp_path / "new.jpg")


def test_the_copy_inside_the_labels_stands_in_for_a_missing_photo(tmp_path):
    write_labelme(tmp_path, [])
    photo = tmp_path / "a.jpg"
    pixels = read_image(photo)
    write_labelme(
        tmp_path, [shape(SQUARE)], imageData=base64.b64encode(photo.read_bytes()).decode()
    )
    photo.unlink()
    assert np.array_equal(read_image(load(tmp_path)[0]["file_name"]), pixels)


def test_one_message_lists_every_damaged_file(tmp_path):
    for name, length in (("a", None), ("b", 0), ("c", 60)):
        path = write_labelme(tmp_path, [shape(SQUARE)], name)
        path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"(?s)files: 2.*b\.json: cut off.*c\.json: cut off"):
        load(tmp_path)


@given(st.data())
def test_no_value_gives_a_traceback(tmp_path_factory, data):
    shapes = [shape(TRIANGLE), shape([5, 5, 9, 9], "circle"), mask_shape(np.ones((2, 2)), 1, 1)]
    path = write_labelme(tmp_path_factory.mktemp("junk"), shapes)
    assert_read_or_refused(path, json.loads(path.read_text()), data)


def test_labels_that_look_the_same_are_one_class_and_near_misses_are_reported(tmp_path, caplog):
    labels = ["thé vert", "the\u0301\xa0vert ", "thé\tvert\0", "Thé_vert"]
    load(write_labelme(tmp_path, [shape(SQUARE, label=label) for label in labels]))
    assert class_names() == ["Thé_vert", "thé vert"]
    assert "spelled almost alike (kept apart): 1, such as Thé_vert and thé vert" in caplog.text
