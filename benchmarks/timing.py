"""Times rivals side by side."""

import ctypes
import gc
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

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


def resident_megabytes(kind: str) -> float:
    """This process's ``VmRSS``, or its peak, ``VmHWM``. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{kind}:\s*(\d+)", status)[0]) * 1024 / 1e6


def peak_megabytes(function: Callable[[], object]) -> int:
    """The most memory that a call takes beyond what was in use, on the GPU if there is one."""
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return round((torch.cuda.max_memory_allocated() - before) / 1e6)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident = resident_megabytes("VmRSS")
    function()
    return round(resident_megabytes("VmHWM") - resident)
