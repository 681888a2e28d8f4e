import math

import pytest
import torch
from hypothesis import given

from dense_reppoints import mask_to_points
from dense_reppoints.forms import build_form

from .shapes import HORSESHOE, TWO_PARTS, cropped, disc, distance_to, rectangle, scattered_masks

every_name = pytest.mark.parametrize("name", ["boundary", "contour", "foreground"])


@every_name
def test_each_point_lies_on_its_line_through_the_centroid(name):
    form = build_form(name, 48, organized=True)
    angles, _ = form.layout()
    x, y = (form.sample(cropped(HORSESHOE))[0] - (HORSESHOE.nonzero().flip(1) + 0.5).mean(0)).T
    assert (x * angles.sin() - y * angles.cos()).abs().max() < 1e-3


@every_name
def test_training_starts_from_the_targets_of_a_disc(name):
    form = build_form(name, 80, organized=True)
    targets = (form.sample(cropped(disc()))[0] - torch.tensor([80, 60])) / 50
    assert torch.allclose(form.template(), targets, atol=0.05)


def test_contour_points_go_round_from_the_x_axis():
    points, _ = mask_to_points(rectangle(20, 30, 100, 70), "contour", 12, organized=True)
    assert torch.allclose(points[::3], torch.tensor([[100.0, 50], [60, 70], [20, 50], [60, 30]]))
    assert points[1].tolist() == pytest.approx([60 + 20 / math.tan(math.pi / 6), 70])


def test_a_ray_into_the_opening_finds_the_contour_behind_the_centroid():
    points, _ = mask_to_points(HORSESHOE, "contour", 10, organized=True)
    assert torch.allclose(points[[0, 5]], torch.tensor([[55.0, 60], [30, 60]]))


def test_a_lines_points_skip_the_gap_between_parts():
    mask = rectangle(0, 40, 20, 60) | rectangle(100, 40, 150, 60)
    points, _ = mask_to_points(mask, "foreground", 24, organized=True)
    assert points[:4, 0].tolist() == pytest.approx([145, 125, 105, 5])


def test_a_line_that_misses_takes_the_nearest_that_does_not():
    points, _ = mask_to_points(TWO_PARTS, "contour", 24, organized=True)
    assert torch.equal(points[5], points[3])
    assert len(points.unique(dim=0)) > 4


@pytest.mark.parametrize("name", ["contour", "foreground"])
@given(mask=scattered_masks())
def test_targets_never_leave_the_mask(name, mask):
    assert distance_to(mask, mask_to_points(mask, name, 24, organized=True)[0]).max() < 1e-3


def test_the_loss_is_smooth_l1_between_points_of_one_index():
    form, targets = build_form("contour", 10, organized=True), torch.rand(2, 10, 2)
    points = targets.clone()
    points[0, 3] += torch.tensor([2, 0.1])
    expected = (2 - 0.11 / 2 + 0.1**2 / (2 * 0.11)) / 10
    assert form.loss(points, targets).tolist() == pytest.approx([expected, 0], abs=1e-5)
