_BASE_: Base-RPSeg.yaml
MODEL:
  RPSEG:
    FORM: contour
    NUM_POINTS: 81
