"""Reads configs safely, and remembers which of their values the user chose.

A value is *explicit* if it comes from the user's own YAML file, from ``opts``, or from an
assignment that changed it. The others (defaults, packaged recipes, a checkpoint's config) are
*presets*, which training may replace with what it derives from the data and the machine.
"""

import ast
import copy
import difflib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog

import dense_reppoints
import dsfpn

from .checkpoint import SUFFIXES, Description, StrPath, flatten, read_description
from .data import add_data_config
from .errors import UserError

# The ways to state the length of a run, strongest first.
LENGTH_KEYS = ("SOLVER.MINUTES", "SOLVER.EPOCHS", "SOLVER.MAX_ITER")

_PACKAGED = Path(str(files("densedet_configs")))
_NOT_INHERITED = ("MODEL.DEVICE", "MODEL.WEIGHTS", "OUTPUT_DIR", "DATALOADER.NUM_WORKERS")
# What training derives from the data and the initial weights, and so a config file doesn't know.
_LEARNED = (
    "DATASETS.",
    "INPUT.",
    "MODEL.MASK_ON",
    "MODEL.PIXEL_",
    "MODEL.RESNETS.STRIDE_IN_1X1",
    "MODEL.ROI_HEADS.NUM_CLASSES",
    "TEST.AUG.FLIP",
    "TEST.DETECTIONS_PER_IMAGE",
)


def get_config(source: StrPath, opts: Sequence[Any] = ()) -> CfgNode:
    """Load a config with both projects' keys.

    Args:
        source: a YAML file; the name of a packaged one, like ``DenseRepPoints/rpseg_quick.yaml``;
            or one of our checkpoints. A checkpoint's config has ``MODEL.WEIGHTS`` set, and its
            class names in ``MetadataCatalog`` under ``DATASETS.TRAIN[0]`` and ``DATASETS.TEST[0]``.
        opts: keys and values in turn, as on the command line.
    """
    cfg = _defaults()
    if os.fspath(source).endswith(SUFFIXES):
        _merge_checkpoint(cfg, os.path.expanduser(source))
    else:
        for path, values in _read_with_bases(_find(Path(source), Path())):
            merge(cfg, values, explicit=not _is_packaged(path), where=f" in {path}")
    merge(cfg, pair_up(opts))
    return cfg


def own_copy(config: CfgNode | StrPath) -> CfgNode:
    """A config to change freely, from anything ``get_config`` takes or from a caller's config."""
    if not isinstance(config, CfgNode):
        return get_config(config)
    # The caller's may lack our keys, or hold values that no one has checked.
    cfg = _defaults()
    defaults = flatten(cfg)
    for key, value in flatten(config.clone()).items():
        _assign(cfg, key, _convert(value, defaults[key], key) if key in defaults else value)
    vars(cfg)["history"] = copy.deepcopy(_history(config))
    return cfg


def pair_up(opts: Sequence[Any]) -> dict[str, Any]:
    """``[KEY, VALUE, ...]`` as a dict."""
    if len(opts) % 2:
        raise UserError(f"Config options come in pairs, KEY VALUE, but got {list(opts)}.")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def merge(
    cfg: CfgNode, values: Mapping[str, Any], *, explicit: bool = True, where: str = ""
) -> None:
    """Set dotted keys, after checking their names and types."""
    history = _history(cfg)
    if explicit:
        merge(cfg, _superseded(cfg, values), explicit=False)
    known = flatten(cfg)
    for key, given in values.items():
        if key not in known:
            guesses = difflib.get_close_matches(str(key).upper(), known, n=1)
            hint = f" Did you mean {guesses[0]}?" if guesses else ""
            raise UserError(f"Unknown config key {key}{where}.{hint}")
        value = _convert(given, known[key], f"{key}{where}")
        _assign(cfg, key, value)
        if explicit:
            history.explicit.add(key)
        else:
            history.explicit.discard(key)
            history.presets[key] = value


def is_explicit(cfg: CfgNode, key: str) -> bool:
    """Whether the user chose this key's value."""
    return key in _history(cfg).explicit or lookup(cfg, key) != preset(cfg, key)


def preset(cfg: CfgNode, key: str) -> Any:
    """The value that the key would have if the user had left it alone."""
    return _history(cfg).presets.get(key)


def suggest(cfg: CfgNode, values: Mapping[str, Any]) -> None:
    """Change presets. The keys that the user chose keep their values."""
    chosen = {key: value for key, value in values.items() if is_explicit(cfg, key)}
    merge(cfg, {key: values[key] for key in values.keys() - chosen}, explicit=False)
    _history(cfg).explicit.update(chosen)
    _history(cfg).presets.update(chosen)


def inherited_values(cfg: CfgNode, description: Description) -> dict[str, Any]:
    """A checkpoint's config by dotted keys, less what belonged to its machine and its folder."""
    # detectron2's versions differ in their keys, and a checkpoint may come from any of them.
    known = flatten(cfg).keys() - _NOT_INHERITED
    return {key: value for key, value in flatten(description.config).items() if key in known}


def suggest_learned(cfg: CfgNode, description: Description) -> None:
    """Complete a config file with what the checkpoint's training derived."""
    values = inherited_values(cfg, description)
    suggest(cfg, {key: value for key, value in values.items() if key.startswith(_LEARNED)})
    merge(cfg, {"DATASETS.TRAIN": register_classes(description)}, explicit=False)


