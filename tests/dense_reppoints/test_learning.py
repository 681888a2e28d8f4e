"""Every form learns: the paper's head, small and from random weights, through the real trainer."""

import json

import cv2
import numpy as np
import pytest

import densedet

SIZE = 96
# Each image's stars, as (x, y, radius, tips).
SCENES = [
    [(40, 44, 32, 5)],
    [(28, 28, 22, 4), (68, 68, 24, 6)],
    [(56, 52, 28, 6)],
    [(26, 66, 23, 5), (68, 28, 24, 4)],
]
SMALL = {
    "MODEL.WEIGHTS": "",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.NORM": "GN",
    "MODEL.RESNETS.DEPTH": 18,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 32,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    "MODEL.RESNETS.OUT_FEATURES": ["res3"],
    "MODEL.FPN.IN_FEATURES": ["res3"],
    "MODEL.FPN.OUT_CHANNELS": 64,
    "MODEL.RPSEG.IN_FEATURES": ["p3", "p4"],
    "MODEL.RPSEG.NUM_CONVS": 1,
    "INPUT.MIN_SIZE_TRAIN": [SIZE],
    "INPUT.MIN_SIZE_TEST": SIZE,
    "INPUT.RANDOM_FLIP": "none",
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.OPTIMIZER": "ADAMW",
    "SOLVER.BASE_LR": 0.002,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 300,
    "TEST.EVAL_PERIOD": 0,
    "SEED": 0,
}


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    """Stars fill under half of their boxes, so a mask that is only a box fails at IoU 0.5."""
    folder, rng = tmp_path_factory.mktemp("stars"), np.random.default_rng(0)
    labels = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "star"}]}
    for index, scene in enumerate(SCENES):
        image = rng.integers(90, size=(SIZE, SIZE, 3), dtype=np.uint8)
        for x, y, radius, tips in scene:
            turns = np.exp(1j * np.pi * np.arange(2 * tips) / tips)
            outline = complex(x, y) + radius * np.tile([1, 0.45], tips) * turns
            polygon = np.stack([outline.real, outline.imag], 1).round().astype(np.int32)
            assert cv2.contourArea(polygon) < np.ptp(polygon, axis=0).prod() / 2
            cv2.fillPoly(image, [polygon], rng.integers(150, 255, 3).tolist())
            star = {"image_id": index, "category_id": 1, "segmentation": [polygon.ravel().tolist()]}
            labels["annotations"].append(star)
        cv2.imwrite(str(folder / f"{index}.png"), image)
        labels["images"].append({"id": index, "file_name": f"{index}.png"})
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder / "labels.json"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "organized", "num_points"),
    [
        ("boundary", False, 81),
        ("boundary", True, 80),
        ("contour", False, 49),
        ("contour", True, 50),
        ("foreground", False, 81),
        ("foreground", True, 84),
        ("grid", False, 121),
        ("box", False, 25),
    ],
)
def test_reaches_90_ap50_on_four_training_images(form, organized, num_points, stars, tmp_path):
    keys = SMALL | {"MODEL.RPSEG.ORGANIZED": organized, "MODEL.RPSEG.NUM_POINTS": num_points}
    options = [item for pair in keys.items() for item in pair]
    cfg = densedet.get_config(f"DenseRepPoints/rpseg_{form}_R_50_FPN_1x.yaml", options)
    results = densedet.train(cfg, stars, stars, output_dir=tmp_path)
    assert results["bbox" if form == "box" else "segm"]["AP50"] >= 90
