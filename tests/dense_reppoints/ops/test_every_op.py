"""What all the differentiable ops have in common."""

import pytest
import torch

from dense_reppoints.ops import (
    chamfer_distance,
    flatten_maps,
    group_pool,
    sample_fields,
    sample_linear,
)


def linear_arguments(maps, points):
    cells, layout = flatten_maps(maps, torch.arange(6, device=maps.device) // 3)
    weight = torch.arange(30, dtype=points.dtype, device=maps.device).sin().view(3, 1, 10)
    field = torch.arange(30, device=maps.device).view(6, 5) % 3
    return cells, layout, points.flatten(0, 1), weight, field


OPS = {
    "chamfer": lambda maps, points: chamfer_distance(maps[:, :, 0, :2], points[:, 0]),
    "group_pool": lambda maps, points: group_pool(maps, points, 2),
    "sample_fields": sample_fields,
    "sample_linear": lambda maps, points: sample_linear(*linear_arguments(maps, points)),
}


@pytest.fixture(params=OPS)
def op(request):
    return OPS[request.param]


@pytest.fixture
def inputs(device):
    return torch.randn(2, 10, 3, 4, device=device), torch.rand(2, 3, 5, 2, device=device) * 2


def results(op, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = op(*inputs)
    return output, *torch.autograd.grad(output.sum(), inputs)


def test_gradcheck(op, inputs):
    inputs = [tensor.double().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(op, inputs, nondet_tol=1e-9, fast_mode=True)


@pytest.mark.parametrize("name", OPS)
def test_opcheck(name, inputs):
    maps, points = inputs
    arguments = {
        "chamfer": (points[:, 0], points[:, 1, :4]),
        "group_pool": (*linear_arguments(maps, points)[:3], 2),
        "sample_fields": inputs,
        "sample_linear": linear_arguments(maps, points),
    }[name]
    arguments = [
        x.clone().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x
        for x in arguments
    ]
    report = torch.library.opcheck(getattr(torch.ops.densedet, name).default, tuple(arguments))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "relayout",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
        lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
    ],
)
def test_strides_change_nothing(op, inputs, relayout):
    torch.testing.assert_close(results(op, *map(relayout, inputs)), results(op, *inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_maps_are_read_at_float32_points_under_autocast(op, inputs, dtype):
    maps, points = inputs[0].to(dtype), inputs[1]
    with torch.autocast(maps.device.type, dtype):
        output, grad_maps, grad_points = results(op, maps, points)
    expected = results(op, maps.float(), points)
    torch.testing.assert_close(output, expected[0].to(output.dtype))
    torch.testing.assert_close(grad_maps, expected[1].to(dtype))
    torch.testing.assert_close(grad_points, expected[2])


@pytest.mark.parametrize("index", [0, 1, 4])
def test_a_nan_coordinate_spoils_its_own_result_and_no_other(op, inputs, index):
    maps, points = inputs
    points[0, 0, index, 0] = torch.nan
    output, grad_maps, _ = results(op, maps, points)
    assert output.chunk(2)[0].isnan().any()
    assert output.chunk(2)[1].isfinite().all()
    assert grad_maps[1].isfinite().all()


def test_determinism_is_honoured_or_refused(op, inputs):
    torch.use_deterministic_algorithms(True)
    try:
        if inputs[0].is_cuda:
            with pytest.raises(RuntimeError, match="deterministic"):
                results(op, *inputs)
        else:
            torch.testing.assert_close(results(op, *inputs), results(op, *inputs), rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_number_of_threads_changes_no_bit():
    maps, points = torch.randn(1, 50, 9, 9), torch.rand(1, 300, 25, 2) * 9
    threads, outcomes = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            outcomes.append(
                [results(OPS[n], maps, points) for n in ("group_pool", "sample_fields")]
            )
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_runs_on_the_current_stream_of_the_tensors_device(op):
    inputs = torch.randn(2, 10, 3, 4), torch.rand(2, 3, 5, 2)
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    on_device = [tensor.to(device) for tensor in inputs]
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(10**8)  # a kernel on another stream would read the copies too early
        copies = [tensor + 0 for tensor in on_device]
        with torch.cuda.device(0):
            output = op(*copies)
        torch.testing.assert_close(output.cpu(), op(*inputs))
