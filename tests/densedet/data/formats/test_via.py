import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densedet.errors import UserError
from tests.densedet.data.files import (
    TRIANGLE,
    assert_read_or_refused,
    load,
    named_objects,
    objects_in,
    region,
    write_json,
    write_via,
)


def test_both_versions_and_a_project_read_alike(tmp_path):
    regions = [region(), region(TRIANGLE)]
    first = load(write_via(tmp_path, dict(enumerate(regions))))
    path = write_via(tmp_path, regions)
    assert load(path) == first
    project = {"_via_settings": {}, "_via_img_metadata": json.loads(path.read_text())}
    assert load(write_json(path, project)) == first
    assert named_objects() == ["object", "object"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"Tier": "cat"},
        {"Tier": "cat", "note": ""},
        {"Tier": {"cat": True, "dog": False}},
        {"name": "Tom", "Type": "cat", "quality": {"good": True}},
    ],
)
def test_the_class_is_the_only_attribute_or_the_one_named_like_a_class(tmp_path, attributes):
    load(write_via(tmp_path, [region(**attributes)]))
    assert named_objects() == ["cat"]


def test_an_unclear_class_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"any of the region attributes \['age', 'pet'\]"):
        load(write_via(tmp_path, [region(pet="cat", age="3")]))
    with pytest.raises(UserError, match=r"a\.jpg, region 2: its attribute 'pet'"):
        load(write_via(tmp_path, [region(pet="cat"), region()]))


def test_round_and_square_shapes(tmp_path):
    shapes = [
        {"name": "rect", "x": 10, "y": 5, "width": 20, "height": 10},
        {"name": "circle", "cx": 20, "cy": 15, "r": 10},
        {"name": "ellipse", "cx": 20, "cy": 15, "rx": 12, "ry": 4, "theta": np.pi / 2},
        {"name": "point", "cx": 20, "cy": 15},
    ]
    objects = objects_in(write_via(tmp_path, [{"shape_attributes": shape} for shape in shapes]))
    expected = [[10, 5, 20, 10], [10, 5, 20, 20], [16, 3, 8, 24]]
    assert np.allclose([found["bbox"] for found in objects], expected)
    (box,) = objects_in(write_via(tmp_path, [{"shape_attributes": shapes[0]}]))
    assert "segmentation" not in box


@given(st.data())
def test_no_value_gives_a_traceback(tmp_path_factory, data):
    path = write_via(tmp_path_factory.mktemp("junk"), [region(TRIANGLE, label="cat")])
    assert_read_or_refused(path, json.loads(path.read_text()), data)
