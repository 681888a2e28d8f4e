_BASE_: "faster_rcnn_R_50_DSFPN_1x.yaml"
MODEL:
  DSFPN:
    DUAL_SUPERVISION: False
