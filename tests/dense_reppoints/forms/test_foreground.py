import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints import mask_to_points
from dense_reppoints.forms import build_form

from . import reference
from .shapes import SIZE, distance_to, generators, rectangle, scattered_masks


@given(mask=scattered_masks())
def test_points_lie_on_the_mask(mask):
    assert distance_to(mask, mask_to_points(mask, "foreground", 81)[0]).max() < 1e-3


def test_points_are_spread_by_area():
    parts = [rectangle(0, 0, 20, 20), rectangle(100, 0, 160, 20), rectangle(40, 60, 120, 100)]
    points, _ = mask_to_points(parts[0] | parts[1] | parts[2], "foreground", 240)
    x, y = points.long().T
    assert [part[y, x].sum().item() for part in parts] == pytest.approx([20, 60, 160], abs=2)


@given(generator=generators, n=st.sampled_from([9, 27, 162]))
def test_masks_are_closed_gaussian_heatmaps(generator, n):
    points = torch.rand(n, 2, generator=generator) ** 2 * torch.tensor([150, 100]) + 5
    masks = build_form("foreground", n).decode(points[None], None, SIZE)
    (x, y), (height, width) = masks.origins[0].tolist(), masks.crops[0].shape
    expected = reference.foreground_mask(points, (x, y, x + width, y + height))
    assert torch.equal(masks.crops[0], expected)
