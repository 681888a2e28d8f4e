"""The config keys of Dense RepPoints."""

from detectron2.config import CfgNode

from densedet_common import add_common_config


def add_dense_reppoints_config(cfg: CfgNode) -> None:
    """Add ``MODEL.RPSEG``, with the paper's model as the defaults. A second call changes nothing.

    RPSeg also reads ``MODEL.MASK_ON``, ``TEST.DETECTIONS_PER_IMAGE`` and
    ``MODEL.ROI_HEADS.{NUM_CLASSES, SCORE_THRESH_TEST, NMS_THRESH_TEST}``.
    """
    add_common_config(cfg)
    if "RPSEG" in cfg.MODEL:
        return
    rpseg = cfg.MODEL.RPSEG = CfgNode()
    # The levels of MODEL.FPN.IN_FEATURES, finest first, and then any coarser ones.
    rpseg.IN_FEATURES = ["p3", "p4", "p5", "p6", "p7"]

    # Section 4.1: "boundary", "contour", "foreground", "grid", another name in FORM_REGISTRY, or
    # "box" to learn from boxes alone.
    rpseg.FORM = "boundary"
    # Point-to-point targets (equation 6) in place of the Chamfer loss (equation 5).
    rpseg.ORGANIZED = False
    # n.
    rpseg.NUM_POINTS = 225

    # Table 1: "efficient" (section 4.2), or "base", which convolves over all n points.
    # "fused" is the efficient head with its offset fields on one fine map made of all levels.
    rpseg.HEAD = "efficient"
    # k, and how many points of each group are pooled; 0 pools them all.
    rpseg.NUM_GROUPS = 9
    rpseg.POINTS_PER_GROUP = 1
    # 3×3 layers in the class tower, in the point tower and before the fused map.
    rpseg.NUM_CONVS = 3
    # A bottom-up feature, such as "res5", whose own class logits are added to the head's.
    rpseg.CLASS_CONTEXT = ""
    # The share of the gradient that classification and refinement pass to the initial points.
    rpseg.POINT_GRADIENT_SCALE = 0.1

    rpseg.ATTRIBUTES = CfgNode()
    # "per_point": the paper's n maps. "per_level": the released model's position-sensitive maps.
    # "fused": position-sensitive maps on the fused map.
    rpseg.ATTRIBUTES.NAME = "per_point"
    # For "per_level": the layers before the maps.
    rpseg.ATTRIBUTES.NUM_CONVS = 7
    # The bins of position-sensitive maps along a side of a box.
    rpseg.ATTRIBUTES.BINS = 11
    # For "fused": a finer bottom-up feature, such as "res2", with maps of its own added to those.
    rpseg.ATTRIBUTES.DETAIL = ""
    # Multiply a detection's score by the mean score of its foreground points.
    rpseg.ATTRIBUTES.RESCORE = True

    # "nearest", "iou", "atss" or "central". The initial stage matches squares of ANCHOR_SCALE
    # strides, and the refined stage the initial points' boxes, or keeps the "same" positives.
    rpseg.INITIAL_ASSIGNER = "nearest"
    rpseg.REFINED_ASSIGNER = "iou"
    rpseg.ANCHOR_SCALE = 4.0

    rpseg.LOSS = CfgNode()
    # "focal", or "quality": its form with the refined box's IoU as the target.
    rpseg.LOSS.CLASS = "focal"
    # "smooth_l1" or "giou".
    rpseg.LOSS.BOX = "smooth_l1"
    # For the initial and the refined stage.
    rpseg.LOSS.BOX_WEIGHTS = (0.5, 1.0)
    rpseg.LOSS.BORDER_WEIGHTS = (0.25, 0.5)
    rpseg.LOSS.POINT_WEIGHTS = (0.5, 1.0)
    rpseg.LOSS.ATTRIBUTE_WEIGHT = 1.0

    # Cells of each level that enter NMS; never fewer than ten for each detection allowed.
    rpseg.TOPK_CANDIDATES_TEST = 1000
