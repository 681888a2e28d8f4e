# Our recipe, not the paper's: a slim DSFPN Mask R-CNN for a few hundred photos and a few minutes.
_BASE_: "Base-DSFPN.yaml"
MODEL:
  WEIGHTS: "hf://timm/resnet18.tv_in1k"
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  MASK_ON: True
  BACKBONE:
    FREEZE_AT: 5
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
    STRIDE_IN_1X1: False
  FPN:
    # P2 would be three quarters of the pyramid's work. For small objects, the input grows instead.
    IN_FEATURES: ["res3", "res4", "res5"]
    OUT_CHANNELS: 64
    NORM: "GN"
  ANCHOR_GENERATOR:
    SIZES: [[16, 32], [48, 72], [100, 140], [190, 250]]
  RPN:
    IN_FEATURES: ["p3", "p4", "p5", "p6"]
    # Small images have few positive anchors, which 256 samples would drown.
    BATCH_SIZE_PER_IMAGE: 64
    BBOX_REG_LOSS_WEIGHT: 4.0
    # The trainer raises these for crowded images.
    PRE_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 300
    POST_NMS_TOPK_TRAIN: 100
    POST_NMS_TOPK_TEST: 200
  ROI_HEADS:
    IN_FEATURES: ["p3", "p4", "p5"]
    BATCH_SIZE_PER_IMAGE: 32
  ROI_BOX_HEAD:
    FC_DIM: 256
    CLS_AGNOSTIC_BBOX_REG: True
  ROI_MASK_HEAD:
    NUM_CONV: 2
    CONV_DIM: 64
    NORM: "GN"
    CLS_AGNOSTIC_MASK: True
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False
INPUT:
  FORMAT: "RGB"
  MIN_SIZE_TRAIN: (256,)
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 256
  AUTO_SIZE:
    ENABLED: True
SOLVER:
  OPTIMIZER: "MUON"
  IMS_PER_BATCH: 2
  BASE_LR: 0.0012
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: "WarmupCosineLR"
  HOLD_SHARE: 0.4
  STEPS: ()
  MINUTES: 5.0
  MAX_ITER: 2000
  WARMUP_ITERS: 50
  AMP:
    AUTO: True
