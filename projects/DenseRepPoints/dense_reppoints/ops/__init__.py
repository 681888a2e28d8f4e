"""Checked, differentiable functions over the compiled kernels."""

from .chamfer import chamfer_distance
from .group_pool import flatten_maps, group_pool, ragged_group_pool
from .sample_fields import sample_fields
from .sample_linear import sample_linear

__all__ = [
    "chamfer_distance",
    "flatten_maps",
    "group_pool",
    "ragged_group_pool",
    "sample_fields",
    "sample_linear",
]
