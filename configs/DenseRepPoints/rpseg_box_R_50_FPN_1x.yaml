_BASE_: Base-RPSeg.yaml
MODEL:
  MASK_ON: False
  RPSEG:
    FORM: box
    NUM_POINTS: 81
