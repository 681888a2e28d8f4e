"""The boundary decoder beside SciPy's griddata, and every other form beside the boundary form."""

import math
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import FORM_REGISTRY, build_form
from densedet_common import CroppedMasks
from tests.dense_reppoints.forms import reference

from .timing import Job, Row, compare

IMAGE_SIZE = (800, 1088)
VARIANTS = [(name, organized) for name in FORM_REGISTRY for organized in FORM_REGISTRY[name]]


def blobs(count: int) -> CroppedMasks:
    """Concave shapes from 32 to 400 pixels across."""
    generator, angles = np.random.default_rng(0), np.linspace(0, 2 * math.pi, 100)
    crops = []
    for size in np.geomspace(400, 32, count).astype(int):
        waves = sum(np.cos(k * angles + generator.uniform(0, 7)) for k in (2, 3, 5))
        outline = (1 + (0.7 + 0.1 * waves) * np.stack([np.cos(angles), np.sin(angles)])) * size / 2
        crop = np.zeros((size, size), np.uint8)
        cv2.fillPoly(crop, [outline.T.astype(np.int32)], (1,))
        crops.append(torch.from_numpy(crop > 0))
    return CroppedMasks(crops, torch.randint(400, (count, 2)), IMAGE_SIZE)


def predicted(masks: CroppedMasks, name: str, n: int, organized: bool) -> tuple[Tensor, Tensor]:
    """Targets blurred as a network's are: scattered by 2% of their size, with unsure scores."""
    form = build_form(name, n, organized)
    points = form.sample(masks)
    size = points.amax(dim=1, keepdim=True) - points.amin(dim=1, keepdim=True)
    points = form.arrange(points + 0.02 * size * torch.randn_like(points))
    return points, 0.6 * form.attributes(masks, points) + 0.4 * torch.rand(len(masks), n)


def griddata(points: Tensor, scores: Tensor) -> list[Tensor]:
    """Each object inside its own box, as the authors decode it."""
    windows = torch.cat([points.amin(dim=1).floor(), points.amax(dim=1).ceil()], dim=1).tolist()
    objects = zip(points, scores, windows, strict=True)
    return [reference.boundary_scores(*arguments) > 0.5 for arguments in objects]


def against_griddata(repeats: int) -> Iterator[Row]:
    for count, n in [(1, 25), (100, 81), (100, 729)]:
        points, scores = predicted(blobs(count), "boundary", n, False)
        decode = partial(build_form("boundary", n).decode, points, scores, IMAGE_SIZE)
        rivals: dict[str, Job] = {
            "SciPy's `griddata`": partial(griddata, points, scores),
            "boundary `decode`": decode,
        }
        yield from compare(f"{count} × {n} points", rivals, repeats)


def jobs(masks: CroppedMasks, n: int, name: str, organized: bool) -> list[Job]:
    """Sampling and decoding: of one object through the public functions, or of a batch."""
    points, scores = predicted(masks, name, n, organized)
    if len(masks) == 1:
        return [
            partial(mask_to_points, masks.to_dense()[0], name, n, organized),
            partial(points_to_mask, points[0], scores[0], name, IMAGE_SIZE, organized),
        ]
    form = build_form(name, n, organized)
    return [partial(form.sample, masks), partial(form.decode, points, scores, IMAGE_SIZE)]


def against_boundary(repeats: int) -> Iterator[Row]:
    """The slowest of the other forms, at each job."""
    forms = [name + ", organized" * organized for name, organized in VARIANTS]
    for count, n in [(1, 25), (1, 729), (300, 25), (100, 729)]:
        masks = blobs(count)
        steps = zip(*(jobs(masks, n, *variant) for variant in VARIANTS), strict=True)
        calls = ["mask_to_points", "points_to_mask"] if count == 1 else ["sample", "decode"]
        for call, step in zip(calls, steps, strict=True):
            names = ["boundary", *(f"`{call}`: {form}" for form in forms[1:])]
            found = compare(f"{count} × {n} points", dict(zip(names, step, strict=True)), repeats)
            yield max(found, key=lambda row: row.timed.seconds)


def rows(repeats: int) -> Iterator[Row]:
    yield from against_griddata(repeats)
    yield from against_boundary(3 * repeats)
