# The paper's model and its 1× recipe (section 5): 12 epochs of COCO at batch 16.
VERSION: 2
MODEL:
  META_ARCHITECTURE: RPSeg
  MASK_ON: True
  WEIGHTS: hf://timm/resnet50.tv_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_rpseg_resnet_fpn_backbone
  RESNETS:
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
    NORM: GN
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: (800,)
DATASETS:
  TRAIN: ("coco_2017_train",)
  TEST: ("coco_2017_val",)
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: True
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  # Epochs 8, 11 and 12 of the 117,266 images that have objects.
  STEPS: (58633, 80620)
  MAX_ITER: 87950
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333
  AMP:
    AUTO: False
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
    CLIP_VALUE: 35.0
    GLOBAL: True
