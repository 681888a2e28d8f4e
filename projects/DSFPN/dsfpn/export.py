"""Removes what only training needs from a DSFPN model."""

from collections.abc import Mapping
from typing import TypeVar

from detectron2.config import CfgNode, get_cfg

from .config import replace_components

Weight = TypeVar("Weight")


def is_auxiliary(key: str) -> bool:
    """Whether a state dict's key belongs to the auxiliary heads, which inference never runs."""
    return "aux_heads" in key.split(".")


def strip_auxiliary_heads(
    cfg: CfgNode, state_dict: Mapping[str, Weight]
) -> tuple[CfgNode, dict[str, Weight]]:
    """A config and a state dict that give the same detections without the auxiliary heads.

    Unless the box head is decoupled, the config has only detectron2's own keys and components,
    so that plain detectron2 loads both. Its ``MODEL.WEIGHTS`` is empty. The arguments don't change.
    """
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.WEIGHTS = ""
    cfg.MODEL.DSFPN.DUAL_SUPERVISION = False
    if not cfg.MODEL.DSFPN.DECOUPLED_HEAD:
        replace_components(cfg, undo=True)
        _keep_keys(cfg, get_cfg())
    return cfg, {key: weight for key, weight in state_dict.items() if not is_auxiliary(key)}


def _keep_keys(node: CfgNode, known: CfgNode) -> None:
    for key in list(node):
        if key not in known:
            del node[key]
        elif isinstance(node[key], CfgNode) and not known[key].is_new_allowed():
            _keep_keys(node[key], known[key])
