"""Small data sets, written as labelling tools write them, and ways to look at what was read."""

import base64
import copy
import io
import json

import numpy as np
import pycocotools.mask as mask_util
from detectron2.data import DatasetCatalog, MetadataCatalog
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from densedet.data import register_dataset
from densedet.errors import UserError

WIDTH, HEIGHT = 40, 30
SQUARE = [10, 5, 30, 5, 30, 25, 10, 25]
TRIANGLE = [2, 2, 12, 2, 2, 12]

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24), fill=st.nothing())


def write_image(path, size=(WIDTH, HEIGHT), orientation=None):
    """Noise that depends on the path, so that no two files are alike."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list("/".join(path.parts[-3:]).encode()))
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path, exif=exif)
    return path


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    return path


def coco(names=("a.jpg",), classes=("cat", "dog"), objects=({},), size=(WIDTH, HEIGHT)):
    """Each image has ``objects``, each a square of the first class except for what it overrides."""
    annotations = [
        {"image_id": image_id, "category_id": 1, "segmentation": [SQUARE], **changes}
        for image_id in range(1, len(names) + 1)
        for changes in objects
    ]
    return {
        "images": [
            {"id": number, "file_name": name, "width": size[0], "height": size[1]}
            for number, name in enumerate(names, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
    }


def write_coco(folder, document=None, **options):
    """The file, with its images beside it."""
    document = document or coco(**options)
    for image in document["images"]:
        write_image(folder / image["file_name"], (int(image["width"]), int(image["height"])))
    return write_json(folder / "labels.json", document)


def write_labelme(folder, shapes, name="a", size=(WIDTH, HEIGHT), **fields):
    write_image(folder / f"{name}.jpg", size)
    sides = {"imageWidth": size[0], "imageHeight": size[1]}
    document = {"version": "5.5.0", "shapes": shapes, "imagePath": f"{name}.jpg", **sides, **fields}
    return write_json(folder / f"{name}.json", document)


def shape(points, kind="polygon", label="cat", **fields):
    points = np.reshape(points, (-1, 2)).tolist()
    return {"label": label, "points": points, "shape_type": kind, **fields}


def write_via(folder, regions, name="a.jpg"):
    write_image(folder / name)
    return write_json(folder / "via.json", {f"{name}123": {"filename": name, "regions": regions}})


def region(polygon=SQUARE, **attributes):
    outline = {"name": "polygon", "all_points_x": polygon[::2], "all_points_y": polygon[1::2]}
    return {"shape_attributes": outline, "region_attributes": attributes}


def yolo_line(polygon=SQUARE, number=0):
    fractions = np.reshape(polygon, (-1, 2)) / (WIDTH, HEIGHT)
    return " ".join(map(str, [number, *fractions.ravel()]))


def write_yolo(folder, lines, split="train", name="a"):
    write_image(folder / "images" / split / f"{name}.jpg")
    path = folder / "labels" / split / f"{name}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
    return path


def png_text(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def compressed(mask):
    code = mask_util.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def uncompressed(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": list(mask.shape), "counts": np.diff([0, *changes, mask.size]).tolist()}


def filled(*polygons, size=(WIDTH, HEIGHT)):
    return decoded(list(polygons), *size[::-1])


def decoded(segmentation, height=HEIGHT, width=WIDTH):
    """pycocotools' reading of a segmentation."""
    if isinstance(segmentation, list):
        segmentation = mask_util.merge(mask_util.frPyObjects(segmentation, height, width))
    return mask_util.decode(segmentation).astype(bool)


def load(path, **options):
    register_dataset("loaded", path, **options)
    return DatasetCatalog.get("loaded")


def objects_in(path, **options):
    return [entry for record in load(path, **options) for entry in record["annotations"]]


def class_names(name="loaded"):
    return MetadataCatalog.get(name).thing_classes


def named_objects(name="loaded"):
    records = DatasetCatalog.get(name)
    return [class_names(name)[a["category_id"]] for r in records for a in r["annotations"]]


def places(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    return [path] * bool(path) + [p for key, child in children for p in places(child, (*path, key))]


JUNK = [None, "", "x", -1, 1e30, float("nan"), True, [], [[]], [None], {}, {"a": 1}]


def assert_read_or_refused(path, document, data):
    """Whatever is put in any one place of a file, there is a result or a message."""
    for _ in range(8):
        parent = changed = copy.deepcopy(document)
        *keys, last = data.draw(st.sampled_from(places(document)))
        for key in keys:
            parent = parent[key]
        parent[last] = data.draw(st.sampled_from(JUNK))
        try:
            annotations = objects_in(write_json(path, changed))
        except UserError:
            continue
        assert all(np.isfinite(a["bbox"]).all() and min(a["bbox"][2:]) > 0 for a in annotations)
