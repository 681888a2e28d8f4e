"""COCO's run-length codes, read without decoding a whole image.

Runs go down the columns, and alternate between background and object, background first.
"""

from typing import Any

import numpy as np
import pycocotools.mask as mask_util
import torch

from densedet_common import CroppedMasks

Rle = dict[str, Any]


def run_lengths(rle: Rle) -> np.ndarray:
    """The runs of a compressed or an uncompressed code."""
    counts = rle["counts"]
    if not isinstance(counts, str | bytes):
        return np.asarray(counts, dtype=np.int64).reshape(-1)
    # A number is groups of five bits, lowest first, in which a sixth bit says that more follow.
    text = counts.encode() if isinstance(counts, str) else counts
    groups = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if len(groups) == 0 or groups.min() < 0 or groups.max() >= 64 or groups[-1] >= 32:
        raise ValueError("the mask's counts are not a COCO run-length code")
    lasts = np.flatnonzero(groups < 32)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts - lengths + 1
    shifts = 5 * (np.arange(len(groups)) - np.repeat(firsts, lengths))
    runs = np.add.reduceat((groups & 31) << shifts, firsts)
    runs -= (groups[lasts] >> 4) << (5 * lengths)  # the highest bit is the sign
    # From the fourth on, a number is the difference from the last run of its kind.
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def compress(rle: Rle, height: int, width: int) -> Rle:
    """A checked, compressed copy. pycocotools trusts a code, and a wrong one can crash it."""
    size = [int(float(side)) for side in rle["size"]]
    if size != [height, width]:
        raise ValueError(f"the mask's [height, width] is {size}, the image's {[height, width]}")
    runs = run_lengths(rle)
    if runs.sum() != height * width or runs.min() < 0 or runs.max() > height * width:
        raise ValueError(f"the mask's runs do not add up to its {width}x{height} pixels")
    return _as_text(mask_util.frPyObjects({"size": size, "counts": runs}, height, width))


def from_window(window: np.ndarray, x: int, y: int, height: int, width: int) -> Rle:
    """The code of a boolean window whose first pixel is at (x, y). It may overhang the image."""
    window = window[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
    origin = torch.tensor([min(max(x, 0), width), min(max(y, 0), height)])
    return CroppedMasks([torch.from_numpy(window.copy())], origin, (height, width)).to_rle()[0]


def unite(parts: list[Rle]) -> Rle:
    return _as_text(mask_util.merge(parts))


def sample(rle: Rle, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """The mask on a grid of its columns and rows, both ascending.

    Returns:
        The window of the grid that holds the object, and the (x, y) of its first cell.
    """
    height = rle["size"][0]
    edges = run_lengths(rle).cumsum()
    edges = edges[: len(edges) // 2 * 2]  # where each of the object's runs starts and stops
    if len(edges) == 0:
        return np.zeros((0, 0), dtype=bool), (0, 0)
    (left, top), (right, bottom) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
    span = (top.min(), bottom.max() + 1) if (left == right).all() else (0, height)
    x0, x1 = np.searchsorted(columns, (left[0], right[-1] + 1))
    y0, y1 = np.searchsorted(rows, span)
    # Count the edges that come before each cell, in the order of the runs.
    column, row = np.divmod(edges, height)
    x = np.searchsorted(columns[x0:x1], column)
    repeats = np.searchsorted(columns[x0:x1], column, side="right") - x
    if repeats.max() > 1:  # enlarged: sample each column once
        unique, inverse = np.unique(columns[x0:x1], return_inverse=True)
        window, (_, y) = sample(rle, unique, rows)
        return window[:, inverse], (int(x0), y)
    cells = x * (y1 - y0) + repeats * np.searchsorted(rows[y0:y1], row)
    lengths = np.diff(cells, prepend=0, append=(x1 - x0) * (y1 - y0))
    window = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(x1 - x0, y1 - y0)
    return window.T, (int(x0), int(y0))


def _as_text(rle: Rle) -> Rle:
    return {"size": rle["size"], "counts": rle["counts"].decode("ascii")}
