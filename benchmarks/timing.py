"""Times rivals side by side."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import torch
from tabulate import tabulate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def median_seconds(*rivals: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each rival's median time after one warm-up. They take turns, so that drift hits all alike."""
    times = [[_seconds(rival) for rival in rivals] for _ in range(repeats + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def hardware() -> str:
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    threads = f"{torch.get_num_threads()} threads on {os.cpu_count()} cores"
    return f"{cpu}, {threads}{gpu}, torch {torch.__version__}"


def print_table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> None:
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"), end="\n\n", flush=True)
