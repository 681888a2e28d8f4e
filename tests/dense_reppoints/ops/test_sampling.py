import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F

from dense_reppoints.ops import (
    flatten_maps,
    group_pool,
    ragged_group_pool,
    sample_fields,
    sample_linear,
)

from . import reference

sides = st.integers(1, 7)


def maps_and_points(device, channels, height, width, n, margin=1.5):
    maps = torch.randn(2, channels, height, width, dtype=torch.float64, device=device)
    extent = maps.new_tensor([width - 1, height - 1]) + 2 * margin
    return maps, torch.rand(2, 3, n, 2, dtype=torch.float64, device=device) * extent - margin


@given(st.integers(1, 40), sides, sides, st.integers(1, 30), st.integers(1, 30))
@example(300, 5, 6, 25, 9)
@example(33, 5, 6, 9, 9)
def test_group_pool_matches_the_reference(device, channels, height, width, n, groups):
    groups = min(groups, n)
    reference.assert_same_function(
        lambda *inputs: group_pool(*inputs, groups),
        lambda *inputs: reference.group_pool(*inputs, groups),
        *maps_and_points(device, channels, height, width, n),
    )


@given(st.integers(1, 3), sides, sides, st.integers(1, 30))
def test_sample_fields_matches_the_reference(device, depth, height, width, n):
    inputs = maps_and_points(device, n * depth, height, width, n)
    reference.assert_same_function(sample_fields, reference.sample_fields, *inputs)


@given(st.integers(1, 40), st.integers(1, 3), sides, sides, st.integers(1, 12))
def test_sample_linear_is_a_convolution_and_then_sampling(
    device, channels, depth, height, width, n
):
    features, points = maps_and_points(device, channels, height, width, n)
    field = torch.randint(4, (n,), device=device)
    image = torch.arange(6, device=device) // 3

    def sparse(features, points, weight):
        cells, maps = flatten_maps(features, image)
        samples = sample_linear(cells, maps, points.flatten(0, 1), weight, field.expand(6, n))
        return samples.unflatten(0, (2, 3))

    def dense(features, points, weight):
        fields = F.conv2d(features, weight[field].reshape(n * depth, channels, 1, 1))
        return reference.sample_fields(fields, points)

    weight = torch.randn(4, depth, channels, dtype=torch.float64, device=device)
    reference.assert_same_function(sparse, dense, features, points, weight)


def test_the_last_group_takes_the_remainder(device):
    ramp = torch.arange(8.0, device=device).view(1, 1, 1, 8)
    points = torch.stack([ramp.flatten(), torch.zeros(8, device=device)], 1)[None, None]
    assert group_pool(ramp, points, 3).flatten().tolist() == [1, 3, 7]


def test_each_set_reads_a_map_of_its_own_size(device):
    cells = torch.arange(10.0, device=device)[:, None]
    maps = torch.tensor([[0, 2, 3], [6, 2, 2]], device=device)
    points = torch.tensor([9.0, 0.5], device=device).expand(2, 1, 2)
    assert ragged_group_pool(cells, maps, points, 1).flatten().tolist() == [3.5, 8]


@pytest.mark.parametrize("shape", [(0, 3, 4, 2), (2, 0, 4, 2)])
def test_no_sets_give_no_samples_and_zero_gradients(device, shape):
    maps = torch.ones(shape[0], 8, 3, 3, device=device, requires_grad=True)
    points = torch.zeros(shape, device=device)
    pooled, samples = group_pool(maps, points, 2), sample_fields(maps, points)
    assert (pooled.shape, samples.shape) == ((*shape[:2], 2, 8), shape)
    (pooled.sum() + samples.sum()).backward()
    assert not maps.grad.any()


def test_infinite_coordinates_are_clamped(device):
    maps = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]], device=device)
    points = torch.tensor([[torch.inf, -torch.inf], [-1e30, 1e30]], device=device)[None, :, None]
    assert group_pool(maps, points, 1).flatten().tolist() == [2, 3]
    assert sample_fields(maps, points).flatten().tolist() == [2, 3]


@pytest.mark.slow
def test_offsets_past_2_to_the_31(device):
    # On the CPU, pages that are never touched take no memory.
    cells = torch.empty(2**21 + 4, 1024, dtype=torch.bfloat16, device=device)
    cells[-4:] = torch.arange(4.0, device=device)[:, None]
    maps = torch.tensor([[2**21, 2, 2]], device=device)
    point = torch.full((1, 1, 2), 0.5, device=device)
    assert (ragged_group_pool(cells, maps, point, 1) == 1.5).all()
    weight, field = torch.ones(1, 1, 1024, device=device), maps.new_zeros(1, 1)
    assert sample_linear(cells, maps, point, weight, field).item() == 1.5 * 1024
    corner = torch.full((1, 1, 1, 2), torch.inf, device=device)
    assert (sample_fields(cells.view(1, -1, 4, 1024).permute(0, 3, 1, 2), corner) == 3).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda maps, points: group_pool(maps, points, 5), "4 points into 5 groups"),
        (lambda maps, points: group_pool(maps, points, 0), "4 points into 0 groups"),
        (lambda maps, points: group_pool(maps, points[:, :, :0], 1), "0 points into 1 groups"),
        (lambda maps, points: group_pool(maps[:1], points, 1), r"`points` must have shape \(1,"),
        (lambda maps, points: group_pool(maps[..., :0], points, 1), "3×0 cells"),
        (lambda maps, points: group_pool(maps, points.repeat(1, 1, 9000, 1), 1), "at most 32767"),
        (lambda maps, points: sample_fields(maps[:, :7], points), "7 channels equally among 4"),
        (lambda maps, points: sample_fields(maps[..., :0], points), "3×0 cells"),
        (lambda maps, points: sample_fields(maps.long(), points), "floating-point"),
        (lambda maps, points: sample_fields(maps.to("meta"), points), "one device"),
    ],
)
def test_refuses_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(torch.zeros(2, 8, 3, 3), torch.zeros(2, 1, 4, 2))


def test_refuses_a_map_or_a_field_outside_its_buffer():
    cells, points, weight = torch.zeros(6, 2), torch.zeros(1, 1, 2), torch.zeros(3, 1, 2)
    with pytest.raises(RuntimeError, match="outside the 6 cells"):
        ragged_group_pool(cells, torch.tensor([[1, 2, 3]]), points, 1)
    with pytest.raises(RuntimeError, match="no field 3"):
        sample_linear(cells, torch.tensor([[0, 2, 3]]), points, weight, torch.tensor([[3]]))
