_BASE_: Base-RPSeg.yaml
MODEL:
  RPSEG:
    FORM: grid
    NUM_POINTS: 225
