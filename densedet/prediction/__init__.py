"""Uses a checkpoint on images, folders and video."""

from .predictor import Predictor
from .result import Prediction

__all__ = ["Prediction", "Predictor"]
