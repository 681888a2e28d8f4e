"""Dense RepPoints and DSFPN for Detectron2. Importing this package registers both."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import get_config
    from .data import register_dataset
    from .engine import train
    from .prediction import Predictor

__version__ = "0.1.0"
__all__ = ["Predictor", "get_config", "register_dataset", "train"]

_HOMES = {
    "Predictor": "prediction",
    "get_config": "config",
    "register_dataset": "data",
    "train": "engine",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def register_projects() -> None:
    """Put RPSeg and DSFPN into detectron2's registries."""
    if importlib.util.find_spec("detectron2") is None:
        raise ImportError(
            "densedet needs detectron2, which is not on PyPI. Install it with `conda install -c "
            "conda-forge detectron2`, or with `pip install --no-build-isolation "
            "git+https://github.com/facebookresearch/detectron2.git`."
        )
    importlib.import_module("dense_reppoints")
    importlib.import_module("dsfpn")


def _is_the_program() -> bool:
    """Whether this process is ``densedet ...`` or ``python -m densedet ...``."""
    # sys.argv[0] is only "-m" while Python imports the package that it is about to run.
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else sys.argv[0]
    return Path(program).stem == __name__


# Importing torch takes seconds, so the command line reads its arguments first.
if not _is_the_program():
    register_projects()
