import pytest
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from hypothesis import given
from hypothesis import strategies as st

from dsfpn.pooler import PyramidPooler, accelerate_pooler

SCALES = (1 / 4, 1 / 8, 1 / 16)


def poolers(size=7, sampling_ratio=0, kind="ROIAlignV2", channels_last=True, scales=SCALES):
    """Ours, and the stock one, which calls torchvision."""
    ours, stock = (
        ROIPooler(size, scales, sampling_ratio, kind, canonical_box_size=64) for _ in range(2)
    )
    accelerate_pooler(ours, channels_last=channels_last)
    return ours, stock


def pyramid(channels=5, dtype=torch.float64, scales=SCALES):
    shapes = [(2, channels, int(80 * scale), int(112 * scale)) for scale in scales]
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def random_boxes(count):
    """From a fraction of a cell to more than the image, and partly or wholly outside it."""
    corners = torch.rand(count, 2) * 170 - 40
    return Boxes(torch.cat([corners, corners + 200 ** torch.rand(count, 2)], 1))


@given(
    seed=st.integers(0, 1000),
    counts=st.tuples(st.integers(0, 20), st.integers(0, 20)),
    channels=st.sampled_from([1, 7, 16, 37]),
    size=st.sampled_from([1, 2, 7, 14]),
    sampling_ratio=st.integers(0, 3),
    kind=st.sampled_from(["ROIAlign", "ROIAlignV2"]),
    channels_last=st.booleans(),
    levels=st.integers(1, 3),
)
def test_values_and_gradients_equal_torchvisions(
    seed, counts, channels, size, sampling_ratio, kind, channels_last, levels
):
    torch.manual_seed(seed)
    ours, stock = poolers(size, sampling_ratio, kind, channels_last, SCALES[:levels])
    maps, boxes = pyramid(channels, scales=SCALES[:levels]), [random_boxes(n) for n in counts]
    pooled, expected = ours(maps, boxes), stock(maps, boxes)
    torch.testing.assert_close(pooled, expected)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert pooled.is_contiguous(memory_format=layout)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(pooled, maps, grad), torch.autograd.grad(expected, maps, grad)
    )


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2"])
def test_degenerate_boxes_and_those_on_the_border_equal_torchvisions(sampling_ratio, kind):
    ours, stock = poolers(2, sampling_ratio, kind)
    edges = [[8, 8, 8, 8], [8, 4, 8, 40], [0, 0, 112, 80], [-4, -4, 4, 4], [108, 76, 124, 92]]
    maps, boxes = pyramid(), [Boxes(torch.tensor([*edges, [40, 40, 10, 10]]))] * 2
    torch.testing.assert_close(ours(maps, boxes), stock(maps, boxes))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_lower_precision_rounds_the_values_and_not_the_boxes(dtype, tolerance):
    ours, stock = poolers()
    maps, boxes = pyramid(dtype=dtype), [random_boxes(9), random_boxes(9)]
    pooled, expected = ours(maps, boxes), stock([x.double() for x in maps], boxes)
    assert pooled.dtype == dtype
    torch.testing.assert_close(
        (pooled, *torch.autograd.grad(pooled.sum(), maps)),
        (expected, *torch.autograd.grad(expected.sum(), maps)),
        rtol=tolerance,
        atol=tolerance,
        check_dtype=False,
    )


def test_results_do_not_depend_on_the_number_of_threads():
    (ours, _), maps, boxes = poolers(), pyramid(48, torch.float32), [random_boxes(40)] * 2
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            pooled = ours(maps, boxes)
            results.append((pooled, *torch.autograd.grad(pooled.square().sum(), maps)))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), 1e30])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_absurd_boxes_pool_zeros(value, sampling_ratio):
    (ours, _), maps = poolers(sampling_ratio=sampling_ratio), pyramid()
    boxes = Boxes(torch.tensor([[0, 0, value, 9], [value, value, 9, 9], [value] * 4]))
    pooled = ours(maps, [boxes, boxes])
    assert not pooled.any()
    assert not any(grad.any() for grad in torch.autograd.grad(pooled.sum(), maps))


def test_maps_that_do_not_fit_the_boxes_are_refused():
    (ours, _), maps, boxes = poolers(), pyramid(), [random_boxes(30)] * 2
    for bad_maps, bad_boxes in [(maps, boxes * 2), (maps[:1], boxes)]:
        with pytest.raises(RuntimeError, match="doesn't exist"):
            ours(bad_maps, bad_boxes)
    with pytest.raises(RuntimeError, match="same images and channels"):
        ours([*maps[:2], maps[2][:, :3]], boxes)


def test_other_kinds_of_pooler_stay_stock():
    assert isinstance(poolers()[0], PyramidPooler)
    assert type(poolers(kind="ROIPool")[0]) is ROIPooler
    assert type(poolers(size=(7, 14))[0]) is ROIPooler


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_op_follows_torchs_conventions(channels_last):
    maps = [torch.randn(2, size, size, 3, requires_grad=True) for size in (8, 4)]
    rois = torch.tensor([[0, 1, 2, 20, 30], [1, 5, 5, 9, 25.0]])
    arguments = maps, rois, torch.tensor([1, 0]), 0.25, 2, 0, True, channels_last
    torch.library.opcheck(
        torch.ops.densedet.roi_align.default,
        arguments,
        test_utils=("test_schema", "test_autograd_registration", "test_faketensor"),
    )
