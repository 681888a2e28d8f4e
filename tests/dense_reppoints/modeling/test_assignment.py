import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints.modeling.assignment import (
    ASSIGNERS,
    BACKGROUND,
    IGNORED,
    assign_atss,
    assign_by_iou,
    assign_central,
    assign_nearest,
    square_anchors,
)
from dense_reppoints.modeling.cells import Cells

STRIDES = (8, 16, 32)
CELLS = Cells([torch.empty(1, 1, 128 // s, 192 // s) for s in STRIDES], STRIDES)
ANCHORS = square_anchors(CELLS, 4)


def positives(matches):
    """(stride, x, y, object) of each positive cell."""
    rows = (matches >= 0).nonzero()[:, 0]
    return [(int(CELLS.stride[r]), *CELLS.xy[r].long().tolist(), int(matches[r])) for r in rows]


def test_nearest_picks_the_level_by_size_and_the_cell_by_centre():
    objects = torch.tensor([[30, 30, 36, 50], [10, 20, 90, 100], [-200, -200, 400, 320]]).float()
    expected = [(8, 4, 5, 0), (16, 3, 4, 1), (32, 3, 2, 2)]
    assert positives(assign_nearest(objects, ANCHORS, CELLS)) == expected


def test_a_contested_cell_goes_to_the_nearer_object():
    objects = torch.tensor([[22, 22, 42, 42], [24, 24, 44, 44]]).float()
    assert positives(assign_nearest(objects, ANCHORS, CELLS)) == [(8, 4, 4, 0)]


def test_iou_has_two_thresholds_and_keeps_each_objects_best_cell():
    objects = torch.tensor([[0, 0, 10, 10], [100, 0, 110, 10], [900, 0, 910, 10]]).float()
    boxes = [[0, 0, 10, 9], [0, 0, 10, 5], [0, 0, 10, 4.5], [0, 0, 10, 3], [100, 0, 110, 1]]
    matches = assign_by_iou(objects, torch.tensor(boxes), CELLS)
    assert matches.tolist() == [0, 0, IGNORED, BACKGROUND, 1]


def test_atss_takes_several_cells_inside_the_object_on_the_level_that_fits():
    found = positives(assign_atss(torch.tensor([[49.0, 33, 111, 95]]), ANCHORS, CELLS))
    assert len(found) > 1
    assert all(s == 16 and 49 < x * s < 111 and 33 < y * s < 95 for s, x, y, _ in found)


def test_central_also_takes_the_neighbouring_levels():
    found = positives(assign_central(torch.tensor([[49.0, 33, 111, 95]]), ANCHORS, CELLS))
    assert {stride for stride, *_ in found} == {8, 16, 32}


corners, sides = st.floats(0, 120), st.floats(0.5, 70)


@pytest.mark.parametrize("name", ASSIGNERS)
@given(x=corners, y=corners, width=sides, height=sides)
def test_a_lone_object_of_any_shape_gets_a_cell(name, x, y, width, height):
    matches = ASSIGNERS[name](torch.tensor([[x, y, x + width, y + height]]), ANCHORS, CELLS)
    assert matches.max() == 0
