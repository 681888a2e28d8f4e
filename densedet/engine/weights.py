"""The weights that a run starts from."""

import logging

from detectron2.config import CfgNode
from torch import nn

import dsfpn

from ..checkpoint import Mismatch, create_model, describe, load_weights, read_checkpoint
from ..errors import UserError

logger = logging.getLogger(__name__)

# A backbone's tensors have the same shapes under either value of these keys, but not the same use.
_CONVENTIONS = ("INPUT.FORMAT", "MODEL.RESNETS.STRIDE_IN_1X1")


def load_initial_weights(cfg: CfgNode, model: nn.Module, class_names: list[str]) -> None:
    """Load ``MODEL.WEIGHTS``: a backbone, or a detector, which may have had other classes."""
    source = cfg.MODEL.WEIGHTS
    if not source:
        logger.info("MODEL.WEIGHTS is empty, so all layers start from random values.")
        return
    checkpoint = read_checkpoint(source)
    description = describe(checkpoint)
    if description and (changes := description.changes(cfg, lambda key: key in _CONVENTIONS)):
        raise UserError(f"MODEL.WEIGHTS {source} was trained with another config: {changes}.")
    fresh = {n: t.clone() for n, t in model.state_dict().items() if not n.startswith("backbone.")}
    mismatch = load_weights(model, checkpoint)

    renamed = description is not None and description.class_names != class_names
    class_layers = _class_layers(cfg, model) if renamed or mismatch.reshaped else set()
    # Not a partial dict: a frozen norm resets the running moments that it doesn't find in it.
    model.load_state_dict(model.state_dict() | {name: fresh[name] for name in class_layers})
    mismatch = mismatch.without(lambda name: name in class_layers or dsfpn.is_auxiliary(name))
    _require_fit(source, mismatch, model)

    logger.debug("Tensors that %s lacks: %s", source, mismatch.missing)
    logger.debug("Tensors of %s that are unused: %s", source, mismatch.unexpected)
    logger.info("Starting from %s.", source)
    if class_layers:
        logger.info("Its classes differ, so these layers start anew: %s.", _layers(class_layers))
    heads = {name for name, _ in model.named_parameters() if name in fresh}
    new = heads.intersection(mismatch.missing)
    if new and heads - new - class_layers - {n for n in heads if dsfpn.is_auxiliary(n)}:
        logger.info("It lacks these layers, which start anew: %s.", _layers(new))


def bottom_up_name(model: nn.Module) -> str:
    """The name of the part of the model that ImageNet weights are for."""
    return "backbone.bottom_up" if hasattr(model.backbone, "bottom_up") else "backbone"


def _class_layers(cfg: CfgNode, model: nn.Module) -> set[str]:
    """The names of the tensors whose shapes follow the number of classes."""
    other = cfg.clone()
    other.MODEL.ROI_HEADS.NUM_CLASSES += 1
    other.MODEL.DEVICE = "cpu"
    own = model.state_dict()
    return {n for n, t in create_model(other).state_dict().items() if t.shape != own[n].shape}


def _require_fit(source: str, mismatch: Mismatch, model: nn.Module) -> None:
    prefix = f"{bottom_up_name(model)}."
    # ImageNet networks have no offsets for deformable convolutions, and MSRA's no running moments.
    optional = ("_offset.", ".running_")

    def of_backbone(names: list[str]) -> list[str]:
        return [n for n in names if n.startswith(prefix) and not any(o in n for o in optional)]

    unexpected = [n for n in of_backbone(mismatch.unexpected) if "num_batches" not in n]
    faults = Mismatch(of_backbone(mismatch.missing), unexpected, mismatch.reshaped)
    if faults:
        raise UserError(
            f"MODEL.WEIGHTS {source} doesn't fit the config's model: {faults}. Use weights of "
            "this architecture, or the config that these were trained with."
        )


def _layers(tensor_names: set[str], limit: int = 8) -> str:
    layers = sorted({name.rpartition(".")[0] for name in tensor_names})
    return ", ".join(layers[:limit]) + (f" and {len(layers) - limit} more" * (len(layers) > limit))
