"""Evaluates a model on a registered data set."""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from torch import Tensor, nn
from tqdm import tqdm

from densedet.checkpoint import StrPath, atomic_write
from densedet.data import check_images, read_image
from densedet.errors import UserError
from densedet.inference import Classes, Detector, coco_results

from .labels import Record, has_mask, load_records
from .scorer import Scorer

DETECTIONS_FILE = "coco_instances_results.json"


def evaluate(
    cfg: CfgNode,
    model: nn.Module,
    dataset_name: str,
    *,
    quick: bool = False,
    output_dir: StrPath | None = None,
    max_images: int | None = None,
    half: bool = False,
) -> dict[str, Any]:
    """Score a model on a data set. Every rank must call it, and all get the same results.

    The model's classes are those of ``DATASETS.TRAIN[0]``, and meet the data set's by name.

    Args:
        quick: for use during training: no Boundary AP, no ``TEST.AUG``, and no file.
        output_dir: where to write the detections in COCO's format. For a data set without labels
            they are all that there is, and go to ``OUTPUT_DIR`` by default.
        max_images: score a sample of this size, the same in every call.
        half: run the model in half precision where the hardware has it.

    Returns:
        Plain values, which ``format_results`` prints: percentages for "bbox", "segm" and
        "boundary"; "score_threshold" with its "precision", "recall" and "F1"; and the same for
        each of the "classes". What is undefined is None. Without labels, ``{"submission": path}``.
    """
    records = load_records(dataset_name)
    if not records:
        raise UserError(f"The data set {dataset_name} has no images.")
    check_images(dataset_name)
    classes, renumbering = _align_classes(cfg, dataset_name)
    detector = Detector(cfg, model, augment=cfg.TEST.AUG.ENABLED and not quick, half=half)
    tasks = _tasks(records, detector.has_masks, quick)
    folder = (None if quick else output_dir) if tasks else output_dir or cfg.OUTPUT_DIR
    if max_images is not None and max_images < len(records):
        sample = random.Random(0).sample(range(len(records)), max_images)
        records = [records[position] for position in sorted(sample)]

    scorer, texts = Scorer(classes.names, tasks), {}
    for position, detections in _detect(detector, records):
        record = records[position]
        detections.pred_classes = renumbering[detections.pred_classes]
        if (detections.pred_classes < 0).any():
            detections = detections[detections.pred_classes >= 0]
        if tasks:
            scorer.add(position, record, detections)
        if folder is not None and len(detections):
            results = coco_results(detections, record.get("image_id", position), classes.ids)
            texts[position] = json.dumps(results)[1:-1].encode()
    if folder is not None:
        _write_detections(Path(folder, DETECTIONS_FILE), texts)
        if not tasks:
            return {"submission": str(Path(folder, DETECTIONS_FILE))}
    return scorer.results()


def _tasks(records: Sequence[Record], predicts_masks: bool, quick: bool) -> list[str]:
    objects = [o for record in records for o in record.get("annotations", [])]
    if not objects:
        return []
    if not predicts_masks or not any(map(has_mask, objects)):
        return ["bbox"]
    return ["bbox", "segm"] if quick else ["bbox", "segm", "boundary"]


def _align_classes(cfg: CfgNode, dataset_name: str) -> tuple[Classes, Tensor]:
    """The data set's classes, and each of the model's as an index into them, or -1."""
    count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    labelled, learned = Classes.of_dataset(dataset_name), Classes.of_model(cfg)
    if not labelled.names:
        return learned or Classes.numbered(count), torch.arange(count)
    if learned is None and len(labelled.names) != count:
        raise UserError(
            f"The model has {count} classes, whose names are unknown, and {dataset_name} has "
            f"{len(labelled.names)}. Set DATASETS.TRAIN to the data set that it was trained on."
        )
    if learned is None or learned.names == labelled.names:
        return labelled, torch.arange(count)
    indices = {name: index for index, name in enumerate(labelled.names)}
    if indices.keys().isdisjoint(learned.names):
        raise UserError(
            f"The model and {dataset_name} have no class in common: the model knows "
            f"{learned.names[:10]}, and the data has {labelled.names[:10]}."
        )
    return labelled, torch.tensor([indices.get(name, -1) for name in learned.names])


def _detect(detector: Detector, records: Sequence[Record]) -> Iterator[tuple[int, Instances]]:
    """The position and the detections of each record in this rank's share."""
    share = range(comm.get_rank(), len(records), comm.get_world_size())
    yield from tqdm(
        detector.stream(share, lambda i: (i, read_image(records[i]["file_name"]))),
        desc="Evaluating",
        total=len(share),
        unit="image",
        leave=False,
        disable=None if comm.is_main_process() else True,
    )


def _write_detections(path: Path, own_texts: dict[int, bytes]) -> None:
    texts = {i: text for part in comm.gather(own_texts) for i, text in part.items()}
    if comm.is_main_process():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(b"[")
            for count, position in enumerate(sorted(texts)):
                file.write(b",\n" * (count > 0) + texts[position])
            file.write(b"]\n")
