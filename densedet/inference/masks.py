"""Run-length coded masks, whose size follows their outlines and not their areas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util
import torch
from torch import Tensor

from densedet_common import CroppedMasks

Code = dict[str, Any]
# A (h, w) boolean array that holds all of a mask's pixels, and the (x, y) of its first pixel.
Window = tuple[np.ndarray, tuple[int, int]]


class RunLengthMasks:
    """The masks of one image as COCO's compressed codes; valid as a field of ``Instances``."""

    def __init__(self, codes: Sequence[Code], image_size: tuple[int, int]) -> None:
        self.codes = list(codes)
        self.image_size = image_size

    @classmethod
    def from_windows(cls, windows: Iterable[Window], image_size: tuple[int, int]) -> RunLengthMasks:
        """Code each window as it comes, so that a generator's never pile up."""
        return cls([encode_window(window, image_size) for window in windows], image_size)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, item: int | slice | list[int] | Tensor) -> RunLengthMasks:
        index = torch.arange(len(self))[item].view(-1)
        return RunLengthMasks([self.codes[i] for i in index.tolist()], self.image_size)

    def __repr__(self) -> str:
        return f"RunLengthMasks(num_instances={len(self)})"

    def area(self) -> np.ndarray:
        """(N,) pixel counts."""
        return np.array([mask_util.area(code) for code in self.codes], dtype=np.int64)

    def windows(self) -> Iterator[Window]:
        return map(decode_window, self.codes)

    def to_dense(self) -> Tensor:
        """(N, H, W) booleans."""
        dense = np.zeros((len(self), *self.image_size), dtype=bool)
        for mask, window in zip(dense, self.windows(), strict=True):
            mask[slices(window)] = window[0]
        return torch.from_numpy(dense)


def slices(window: Window) -> tuple[slice, slice]:
    """The rows and columns of the image that a window covers."""
    crop, (x, y) = window
    return slice(y, y + crop.shape[0]), slice(x, x + crop.shape[1])


def encode_window(window: Window, image_size: tuple[int, int]) -> Code:
    crop, origin = window
    return CroppedMasks([torch.from_numpy(crop)], torch.tensor(origin), image_size).to_rle()[0]


def decode_window(code: Code) -> Window:
    """A compressed code's tight window. pycocotools can only decode the whole image."""
    x, y, width, height = mask_util.toBbox(code).astype(int).tolist()
    if width == 0:
        return np.zeros((0, 0), dtype=bool), (0, 0)
    edges = np.cumsum(_run_lengths(code["counts"]))
    edges = edges[: len(edges) // 2 * 2].reshape(-1, 2)
    # A run's end may lie outside the window, so its last pixel stands for it.
    columns, rows = np.divmod(edges[edges[:, 0] < edges[:, 1]] - (0, 1), code["size"][0])
    edges = (columns - x) * height + rows - y + (0, 1)
    runs = np.diff(edges.ravel(), prepend=0, append=width * height)
    pixels = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs)
    return cv2.transpose(pixels.reshape(width, height)).view(bool), (x, y)


def _run_lengths(counts: str | bytes) -> np.ndarray:
    # Each character holds five bits of a signed number, and a sixth that says more follow.
    text = counts.encode("ascii") if isinstance(counts, str) else counts
    digits = np.frombuffer(text, dtype=np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits & 0x20 == 0)
    sizes = np.diff(ends, prepend=-1)
    starts = ends - sizes + 1
    places = np.arange(len(digits)) - np.repeat(starts, sizes)
    runs = np.add.reduceat((digits & 0x1F) << 5 * places, starts)
    runs -= (digits[ends] >> 4 & 1) << 5 * sizes
    # From the fourth on, a number is the difference from the last run of the same colour.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
