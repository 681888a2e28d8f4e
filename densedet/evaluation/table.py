"""Results as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

_TASKS = {"bbox": "box", "segm": "mask", "boundary": "boundary"}
_RATES = ["precision", "recall", "F1"]


def format_results(results: dict[str, Any]) -> str:
    """The dict that ``evaluate`` gives, as a table of tasks and a table of classes."""
    if "submission" in results:
        return f"The data set has no labels. Its detections are in {results['submission']}"
    tasks = [task for task in _TASKS if task in results]
    rows = [[_TASKS[task], *map(_figure, results[task].values())] for task in tasks]
    overall = _table(rows, ["", *results["bbox"]])

    classes = results["classes"]
    every = results | {task: results[task]["AP"] for task in tasks}
    every["objects"] = sum(figures["objects"] for figures in classes.values())
    rows = [
        [
            " ".join(name.split()),
            str(figures["objects"]),
            *(_figure(figures[key]) for key in tasks + _RATES),
            _figure(figures["score_threshold"], digits=2),
        ]
        for name, figures in [*classes.items(), ("(all)", every)]
    ]
    headers = ["class", "objects", *(f"{_TASKS[t]} AP" for t in tasks), *_RATES, "best threshold"]
    note = "Precision, recall and F1 are at IoU 0.5 and the best threshold for all classes."
    return f"{overall}\n\n{_table(rows, headers)}\n{note}"


def _figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _table(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    # A class called "007" is not a number.
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)
