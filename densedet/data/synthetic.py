"""A generated data set: overlapping concave shapes, some with holes, on textured backgrounds."""

import colorsys
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util

# Outlines are complex numbers within the unit circle. A shape's later outlines are its holes.
_TURNS = np.linspace(0, 2 * np.pi, 120, endpoint=False)
_CIRCLE = np.exp(1j * _TURNS)
_SUBPIXEL_BITS = 4
_MIN_VISIBLE = 0.7


def _star(rng: np.random.Generator) -> list[np.ndarray]:
    radii = np.tile([1, rng.uniform(0.52, 0.62)], 5)
    return [radii * _CIRCLE[::12]]


def _ring(rng: np.random.Generator) -> list[np.ndarray]:
    return [0.88 * _CIRCLE, rng.uniform(0.3, 0.42) * _CIRCLE]


def _moon(rng: np.random.Generator) -> list[np.ndarray]:
    return [0.95 * _CIRCLE, rng.uniform(0.62, 0.74) + 0.66 * _CIRCLE]


def _clover(rng: np.random.Generator) -> list[np.ndarray]:
    depth = rng.uniform(0.36, 0.48)
    return [(1 - depth + depth * np.abs(np.cos(1.5 * _TURNS)) ** 0.8) * _CIRCLE]


# Each class has its outlines and a typical hue, as real things do.
_CLASSES: dict[str, tuple[Callable[[np.random.Generator], list[np.ndarray]], float]] = {
    "star": (_star, 0.12),
    "ring": (_ring, 0.97),
    "moon": (_moon, 0.58),
    "clover": (_clover, 0.36),
}
CLASS_NAMES = tuple(_CLASSES)


def write_shapes(
    folder: str | os.PathLike[str],
    num_train: int = 400,
    num_val: int = 50,
    size: int | tuple[int, int] = 256,
    max_objects: int = 5,
    seed: int = 0,
) -> Path:
    """Write ``train`` and ``valid`` folders of JPEGs, each with an ``_annotations.coco.json``.

    Args:
        size: the images' side, or their (height, width).
        max_objects: the most shapes in an image.

    Returns:
        The folder.
    """
    height, width = (size, size) if isinstance(size, int) else size
    for number, (split, count) in enumerate((("train", num_train), ("valid", num_val))):
        if count:
            rng = np.random.default_rng([seed, number])
            _write_split(Path(folder, split), count, height, width, max_objects, rng)
    return Path(folder)


def _write_split(
    folder: Path, count: int, height: int, width: int, max_objects: int, rng: np.random.Generator
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, count + 1):
        picture, objects = _scene(height, width, max_objects, rng)
        name = f"{folder.name}_{image_id:05}.jpg"
        cv2.imencode(".jpg", picture)[1].tofile(folder / name)
        images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        for category, mask in objects:
            code = mask_util.encode(np.asfortranarray(mask, dtype=np.uint8))
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": category + 1,
                "bbox": mask_util.toBbox(code).tolist(),
                "area": int(mask.sum()),
                "iscrowd": 0,
                "segmentation": {"size": code["size"], "counts": code["counts"].decode()},
            }
            annotations.append(annotation)
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASS_NAMES, 1)]
    document = {"info": {}, "categories": categories, "images": images, "annotations": annotations}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))


def _scene(
    height: int, width: int, max_objects: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """A BGR picture, and the class and the visible pixels of each object in it."""
    picture = _background(height, width, rng)
    owners = np.zeros((height, width), dtype=np.int32)  # 0 is the background
    categories: list[int] = []
    areas: list[int] = []
    wanted = rng.integers((max_objects + 1) // 2, max_objects + 1)
    for _ in range(10 * wanted):
        category = int(rng.integers(len(_CLASSES)))
        outlines, hue = _CLASSES[CLASS_NAMES[category]]
        radius = min(height, width) * rng.uniform(0.13, 0.25) * min(1, (5 / max_objects) ** 0.5)
        coverage = _place(outlines(rng), radius, height, width, rng)
        mask = coverage > 0.5
        visible = np.bincount(owners[~mask], minlength=len(areas) + 1)[1:]
        if not mask.any() or (visible < _MIN_VISIBLE * np.array(areas)).any():
            continue
        _paint(picture, coverage, hue, radius, rng)
        categories.append(category)
        areas.append(int(mask.sum()))
        owners[mask] = len(areas)
        if len(areas) == wanted:
            break
    objects = [(category, owners == number) for number, category in enumerate(categories, 1)]
    return (picture * 255).clip(0, 255).astype(np.uint8), objects


def _place(
    outlines: list[np.ndarray], radius: float, height: int, width: int, rng: np.random.Generator
) -> np.ndarray:
    """The share of each pixel that the shape covers, once squashed, turned and moved at random."""
    margin = 0.8 * radius
    centre = complex(rng.uniform(margin, width - margin), rng.uniform(margin, height - margin))
    before, after = np.exp(2j * np.pi * rng.random(2))
    squash = rng.uniform(0.8, 1)
    coverage = np.zeros((height, width), dtype=np.uint8)
    for number, outline in enumerate(outlines):
        turned = outline * before
        placed = centre + radius * after * (turned.real + 1j * squash * turned.imag)
        points = (np.stack([placed.real, placed.imag], 1) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(coverage, [points], (0 if number else 255,), cv2.LINE_AA, _SUBPIXEL_BITS)
    return coverage.astype(np.float32) / 255


def _background(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Veined stone in two muted colours."""
    hue = rng.random()
    dark = _bgr(hue, rng.uniform(0.1, 0.35), rng.uniform(0.22, 0.4))
    light = _bgr(hue + rng.uniform(-0.15, 0.15), rng.uniform(0.05, 0.25), rng.uniform(0.45, 0.7))
    clouds = sum(_noise(height, width, cells, rng) / cells for cells in (3, 6, 12, 24))
    blend = 0.5 + 0.3 * np.sin(rng.uniform(4, 9) * clouds) + 0.06 * _noise(height, width, 96, rng)
    return cv2.merge([low + (high - low) * blend for low, high in zip(dark, light, strict=True)])


def _paint(
    picture: np.ndarray, coverage: np.ndarray, hue: float, radius: float, rng: np.random.Generator
) -> None:
    """Paint a shape in relief, lit from the top left, over its shadow."""
    step = max(1, round(0.07 * radius))
    x, y, width, height = cv2.boundingRect((coverage > 0).view(np.uint8))
    near = np.s_[
        max(y - 3 * step, 0) : y + height + 3 * step, max(x - 3 * step, 0) : x + width + 3 * step
    ]
    alpha = coverage[near]
    relief = cv2.GaussianBlur(alpha, (0, 0), step)
    shadow = np.pad(relief, ((step, 0), (step, 0)))[:-step, :-step]
    mottling = _noise(alpha.shape[0], alpha.shape[1], 10, rng)
    light = 1 + 0.7 * step * sum(np.gradient(relief)) + 0.05 * mottling
    colour = _bgr(hue + rng.uniform(-0.06, 0.06), rng.uniform(0.55, 0.85), rng.uniform(0.75, 0.95))
    behind = (1 - 0.5 * shadow) * (1 - alpha)
    picture[near] = picture[near] * behind[..., None] + (alpha * light)[..., None] * colour


def _noise(height: int, width: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    grid = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def _bgr(hue: float, saturation: float, value: float) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value)[::-1], dtype=np.float32)
