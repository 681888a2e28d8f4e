import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import (
    FORM_REGISTRY,
    BoundaryForm,
    Form,
    build_form,
    encode,
    register_form,
)
from densedet_common import CroppedMasks

from .shapes import (
    HORSESHOE,
    RING,
    SIZE,
    cropped,
    degenerate_points,
    disc,
    every_form,
    generators,
    iou,
    scattered_masks,
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("box", 81), "Choose from: boundary, contour, foreground, grid"),
        (("grid", 81, True), "no organized variant"),
        (("grid", 80), "64 or 81"),
        (("contour", 8), "at least 9"),
    ],
)
def test_a_form_that_does_not_exist_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_form(*arguments)


def test_a_registered_form_can_be_named(monkeypatch):
    monkeypatch.setitem(FORM_REGISTRY, "window", {})

    @register_form("window")
    class Window(Form):
        def sample_crops(self, crops):
            return (self.template() / 2 + 0.5).expand(len(crops), -1, -1)

        def rasterize(self, points, scores, windows):
            return [torch.ones(y2 - y1, x2 - x1).bool() for x1, y1, x2, y2 in windows.tolist()]

    assert points_to_mask(*mask_to_points(disc(), "window", 9), "window", SIZE).sum() == 100 * 100
    with pytest.raises(ValueError, match="already names Window"):
        register_form("window")(BoundaryForm)


@every_form
def test_any_number_of_points_works(name, organized):
    table_2 = [24, 25, 27, 45, 48, 49, 50, 52, 80, 81, 84, 160, 162, 224, 225]
    for n in [9, 10, 11, 13, 15, *table_2, 727, 729, 1024]:
        if name == "grid" and math.isqrt(n) ** 2 != n:
            continue
        form = build_form(name, n, organized)
        assert form.template().shape == (n, 2)
        assert form.template().abs().max() <= 1
        points, scores = encode(form, cropped(disc()))
        assert (points.shape, points.dtype) == ((1, n, 2), torch.float32)
        least = 0.85 if n > 200 else 0.6 if n > 20 else 0.1
        assert iou(form.decode(points, scores, SIZE).to_dense()[0], disc()) > least, n


@every_form
@given(mask=scattered_masks(), n=st.sampled_from([9, 81, 729]))
def test_targets_lie_in_the_masks_box(name, organized, mask, n):
    masks = cropped(mask)
    low, high = masks.get_bounding_boxes().tensor.chunk(2, dim=1)
    points = build_form(name, n, organized).sample(masks)[0]
    assert ((points >= low) & (points < high)).all()


@every_form
def test_targets_do_not_depend_on_the_window_around_a_mask(name, organized):
    form = build_form(name, 81, organized)
    tight = form.sample(cropped(HORSESHOE))
    torch.manual_seed(0)
    assert torch.equal(form.sample(CroppedMasks([HORSESHOE], torch.zeros(1, 2), SIZE)), tight)


@every_form
def test_objects_in_a_batch_do_not_affect_each_other(name, organized):
    form = build_form(name, 225, organized)
    masks = cropped(disc(30, 30, 20), torch.zeros(SIZE, dtype=torch.bool), disc(120, 80, 35))
    points, scores = encode(form, masks)
    assert points.isfinite().all()
    small, empty, large = form.decode(points, scores, SIZE).to_dense()
    assert iou(small, disc(30, 30, 20)) > 0.85
    assert iou(large, disc(120, 80, 35)) > 0.85
    assert not empty.any()


@every_form
def test_no_objects_give_no_points_and_no_masks(name, organized):
    form = build_form(name, 25, organized)
    points, scores = encode(form, cropped(RING)[:0])
    assert points.shape == (0, 25, 2)
    assert form.loss(points, points).shape == (0,)
    assert len(form.decode(points, scores, SIZE)) == 0


@pytest.mark.parametrize("name", ["boundary", "contour", "foreground"])
def test_unorganized_targets_follow_torchs_seed(name):
    form, masks = build_form(name, 81), cropped(RING)
    first, second = form.sample(masks), form.sample(masks)
    torch.manual_seed(0)
    assert torch.equal(form.sample(masks), first)
    assert not torch.equal(first, second)


