_BASE_: "cascade_mask_rcnn_R_101_DSFPN_1x.yaml"
SOLVER:
  STEPS: (240000, 320000)
  MAX_ITER: 360000
