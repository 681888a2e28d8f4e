"""The feature pyramid as one list of cells, so that the rest needs no loop over levels.

B: images   L: cells in an image   T: B * L   C: channels   S: selected cells   n: points in a set
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Cells:
    """Where each cell of a batch lies. Rows go image after image, then level after level.

    Cell (x, y) sits at pixel (x * stride, y * stride), the centre of its receptive field.

    Attributes:
        image, level: (T,) indices.
        stride: (T,) pixels.
        xy: (T, 2) in cells of the row's own level.
        maps: (T, 3), the first row, the height and the width of the row's map, as the ops want.
    """

    def __init__(self, pyramid: Sequence[Tensor], strides: Sequence[int]) -> None:
        device = pyramid[0].device
        self.batch = len(pyramid[0])
        self.strides = list(strides)
        self.counts = [level.shape[2] * level.shape[3] for level in pyramid]
        self.per_image = sum(self.counts)

        table = [
            (sum(self.counts[:index]), *level.shape[2:], stride)
            for index, (level, stride) in enumerate(zip(pyramid, strides, strict=True))
        ]
        rows = torch.arange(self.batch * self.per_image, device=device)
        levels = torch.tensor(table, device=device)
        self.image = rows // self.per_image
        self.level = torch.bucketize(rows % self.per_image, levels[1:, 0].contiguous(), right=True)
        start, height, width, stride = levels[self.level].unbind(1)
        start = start + self.image * self.per_image
        self.stride = stride.float()
        self.xy = torch.stack([(rows - start) % width, (rows - start) // width], 1).float()
        self.maps = torch.stack([start, height, width], 1)

    def __len__(self) -> int:
        return len(self.image)

    def to_pixels(self, points: Tensor, rows: Tensor) -> Tensor:
        """(S, n, 2) points from cells of their rows' levels to pixels."""
        return points * self.stride[rows, None, None]

    def levels_of(self, rows: Tensor) -> list[int]:
        """The levels that ``rows`` lie on.

        With no rows it is the coarsest, which costs little and gives every parameter the gradient
        that distributed training waits for.
        """
        return self.level[rows].unique().tolist() or [len(self.counts) - 1]

    def flatten(self, pyramid: Sequence[Tensor]) -> Tensor:
        """(B, C, H, W) for each level -> (T, C)."""
        return torch.cat([_flatten(level) for level in pyramid], 1).flatten(0, 1)

    def flatten_sparse(self, compute: Callable[[int], Tensor], rows: Tensor) -> Tensor:
        """:meth:`flatten` of ``compute(level)``, with zeros for the levels that ``rows`` miss."""
        used = {level: _flatten(compute(level)) for level in self.levels_of(rows)}
        zero = next(iter(used.values())).new_zeros(())
        channels = next(iter(used.values())).shape[2]
        levels = [
            used[level] if level in used else zero.expand(self.batch, count, channels)
            for level, count in enumerate(self.counts)
        ]
        return torch.cat(levels, 1).flatten(0, 1)


def min_max_box(points: Tensor) -> Tensor:
    """Equation 2: (..., n, 2) points -> (..., 4) boxes."""
    coordinates = points.transpose(-1, -2).contiguous()  # reductions along memory are far faster
    return torch.cat([coordinates.amin(-1), coordinates.amax(-1)], -1)


def _flatten(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)
