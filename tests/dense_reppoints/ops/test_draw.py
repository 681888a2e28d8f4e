"""The rasterisers on input that no form would pass. The forms' tests check what they draw."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints.ops import draw

RASTERIZERS = {
    "delaunay": lambda points, values, windows: draw.draw_delaunay(points, values, 0.5, windows),
    "lattices": lambda points, values, windows: draw.draw_lattices(
        points, values.unflatten(1, (3, 3)), 0.5, windows
    ),
    "discs": lambda points, values, windows: draw.draw_discs(points, *values.T[:2] * 9, windows),
    "polygons": lambda points, values, windows: draw.draw_polygons(points, windows),
}
every_rasterizer = pytest.mark.parametrize("rasterize", RASTERIZERS.values(), ids=RASTERIZERS)


@every_rasterizer
@given(numbers=st.lists(st.floats(-5, 40) | st.floats(width=32), min_size=27, max_size=27))
def test_any_numbers_stay_inside_their_own_window(rasterize, numbers):
    objects = torch.zeros(3, 9, 3)
    objects[1] = torch.tensor(numbers).view(9, 3)
    windows = torch.tensor([[3, 5, 30, 20]] * 3)
    before, mask, after = rasterize(objects[..., :2], objects[..., 2], windows)
    assert mask.shape == (15, 27)
    assert not before.any()
    assert not after.any()


@every_rasterizer
def test_a_batch_equals_its_objects_one_by_one(rasterize):
    points, values = torch.rand(40, 9, 2) * 50, torch.rand(40, 9)
    windows = torch.randint(50, (40, 2, 2)).sort(dim=1).values.flatten(1)
    masks = rasterize(points, values, windows)
    assert any(mask.any() for mask in masks)
    for mask, *one in zip(masks, points.split(1), values.split(1), windows.split(1), strict=True):
        assert torch.equal(mask, rasterize(*one)[0])


@every_rasterizer
def test_windows_that_do_not_fit_are_refused(rasterize):
    points, values = torch.rand(1, 9, 2), torch.rand(1, 9)
    with pytest.raises(ValueError, match="`windows` must have shape"):
        rasterize(points, values, torch.zeros(2, 4, dtype=torch.int64))
    with pytest.raises(RuntimeError, match="negative size"):
        rasterize(points, values, torch.tensor([[5, 5, 0, 0]]))
