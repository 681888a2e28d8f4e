"""Imports the authors' Dense RepPoints checkpoints, and exports DSFPN's without auxiliary heads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor

import dsfpn
from dense_reppoints.released import CLASS_BIAS, load_released_weights

from .checkpoint import (
    Description,
    atomic_write,
    create_model,
    describe,
    load_model,
    read_checkpoint,
    write_checkpoint,
)
from .config import get_config
from .errors import UserError
from .inference import Classes

_RELEASED_CONFIG = "DenseRepPoints/rpseg_released_R_50_FPN_1x.yaml"
_COCO = {entry["name"]: entry["id"] for entry in COCO_CATEGORIES if entry["isthing"]}

Converted = tuple[dict[str, Tensor], Description]


def convert(source: Path, output: Path, config_file: str | None = None) -> list[Path]:
    """Write the converted checkpoint and, for DSFPN, its config beside it. Returns the files.

    ``config_file`` describes a checkpoint from another trainer, or an authors' model that differs
    from their published ones.
    """
    if output.suffix != ".pth":
        raise UserError(f"The output must be a .pth file, not {output}.")
    checkpoint = read_checkpoint(source, lazy=True)
    is_released = "state_dict" in checkpoint["model"]
    files = [output] if is_released else [output, output.with_suffix(".yaml")]
    for file in files:
        if file.exists():
            raise UserError(f"{file} exists already. Remove it, or choose another --output.")

    if is_released:
        weights, description = _import_released(source, checkpoint["model"], config_file)
    else:
        weights, description = _export_dsfpn(source, describe(checkpoint), config_file)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(output, weights, description)
    for file in files[1:]:
        with atomic_write(file) as stream:
            yaml.safe_dump(description.config, stream, encoding="utf-8")
    return files


def _import_released(source: Path, content: dict[str, Any], config_file: str | None) -> Converted:
    weights = {name.removeprefix("module."): t for name, t in content["state_dict"].items()}
    if CLASS_BIAS not in weights:
        raise UserError(f"{source} is not a Dense RepPoints checkpoint: it has no {CLASS_BIAS}.")
    classes = _released_classes(content.get("meta", {}).get("CLASSES"), len(weights[CLASS_BIAS]))
    options = ["MODEL.ROI_HEADS.NUM_CLASSES", len(classes.names), "MODEL.WEIGHTS", ""]
    cfg = get_config(config_file or _RELEASED_CONFIG, [*options, "MODEL.DEVICE", "cpu"])
    model = create_model(cfg)
    try:
        load_released_weights(model, weights)
    except ValueError as error:
        raise UserError(f"Cannot convert {source}. {error}") from error
    return model.state_dict(), _description(cfg, classes)


def _released_classes(names: list[str] | None, count: int) -> Classes:
    # mmdetection writes "traffic_light", and its oldest checkpoints name no classes at all.
    spaced = [str(name).replace("_", " ") for name in names or ()]
    if spaced == list(_COCO) or (not names and count == len(_COCO)):
        return Classes(list(_COCO), list(_COCO.values()))
    return (
        Classes(list(names), list(range(1, len(names) + 1))) if names else Classes.numbered(count)
    )


def _export_dsfpn(source: Path, known: Description | None, config_file: str | None) -> Converted:
    cfg = get_config(config_file or source, ["MODEL.WEIGHTS", source, "MODEL.DEVICE", "cpu"])
    if not (cfg.MODEL.DSFPN.DUAL_SUPERVISION or cfg.MODEL.DSFPN.DECOUPLED_HEAD):
        raise UserError(
            f"There is nothing to convert: {source} is neither a DSFPN checkpoint nor one of the "
            "Dense RepPoints authors'."
        )
    classes = Classes.of_model(cfg) or Classes.numbered(cfg.MODEL.ROI_HEADS.NUM_CLASSES)
    cfg, weights = dsfpn.strip_auxiliary_heads(cfg, load_model(cfg).state_dict())
    description = _description(cfg, classes)
    return weights, replace(known, config=description.config) if known else description


def _description(cfg: CfgNode, classes: Classes) -> Description:
    description = Description.of(cfg, classes.names, classes.ids)
    # The device is the reader's to choose, not that of this conversion.
    del description.config["MODEL"]["DEVICE"]
    return description
