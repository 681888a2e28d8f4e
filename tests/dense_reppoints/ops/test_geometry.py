import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints.ops.geometry import cast_rays, concave_hulls, delaunay

any_points = st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), min_size=1, max_size=40)


@given(points=any_points)
def test_any_numbers_give_indices_of_points_or_corners(points):
    triangles = delaunay(torch.tensor(points))
    assert ((triangles >= 0) & (triangles < len(points) + 4)).all()


@given(points=any_points)
def test_the_hull_search_ends_on_any_numbers(points):
    assert concave_hulls(torch.tensor([points])).shape == (1, len(points), 2)


def test_a_hull_is_padded_with_its_last_vertex():
    points = torch.tensor([[[8.0, 8], [0, 0], [4, 3], [8, 0], [0, 8], [8, 8]]])
    hull = concave_hulls(points)[0].tolist()
    assert hull[:2] == [[0, 0], [8, 0]]
    assert hull[-2:] == [[0, 8], [0, 8]]


def test_depth_is_measured_along_the_foreground_from_the_far_end():
    mask = torch.tensor([[1, 1, 0, 0, 0, 1, 1, 0]], dtype=torch.uint8)
    origin, rightwards = torch.tensor([[3.5, 0.5]]), torch.tensor([2.0, 0]).expand(1, 4, 2)
    points = cast_rays([mask], origin, rightwards, torch.tensor([0, 0.25, 0.75, 1]))
    assert points[0].tolist() == [[7, 0.5], [6, 0.5], [1, 0.5], [0, 0.5]]


def test_when_every_line_misses_the_points_go_to_the_first_pixel():
    mask = torch.tensor([[0, 0, 1], [0, 0, 0], [1, 0, 0]], dtype=torch.uint8)
    points = cast_rays([mask], torch.tensor([[1.5, 1.5]]), torch.eye(2)[None], torch.zeros(2))
    assert points[0].tolist() == [[2.5, 0.5]] * 2


@given(directions=any_points)
def test_rays_end_whatever_their_directions(directions):
    mask, directions = torch.eye(5, dtype=torch.uint8), torch.tensor([directions])
    points = cast_rays([mask], torch.ones(1, 2), directions, torch.rand(directions.shape[1]))
    assert points.shape == directions.shape


def test_a_ray_needs_a_depth():
    with pytest.raises(ValueError, match="`directions` must have shape"):
        cast_rays([torch.ones(2, 2).byte()], torch.ones(1, 2), torch.ones(1, 3, 2), torch.ones(2))
