"""Checkpoints that describe themselves: read without running code, and written atomically."""

import copy
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any
from urllib.error import URLError

import numpy as np
import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model
from detectron2.utils.file_io import PathManager
from torch import Tensor, nn

import dsfpn
from dense_reppoints import RPSeg

from .errors import UserError

FORMAT_VERSION = 1
SUFFIXES = (".pth", ".pt", ".pkl")

# Keys that change what the weights mean, but not always their shapes.
_MEANING = re.compile(
    r"INPUT\.FORMAT|MODEL\.(PIXEL_|ANCHOR_GENERATOR|RESNETS\.STRIDE_IN_1X1|.*BBOX_REG_WEIGHTS"
    r"|RPSEG\.(FORM|ORGANIZED|NUM_GROUPS|POINTS_PER_GROUP))"
)

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Description:
    """What a checkpoint says about its model.

    Attributes:
        config: the whole config, as nested dicts.
        class_names: in the order of the model's outputs.
        category_ids: each class's id in the training set's annotations.
        score_threshold: the threshold of best F1 on the validation set, if there was one.
        trained_on: the training set's fingerprint, by which evaluation knows to keep off it.
    """

    config: dict[str, Any]
    class_names: list[str]
    category_ids: list[int | str]
    score_threshold: float | None = None
    trained_on: str | None = None

    @classmethod
    def of(
        cls,
        cfg: CfgNode,
        class_names: Sequence[str],
        category_ids: Sequence[int | str],
        score_threshold: float | None = None,
        trained_on: str | None = None,
    ) -> "Description":
        """Describe a model, without the NumPy scalars that ``weights_only`` would refuse."""
        return cls(
            yaml.safe_load(cfg.dump()),
            [str(name) for name in class_names],
            [i.item() if isinstance(i, np.generic) else i for i in category_ids],
            None if score_threshold is None else float(score_threshold),
            trained_on,
        )

    def changes(self, cfg: CfgNode, matters: Callable[[str], object]) -> str:
        """In words, the keys that matter and are not in ``cfg`` as they are here; "" if none."""
        before, now = flatten(self.config), flatten(yaml.safe_load(cfg.dump()))
        changes = [
            f"{key} was {before[key]!r} and is now {now[key]!r}"
            for key in sorted(before.keys() & now.keys())
            if matters(key) and before[key] != now[key]
        ]
        return "; ".join(changes[:3]) + f"; and {len(changes) - 3} more" * (len(changes) > 3)


@dataclass(frozen=True)
class Mismatch:
    """The names of the tensors on which a checkpoint and a model differ."""

    missing: list[str]
    unexpected: list[str]
    reshaped: list[str]

    def without(self, excused: Callable[[str], bool]) -> "Mismatch":
        return Mismatch(*([n for n in names if not excused(n)] for names in vars(self).values()))

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.reshaped)

    def __str__(self) -> str:
        kinds = {
            "of another shape": self.reshaped,
            "missing from the file": self.missing,
            "unknown to the model": self.unexpected,
        }
        return "; ".join(
            f"{len(names)} tensors {kind}, such as {names[0]}"
            for kind, names in kinds.items()
            if names
        )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys."""
    flat = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        flat.update(flatten(value, f"{key}.") if isinstance(value, dict) else {key: value})
    return flat


@contextmanager
def atomic_write(path: StrPath) -> Iterator[IO[bytes]]:
    """Open a binary file that takes the place of ``path`` only once all of it is on the disk."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except (OSError, RuntimeError) as error:
        # torch.save answers a failed write with an error about its archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise OSError(cause.errno, cause.strerror, str(target)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_checkpoint(
    path: StrPath, weights: dict[str, Tensor], description: Description, **extra: Any
) -> None:
    """Save a state dict with its description. ``extra`` must hold tensors and plain values."""
    header = {"format_version": FORMAT_VERSION, **asdict(description)}
    with atomic_write(path) as file:
        torch.save({"model": weights, "densedet": header, **extra}, file)


def read_checkpoint(source: StrPath, *, lazy: bool = False) -> dict[str, Any]:
    """Read a ``.pth`` or a model-zoo ``.pkl``, from a path or a URL that detectron2 knows.

    The weights are under ``"model"``. With ``lazy``, tensors stay on the disk until they are used.
    """
    path = _local_path(os.fspath(source))
    try:
        if path.endswith(".pkl"):
            content = _read_pickle(path)
        else:
            mmap = lazy and zipfile.is_zipfile(path)
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{source} is not a checkpoint that can be read safely: it is damaged, or it holds "
            "Python objects besides tensors and plain values."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{source} holds a {type(content).__name__}, not a checkpoint.")
    return content if "model" in content else {"model": content}


