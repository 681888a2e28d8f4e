"""The boundary decoder beside SciPy's griddata, and every other form beside the boundary form."""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from dense_reppoints import mask_to_points, points_to_mask
from dense_reppoints.forms import FORM_REGISTRY, build_form
from densedet_common import CroppedMasks
from tests.dense_reppoints.forms import reference

from .timing import hardware, median_seconds, print_table

IMAGE_SIZE = (800, 1088)
VARIANTS = [(name, organized) for name in FORM_REGISTRY for organized in FORM_REGISTRY[name]]
Row = tuple[object, ...]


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


def against_griddata() -> Iterator[Row]:
    for count, n in [(1, 25), (100, 81), (100, 729)]:
        points, scores = predicted(blobs(count), "boundary", n, False)
        decode = partial(build_form("boundary", n).decode, points, scores, IMAGE_SIZE)
        ours, theirs = median_seconds(decode, partial(griddata, points, scores), repeats=3)
        yield f"{count} × {n} points", ours * 1e3, theirs * 1e3, theirs / ours


def jobs(masks: CroppedMasks, n: int, name: str, organized: bool) -> list[Callable[[], object]]:
    """Sampling and decoding: of one object through the public functions, or of a batch."""
    points, scores = predicted(masks, name, n, organized)
    if len(masks) == 1:
        return [
            partial(mask_to_points, masks.to_dense()[0], name, n, organized),
            partial(points_to_mask, points[0], scores[0], name, IMAGE_SIZE, organized),
        ]
    form = build_form(name, n, organized)
    return [partial(form.sample, masks), partial(form.decode, points, scores, IMAGE_SIZE)]


def against_boundary() -> Iterator[Row]:
    for count, n in [(1, 25), (1, 729), (300, 25), (100, 81), (100, 729)]:
        masks = blobs(count)
        steps = zip(*(jobs(masks, n, *variant) for variant in VARIANTS), strict=True)
        names = ["mask_to_points", "points_to_mask"] if count == 1 else ["sample", "decode"]
        for name, rivals in zip(names, steps, strict=True):
            boundary, *others = median_seconds(*rivals, repeats=9)
            yield f"{name}, {count} × {n}", boundary * 1e3, *(time / boundary for time in others)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    print(hardware(), end="\n\n")
    print_table(against_griddata(), ["Boundary decoding", "ours, ms", "griddata, ms", "ratio"])
    others = [name + ", organized" * organized for name, organized in VARIANTS[1:]]
    print_table(against_boundary(), ["Time over the boundary form's", "boundary, ms", *others])


if __name__ == "__main__":
    main()
