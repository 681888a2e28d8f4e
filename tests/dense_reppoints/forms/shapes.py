"""Masks and point sets that the forms' tests share."""

import pytest
import torch
from hypothesis import strategies as st

from dense_reppoints.forms import FORM_REGISTRY
from densedet_common import CroppedMasks

SIZE = (120, 160)
VARIANTS = [(name, organized) for name in FORM_REGISTRY for organized in FORM_REGISTRY[name]]
every_form = pytest.mark.parametrize(("name", "organized"), VARIANTS)

_Y, _X = torch.meshgrid(torch.arange(SIZE[0]) + 0.5, torch.arange(SIZE[1]) + 0.5, indexing="ij")


def disc(x=80, y=60, radius=50):
    return (_X - x).hypot(_Y - y) < radius


def rectangle(x1, y1, x2, y2):
    return (x1 < _X) & (x2 > _X) & (y1 < _Y) & (y2 > _Y)


RING = disc() & ~disc(radius=25)
# Its centroid lies in the opening.
HORSESHOE = RING & ~rectangle(80, 35, 160, 85)
TWO_PARTS = disc(35, 40, 28) | disc(125, 80, 28)


def cropped(*masks):
    return CroppedMasks.from_masks(torch.stack(masks), tuple(masks[0].shape))


def iou(a, b):
    return ((a & b).sum() / (a | b).sum()).item()


def distance_to(mask, points):
    """How far each point is from the mask, with pixels as unit squares."""
    centres = mask.nonzero().flip(1) + 0.5
    return ((points[:, None] - centres).abs() - 0.5).clamp(min=0).norm(dim=2).amin(1)


generators = st.integers(0, 2**31).map(lambda seed: torch.Generator().manual_seed(seed))


@st.composite
def scattered_masks(draw):
    """A few rectangles, down to single pixels, that add parts or cut holes. Never empty."""
    mask = torch.zeros(SIZE, dtype=torch.bool)
    for _ in range(draw(st.integers(1, 4))):
        x, y = draw(st.integers(0, SIZE[1] - 1)), draw(st.integers(0, SIZE[0] - 1))
        width, height = (draw(st.sampled_from([1, 2, 9, 70])) for _ in range(2))
        mask ^= rectangle(x, y, x + width, y + height)
    mask[y, x] = True
    return mask


@st.composite
def degenerate_points(draw, n):
    """Points on a coarse lattice, so that many are repeated, collinear or on one circle."""
    generator = draw(generators)
    columns, rows = draw(st.integers(1, 9)), draw(st.integers(1, 9))
    x, y = (torch.randint(count, (n,), generator=generator) for count in (columns, rows))
    shear = draw(st.sampled_from([0, 1]))
    return torch.stack([x, y + shear * x], dim=1) * 8.0 + 4
