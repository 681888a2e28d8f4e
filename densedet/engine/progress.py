"""What a run shows and logs: little on the console, everything in ``log.txt``."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.events import EventWriter, get_event_storage
from tqdm import tqdm

from .schedule import Schedule

logger = logging.getLogger(__name__)

_SHOWN = ("densedet", "densedet_common", "dense_reppoints", "dsfpn")
_FILED = ("detectron2", "fvcore", "iopath", "py.warnings")
_SECONDS_BETWEEN_LINES = 30
_SMOOTHING_STEPS = 20


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Send our messages to the console, and every library's to this rank's log in ``folder``."""
    rank = comm.get_rank()
    file = _LogFile(folder / (f"log.txt.rank{rank}" if rank else "log.txt"))
    console = _Console(logging.INFO if rank == 0 else logging.CRITICAL)
    loggers = [logging.getLogger(name) for name in (*_SHOWN, *_FILED)]
    previous = [(log.handlers, log.level, log.propagate) for log in loggers]
    for log in loggers:
        log.handlers = [file, console] if log.name in _SHOWN else [file]
        log.propagate = False
        log.setLevel(logging.DEBUG)
    logging.captureWarnings(True)
    try:
        yield
    except BaseException:
        logger.debug("The run ended early.", exc_info=True)
        raise
    finally:
        logging.captureWarnings(False)
        for log, (handlers, level, propagate) in zip(loggers, previous, strict=True):
            log.handlers, log.propagate = handlers, propagate
            log.setLevel(level)
        with suppress(OSError):
            file.close()


class _LogFile(logging.FileHandler):
    def __init__(self, path: Path) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace")
        layout = "[%(asctime)s] %(name)s %(levelname)s: %(message)s"
        self.setFormatter(logging.Formatter(layout, datefmt="%m/%d %H:%M:%S"))

    def handleError(self, record: logging.LogRecord) -> None:
        # A full disk is reported once, by the write that matters, and not for each line here.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        # A closed pipe or terminal must not end a run.
        with suppress(OSError):
            tqdm.write(prefix + record.getMessage())
            sys.stdout.flush()


class ProgressWriter(EventWriter):
    """A bar in a terminal or a notebook, and a plain line now and then anywhere else."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._last_time = -float("inf")
        self._bar = tqdm(
            total=1.0,
            initial=schedule.progress,
            bar_format="{percentage:3.0f}%|{bar:12}| {desc}",
            dynamic_ncols=True,
            leave=False,
            disable=not (sys.stderr.isatty() or "ipykernel" in sys.modules),
        )

    def write(self) -> None:
        schedule = self._schedule
        pause = _SECONDS_BETWEEN_LINES if self._bar.disable else 0.2
        if time.monotonic() - self._last_time < pause and schedule.progress < 1:
            return
        self._last_time = time.monotonic()
        left = tqdm.format_interval(schedule.seconds_left)
        status = f"step {schedule.steps}/{schedule.total_steps}, {left} left, {_losses()}"
        if self._bar.disable:
            logger.info("%3.0f%% %s", 100 * schedule.progress, status)
        else:
            self._bar.n = schedule.progress
            self._bar.set_description_str(status)

    def close(self) -> None:
        self._bar.close()


def _losses() -> str:
    histories = get_event_storage().histories()
    parts = ", ".join(
        f"{name.removeprefix('loss_')} {history.median(_SMOOTHING_STEPS):.2f}"
        for name, history in histories.items()
        if name.startswith("loss_")
    )
    return f"loss {histories['total_loss'].median(_SMOOTHING_STEPS):.3f} ({parts})"
