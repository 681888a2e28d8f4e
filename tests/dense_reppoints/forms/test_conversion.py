import pytest
import torch

from benchmarks.round_trip import load_masks, mean_iou
from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import FORM_REGISTRY, build_form, round_trip_iou

from .shapes import HORSESHOE, RING, SIZE, TWO_PARTS, cropped, disc, every_form, iou, rectangle


def round_trip(mask, name, n, organized=False):
    points, attributes = mask_to_points(mask, name, n, organized)
    return points_to_mask(points, attributes, name, tuple(mask.shape), organized)


@every_form
def test_results_are_on_the_inputs_device(name, organized, device):
    points, attributes = mask_to_points(disc().to(device), name, 81, organized)
    assert (attributes is None) == (name in ("contour", "foreground"))
    mask = points_to_mask(points, attributes, name, SIZE, organized)
    assert (mask.shape, mask.dtype) == (SIZE, torch.bool)
    assert points.device.type == mask.device.type == device.type


@every_form
@pytest.mark.parametrize("n", [25, 729])
@pytest.mark.parametrize(("x", "y"), [(0, 0), (37, 51), (159, 119)])
def test_one_pixel_survives(name, organized, n, x, y):
    mask = rectangle(x, y, x + 1, y + 1)
    assert torch.equal(round_trip(mask, name, n, organized), mask)


@every_form
def test_a_mask_of_the_whole_image_survives(name, organized):
    assert round_trip(rectangle(0, 0, 160, 120), name, 729, organized).float().mean() > 0.9


@every_form
def test_a_concave_shape_survives(name, organized):
    # With two points on a line, the organized contour cannot follow the arms' undersides.
    least = 0.7 if (name, organized) == ("contour", True) else 0.85
    assert iou(round_trip(HORSESHOE, name, 729, organized), HORSESHOE) > least


@pytest.mark.parametrize("name", FORM_REGISTRY)
def test_a_thin_shape_survives_an_unorganized_form(name):
    mask = rectangle(20, 50, 140, 54)
    assert iou(round_trip(mask, name, 81), mask) > 0.8


@every_form
@pytest.mark.parametrize("mask", [RING, TWO_PARTS], ids=["hole", "two parts"])
def test_holes_and_gaps_survive_except_in_a_contour(name, organized, mask):
    decoded = round_trip(mask, name, 729, organized)
    assert decoded[mask].float().mean() > 0.9
    assert decoded[58:62, 78:82].any() == (name == "contour")


@every_form
def test_a_line_much_thinner_than_its_box_gets_points_along_it(name, organized):
    mask = torch.eye(900, dtype=torch.bool).roll(3, dims=1).triu()
    points, _ = mask_to_points(mask, name, 81, organized)
    assert points.isfinite().all()
    assert name == "grid" or ((points[:, 0] - points[:, 1]).abs() < 120).all()


def test_a_mask_may_be_any_type_and_layout():
    expected, _ = mask_to_points(HORSESHOE, "contour", 24, organized=True)
    for mask in (HORSESHOE.byte() * 255, HORSESHOE.float(), HORSESHOE.T.contiguous().T):
        assert torch.equal(mask_to_points(mask, "contour", 24, organized=True)[0], expected)


def test_a_batch_is_refused_where_one_object_is_expected():
    with pytest.raises(ValueError, match=r"\(H, W\), found \(1, 120, 160\)"):
        mask_to_points(RING[None], "contour", 81)
    with pytest.raises(ValueError, match=r"\(n, 2\), found \(1, 81, 2\)"):
        points_to_mask(torch.zeros(1, 81, 2), None, "contour", SIZE)


def test_round_trip_iou_equals_that_of_whole_masks():
    masks = [RING, TWO_PARTS, torch.zeros_like(RING)]
    expected = [iou(round_trip(mask, "foreground", 24, True), mask) for mask in masks]
    found = round_trip_iou(build_form("foreground", 24, True), cropped(*masks))
    assert found.tolist() == pytest.approx(expected, nan_ok=True)


@pytest.fixture(scope="module")
def coco_masks(shared_data):
    return load_masks(shared_data / "coco_tiny/annotations/instances_val2017.json")


@pytest.mark.parametrize(
    ("name", "n", "least"),
    [
        ("boundary", 81, 84),
        ("boundary", 225, 92),
        ("boundary", 729, 96.5),
        ("contour", 81, 92),
        ("foreground", 81, 82),
        ("grid", 225, 93),
    ],
)
def test_real_masks_survive(coco_masks, name, n, least):
    assert mean_iou(build_form(name, n), coco_masks) >= least
