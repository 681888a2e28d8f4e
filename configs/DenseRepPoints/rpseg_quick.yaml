# Our recipe, not the paper's: a few hundred labelled photos and minutes of training.
_BASE_: Base-RPSeg.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k
  BACKBONE:
    FREEZE_AT: 5
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    OUT_CHANNELS: 64
  RPSEG:
    IN_FEATURES: [p3, p4, p5, p6]
    HEAD: fused
    NUM_CONVS: 2
    CLASS_CONTEXT: res5
    ATTRIBUTES:
      NAME: fused
      BINS: 5
      DETAIL: res2
    INITIAL_ASSIGNER: central
    REFINED_ASSIGNER: same
    ANCHOR_SCALE: 6.0
    LOSS:
      CLASS: quality
      BOX: giou
      BOX_WEIGHTS: (1.0, 2.0)
      POINT_WEIGHTS: (2.0, 4.0)
      ATTRIBUTE_WEIGHT: 2.0
INPUT:
  AUTO_SIZE:
    ENABLED: True
  MIN_SIZE_TRAIN: (256,)
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 256
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False
SOLVER:
  OPTIMIZER: MUON
  IMS_PER_BATCH: 2
  BASE_LR: 0.0008
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  HOLD_SHARE: 0.4
  STEPS: ()
  MINUTES: 5.0
  MAX_ITER: 2000
  AMP:
    AUTO: True
  WARMUP_ITERS: 60
  WARMUP_FACTOR: 0.01
