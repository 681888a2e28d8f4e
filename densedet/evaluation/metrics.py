"""Average precision and F1 from the matches of a whole data set. Figures are percentages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .matching import FALSE, IOU_THRESHOLDS, SIZE_RANGES, TRUE, Matches

_RECALL_STEPS = np.linspace(0, 1, 101)


def summarize(matches: dict[str, Matches], class_names: Sequence[str]) -> dict[str, Any]:
    """The results for each task in ``matches``, and for each class that has objects."""
    results: dict[str, Any] = {}
    ranked = {task: _by_score(found) for task, found in matches.items()}
    precisions = {}
    for task, found in ranked.items():
        precisions[task], recalls = _class_averages(found, len(class_names))
        results[task] = _coco_figures(precisions[task], recalls)

    main = ranked.get("segm", ranked["bbox"])
    threshold = _best_threshold(main)
    results |= {"score_threshold": threshold, **_operating_point(main, threshold), "classes": {}}
    labelled = ranked["bbox"].true_classes[ranked["bbox"].counted[:, 0]]
    for index, count in zip(*np.unique(labelled, return_counts=True), strict=True):
        of_class = _of_class(main, index)
        results["classes"][class_names[index]] = {
            "objects": int(count),
            **{task: _percent(precisions[task][index, 0]) for task in ranked},
            **_operating_point(of_class, threshold),
            "score_threshold": _best_threshold(of_class),
        }
    return results


def _by_score(matches: Matches) -> Matches:
    return _select(matches, np.argsort(-matches.scores, kind="stable"), slice(None))


def _of_class(matches: Matches, index: int) -> Matches:
    return _select(matches, matches.classes == index, matches.true_classes == index)


def _select(matches: Matches, detections: np.ndarray, objects: np.ndarray | slice) -> Matches:
    scores, classes, outcomes, true_classes, counted = matches
    found = scores[detections], classes[detections], outcomes[detections]
    return Matches(*found, true_classes[objects], counted[objects])


def _class_averages(ranked: Matches, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(K, A, T) average precisions and final recalls; NaN where there is nothing to find."""
    shape = num_classes, len(SIZE_RANGES), len(IOU_THRESHOLDS)
    precisions, recalls = np.full(shape, np.nan), np.full(shape, np.nan)
    for index in np.unique(ranked.true_classes):
        of_class = _of_class(ranked, index)
        totals = of_class.counted.sum(0)
        for size in np.flatnonzero(totals):
            for level, outcomes in enumerate(np.ascontiguousarray(of_class.outcomes[:, size].T)):
                cell = index, size, level
                precisions[cell], recalls[cell] = _average_precision(outcomes, totals[size])
    return precisions, recalls


def _average_precision(outcomes: np.ndarray, total: int) -> tuple[float, float]:
    # Precision peaks at true detections, so the curve is needed there alone.
    ranks = np.flatnonzero(outcomes[outcomes <= TRUE]) + 1
    hits = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    steps = (hits / total).searchsorted(_RECALL_STEPS)
    return envelope[steps[steps < len(hits)]].sum() / len(steps), len(hits) / total


def _coco_figures(precisions: np.ndarray, recalls: np.ndarray) -> dict[str, float | None]:
    return {
        "AP": _percent(precisions[:, 0]),
        "AP50": _percent(precisions[:, 0, 0]),
        "AP75": _percent(precisions[:, 0, 5]),
        "APs": _percent(precisions[:, 1]),
        "APm": _percent(precisions[:, 2]),
        "APl": _percent(precisions[:, 3]),
        "AR": _percent(recalls[:, 0]),
    }


def _percent(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return 100 * float(defined.mean()) if defined.size else None


def _best_threshold(ranked: Matches) -> float | None:
    """The score threshold of best F1 at IoU 0.5, midway between two detections' scores."""
    outcomes = ranked.outcomes[:, 0, 0]
    hits, errors = np.cumsum(outcomes == TRUE), np.cumsum(outcomes == FALSE)
    if not hits.any():
        return None
    # A threshold can't part equal scores.
    cuts = np.flatnonzero(np.diff(ranked.scores, append=-np.inf))
    best = cuts[(hits / (hits + errors + ranked.counted[:, 0].sum()))[cuts].argmax()]
    return float(ranked.scores[best : best + 2].mean())


def _operating_point(matches: Matches, threshold: float | None) -> dict[str, float | None]:
    outcomes = matches.outcomes[matches.scores >= (threshold or 0), 0, 0]
    hits, errors = int((outcomes == TRUE).sum()), int((outcomes == FALSE).sum())
    total = int(matches.counted[:, 0].sum())
    return {
        "precision": 100 * hits / (hits + errors) if hits + errors else None,
        "recall": 100 * hits / total if total else None,
        "F1": 200 * hits / (hits + errors + total) if total else None,
    }
