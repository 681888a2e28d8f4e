_BASE_: Base-RPSeg.yaml
MODEL:
  RPSEG:
    FORM: foreground
    NUM_POINTS: 81
