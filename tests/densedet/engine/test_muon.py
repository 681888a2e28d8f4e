import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from densedet.engine.muon import Muon, orthogonalize


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1e-8, 1, 1e8]))
def test_the_gram_iteration_is_the_polynomial_of_the_singular_values(rows, columns, rank, scale):
    matrices = scale * torch.randn(2, rows, rank) @ torch.randn(2, rank, columns)
    u, values, v = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (u * values[:, None]) @ v
    torch.testing.assert_close(orthogonalize(matrices), expected.float(), rtol=0, atol=2e-3)


def test_a_zero_gradient_gives_no_step():
    assert not orthogonalize(torch.zeros(1, 3, 5)).any()


def test_a_convolution_moves_as_torchs_muon_moves_its_matrix(device):
    filters = nn.Parameter(torch.randn(8, 4, 3, 3, device=device) / 10)
    matrix, start = nn.Parameter(filters.detach().flatten(1).clone()), filters.detach().clone()
    ours = Muon([{"params": [filters], "lr": 0.01, "weight_decay": 0.4}])
    theirs = torch.optim.Muon([matrix], 0.04, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        filters.grad = torch.randn_like(filters)
        matrix.grad = filters.grad.flatten(1).clone()
        ours.step(), theirs.step()
    # Theirs is in bfloat16.
    assert (filters.flatten(1) - matrix).norm() < 0.05 * (filters - start).norm()
