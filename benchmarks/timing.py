"""Times rivals side by side."""

import ctypes
import gc
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from tabulate import tabulate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Job = Callable[[], object]


class Cost(NamedTuple):
    name: str
    seconds: float
    megabytes: int


@dataclass(frozen=True)
class Row:
    HEADER: ClassVar = (
        "| Timed | Input | Peer | ms | Peer's ms | Ratio | Peak MB | Peer's MB |\n"
        "|---|---|---|--:|--:|--:|--:|--:|"
    )

    case: str
    timed: Cost
    peer: Cost

    def __str__(self) -> str:
        timed, peer = self.timed, self.peer
        times = [f"{1e3 * cost.seconds:,.{int(cost.seconds < 0.1)}f}" for cost in (timed, peer)]
        ratio, peaks = peer.seconds / timed.seconds, (timed.megabytes, peer.megabytes)
        cells = [timed.name, self.case, peer.name, *times, f"{ratio:.{1 + (ratio < 10)}f}×"]
        return "| " + " | ".join([*cells, *(f"{peak:,}" for peak in peaks)]) + " |"


def compare(case: str, jobs: Mapping[str, Job], repeats: int) -> list[Row]:
    """A row for each job but the first, which is the peer.

    A warm-up gives the peak memory. Then the jobs take turns, so that drift hits all alike.
    """
    peaks = [peak_megabytes(job) for job in jobs.values()]
    turns = [[_seconds(job) for job in jobs.values()] for _ in range(repeats)]
    medians = map(statistics.median, zip(*turns, strict=True))
    peer, *others = map(Cost, jobs, medians, peaks)
    return [Row(case, cost, peer) for cost in others]


def _seconds(function: Job) -> float:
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


def peak_megabytes(function: Job) -> int:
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