def test_the_unorganized_loss_ignores_the_order_of_points():
    form, points = build_form("contour", 9), torch.arange(18.0).view(1, 9, 2) * 10
    assert form.loss(points.flip(1) + torch.tensor([3.0, 4.0]), points).item() == pytest.approx(5)


def test_a_square_template_is_the_authors_lattice():
    steps = torch.linspace(-1, 1, 27)
    assert torch.equal(build_form("boundary", 729).template(), torch.cartesian_prod(steps, steps))


@given(n=st.integers(9, 800))
def test_any_template_spans_the_square_evenly(n):
    points = build_form("boundary", n).template()
    assert torch.cat([points.amin(0), points.amax(0)]).tolist() == [-1, -1, 1, 1]
    assert torch.pdist(points).min() > 1.5 / math.sqrt(n)


@every_form
@given(points=degenerate_points(49), generator=generators)
def test_repeated_and_collinear_points_give_a_mask_in_their_box(name, organized, points, generator):
    scores = torch.rand(49, generator=generator)
    pixels = points_to_mask(points, scores, name, SIZE, organized).nonzero().flip(1)
    assert ((pixels >= points.amin(0)) & (pixels < points.amax(0))).all()


@every_form
@given(data=st.data(), generator=generators)
def test_far_off_points_give_a_window_in_the_image(name, organized, data, generator):
    points, scores = (torch.rand(1, 25, 3, generator=generator) * 100).split([2, 1], dim=2)
    for index in data.draw(st.lists(st.integers(0, 49), max_size=50)):
        points[0, index // 2, index % 2] = data.draw(st.floats(width=32))
    masks = build_form(name, 25, organized).decode(points, scores[..., 0], SIZE)
    (x, y), (height, width) = masks.origins[0].tolist(), masks.crops[0].shape
    assert 0 <= x <= x + width <= SIZE[1]
    assert 0 <= y <= y + height <= SIZE[0]


@every_form
@pytest.mark.parametrize("value", [math.nan, math.inf, -1e30, 1e30])
def test_an_object_that_is_nowhere_has_an_empty_mask(name, organized, value):
    points = torch.full((25, 2), value)
    assert not points_to_mask(points, torch.ones(25), name, SIZE, organized).any()


@every_form
def test_points_that_are_not_finite_are_ignored(name, organized):
    points, scores = mask_to_points(disc(), name, 225, organized)
    clean = points_to_mask(points, scores, name, SIZE, organized)
    points[0, 0], points[112, 1] = math.nan, math.inf
    assert iou(points_to_mask(points, scores, name, SIZE, organized), clean) > 0.98


@every_form
def test_the_images_edge_only_cuts_the_mask(name, organized):
    points, scores = mask_to_points(disc(), name, 225, organized)
    whole = points_to_mask(points, scores, name, SIZE, organized)
    cut = points_to_mask(points - torch.tensor([50, 20]), scores, name, (70, 60), organized)
    assert iou(cut, whole[20:90, 50:110]) > 0.95


@every_form
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_decoding_takes_a_networks_tensors_as_they_are(name, organized, dtype, device):
    form = build_form(name, 81, organized)
    points, scores = torch.randint(100, (2, 81, 3)).mT, torch.randint(2, (3, 81))
    points = points.permute(1, 2, 0)
    expected = form.decode(points.float().contiguous(), scores.float(), SIZE).to_dense()
    inputs = (tensor.to(device, dtype).requires_grad_() for tensor in (points, scores))
    assert torch.equal(form.decode(*inputs, SIZE).to_dense(), expected)


def test_a_decoded_mask_pickles_without_the_others():
    form = build_form("contour", 25)
    masks = form.decode(form.sample(cropped(disc(radius=5), *[disc()] * 9)), None, SIZE)
    assert len(pickle.dumps(masks[0])) < 2000


def test_decoding_names_what_is_wrong_with_its_input():
    form = build_form("boundary", 9)
    with pytest.raises(ValueError, match=r"\(R, 9, 2\), not \(1, 10, 2\)"):
        form.decode(torch.zeros(1, 10, 2), torch.zeros(1, 10), SIZE)
    with pytest.raises(ValueError, match="needs a foreground score"):
        form.decode(torch.zeros(1, 9, 2), None, SIZE)
