import copy

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d, get_norm
from detectron2.modeling.backbone.resnet import BottleneckBlock, ResNet
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from densedet_common import accelerate
from densedet_common.group_norm import group_norm
from densedet_common.winograd import conv3x3
from tests.dense_reppoints.ops.reference import assert_same_function

batches, sides = st.integers(1, 3), st.integers(1, 14)


@given(batches, st.integers(1, 20), st.integers(1, 20), sides, sides)
@example(2, 3, 2, 70, 75)  # several runs of tiles
def test_winograd_equals_a_direct_convolution(batch, channels, filters, height, width):
    x, weight = torch.randn(batch, channels, height, width), torch.randn(filters, channels, 3, 3)
    inputs = x / (height * width) ** 0.5, weight / 10, torch.randn(filters)
    assert_same_function(conv3x3, lambda *a: F.conv2d(*a, padding=1), *inputs, tolerance=1e-4)


@given(batches, st.integers(1, 5), st.integers(3, 9), sides, sides, st.booleans())
def test_group_norm_equals_torchs(batch, groups, size, height, width, relu):
    norm = nn.GroupNorm(groups, groups * size)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    x = torch.randn(batch, groups * size, height, width, requires_grad=True)
    ours, theirs = group_norm(x, norm, relu), norm(x).relu() if relu else norm(x)
    grad, inputs = torch.randn_like(ours), (x, norm.weight, norm.bias)
    results = [(y, *torch.autograd.grad(y, inputs, grad)) for y in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_group_norm_keeps_its_precision_far_from_zero():
    x, norm = torch.randn(1, 8, 50, 50) + 1000, nn.GroupNorm(2, 8)
    exact = F.group_norm(x.double(), 2).float()
    torch.testing.assert_close(group_norm(x, norm, False), exact, rtol=0, atol=1e-3)


def test_group_norm_passes_opcheck():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 5, 6), (6,), (6,)]]
    report = torch.library.opcheck(torch.ops.densedet.group_norm.default, (*inputs, 2, 1e-5, True))
    assert set(report.values()) == {"SUCCESS"}


def stock_conv(norm, **options):
    conv = Conv2d(64, 64, 3, padding=1, norm=get_norm(norm, 64), **options)
    for tensor in conv.norm.state_dict().values() if norm else ():
        tensor.uniform_(0.5, 2)
    return conv


@pytest.mark.parametrize("size", [3, 32])
@pytest.mark.parametrize("norm", ["", "FrozenBN", "GN"])
@pytest.mark.parametrize("options", [{"activation": nn.ReLU()}, {"bias": False, "stride": 2}])
def test_an_accelerated_layer_has_the_same_names_outputs_and_gradients(norm, options, size, device):
    stock = stock_conv(norm, **options).to(device)
    fast = accelerate(copy.deepcopy(stock))
    assert list(fast.state_dict()) == list(stock.state_dict())
    x = torch.randn(1, 64, size, size, device=device, requires_grad=True)
    with torch.backends.cudnn.flags(allow_tf32=False):
        results = [
            (layer(x), *torch.autograd.grad(layer(x).square().sum(), [x, layer.weight]))
            for layer in (fast, stock)
        ]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < 1e-4 * expected.norm()


def test_weights_loaded_after_a_prediction_take_effect():
    fast, other, x = (
        accelerate(stock_conv("FrozenBN")),
        stock_conv("FrozenBN"),
        torch.randn(1, 64, 32, 32),
    )
    fast.eval()(x)
    fast.load_state_dict(other.state_dict())
    assert isinstance(fast.norm, FrozenBatchNorm2d)
    torch.testing.assert_close(fast(x), other(x), rtol=0, atol=1e-4)


def test_a_flop_counter_sees_the_direct_convolution():
    with FlopCounterMode(display=False) as counter:
        accelerate(stock_conv(""))(torch.randn(1, 64, 32, 32))
    assert counter.get_total_flops() == 2 * 9 * 64 * 64 * 32 * 32


@pytest.mark.parametrize("hooked", [False, True])
@torch.no_grad()
def test_a_resnet_stage_overwrites_nothing_that_its_caller_holds(hooked):
    sizes = {"in_channels": 8, "out_channels": 16, "bottleneck_channels": 4}
    stock = nn.Sequential(*ResNet.make_stage(BottleneckBlock, 3, **sizes, norm="FrozenBN"))
    for buffer in stock.buffers():
        buffer.uniform_(0.5, 2)
    fast, x, kept = accelerate(copy.deepcopy(stock)), torch.randn(2, 8, 5, 7), []
    if hooked:
        fast[0].register_forward_hook(lambda *call: kept.append(call[2]))
    got = fast(x)
    torch.testing.assert_close(
        [got, *kept], [stock(x), *[stock[0](x)] * hooked], rtol=1e-4, atol=1e-3
    )