def describe(checkpoint: dict[str, Any]) -> Description | None:
    """The description in a checkpoint; None if another trainer wrote it."""
    if "densedet" not in checkpoint:
        return None
    try:
        header = dict(checkpoint["densedet"])
        version = header.pop("format_version")
        if version == FORMAT_VERSION:
            return Description(**header)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError("The checkpoint's description of its model is damaged.") from error
    raise UserError(
        f"The checkpoint has format version {version}, and this densedet reads version "
        f"{FORMAT_VERSION}. Upgrade densedet."
    )


def read_description(source: StrPath) -> Description | None:
    """``describe`` a file without reading its tensors."""
    return describe(read_checkpoint(source, lazy=True))


def load_weights(model: nn.Module, checkpoint: dict[str, Any]) -> Mismatch:
    """Load the tensors that fit, under detectron2's rules for names, and return the rest."""
    # The public `load` would read the file unsafely, and only log what didn't fit.
    try:
        result = DetectionCheckpointer(model)._load_model(
            {**checkpoint, "model": copy.copy(checkpoint["model"])}
        )
    except (ValueError, AttributeError) as error:
        raise UserError(f"The checkpoint holds no detectron2 weights. {error}") from error
    reshaped = [name for name, *_ in result.incorrect_shapes]
    missing = [name for name in result.missing_keys if name not in reshaped]
    # Older versions of detectron2 saved these two values of the config among the weights.
    unexpected = [n for n in result.unexpected_keys if n not in ("pixel_mean", "pixel_std")]
    return Mismatch(missing, unexpected, reshaped)


def parse_device(cfg: CfgNode) -> torch.device:
    try:
        device = torch.device(cfg.MODEL.DEVICE)
    except RuntimeError:
        raise UserError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}. Use cpu or cuda.") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError("MODEL.DEVICE is cuda, but PyTorch finds no GPU. Set MODEL.DEVICE cpu.")
    return device


def create_model(cfg: CfgNode) -> nn.Module:
    """detectron2's ``build_model``, with a config that it rejects reported as the user's."""
    parse_device(cfg)
    _check_pixels(cfg)
    try:
        dsfpn.check_config(cfg)
        model = build_model(cfg)
    except (ValueError, KeyError, AssertionError, RuntimeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Cannot build the config's model on {cfg.MODEL.DEVICE}: {cause}"
        ) from error
    if not isinstance(model, RPSeg | GeneralizedRCNN):
        raise UserError(f"densedet runs RPSeg and R-CNNs, not {cfg.MODEL.META_ARCHITECTURE}.")
    return model


def load_model(cfg: CfgNode) -> nn.Module:
    """Build the model with ``MODEL.WEIGHTS``, for inference. Weights that don't fit are refused."""
    if not cfg.MODEL.WEIGHTS:
        raise UserError("MODEL.WEIGHTS is empty. Set it to a trained checkpoint.")
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS, lazy=True)
    description = describe(checkpoint)
    if description and (changes := description.changes(cfg, _MEANING.match)):
        raise UserError(f"{cfg.MODEL.WEIGHTS} was trained with another config: {changes}.")
    model = create_model(cfg)
    # Inference never runs DSFPN's auxiliary heads, so either side may lack them.
    mismatch = load_weights(model, checkpoint).without(dsfpn.is_auxiliary)
    if mismatch:
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} doesn't fit the config's model: {mismatch}. Use a trained "
            "checkpoint with the config that it was trained with."
        )
    return model.eval()


def _check_pixels(cfg: CfgNode) -> None:
    """With these mistakes a model builds, and fails or is wrong only once it sees an image."""
    if cfg.INPUT.FORMAT not in ("BGR", "RGB"):
        raise UserError(
            f"INPUT.FORMAT {cfg.INPUT.FORMAT!r} is not valid. Use BGR or RGB, for grey images too."
        )
    mean, std = cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD
    if not (len(mean) == len(std) == 3 and all(std)):
        raise UserError(
            f"MODEL.PIXEL_MEAN is {mean} and MODEL.PIXEL_STD is {std}. Each needs three numbers, "
            "for grey images too, and the second no zero."
        )


def _local_path(source: str) -> str:
    try:
        path = PathManager.get_local_path(os.path.expanduser(source))
    except URLError as error:
        raise UserError(
            f"Could not download {source} ({error.reason}). Set MODEL.WEIGHTS to a local file."
        ) from error
    if not os.path.isfile(path):
        raise UserError(f"There is no checkpoint at {source}.")
    return path


class _ArrayUnpickler(pickle.Unpickler):
    ALLOWED = frozenset(
        {
            ("_codecs", "encode"),
            ("collections", "OrderedDict"),
            ("numpy", "dtype"),
            ("numpy", "ndarray"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of an array")
        return super().find_class(module, name)


def _read_pickle(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = _ArrayUnpickler(file, encoding="latin1").load()
    if "model" in content and "__author__" in content:
        return content
    blobs = content.get("blobs", content)
    weights = {name: blob for name, blob in blobs.items() if not name.endswith("_momentum")}
    return {"model": weights, "__author__": "Caffe2", "matching_heuristics": True}
