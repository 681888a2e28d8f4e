"""Random labels with noisy detections, and pycocotools' verdict on them."""

import contextlib
import copy
import io

import cv2
import numpy as np
import pycocotools.mask as mask_util
from detectron2.structures import BoxMode
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from densedet.evaluation import Scorer
from densedet.inference import coco_results
from tests.densedet.inference.models import detections_of, encode

TASKS = ["bbox", "segm", "boundary"]
FIGURES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR"]


def record_of(masks, classes=None, crowds=None, image_id=1):
    objects = []
    for index, mask in enumerate(masks):
        code = encode(mask)
        objects.append(
            {
                "bbox": mask_util.toBbox(code).tolist(),
                "bbox_mode": BoxMode.XYWH_ABS,
                "segmentation": code,
                "category_id": 0 if classes is None else int(classes[index]),
                "iscrowd": 0 if crowds is None else int(crowds[index]),
            }
        )
    height, width = masks.shape[1:]
    return {"image_id": image_id, "height": height, "width": width, "annotations": objects}


def random_scene(rng, image_id, size=(160, 200), num_classes=3, most=8):
    """Overlapping ellipses of all sizes, with crowds, twins, misses and tied scores."""

    def ellipses(shapes):
        masks = np.zeros((len(shapes), *size), dtype=np.uint8)
        for mask, (x, y, a, b) in zip(masks, abs(shapes).astype(int).tolist(), strict=True):
            cv2.ellipse(mask, (x % size[1], y % size[0]), (a + 1, b + 1), 0, 0, 360, 1, -1)
        return masks

    count = rng.integers(most + 1)
    radii = 2 ** rng.uniform(2, 6.5, (count, 1)) * rng.uniform(0.7, 1, (count, 2))
    shapes = np.hstack([rng.uniform(0, size[::-1], (count, 2)), radii])
    classes = rng.integers(num_classes, size=count)
    twins = rng.integers(max(count, 1), size=count // 2)
    shapes = np.vstack([shapes, shapes[twins] + rng.integers(0, 3, (len(twins), 1))])
    classes = np.append(classes, classes[twins])
    record = record_of(ellipses(shapes), classes, rng.random(len(shapes)) < 0.15, image_id)

    seen = rng.integers(max(len(shapes), 1), size=rng.integers(3 * len(shapes) + 1))
    noisy = shapes[seen] + rng.normal(0, 0.08, (len(seen), 4)) * shapes[seen, 2:3]
    mistaken = (classes[seen] + (rng.random(len(seen)) < 0.2)) % (num_classes + 1)
    scores = (rng.integers(1, 20, len(seen)) / 20).tolist()
    return record, detections_of(ellipses(noisy), mistaken.tolist(), scores)


def score(scenes, tasks=TASKS, names="abcde"):
    scorer = Scorer(names, tasks)
    for position, (record, detections) in enumerate(scenes):
        scorer.add(position, record, detections)
    return scorer.results()


def as_coco(scenes, num_classes=5):
    """A COCO data set, and its results."""
    objects = [o | {"image_id": r["image_id"]} for r, _ in scenes for o in r["annotations"]]
    dataset = {
        "info": {},
        "images": [{"id": r["image_id"], **r, "annotations": None} for r, _ in scenes],
        "categories": [{"id": index, "name": str(index)} for index in range(num_classes)],
        "annotations": [
            {"id": number, "area": int(mask_util.area(o["segmentation"])), **o}
            for number, o in enumerate(objects, 1)
        ],
    }
    ids = range(num_classes)
    return dataset, [o for r, found in scenes for o in coco_results(found, r["image_id"], ids)]


class BoundaryEval(COCOeval):
    """Boundary AP as its paper defines it, on whole images."""

    def computeIoU(self, image, category):
        overlaps, truths = super().computeIoU(image, category), self._gts[image, category]
        found = sorted(self._dts[image, category], key=lambda o: -o["score"])
        if len(overlaps) == 0:
            return overlaps
        edges = [[self.boundary(o) for o in group] for group in (found, truths)]
        smaller = np.minimum(overlaps, mask_util.iou(*edges, [0] * len(truths)))
        return np.where([o["iscrowd"] for o in truths], overlaps, smaller)

    @staticmethod
    def boundary(annotation):
        mask = mask_util.decode(annotation["segmentation"])
        steps = max(round(0.02 * np.hypot(*mask.shape)), 1)
        core = cv2.erode(np.pad(mask, 1), np.ones((3, 3), np.uint8), iterations=steps)
        return encode(mask - core[1:-1, 1:-1])


def reference_figures(dataset, results, task):
    """FIGURES, and each class's AP."""
    dropped = "segmentation" if task == "bbox" else "bbox"
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = copy.deepcopy(dataset)
        truth.createIndex()
        found = truth.loadRes([{k: v for k, v in o.items() if k != dropped} for o in results])
        kind = BoundaryEval if task == "boundary" else COCOeval
        evaluation = kind(truth, found, "bbox" if task == "bbox" else "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    stats = [None if value < 0 else 100 * value for value in evaluation.stats[[*range(6), 8]]]
    of_classes = 100 * evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    return dict(zip(FIGURES, stats, strict=True)), of_classes
