_BASE_: "Base-DSFPN.yaml"
MODEL:
  WEIGHTS: "detectron2://ImageNetPretrained/MSRA/R-50.pkl"
  RPN:
    POST_NMS_TOPK_TRAIN: 2000
  ROI_HEADS:
    NAME: "DSFPNCascadeROIHeads"
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
