"""What Dense RepPoints and DSFPN share. Importing it loads the kernels and registers ``hf://``."""

from .config import add_common_config
from .extension import built_devices, require_determinism, require_kernels
from .fpn import OpenFPN
from .layers import accelerate
from .masks import CroppedMasks
from .weights import WeightsUnavailableError, resnet_name

__all__ = [
    "CroppedMasks",
    "OpenFPN",
    "WeightsUnavailableError",
    "accelerate",
    "add_common_config",
    "built_devices",
    "require_determinism",
    "require_kernels",
    "resnet_name",
]
