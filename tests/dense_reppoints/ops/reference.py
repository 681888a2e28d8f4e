"""The ops in plain PyTorch, for the tests and the benchmarks."""

import torch
from torch.nn import functional as F


def chamfer_distance(a, b):
    distances = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    return (distances.min(2).values.mean(1) + distances.min(1).values.mean(1)) / 2


def sample(maps, points):
    """(B, C, H, W), (B, L, n, 2) -> (B, C, L, n)."""
    last = points.new_tensor([maps.shape[3] - 1, maps.shape[2] - 1]).clamp(min=1)
    return F.grid_sample(maps, points / last * 2 - 1, padding_mode="border", align_corners=True)


def group_pool(features, points, num_groups):
    size = points.shape[2] // num_groups
    sizes = [size] * (num_groups - 1) + [points.shape[2] - size * (num_groups - 1)]
    groups = sample(features, points).split(sizes, 3)
    return torch.stack([group.max(3).values for group in groups], 3).permute(0, 2, 3, 1)


def sample_fields(fields, points):
    batch, sets, n, _ = points.shape
    depth = fields.shape[1] // n
    each_field = fields.reshape(batch * n, depth, *fields.shape[2:])
    samples = sample(each_field, points.transpose(1, 2).reshape(batch * n, sets, 1, 2))
    return samples.view(batch, n, depth, sets).permute(0, 3, 1, 2)


def assert_same_function(ours, theirs, *inputs, tolerance=1e-9):
    """Equal values, and equal gradients for all inputs."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    got, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
    grad = torch.randn_like(got)
    gradients = [torch.autograd.grad(output, inputs, grad) for output in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)
