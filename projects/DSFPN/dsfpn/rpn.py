"""The RPN's head. DSFPN leaves it as it is, but it is a fifth of the model's arithmetic."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import RPN_HEAD_REGISTRY
from detectron2.modeling.proposal_generator import StandardRPNHead

from densedet_common import accelerate

from .config import check_config


@RPN_HEAD_REGISTRY.register()
def build_accelerated_rpn_head(cfg: CfgNode, input_shape: list[ShapeSpec]) -> StandardRPNHead:
    """``StandardRPNHead``, with the same parameters and faster convolutions."""
    check_config(cfg)
    return accelerate(StandardRPNHead(cfg, input_shape))
