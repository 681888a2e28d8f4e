import numpy as np
import pytest
import torch

from densedet.errors import UserError
from densedet.visualization import Style, draw
from tests.densedet.inference.models import detections_of, rectangles

GREY = np.full((100, 200, 3), 128, dtype=np.uint8)
BARE = {"masks": False, "boxes": False, "labels": False, "scale": 1}


def changed(found, names="a", **style):
    return (draw(GREY, found, names, Style(**BARE | style)) != 128).any(2)


def with_points(points):
    """One object, whose first five points are foreground."""
    found = detections_of(rectangles((100, 200), (20, 10, 180, 90)))
    found.pred_points = torch.tensor([points]) + 0.5
    found.pred_initial_points = found.pred_points - 5
    found.pred_point_scores = (torch.arange(9) < 5).float()[None]
    return found


SQUARE = [
    (60, 20),
    (120, 20),
    (120, 80),
    (60, 80),
    (62, 50),
    (20, 10),
    (20, 90),
    (180, 10),
    (180, 90),
]


@pytest.mark.parametrize("scale", [1, 3])
def test_a_mask_is_tinted_where_it_is_and_its_hole_is_not(scale):
    outer, hole = rectangles((100, 200), (20, 10, 120, 90), (50, 30, 90, 70))
    tinted = changed(detections_of([outer & ~hole]), masks=True, scale=scale)
    tinted = tinted[scale // 2 :: scale, scale // 2 :: scale]
    assert tinted[outer & ~hole].all()
    assert not tinted[34:66, 54:86].any()
    assert not tinted[:, 124:].any()
    assert (GREY == 128).all()


def test_colours_tell_objects_or_classes_apart():
    found = detections_of(rectangles((100, 200), (0, 0, 50, 50), (100, 0, 150, 50)))
    for colors, alike in [("object", False), ("class", True)]:
        picture = draw(GREY, found, "a", Style(labels=False, colors=colors))
        assert np.array_equal(picture[25, 25], picture[25, 125]) == alike


@pytest.mark.parametrize("name", ["é", "$x^$\n", "long " * 50])
def test_any_label_fits_into_the_picture(name):
    found = detections_of(rectangles((100, 200), (190, 0, 200, 10)))
    assert changed(found, [name], labels=True)[:5, -10:].all()


def test_a_crowd_gets_no_labels_but_with_class_colours_a_legend():
    crowd = detections_of(rectangles((100, 200), *[(x, 70, x + 4, 74) for x in range(0, 200, 5)]))
    assert not changed(crowd, labels=True).any()
    legend = changed(crowd, labels=True, colors="class")
    assert legend[0, 0]
    assert not legend[30:].any()


def test_foreground_points_are_bright_and_background_points_dark():
    picture = draw(GREY, with_points(SQUARE), "a", Style(**BARE, points=True)).mean(2)
    assert picture[20, 60] > 160
    assert picture[10, 20] < 80


def test_the_triangulation_joins_all_points_and_the_hull_the_foreground():
    edges = {m: changed(with_points(SQUARE), mesh=m) for m in (None, "triangulation", "hull")}
    assert [drawn[10, 100] for drawn in edges.values()] == [False, True, False]
    assert edges["hull"][40:60, 116:122].any()
    assert not edges[None][40:60, 116:122].any()


@pytest.mark.parametrize("mesh", ["triangulation", "hull"])
@pytest.mark.parametrize("points", [[(50, 50)] * 9, [(10 * i, 50) for i in range(9)]])
def test_repeated_and_collinear_points_are_drawn(points, mesh):
    assert changed(with_points(points), mesh=mesh)[50, 50]


def test_initial_points_stand_left_of_the_refined_ones():
    drawn = changed(with_points(SQUARE), initial=True)
    left, right = drawn[:, :200], drawn[:, -200:]
    assert [left[15, 55], left[20, 60], right[15, 55], right[20, 60]] == [True, False, False, True]


def test_a_small_image_is_enlarged_for_points_alone():
    assert draw(GREY, with_points(SQUARE), "a", Style()).shape == GREY.shape
    assert draw(GREY, with_points(SQUARE), "a", Style(points=True)).shape == (500, 1000, 3)


def test_points_of_a_model_without_any_are_refused():
    with pytest.raises(UserError, match="RPSeg"):
        changed(detections_of(rectangles((100, 200), (0, 0, 5, 5))), points=True)
