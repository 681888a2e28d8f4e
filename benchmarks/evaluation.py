"""Evaluation beside detectron2's COCOEvaluator, on generated labels and detections.

"From the network" starts at a Mask R-CNN's boxes and 28×28 masks, and "from codes" at run-length
codes. Both end at box and mask AP. faster-coco-eval takes part where it is installed.
"""

import contextlib
import importlib.util
import io
import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO

from densedet.evaluation import Scorer
from densedet.evaluation.labels import load_records
from densedet.inference import RunLengthMasks, coco_results
from densedet.inference.families import RCNNFamily

from .timing import Row, compare
from .workload import ellipse

SIZE = (480, 640)
# Images, objects and detections in each, classes, and the range of the objects' radii.
SCENES = {
    "50 images of 7 objects": (50, 7, 100, 80, (6, 150)),
    "4 images of 300 objects": (4, 300, 600, 2, (4, 16)),
}
TASKS = ["bbox", "segm"]


class Workload:
    """Ellipses, and detections near each of them, of which most are of a wrong class or place."""

    def __init__(self, name: str, folder: Path) -> None:
        images, objects, self.limit, classes, radii = SCENES[name]
        self.name, self.file, self.names = name, folder / "labels.json", [*map(str, range(classes))]
        rng, labels, self.outputs = np.random.default_rng(0), [], []
        for image in range(images):
            sizes = np.exp(rng.uniform(np.log(radii[0]), np.log(radii[1]), (objects, 1)))
            axes = sizes * rng.uniform(0.6, 1, (objects, 2))
            centres = rng.uniform(axes, SIZE[::-1] - axes)
            kinds = rng.integers(classes, size=objects)
            labels += [label | {"image_id": image} for label in map(ellipse, centres, axes, kinds)]
            self.outputs.append(self._detections(rng, centres, axes, kinds))
        dataset = {
            "info": {},
            "images": [
                {"id": i, "file_name": "", "height": SIZE[0], "width": SIZE[1]}
                for i in range(images)
            ],
            "categories": [{"id": i, "name": name} for i, name in enumerate(self.names)],
            "annotations": [label | {"id": i} for i, label in enumerate(labels, 1)],
        }
        self.file.write_text(json.dumps(dataset))
        register_coco_instances(name, {}, str(self.file), "")
        self.coded = [self._code(output) for output in self.outputs]
        self.results = [coco_results(d, i, range(classes)) for i, d in enumerate(self.coded)]

    def _detections(self, rng: Any, centres: Any, axes: Any, kinds: Any) -> Instances:
        rank = np.arange(self.limit)
        source, good = rank % len(kinds), rank < len(kinds)
        noise = rng.normal(size=(self.limit, 4)) * np.where(good, 0.06, 0.3)[:, None]
        centres, axes = (
            centres[source] + noise[:, :2] * axes[source],
            axes[source] * np.exp(noise[:, 2:]),
        )
        right = good | (rng.random(self.limit) < 0.4)
        classes = np.where(right, kinds[source], rng.integers(len(self.names), size=self.limit))
        boxes = Boxes(torch.tensor(np.hstack([centres - axes, centres + axes])))
        boxes.clip(SIZE)
        disc = torch.tensor(np.hypot(*np.indices((28, 28)) - 13.5)).float()
        found = Instances(
            SIZE,
            pred_boxes=boxes,
            scores=torch.tensor(rng.random(self.limit) * np.where(good, 1, 0.4)).float(),
            pred_classes=torch.tensor(classes),
            pred_masks=(14 - disc).sigmoid().expand(self.limit, 1, -1, -1),
        )
        return found[boxes.nonempty()]

    @staticmethod
    def _code(output: Instances) -> Instances:
        family = RCNNFamily(cast(Any, SimpleNamespace(roi_heads=SimpleNamespace(mask_on=True))))
        found = family.rescale(output, SIZE)
        found.pred_masks = RunLengthMasks.from_windows(family.windows(found), SIZE)
        return found

    def ours(self, tasks: list[str], from_network: bool = False) -> float:
        scorer = Scorer(self.names, tasks)
        for i, record in enumerate(load_records(self.name)):
            scorer.add(i, record, self._code(self.outputs[i]) if from_network else self.coded[i])
        return scorer.results()[tasks[-1]]["AP"]

    def coco_evaluator(self) -> float:
        evaluator = COCOEvaluator(self.name, distributed=False, max_dets_per_image=None)
        evaluator._max_dets_per_image[2] = self.limit  # its keyword would turn off the C++ code
        evaluator.reset()
        for image, output in enumerate(self.outputs):
            evaluator.process(
                [{"image_id": image}], [{"instances": detector_postprocess(output, *SIZE)}]
            )
        return evaluator.evaluate()["segm"]["AP"]

    def cocoeval(self, reader: Any, evaluation: Any, tasks: list[str]) -> float:
        truth = reader(str(self.file))
        for task in tasks:
            dropped = "segmentation" if task == "bbox" else "bbox"
            found = [{k: v for k, v in o.items() if k != dropped} for r in self.results for o in r]
            run = evaluation(truth, truth.loadRes(found), task)
            run.params.maxDets = [1, 10, self.limit]
            run.evaluate()
            run.accumulate()
        precision = run.eval["precision"][..., 0, -1]
        return 100 * precision[precision >= 0].mean()


def _rows_of(work: Workload, repeats: int) -> Iterator[Row]:
    from_codes = partial(work.ours, TASKS)
    stock = partial(work.cocoeval, COCO, COCOeval_opt, TASKS)
    pairs: list[dict[str, Callable[[], float]]] = [
        {"`COCOEvaluator`": work.coco_evaluator, "AP from the network": partial(from_codes, True)},
        {"`COCOeval_opt`": stock, "AP from codes": from_codes},
    ]
    if importlib.util.find_spec("faster_coco_eval"):
        import faster_coco_eval as faster

        for name, tasks in [("AP from codes", TASKS), ("with Boundary AP", [*TASKS, "boundary"])]:
            peer = partial(work.cocoeval, faster.COCO, faster.COCOeval_faster, tasks)
            pairs.append({"faster-coco-eval": peer, name: partial(work.ours, tasks)})
    for pair in pairs:
        aps: list[float] = []
        jobs = {name: partial(_note, aps, rival) for name, rival in pair.items()}
        with contextlib.redirect_stdout(io.StringIO()):
            found = compare(work.name, jobs, repeats)
        np.testing.assert_allclose(aps, aps[0], atol=1e-4)
        yield from found


def _note(aps: list[float], rival: Callable[[], float]) -> None:
    aps.append(rival())


def rows(repeats: int) -> Iterator[Row]:
    logging.getLogger("detectron2").setLevel(logging.ERROR)
    for name in SCENES:
        with tempfile.TemporaryDirectory() as folder:
            yield from _rows_of(Workload(name, Path(folder)), repeats)
