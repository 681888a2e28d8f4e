import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from dense_reppoints.ops import chamfer_distance

from . import reference


@given(batch=st.integers(1, 3), n=st.integers(1, 70), m=st.integers(1, 70))
@example(batch=2, n=25, m=81)
@example(batch=5, n=225, m=729)
def test_matches_the_reference_at_any_size(device, batch, n, m):
    a, b = (torch.randn(batch, k, 2, dtype=torch.float64, device=device) for k in (n, m))
    reference.assert_same_function(chamfer_distance, reference.chamfer_distance, a, b)


def test_averages_the_two_mean_distances(device):
    a = torch.tensor([[[0.0, 0.0]]], device=device)
    b = torch.tensor([[[3.0, 4.0], [0.0, 15.0]]], device=device)
    assert chamfer_distance(a, b).tolist() == [(5 + 10) / 2]


def test_keeps_its_precision_at_pixel_sized_coordinates(device):
    a = torch.rand(2, 81, 2, device=device) + 4000
    b = a + torch.randn_like(a) * 0.01
    exact = reference.chamfer_distance(a.double(), b.double())
    torch.testing.assert_close(chamfer_distance(a, b), exact.float(), rtol=1e-5, atol=0)


def test_coincident_points_have_zero_gradients(device):
    a = torch.ones(1, 9, 2, device=device, requires_grad=True)
    chamfer_distance(a, a.detach()).backward()
    assert not a.grad.any()


def test_memory_is_linear_in_the_points(device):
    a = torch.rand(1, 2000, 2, device=device, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), lambda t: t):
        chamfer_distance(a, a + 1)
    assert max(saved) == a.numel()


def test_an_empty_batch_has_no_distances(device):
    a = torch.zeros(0, 5, 2, device=device, requires_grad=True)
    distances = chamfer_distance(a, a)
    distances.sum().backward()
    assert distances.shape == (0,)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((1, 0, 2), (1, 3, 2), "empty set"),
        ((1, 3, 3), (1, 3, 2), r"`a` must have shape \(B, N, 2\), not \(1, 3, 3\)"),
        ((2, 3, 2), (1, 3, 2), r"`b` must have shape \(2, M, 2\)"),
    ],
)
def test_refuses_bad_shapes(a, b, message):
    with pytest.raises(ValueError, match=message):
        chamfer_distance(torch.zeros(a), torch.zeros(b))
