import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import build_form

from . import reference
from .shapes import HORSESHOE, SIZE, generators


def test_the_lattice_lies_on_the_points_box_and_passes_gradients_to_it():
    form, points = build_form("grid", 9), torch.randn(2, 4, 9, 2, dtype=torch.float64)
    lattice = form.arrange(points)
    assert torch.equal(lattice[..., 0, :], points.amin(-2))
    assert torch.equal(lattice[..., 8, :], points.amax(-2))
    assert torch.allclose(lattice[..., 4, :], lattice.mean(-2))
    assert torch.autograd.gradcheck(form.arrange, points[0].requires_grad_())


def test_only_the_box_and_the_attributes_are_learned():
    form = build_form("grid", 9)
    assert not form.free_points
    assert form.loss(torch.rand(3, 9, 2), torch.rand(3, 9, 2)).tolist() == [0, 0, 0]


def test_attributes_are_the_mask_sampled_bilinearly():
    points, attributes = mask_to_points(HORSESHOE, "grid", 225)
    (y1, x1), (y2, x2) = HORSESHOE.nonzero().aminmax(dim=0)
    crop = HORSESHOE[None, None, y1 : y2 + 1, x1 : x2 + 1].float()
    lattice = build_form("grid", 225).template()[None, None]
    expected = F.grid_sample(crop, lattice, padding_mode="border", align_corners=False)
    assert torch.allclose(attributes, expected.flatten(), atol=1e-3)
    assert torch.allclose(points[[0, -1]], torch.tensor([[x1, y1], [x2 + 1, y2 + 1]]).float())


@given(generator=generators, side=st.integers(3, 27))
def test_masks_are_scipys(generator, side):
    corners = torch.rand(2, 2, generator=generator) * 200 - 20
    points = build_form("grid", side**2).arrange(corners)
    scores = torch.rand(side**2, generator=generator)
    expected = reference.grid_scores(points, scores, (0, 0, *SIZE[::-1]))
    wrong = points_to_mask(points, scores, "grid", SIZE) != (expected > 0.5)
    assert not wrong[(expected - 0.5).abs() > 1e-4].any()
