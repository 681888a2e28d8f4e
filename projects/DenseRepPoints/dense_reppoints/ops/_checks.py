"""Argument checks that the ops share."""

import torch
from torch import Tensor

from densedet_common import require_kernels

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Raise unless ``tensor`` has this shape, in which a letter stands for any size."""
    if tensor.dim() != len(shape) or any(
        not isinstance(want, str) and want != size
        for want, size in zip(shape, tensor.shape, strict=True)
    ):
        expected = ", ".join(map(str, shape))
        raise ValueError(f"`{name}` must have shape ({expected}), not {tuple(tensor.shape)}.")


def check_device(*tensors: Tensor) -> None:
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1:
        raise ValueError(f"All tensors must be on one device, not on {sorted(map(str, devices))}.")
    require_kernels(tensors[0].device)


def real_dtype(*tensors: Tensor) -> torch.dtype:
    """The type of the coordinates and sums that go with the first tensor: never below float32.

    This is also the ops' rule under autocast: maps are read in whatever precision they have.
    """
    for tensor in tensors:
        if tensor.dtype not in _FLOATS:
            raise TypeError(f"Expected a floating-point tensor, not {tensor.dtype}.")
    return torch.promote_types(tensors[0].dtype, torch.float32)


def check_point_sets(cells: Tensor, maps: Tensor, points: Tensor) -> None:
    check_shape("cells", cells, "T", "C")
    check_shape("points", points, "S", "n", 2)
    check_shape("maps", maps, points.shape[0], 3)
