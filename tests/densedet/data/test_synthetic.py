import numpy as np
from detectron2.data import DatasetCatalog
from scipy import ndimage

from densedet.data import register_splits, summarize
from densedet.data.synthetic import CLASS_NAMES, write_shapes
from tests.densedet.data.files import decoded


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*/*.jpg")}


def test_the_seed_decides_the_pictures(tmp_path):
    first, again, other = (
        contents(write_shapes(tmp_path / str(number), 2, 2, size=32, seed=seed))
        for number, seed in enumerate([0, 0, 1])
    )
    assert first == again
    assert len({*first.values(), *other.values()}) == 8


def test_shapes_load_cleanly_touch_and_have_holes(tmp_path):
    splits = register_splits(write_shapes(tmp_path, 12, 3, size=(64, 96), max_objects=4))
    summary = summarize(splits.train)
    assert splits.notes == []
    assert summary.class_names == list(CLASS_NAMES)
    assert summary.image_sizes.tolist() == [[64, 96]] * 12
    assert summary.max_objects == 4
    records = DatasetCatalog.get(splits.train)
    scenes = [np.array([decoded(a["segmentation"]) for a in r["annotations"]]) for r in records]
    assert all(masks.sum(0).max() == 1 for masks in scenes)
    assert any(ndimage.label(masks.any(0))[1] < len(masks) for masks in scenes)
    assert any(
        (ndimage.binary_fill_holes(mask) != mask).any() for masks in scenes for mask in masks
    )
