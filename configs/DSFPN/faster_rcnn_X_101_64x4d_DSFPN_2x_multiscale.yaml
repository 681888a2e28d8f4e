_BASE_: "faster_rcnn_X_101_64x4d_DSFPN_2x.yaml"
TEST:
  AUG:  # the paper doesn't give its scales, so these are detectron2's
    ENABLED: True