def lookup(cfg: CfgNode, key: str) -> Any:
    """The value of a dotted key."""
    return reduce(getattr, key.split("."), cfg)


def register_classes(description: Description) -> str:
    """Put a checkpoint's classes into ``MetadataCatalog``, and return their name there."""
    # An entry can be written once only, so its name depends on all that it holds.
    classes = repr((description.class_names, description.category_ids))
    name = f"checkpoint_classes_{hashlib.sha256(classes.encode()).hexdigest()[:10]}"
    MetadataCatalog.get(name).set(
        thing_classes=description.class_names,
        thing_dataset_id_to_contiguous_id={c: i for i, c in enumerate(description.category_ids)},
    )
    return name


@dataclass
class _History:
    presets: dict[str, Any]
    explicit: set[str] = field(default_factory=set)


def _history(cfg: CfgNode) -> _History:
    # An attribute and not a key, so that clones keep it and dumps don't show it.
    if "history" not in vars(cfg):
        vars(cfg)["history"] = _History(flatten(_defaults()))
    return vars(cfg)["history"]


def _assign(cfg: CfgNode, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    reduce(lambda node, name: node.setdefault(name, CfgNode()), parents, cfg)[leaf] = value


def _superseded(cfg: CfgNode, values: Mapping[str, Any]) -> dict[str, Any]:
    """Presets for the earlier choices that ``values`` replace: a length, or the data."""
    presets: dict[str, Any] = {}
    if any(values.get(key) for key in LENGTH_KEYS):
        presets |= {key: preset(cfg, key) for key in LENGTH_KEYS}
        schedule = ("SOLVER.MAX_ITER", "SOLVER.STEPS")
        if all(is_explicit(cfg, key) for key in schedule):
            # Written together, they give the schedule's shape, which the new length stretches.
            presets |= {key: lookup(cfg, key) for key in schedule}
    if values.get("DATASETS.PATH"):
        presets |= {"DATASETS.TRAIN": cfg.DATASETS.TRAIN, "DATASETS.VAL_PATH": ""}
    if values.get("DATASETS.PATH") or values.get("DATASETS.VAL_PATH"):
        presets["DATASETS.TEST"] = ()
    return presets


def _defaults() -> CfgNode:
    cfg = get_cfg()
    dense_reppoints.add_dense_reppoints_config(cfg)
    dsfpn.add_dsfpn_config(cfg)
    add_data_config(cfg)
    return cfg


def _merge_checkpoint(cfg: CfgNode, path: str) -> None:
    description = read_description(path)
    if description is None:
        raise UserError(
            f"{path} carries no config, because densedet didn't train it. Give the config that it "
            "was trained with (--config-file), and set MODEL.WEIGHTS to this file."
        )
    values = inherited_values(cfg, description)
    for key in ("DATASETS.TRAIN", "DATASETS.TEST"):
        names = values.get(key) or [""]
        metadata = MetadataCatalog.get(names[0]) if names[0] in MetadataCatalog else {}
        if metadata.get("thing_classes") != description.class_names:
            values[key] = (register_classes(description),)
    merge(cfg, {**values, "MODEL.WEIGHTS": path}, explicit=False, where=f" in {path}")


def _find(name: Path, folder: Path) -> Path:
    packaged = sorted(_PACKAGED.glob("*/*.yaml"))
    by_name = [
        path
        for path in packaged
        if name.parts in (path.parts[-1:], path.parts[-2:], ("configs", *path.parts[-2:]))
    ]
    for path in (folder / name.expanduser(), *by_name):
        if path.is_file():
            return path
    choices = [p.relative_to(_PACKAGED).as_posix() for p in packaged if "Base" not in p.name]
    closest = ", ".join(difflib.get_close_matches(name.as_posix(), choices, n=4, cutoff=0))
    raise UserError(f"There is no config at {folder / name}. Packaged ones include {closest}.")


def _is_packaged(path: Path) -> bool:
    # By content, so that a checkout's files count too when the package is installed elsewhere.
    twin = _PACKAGED.joinpath(*path.resolve().parts[-2:])
    return twin.is_file() and twin.read_bytes() == path.read_bytes()


def _read_with_bases(
    path: Path, children: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each file's own values, from the first ``_BASE_`` down to ``path``."""
    if path.resolve() in children:
        raise UserError(f"{path} is its own _BASE_.")
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a config: it holds no keys and values.")
    bases = content.pop("_BASE_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        found = _find(Path(str(base)), path.parent)
        yield from _read_with_bases(found, (*children, path.resolve()))
    yield path, flatten(content)


def _convert(value: Any, old: Any, name: str) -> Any:
    """``value`` in the type of ``old``. Forgives 3 for 3.0, and ("a") for ("a",)."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and (not isinstance(old, str) or value.startswith(("'", '"'))):
        with suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(value.capitalize() if isinstance(old, bool) else value)
    if isinstance(old, tuple | list):
        is_flat = old and not isinstance(old[0], tuple | list)
        if not isinstance(value, tuple | list):
            value = [_convert(value, old[0], name) if is_flat else value]
        elif is_flat and not isinstance(old[0], str):
            # Numbers stay as they are: INPUT.CROP.SIZE holds shares or pixels.
            value = [_convert(v, old[0], name) if isinstance(v, str) else v for v in value]
        return type(old)(value)
    if isinstance(old, float) and type(value) is int:
        return float(value)
    if old is None or type(value) is type(old):
        return value
    raise UserError(f"{name} must be of type {type(old).__name__}, like {old!r}, not {value!r}.")
