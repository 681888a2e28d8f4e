_BASE_: rpseg_boundary_X_101_DCN_FPN_1x.yaml
MODEL:
  RPSEG:
    FORM: contour
    NUM_POINTS: 81
