_BASE_: Base-RPSeg.yaml
MODEL:
  RPSEG:
    FORM: boundary
    NUM_POINTS: 225
