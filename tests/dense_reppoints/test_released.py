"""Our model against what the authors' code computes from the same seeded weights."""

import json
import zlib

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances

from dense_reppoints.modeling.targets import Targets
from dense_reppoints.released import load_released_weights, released_name

from .modeling.helpers import config

CONFIG = "rpseg_released_R_50_FPN_1x.yaml"


def seeded_weights(parity_dir):
    def tensor(name, shape, mean, std):
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        return torch.tensor(mean + std * noise, dtype=torch.float32)

    specs = json.loads((parity_dir / "weights.json").read_text())
    return {name: tensor(name, **spec) for name, spec in specs.items()}


def load_arrays(path):
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


def assert_close(got, expected, tolerance):
    torch.testing.assert_close(got, expected.to(got.dtype), rtol=0, atol=tolerance)


def rows_of(cells, level, xy):
    start, _, width = cells.maps[torch.searchsorted(cells.level, level.contiguous())].unbind(1)
    return start + xy[:, 1].long() * width + xy[:, 0].long()


@pytest.fixture(scope="module")
def model(parity_dir):
    model = build_model(config(CONFIG))
    load_released_weights(model, seeded_weights(parity_dir))
    return model


@pytest.fixture(scope="module")
def image(parity_dir):
    rgb = cv2.imread(str(parity_dir / "input.png"), cv2.IMREAD_COLOR_RGB)
    return {"image": torch.from_numpy(rgb).permute(2, 0, 1)}


@torch.no_grad()
def test_cells_have_the_authors_logits_and_points(model, image, parity_dir):
    expected = load_arrays(parity_dir / "expected.npz")
    levels = [f"p{index}" for index in range(3, 8)]

    def all_levels(name):
        return torch.cat([expected[f"{level}_{name}"] for level in levels])

    dense = model.eval().dense_outputs([image])
    counts = torch.tensor([len(expected[f"{level}_cell_xy"]) for level in levels])
    rows = rows_of(dense.cells, torch.arange(5).repeat_interleave(counts), all_levels("cell_xy"))
    sets = model.head.point_sets(dense, rows)
    assert_close(dense.cells.flatten(dense.pyramid)[rows], all_levels("features"), 1e-3)
    assert_close(dense.class_logits[rows], all_levels("class_logits"), 1e-3)
    assert_close(sets.initial, all_levels("initial_points"), 0.01)
    assert_close(sets.refined, all_levels("refined_points"), 0.01)
    assert_close(sets.attribute_logits, all_levels("point_logits"), 1e-3)


@torch.no_grad()
def test_the_detections_are_the_authors(model, image, parity_dir):
    expected = load_arrays(parity_dir / "expected.npz")
    found = model.eval()([image])[0]["instances"]
    assert len(found) == 48
    best = found[:20]
    assert best.pred_classes.tolist() == expected["classes"].tolist()
    assert_close(best.scores, expected["scores"], 1e-3)
    # Rounding decides which map is read by the odd point, of 14,580, that is on the edge of a bin.
    assert ((best.pred_point_scores - expected["point_scores"]).abs() > 1e-3).sum() <= 2
    # Their coordinates are indices of pixels, and their boxes include the last one.
    assert_close(best.pred_points, expected["points"] + 0.5, 0.01)
    assert_close(best.pred_boxes.tensor, expected["boxes"] + torch.tensor([0, 0, 1, 1]), 0.01)


def test_training_has_the_authors_positives_losses_and_gradients(model, image, parity_dir):
    expected = load_arrays(parity_dir / "training.npz")
    instances = Instances(
        tuple(image["image"].shape[1:]),
        gt_boxes=Boxes(expected["boxes"] + torch.tensor([0, 0, 1, 1])),
        gt_classes=expected["classes"].long(),
        gt_masks=BitMasks(expected["masks"]),
    )
    targets = Targets([instances], model.form, [1.0], model.device)
    targets.points = expected["target_points"].float()
    dense = model.train().dense_outputs([image])

    stages = model.criterion.assign(model.head, dense, targets)
    for stage, ours in zip(("initial", "refined"), stages, strict=True):
        theirs = expected[f"positives_{stage}"].long()
        rows, order = rows_of(dense.cells, theirs[:, 0] - 3, theirs[:, 1:3]).sort()
        assert (ours.rows.tolist(), ours.objects.tolist()) == (
            rows.tolist(),
            theirs[order, 3].tolist(),
        )

    losses = model.criterion(model.head, dense, targets)
    assert len(losses) == 8
    for name, loss in losses.items():
        assert_close(loss, expected[name.replace("points", "chamfer")], 1e-3)

    sum(losses.values()).backward()
    for name in (name for name in expected if name.startswith("grad:")):
        grad = model.get_parameter(released_name(name.removeprefix("grad:"))).grad
        assert (grad - expected[name]).norm() < 0.01 * expected[name].norm(), name
