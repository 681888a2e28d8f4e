"""Predictions as labels, which a user can correct in a labelling tool and train on."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from densedet.inference import Classes
from densedet.inference.polygons import trace_polygons

from .result import Prediction, encode_picture
from .writers import Item, JsonList, Writer

_JPEG_SUFFIXES = (".jpg", ".jpeg")


class Export(Writer):
    """A folder with the images and their labels.

    Args:
        tolerance: how far, in pixels, a polygon may stray from its mask to save vertices.
    """

    def __init__(self, classes: Classes, tolerance: float = 0.0) -> None:
        self.classes = classes
        self.tolerance = tolerance

    def copy_image(self, item: Item) -> Path:
        """Put the image into the folder, in a form that every tool shows as the model saw it."""
        suffix, frame = item.path.suffix.lower(), item.prediction.frame
        if frame is None and _is_plain(item.path):
            return shutil.copyfile(item.path, self.place(item.stem + suffix))
        suffix = ".jpg" if frame is not None or suffix in _JPEG_SUFFIXES else ".png"
        # The video's suffix keeps its frames apart from any that the user has extracted.
        stem = item.stem if frame is None else f"{item.stem}{item.path.suffix}/{frame:06d}"
        path = self.place(stem + suffix)
        path.write_bytes(encode_picture(item.prediction.image, suffix))
        return path

    def objects(self, prediction: Prediction) -> Iterator[tuple[int, dict[str, Any], list[Any]]]:
        """Each object's index, COCO result and polygons. An empty mask is no label."""
        found, results = prediction.detections, prediction.to_coco()
        if not found.has("pred_masks"):
            yield from ((index, result, []) for index, result in enumerate(results))
            return
        for index, window in enumerate(found.pred_masks.windows()):
            if polygons := trace_polygons(window, self.tolerance):
                yield index, results[index], polygons


class LabelMeExport(Export):
    """A JSON file beside each image. The parts of one object share a ``group_id``."""

    name = "labelme"

    def add(self, item: Item) -> None:
        image, names, shapes = self.copy_image(item), item.prediction.names, []
        for index, result, polygons in self.objects(item.prediction):
            x, y, width, height = result["bbox"]
            outlines = [part.tolist() for part in polygons] or [[[x, y], [x + width, y + height]]]
            common: dict[str, Any] = {
                "label": names[index],
                "shape_type": "polygon" if polygons else "rectangle",
                "group_id": index if len(polygons) > 1 else None,
                "description": f"score {result['score']:.2f}",
                "flags": {},
            }
            shapes += [common | {"points": outline} for outline in outlines]
        height, width = item.prediction.detections.image_size
        document = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": image.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        image.with_suffix(".json").write_text(json.dumps(document))


class CocoExport(Export):
    """``annotations.json`` beside the images, with the training set's own categories."""

    name = "coco"

    def open(self, folder: Path) -> None:
        super().open(folder)
        self._images: list[dict[str, Any]] = []
        self._count = 0
        categories = [{"id": i, "name": name} for name, i in zip(*self.classes, strict=True)]
        before = f'{{"info": {{}}, "categories": {json.dumps(categories)},\n"annotations": '
        self._annotations = JsonList(self.place("annotations.json"), before, "}")

    def add(self, item: Item) -> None:
        name = self.copy_image(item).relative_to(self.path).as_posix()
        areas, annotations = item.prediction.areas, []
        for index, result, polygons in self.objects(item.prediction):
            self._count += 1
            annotation = {
                "id": self._count,
                "image_id": item.image_id,
                "category_id": result["category_id"],
                "bbox": _bounds(polygons) if polygons else result["bbox"],
                "area": areas[index],
                "iscrowd": 0,
                "segmentation": [part.ravel().tolist() for part in polygons],
            }
            annotations.append(annotation)
        self._annotations.extend(annotations)
        height, width = item.prediction.detections.image_size
        image = {"id": item.image_id, "file_name": name, "height": height, "width": width}
        self._images.append(image)

    def close(self) -> None:
        self._annotations.finish(f',\n"images": {json.dumps(self._images)}}}')


EXPORTS: dict[str, type[Export]] = {"labelme": LabelMeExport, "coco": CocoExport}


def _is_plain(path: Path) -> bool:
    """Labelling tools differ in the formats that they show, and in whether they obey EXIF."""
    if path.suffix.lower() not in (*_JPEG_SUFFIXES, ".png"):
        return False
    with Image.open(path) as image:
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return upright and image.mode in ("RGB", "L")


def _bounds(polygons: list[np.ndarray]) -> list[int]:
    vertices = np.concatenate(polygons)
    return [*vertices.min(0).tolist(), *np.ptp(vertices, axis=0).tolist()]
