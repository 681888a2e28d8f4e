_BASE_: "faster_rcnn_R_50_DSFPN_1x.yaml"
MODEL:
  WEIGHTS: "catalog://ImageNetPretrained/FAIR/X-101-64x4d"
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 64
    WIDTH_PER_GROUP: 4
    STRIDE_IN_1X1: False
SOLVER:  # one image on each of 8 GPUs
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  STEPS: (120000, 160000)
  MAX_ITER: 180000
