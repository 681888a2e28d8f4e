# The model that the authors released after the paper; `densedet convert` imports its checkpoints.
_BASE_: rpseg_boundary_R_50_FPN_1x.yaml
MODEL:
  RPSEG:
    NUM_POINTS: 729
    ATTRIBUTES:
      NAME: per_level
      NUM_CONVS: 7
      BINS: 11
