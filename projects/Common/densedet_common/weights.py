"""ImageNet weights from the Hugging Face hub, such as ``hf://timm/resnet50.tv_in1k``."""

import os
import re
import tempfile
from pathlib import Path
from typing import IO, Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager
from safetensors.torch import load_file

_RENAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    *((rf"^layer{stage}\.", f"res{stage + 1}.") for stage in range(1, 5)),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
]


class WeightsUnavailableError(OSError):
    """Pretrained weights could not be downloaded."""


def resnet_name(name: str) -> str | None:
    """The name that a timm or torchvision ResNet's tensor has under a detectron2 FPN, if any."""
    if name.startswith("fc.") or name.endswith("num_batches_tracked"):
        return None
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return f"backbone.bottom_up.{name}"


class HuggingFaceHandler(PathHandler):
    """Resolves ``hf://OWNER/MODEL`` to a cached checkpoint with detectron2's names."""

    PREFIX = "hf://"

    def _get_supported_prefixes(self) -> list[str]:
        return [self.PREFIX]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        from huggingface_hub import cached_assets_path, hf_hub_download  # slow to import

        repository = path.removeprefix(self.PREFIX)
        cached = Path(cached_assets_path("densedet", repository)) / "backbone.pth"
        if not cached.exists():
            try:
                downloaded = hf_hub_download(repository, "model.safetensors")
            except Exception as error:  # its HTTP client's errors have no narrower common base
                raise WeightsUnavailableError(
                    f"Could not download the ImageNet weights {path} from huggingface.co "
                    f"({type(error).__name__}). Check the name and the connection, or set "
                    "MODEL.WEIGHTS to a local file."
                ) from error
            weights = {resnet_name(name): tensor for name, tensor in load_file(downloaded).items()}
            weights.pop(None, None)
            # Every rank gets here at once, and none may read another's half-written file.
            with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
                torch.save({"model": weights}, partial)
            os.replace(partial.name, cached)
        return str(cached)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **kwargs: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering)


PathManager.register_handler(HuggingFaceHandler())
# iopath 0.1.9's telemetry sends nothing, but prints a traceback on first use.
PathManager.set_logging(False)
