"""Config keys that both projects' YAML files use."""

import torch
from detectron2.config import CfgNode


def add_common_config(cfg: CfgNode) -> None:
    """Add the shared keys. A second call changes nothing, so the projects can share a config."""
    if "AUTO_SIZE" in cfg.INPUT:
        return
    if not torch.cuda.is_available() and cfg.MODEL.DEVICE == "cuda":
        cfg.MODEL.DEVICE = "cpu"

    # densedet's trainer reads the keys below; detectron2's DefaultTrainer doesn't.
    # --data and --val-data. They take the place of DATASETS.TRAIN and DATASETS.TEST.
    cfg.DATASETS.PATH = ""
    cfg.DATASETS.VAL_PATH = ""

    # Enlarge the input sizes until three quarters of the objects are OBJECT_SIZE pixels across,
    # but not past a MIN_SIZE_TEST of LIMIT, or the images' own size.
    cfg.INPUT.AUTO_SIZE = CfgNode({"ENABLED": False, "OBJECT_SIZE": 32.0, "LIMIT": 768})

    # "SGD", "ADAMW", or "MUON": Muon for the hidden layers above the bottom-up network, and AdamW
    # for the rest.
    cfg.SOLVER.setdefault("OPTIMIZER", "SGD")  # other detectron2 projects have this key too
    # The length of the run in minutes of training steps, or else in passes over the training
    # set. With both at 0 it is MAX_ITER. STEPS keep their places relative to MAX_ITER.
    cfg.SOLVER.MINUTES = 0.0
    cfg.SOLVER.EPOCHS = 0.0
    # The warm-up ends after this share of the run, if that comes before WARMUP_ITERS.
    cfg.SOLVER.MAX_WARMUP_SHARE = 0.1
    # The share of the run for which WarmupCosineLR holds the full rate before it decays.
    cfg.SOLVER.HOLD_SHARE = 0.0
    # Multiplies the learning rate of the bottom-up network.
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    # With CLIP_TYPE "norm", clip the norm of all gradients together and not of each parameter's.
    cfg.SOLVER.CLIP_GRADIENTS.GLOBAL = False
    # Switch AMP.ENABLED on where the hardware has fast half precision.
    cfg.SOLVER.AMP.AUTO = True
    # The most training time between two checkpoints. 0 leaves them to CHECKPOINT_PERIOD.
    cfg.SOLVER.CHECKPOINT_MINUTES = 5.0
    # The newest checkpoints that stay, besides the best model. 0 keeps all.
    cfg.SOLVER.CHECKPOINTS_KEPT = 2
    # Stop after this many validations in a row without a new best AP. 0: never.
    cfg.SOLVER.PATIENCE = 0

    # With EVAL_PERIOD 0, validate as often as fits into this share of the training time.
    cfg.TEST.TIME_SHARE = 0.15
    # Also measure AP on this many training images at each validation (DSFPN's Figure 7).
    cfg.TEST.TRAIN_IMAGES = 0
