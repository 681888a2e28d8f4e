_BASE_: rpseg_boundary_R_50_FPN_1x.yaml
MODEL:
  WEIGHTS: hf://timm/resnext101_32x4d.gluon_in1k
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 4
    DEFORM_ON_PER_STAGE: [False, True, True, True]
