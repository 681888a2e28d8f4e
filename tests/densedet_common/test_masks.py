import pickle

import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.structures import BitMasks, Instances, PolygonMasks, polygons_to_bitmask
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from densedet_common import CroppedMasks

stacks = arrays(bool, st.tuples(st.integers(0, 3), st.integers(1, 9), st.integers(1, 9)))


def cropped(dense):
    return CroppedMasks.from_masks(torch.from_numpy(dense), dense.shape[1:])


@given(stacks)
@example(np.ones((1, 3, 4), dtype=bool))
def test_holds_the_same_pixels_as_the_dense_masks(dense):
    masks, stock = pickle.loads(pickle.dumps(cropped(dense))), BitMasks(dense)
    assert torch.equal(masks.to_dense(), stock.tensor)
    assert masks.area().tolist() == dense.sum((1, 2)).tolist()
    assert torch.equal(masks.get_bounding_boxes().tensor, stock.get_bounding_boxes().tensor)
    expected = [mask_util.encode(np.asfortranarray(mask))["counts"].decode() for mask in dense]
    assert [code["counts"] for code in masks.to_rle()] == expected


@given(st.lists(st.integers(-10, 40), min_size=12, max_size=12))
def test_polygons_cover_the_pixels_that_they_do_in_detectron2(coordinates):
    polygons = PolygonMasks([[coordinates[:6], coordinates[6:]], []])
    masks = CroppedMasks.from_masks(polygons, (25, 30)).to_dense()
    # pycocotools rounds a pixel centre that lies on an edge by its distance from the origin.
    assert (masks[0].numpy() != polygons_to_bitmask(polygons.polygons[0], 25, 30)).sum() <= 3
    assert not masks[1].any()


def test_serves_as_an_r_cnns_ground_truth():
    dense = np.zeros((3, 30, 40), dtype=bool)
    dense[:2, 5:25, 8:30] = np.random.default_rng(0).random((2, 20, 22)) > 0.3
    matched = torch.tensor([1, 0, 2, 1])
    masks = Instances((30, 40), gt_masks=cropped(dense)).to("cpu")[matched].gt_masks
    boxes = torch.tensor([[2.3, 3.1, 33.7, 27.2]]) + torch.rand(4, 4)
    expected = BitMasks(dense)[matched].crop_and_resize(boxes, 14)
    assert torch.equal(masks.crop_and_resize(boxes, 14), expected)
    assert masks.nonempty().tolist() == [True, True, False, True]
