import numpy as np
import torch
from detectron2.structures import polygons_to_bitmask
from hypothesis import given, settings

from densedet.inference import RunLengthMasks
from densedet.inference.polygons import trace_polygons

from .models import bitmaps, encode, rectangles


def fill(polygons, size):
    return polygons_to_bitmask([polygon.ravel().astype(float) for polygon in polygons], *size)


@given(bitmaps)
def test_a_window_has_pycocotools_code_and_decodes_to_itself(mask):
    masks = RunLengthMasks.from_windows([(mask, (0, 0))], mask.shape)
    assert masks.codes == [encode(mask)]
    assert np.array_equal(masks.to_dense()[0], mask)
    assert masks.area().tolist() == [mask.sum()]


def test_masks_are_indexed_like_any_field_of_instances():
    dense = rectangles((9, 9), (0, 0, 2, 2), (1, 1, 4, 4), (5, 5, 9, 9))
    masks = RunLengthMasks([encode(mask) for mask in dense], (9, 9))
    assert masks[torch.tensor([True, False, True])].area().tolist() == [4, 16]
    assert masks[[2, 1]].area().tolist() == [16, 9]
    assert masks[:0].to_dense().shape == (0, 9, 9)


@settings(max_examples=200)
@given(bitmaps)
def test_polygons_fill_exactly_their_mask(mask):
    padded = np.pad(mask, ((2, 0), (3, 0)))
    assert np.array_equal(fill(trace_polygons((mask, (3, 2))), padded.shape), padded)


def test_polygons_keep_holes_and_the_islands_in_them():
    outer, hole, island, other = rectangles(
        (30, 30), (0, 0, 30, 30), (3, 3, 20, 20), (8, 8, 12, 12), (23, 5, 27, 25)
    )
    mask = outer & ~hole & ~other | island
    polygons = trace_polygons((mask, (0, 0)))
    assert len(polygons) == 2
    assert np.array_equal(fill(polygons, mask.shape), mask)


def test_a_tolerance_trades_a_little_accuracy_for_most_vertices():
    disc = np.hypot(*np.mgrid[-60:60, -60:60]) < 55
    (exact,), (simple,) = trace_polygons((disc, (0, 0))), trace_polygons((disc, (0, 0)), 1.5)
    assert len(simple) < len(exact) / 8
    assert (fill([simple], disc.shape) != disc).sum() < 0.03 * disc.sum()
