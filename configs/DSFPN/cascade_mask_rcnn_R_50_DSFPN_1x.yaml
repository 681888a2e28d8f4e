_BASE_: "cascade_rcnn_R_50_DSFPN_1x.yaml"
MODEL:
  MASK_ON: True
SOLVER:  # one image on each of 8 GPUs
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  STEPS: (120000, 160000)
  MAX_ITER: 180000
