"""What a model's class indices stand for, and detections in those terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.structures import Instances

from densedet.data.summary import classes_of


class Classes(NamedTuple):
    """Each class's name, and its id in the annotation files."""

    names: list[str]
    ids: list[int | str]

    @classmethod
    def of_dataset(cls, name: str) -> "Classes":
        classes = classes_of(name) if MetadataCatalog.get(name).get("thing_classes") else {}
        return cls(list(classes), list(classes.values()))

    @classmethod
    def of_model(cls, cfg: CfgNode) -> "Classes | None":
        """The classes of the training set, unless they are unknown or can't be the model's."""
        classes = cls.of_dataset(cfg.DATASETS.TRAIN[0]) if cfg.DATASETS.TRAIN else cls([], [])
        return classes if len(classes.names) == cfg.MODEL.ROI_HEADS.NUM_CLASSES else None

    @classmethod
    def numbered(cls, count: int) -> "Classes":
        return cls([str(index) for index in range(count)], list(range(count)))


def coco_results(
    detections: Instances, image_id: int | str, category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """A ``Detector``'s output in COCO's results format."""
    boxes = detections.pred_boxes.tensor.clone()
    boxes[:, 2:] -= boxes[:, :2]
    fields = detections.pred_classes.tolist(), boxes.tolist(), detections.scores.tolist()
    results = [
        {"image_id": image_id, "category_id": category_ids[index], "bbox": box, "score": score}
        for index, box, score in zip(*fields, strict=True)
    ]
    if detections.has("pred_masks"):
        for result, code in zip(results, detections.pred_masks.codes, strict=True):
            result["segmentation"] = dict(code)
    return results
