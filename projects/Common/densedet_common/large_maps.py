"""Large CPU feature maps, on which page faults can cost more than the arithmetic."""

import numpy as np
import torch
from torch import Tensor

# NumPy asks Linux for huge pages from this many float32 values up. PyTorch never does by default,
# and then takes a fault for each 4 kB of a new map.
LARGE = 1 << 20


def new_maps(like: Tensor, channels: int) -> Tensor:
    """Uninitialised channels-last float32 maps with the batch, height and width of ``like``."""
    batch, _, height, width = like.shape
    if batch * height * width * channels < LARGE:
        shape = (batch, channels, height, width)
        return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)
    cells = np.empty((batch, height, width, channels), dtype=np.float32)
    return torch.from_numpy(cells.transpose(0, 3, 1, 2))


def conv1x1(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """``F.conv2d(x, weight, bias)`` into :func:`new_maps`, without gradients."""
    output = new_maps(x, len(weight))
    cells, result = (maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in (x, output))
    torch.addmm(bias, cells, weight.flatten(1).T, out=result)
    return output
