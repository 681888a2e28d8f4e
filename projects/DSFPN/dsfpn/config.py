"""DSFPN's config keys, and the step from a stock FPN R-CNN's config to its DSFPN version."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, GeneralizedRCNN

from densedet_common import add_common_config

# Under each (node, key) of MODEL, the stock components and what replaces them.
_REQUIRED = {
    ("BACKBONE", "NAME"): {"build_resnet_fpn_backbone": "build_resnet_dsfpn_backbone"},
    ("ROI_HEADS", "NAME"): {
        "StandardROIHeads": "DSFPNROIHeads",
        "CascadeROIHeads": "DSFPNCascadeROIHeads",
    },
}
_REPLACEMENTS = _REQUIRED | {
    ("RPN", "HEAD_NAME"): {"StandardRPNHead": "build_accelerated_rpn_head"}
}


def add_dsfpn_config(cfg: CfgNode) -> None:
    """Add ``MODEL.DSFPN``, with both switches off. A second call changes nothing."""
    add_common_config(cfg)
    if "DSFPN" in cfg.MODEL:
        return
    node = cfg.MODEL.DSFPN = CfgNode()
    # "DS" in Table 1: train auxiliary heads on the bottom-up pyramid.
    node.DUAL_SUPERVISION = False
    # "DC" in Table 1: separate hidden layers for classification and regression (equation 3).
    node.DECOUPLED_HEAD = False
    # Table 3: the auxiliary heads train on the boxes that enter this stage. 0 is the RPN's.
    node.AUX_STAGE = 0

    node.AUX_BOX_LOSS_WEIGHT = 1.0  # α1 in equations 1 and 2
    node.BOX_LOSS_WEIGHT = 1.0  # α2 in equation 1; in a cascade it multiplies every αsi
    node.AUX_MASK_LOSS_WEIGHT = 1.0  # α3 in equation 1, α2 in equation 2
    node.MASK_LOSS_WEIGHT = 1.0  # α4 in equation 1, α3 in equation 2

    node.CASCADE = CfgNode()
    # αsi in equation 2, one for each stage. Empty gives every stage 1.
    node.CASCADE.STAGE_LOSS_WEIGHTS = ()
    # The mask head trains on the boxes that enter this stage: the paper's last, detectron2's 0.
    node.CASCADE.MASK_STAGE = -1
    # detectron2 divides the gradient that each stage gives the pyramid by the number of stages.
    node.CASCADE.SCALE_GRADIENTS = False


def enable(cfg: CfgNode) -> None:
    """Turn the config of a stock FPN R-CNN into that of its DSFPN version, in place.

    Call it after merging the stock config. Both switches are on afterwards.
    """
    for (part, key), replacements in _REQUIRED.items():
        name = cfg.MODEL[part][key]
        if name not in (*replacements, *replacements.values()):
            raise ValueError(
                f"DSFPN has no version of MODEL.{part}.{key} {name!r}, only of "
                f"{' and '.join(replacements)}. Merge an FPN R-CNN's config before enabling it."
            )
    frozen = cfg.is_frozen()
    cfg.defrost()
    add_dsfpn_config(cfg)
    replace_components(cfg)
    cfg.MODEL.DSFPN.DUAL_SUPERVISION = cfg.MODEL.DSFPN.DECOUPLED_HEAD = True
    if frozen:
        cfg.freeze()


def replace_components(cfg: CfgNode, *, undo: bool = False) -> None:
    """Name our components where ``cfg`` names the stock ones, or the reverse."""
    for (part, key), replacements in _REPLACEMENTS.items():
        names = {ours: stock for stock, ours in replacements.items()} if undo else replacements
        node = cfg.MODEL[part]
        node[key] = names.get(node[key], node[key])


def check_config(cfg: CfgNode) -> None:
    """Raise a ValueError if a switch is on that the configured model would ignore."""
    model, dsfpn = cfg.MODEL, cfg.MODEL.DSFPN
    switches = [key for key in ("DUAL_SUPERVISION", "DECOUPLED_HEAD") if dsfpn[key]]
    if not switches:
        return
    if not issubclass(META_ARCH_REGISTRY.get(model.META_ARCHITECTURE), GeneralizedRCNN):
        raise ValueError(
            f"MODEL.DSFPN.{switches[0]} needs an R-CNN, but MODEL.META_ARCHITECTURE is "
            f"{model.META_ARCHITECTURE!r}."
        )
    heads = ROI_HEADS_REGISTRY.get(model.ROI_HEADS.NAME)
    if not issubclass(heads, ROI_HEADS_REGISTRY.get("DSFPNROIHeads")):
        raise ValueError(
            f"MODEL.DSFPN.{switches[0]} is on, but MODEL.ROI_HEADS.NAME {model.ROI_HEADS.NAME!r} "
            "would ignore it. Use DSFPNROIHeads or DSFPNCascadeROIHeads, as dsfpn.enable(cfg) does."
        )
    mask_weight = dsfpn.AUX_MASK_LOSS_WEIGHT if model.MASK_ON else 0
    if dsfpn.DUAL_SUPERVISION and max(dsfpn.AUX_BOX_LOSS_WEIGHT, mask_weight) <= 0:
        raise ValueError(
            "MODEL.DSFPN.DUAL_SUPERVISION is on, but no auxiliary loss has a positive weight. "
            "Raise MODEL.DSFPN.AUX_BOX_LOSS_WEIGHT, or turn the switch off."
        )
