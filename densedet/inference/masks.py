"""Run-length coded masks, whose size follows their outlines and not their areas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import pycocotools.mask as mask_util
import torch
from torch import Tensor

from densedet.data import rle

Code = rle.Rle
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
        return cls([rle.from_window(crop, *xy, *image_size) for crop, xy in windows], image_size)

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


def decode_window(code: Code) -> Window:
    """A code's window, in rows. pycocotools can only decode the whole image."""
    height, width = code["size"]
    crop, origin = rle.sample(code, np.arange(width), np.arange(height))
    return (cv2.transpose(crop.T.view(np.uint8)).view(bool) if crop.size else crop), origin
