"""Starts one process for each GPU, or joins those that ``torchrun`` started.

detectron2's ``launch`` needs CUDA, and it neither passes signals on nor brings errors back.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..errors import UserError
from .signals import STOP_SIGNALS, handling

T = TypeVar("T")

# What the command line reports in one line. Anything else is a bug, and keeps its traceback.
_EXPECTED = (UserError, OSError, FloatingPointError, KeyboardInterrupt)
# Once one rank has ended, the others have this long to finish saving.
_GRACE_SECONDS = 60


@dataclass(frozen=True)
class Cluster:
    """detectron2's launch flags. On the CPU, ``processes`` counts plain processes."""

    processes: int = 1
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= self.machine_rank < self.machines:
            raise UserError(f"--machine-rank must be from 0 to {self.machines - 1}.")
        if self.machines > 1 and self.url == "auto":
            raise UserError("Several machines need --dist-url tcp://HOST:PORT of machine 0.")


def launch(job: Callable[[], object], cluster: Cluster, device: str) -> None:
    """Run ``job`` on every rank of this machine, and raise the first error that any of them met."""
    if "LOCAL_RANK" in os.environ and int(os.getenv("WORLD_SIZE", "1")) > 1:
        size, local_size, rank, local_rank = (
            int(os.environ[name])
            for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK", "LOCAL_RANK")
        )
        cluster = Cluster(local_size, size // local_size, rank // local_size, "env://")
        _check_gpus(cluster, device)
        with _process_group(cluster, local_rank, device):
            job()
    elif cluster.processes * cluster.machines == 1:
        job()
    else:
        _check_gpus(cluster, device)
        with tempfile.TemporaryDirectory() as folder:
            # On one machine the ranks meet in a file, which needs no free port.
            url = Path(folder, "store").as_uri() if cluster.url == "auto" else cluster.url
            _spawn(job, replace(cluster, url=url), device)


def on_main(action: Callable[[], T]) -> T:
    """Run ``action`` on rank 0, and give every rank its result or its error."""
    if comm.get_world_size() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if comm.is_main_process():
        try:
            outcome[0] = action()
        except _EXPECTED as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome, group=comm._get_global_gloo_group())
    result, failure = outcome
    if failure is not None:
        raise failure
    return result


def _check_gpus(cluster: Cluster, device: str) -> None:
    if device.startswith("cuda") and cluster.processes > torch.cuda.device_count():
        raise UserError(
            f"{cluster.processes} GPUs were asked for, but PyTorch finds "
            f"{torch.cuda.device_count()}."
        )


def _spawn(job: Callable[[], object], cluster: Cluster, device: str) -> None:
    errors = mp.get_context("spawn").SimpleQueue()
    ranks = mp.spawn(_run_rank, (job, cluster, device, errors), cluster.processes, join=False)

    def pass_on(*_: object) -> None:
        # Always as SIGTERM: Ctrl-C has reached the ranks already, and a second one aborts them.
        for process in ranks.processes:
            process.terminate()

    try:
        with handling(STOP_SIGNALS, pass_on):
            while not ranks.join(grace_period=_GRACE_SECONDS):
                pass
    except (mp.ProcessExitedException, mp.ProcessRaisedException) as crash:
        # When one rank stops for a reason, the others crash for want of it.
        if not errors.empty():
            raise errors.get() from None
        if isinstance(crash, mp.ProcessRaisedException):
            raise
        if -crash.exit_code in STOP_SIGNALS:
            raise KeyboardInterrupt from None
        raise ChildProcessError(str(crash)) from None


def _run_rank(
    local_rank: int, job: Callable[[], object], cluster: Cluster, device: str, errors: Any
) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // cluster.processes, 1))
    if cluster.machines == 1 and sys.platform == "linux":
        # gloo would otherwise listen on the machine's public address.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with _process_group(cluster, local_rank, device):
        try:
            job()
        except _EXPECTED as error:
            errors.put(error)
            # The group is still up, and its threads would abort Python's own shutdown.
            sys.stdout.flush()
            os._exit(1)


@contextmanager
def _process_group(cluster: Cluster, local_rank: int, device: str) -> Iterator[None]:
    on_gpus = device.startswith("cuda")
    if on_gpus:
        torch.cuda.set_device(local_rank)
    dist.init_process_group(
        "nccl" if on_gpus else "gloo",
        cluster.url,
        world_size=cluster.machines * cluster.processes,
        rank=cluster.machine_rank * cluster.processes + local_rank,
    )
    # detectron2 0.6 has no public way to set the group of a machine's ranks.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups_by_enumeration(
        [
            list(range(machine * cluster.processes, (machine + 1) * cluster.processes))
            for machine in range(cluster.machines)
        ]
    )
    yield
    # Not after an error: NCCL would wait for the collectives that the other ranks have begun.
    dist.destroy_process_group()
    # A group's threads end only with the last reference to it.
    comm._LOCAL_PROCESS_GROUP = None
    comm._get_global_gloo_group.cache_clear()
