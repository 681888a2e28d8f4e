import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import concave_hull

from . import reference
from .shapes import HORSESHOE, RING, SIZE, degenerate_points, disc, generators, iou, rectangle


def test_points_are_evenly_spaced_on_the_outer_contour():
    points, _ = mask_to_points(RING, "contour", 40)
    assert ((points - torch.tensor([80, 60])).norm(dim=1) - 50).abs().max() < 1
    steps = (points - points.roll(1, dims=0)).norm(dim=1)
    assert steps.max() < 1.15 * steps.min()


def test_parts_share_the_points_by_their_perimeters():
    points, _ = mask_to_points(rectangle(0, 0, 20, 20) | rectangle(90, 40, 150, 100), "contour", 80)
    assert (points[:, 0] < 21).sum() == pytest.approx(20, abs=1)
    assert (points[:, 0] > 89).sum() == pytest.approx(60, abs=1)


def test_the_hull_follows_a_concavity_whatever_the_order_of_points():
    points = mask_to_points(HORSESHOE, "contour", 81)[0][torch.randperm(81)]
    assert iou(points_to_mask(points, None, "contour", SIZE), HORSESHOE) > 0.93


@pytest.mark.parametrize("n", [81, 729])
def test_clumped_and_scattered_points_keep_the_shape(n):
    points = mask_to_points(HORSESHOE, "contour", 4000)[0][torch.randperm(4000)[:n]]
    noisy = points + torch.randn(n, 2) * 1.5
    assert iou(points_to_mask(noisy, None, "contour", SIZE), HORSESHOE) > 0.7
    clumps = mask_to_points(disc(), "contour", n // 9)[0].repeat(9, 1) + torch.randn(n, 2) * 0.1
    assert iou(points_to_mask(clumps, None, "contour", SIZE), disc()) > 0.85


@given(points=degenerate_points(100))
def test_the_hull_is_a_simple_polygon_around_all_points(points):
    hull, cloud = concave_hull(points), shapely.multipoints(points.numpy())
    if cloud.convex_hull.area == 0:
        assert len(hull) == 0
        return
    polygon = shapely.Polygon(hull.numpy())
    assert polygon.is_valid
    assert polygon.buffer(0.01).contains(cloud)


@given(generator=generators, n=st.integers(9, 127))
def test_random_points_are_in_their_hull_but_for_thinning(generator, n):
    points = torch.rand(n, 2, generator=generator) * 100
    polygon = shapely.Polygon(concave_hull(points).numpy())
    assert polygon.is_valid
    assert polygon.buffer(170 / min(n, 100)).contains(shapely.multipoints(points.numpy()))


@given(generator=generators, n=st.integers(9, 40))
def test_organized_points_are_filled_as_a_polygon_even_if_it_crosses_itself(generator, n):
    points = torch.rand(n, 2, generator=generator) * 200 - 20
    x, y = reference.pixel_centres(0, 0, *SIZE[::-1]).transpose(2, 0, 1)
    expected = torch.from_numpy(shapely.contains_xy(shapely.Polygon(points.numpy()), x, y))
    assert torch.equal(points_to_mask(points, None, "contour", SIZE, organized=True), expected)
