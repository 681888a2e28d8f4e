"""Training runs, and the evaluation of a finished model."""

from .distributed import Cluster, launch
from .run import train
from .testing import evaluate_weights
from .trainer import Trainer

__all__ = ["Cluster", "Trainer", "evaluate_weights", "launch", "train"]
