"""The one validator: checks any reader's labels against the images, and makes the records."""

from typing import Any

import numpy as np
from tqdm import tqdm

from densedet.errors import UserError

from .geometry import to_annotation
from .images import Header, read_header
from .labels import ImageLabels, Labels
from .limits import MAX_OBJECTS, MAX_PIXELS
from .problems import Problems

Record = dict[str, Any]  # detectron2's standard dataset dict


def to_records(labels: Labels, classes: list[str], problems: Problems) -> list[Record | None]:
    """A record for each image, or None where even its size is unknown."""
    numbers = {name: number for number, name in enumerate(classes)}
    _check_repeats(labels.images, problems)
    images = tqdm(labels.images, "Checking", unit=" images", leave=False, delay=2, disable=None)
    records = [_to_record(image, numbers, problems) for image in images]
    boxes = [a["bbox"] for record in records if record for a in record["annotations"]]
    if boxes and all(max(box) <= 1 for box in boxes):
        place = f"those of {labels.images[0].name} and every other image"
        problems.error("coordinates that are fractions of the image, not pixels", place)
    return records


def check_file(path: str, stated: tuple[int, int] | None, problems: Problems) -> Header | None:
    """An image's header, with an error if it is unreadable or not of the stated (width, height)."""
    try:
        header = read_header(path)
    except UserError as error:
        problems.error("unreadable images", error)
        return None
    size = header.width, header.height
    if stated is None or stated == size:
        return header
    if header.turned and stated == size[::-1]:
        _report_turned(path, problems)
    else:
        sizes = "{}x{} in the labels, {}x{} in the file".format(*stated, *size)
        problems.error("images whose size differs from their labels'", f"{path}: {sizes}")
    return header


def _report_turned(path: str, problems: Problems) -> None:
    # Turning the labels would be a guess: some tools show the photo upright but state its stored
    # size, and others ignore the rotation altogether.
    problems.error(
        "photos with an EXIF rotation that their labels' size ignores; if they were labelled "
        "unrotated, remove the tag (exiftool -Orientation= FILE), or else swap the stated sides",
        path,
    )


def _check_repeats(images: list[ImageLabels], problems: Problems) -> None:
    first: dict[str, ImageLabels] = {}
    for image in images:
        if image.path and (other := first.setdefault(image.path, image)) is not image:
            if other.name == image.name:
                problems.warn("images that are listed twice (both are used)", image.path)
            else:
                place = f"{other.name} and {image.name} are both {image.path}"
                problems.error("different images that lead to one file", place)


def _to_record(image: ImageLabels, numbers: dict[str, int], problems: Problems) -> Record | None:
    header = check_file(image.path, image.size, problems) if image.path else None
    size = image.size or (header[:2] if header else None)
    if size is None:
        return None
    width, height = size
    file_name = image.path or image.name
    if width * height > MAX_PIXELS or len(image.objects) > MAX_OBJECTS:
        limits = f"{MAX_PIXELS:,} pixels or {MAX_OBJECTS:,} objects"
        problems.error(f"images past the limit of {limits}", file_name)
        return None
    if image.normalized:
        _to_pixels(image, width, height)
    elif header and header.turned and not image.size and _fits_only_unturned(image, header):
        _report_turned(file_name, problems)
    annotations = []
    for label in image.objects:
        with problems.reading(label.place):
            if annotation := to_annotation(label, width, height, problems):
                annotations.append({**annotation, "category_id": numbers[label.name]})
    if len({(a["category_id"], a["area"], *a["bbox"]) for a in annotations}) < len(annotations):
        problems.warn("images in which an object is labelled twice (both are used)", file_name)
    return {
        "file_name": file_name,
        "image_id": image.id,
        "height": height,
        "width": width,
        "annotations": annotations,
    }


def _to_pixels(image: ImageLabels, width: int, height: int) -> None:
    for label in image.objects:
        label.polygons = [polygon * (width, height) for polygon in label.polygons]
        if label.box:
            label.box = np.multiply(label.box, (width, height) * 2).tolist()


def _fits_only_unturned(image: ImageLabels, header: Header) -> bool:
    corners = [p.max(0) for label in image.objects for p in label.polygons if len(p)]
    corners += [np.add(label.box[:2], label.box[2:]) for label in image.objects if label.box]
    reach = np.max(corners, axis=0) * 0.98 if corners else np.zeros(2)
    return bool((reach > header[:2]).any() and (reach <= (header.height, header.width)).all())
