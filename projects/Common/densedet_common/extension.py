"""Loads the compiled kernels as ``torch.ops.densedet``, and checks that they can run."""

import importlib.util

import torch
from torch import Tensor

_REBUILD = "`pip install --no-build-isolation .` in densedet's checkout"

_spec = importlib.util.find_spec("densedet_common._C")
if _spec is None:
    raise ImportError(f"densedet's kernels are not built. Run `make env`, or {_REBUILD}.")
torch.ops.load_library(_spec.origin)


def built_devices() -> tuple[str, ...]:
    """The device types that this build has kernels for."""
    has_cuda = torch._C._dispatch_has_kernel_for_dispatch_key("densedet::chamfer", "CUDA")
    return ("cpu", "cuda") if has_cuda else ("cpu",)


_DEVICES = {*built_devices(), "meta"}


def require_kernels(device: torch.device) -> None:
    """Raise if this build has no kernels for ``device``. There is no slow path to fall back on."""
    if device.type in _DEVICES:
        return
    if device.type == "cuda":
        raise RuntimeError(
            "densedet was built without its CUDA kernels. Install nvcc, then rebuild with "
            f"`FORCE_CUDA=1 make env`, or with FORCE_CUDA=1 and {_REBUILD}."
        )
    raise RuntimeError(f"densedet has no kernels for {device.type}: use the CPU or CUDA.")


def require_determinism(op: str, tensor: Tensor) -> None:
    """Apply ``torch.use_deterministic_algorithms`` to an op that adds atomically on CUDA."""
    if tensor.is_cuda:
        torch._prims_common.alert_not_deterministic(op)
