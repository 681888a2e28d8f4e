"""COCO's box and mask AP, Boundary AP, and the score threshold of best F1."""

from .run import evaluate
from .scorer import Scorer
from .table import format_results

__all__ = ["Scorer", "evaluate", "format_results"]
