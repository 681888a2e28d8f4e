import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import triangulate

from . import reference
from .shapes import SIZE, degenerate_points, disc, generators, rectangle


def doubled_areas(triangles):
    (ax, ay), (bx, by) = (triangles[:, 1:] - triangles[:, :1]).permute(1, 2, 0)
    return ax * by - ay * bx


@pytest.mark.parametrize("organized", [False, True])
def test_points_straddle_the_contour_and_know_their_side(organized):
    points, attributes = mask_to_points(disc(), "boundary", 224, organized)
    offset = (points - torch.tensor([80, 60])).norm(dim=1) - 50
    assert offset.abs().max() < 4 * 100 / 56
    assert (attributes[offset < -1] == 1).all()
    assert (attributes[offset > 1] == 0).all()
    assert 0.4 < attributes.mean() < 0.75  # the box cuts off some of the band's outer half


def test_band_pixels_are_drawn_in_rounds():
    square, band = rectangle(0, 0, 56, 56), 56**2 - 50**2
    for n, times in [(band // 2, {1}), (band, {1}), (band * 5 // 2, {2, 3})]:
        pixels = mask_to_points(square, "boundary", n)[0].floor()
        assert (torch.minimum(pixels, 55 - pixels).amin(1) < 3).all()
        assert set(pixels.unique(dim=0, return_counts=True)[1].tolist()) == times


def test_the_band_widens_for_few_points():
    points = torch.cat(
        [mask_to_points(rectangle(0, 0, 56, 56), "boundary", 9)[0] for _ in range(9)]
    )
    assert 6 < torch.minimum(points, 56 - points).amin(1).max() < 9


@given(generator=generators, n=st.sampled_from([9, 50, 729]))
def test_masks_are_scipys(generator, n):
    # On the kernel's lattice, so that rounding flips no diagonal, and partly outside the image.
    points = torch.randint(2**15, (n, 2), generator=generator) / 256 + torch.tensor([-9, 3])
    points[:2, 0] = torch.tensor([-9, 119])
    scores = torch.rand(n, generator=generator)
    expected = reference.boundary_scores(points, scores, (0, 0, *SIZE[::-1]))
    wrong = points_to_mask(points, scores, "boundary", SIZE) != (expected > 0.5)
    assert not wrong[(expected - 0.5).abs() > 1e-6].any()


def test_triangles_are_qhulls():
    triangles = triangulate(torch.rand(200, 2) * 100)
    vertices, ours = triangles.flatten(0, 1).unique(dim=0, return_inverse=True)
    assert len(vertices) == 204
    theirs = Delaunay(vertices.numpy()).simplices
    assert sorted(map(sorted, ours.view(-1, 3).tolist())) == sorted(map(sorted, theirs.tolist()))


@given(points=st.sampled_from([3, 30, 300]).flatmap(degenerate_points))
def test_degenerate_points_get_delaunay_triangles_that_tile_their_box(points):
    triangles = triangulate(points).double()
    assert (doubled_areas(triangles) > 0).all()
    assert doubled_areas(triangles).sum() == 2 * (points.amax(0) - points.amin(0)).prod()
    offsets = triangles[:, None] - points.unique(dim=0)[:, None]
    in_circle = torch.cat([offsets, offsets.square().sum(-1, keepdim=True)], dim=-1).det()
    assert (in_circle < 1).all()


def test_no_pixel_falls_between_triangles_and_a_point_on_a_corner_keeps_its_score():
    points = torch.cartesian_prod(torch.arange(9), torch.arange(9)) * 6 + 10.5
    mask = points_to_mask(points, torch.ones(81), "boundary", SIZE)
    assert torch.equal(mask, rectangle(10, 10, 59, 59))


def test_too_few_finite_points_have_no_triangles():
    assert triangulate(torch.full((9, 2), torch.nan)).shape == (0, 3, 2)
