"""The hook that writes a run's figures: progress, ``metrics.json``, TensorBoard and the curves."""

import importlib.util
from contextlib import suppress

from detectron2.engine import HookBase
from detectron2.utils.events import (
    CommonMetricPrinter,
    EventWriter,
    JSONWriter,
    TensorboardXWriter,
)

from .curves import plot_curves
from .distributed import on_main
from .progress import ProgressWriter
from .run_folder import RunFolder

_PERIOD = 20


class Reporting(HookBase):
    """Register it after the hooks that call ``write_now``, and ``close`` it when all is recorded.

    Every rank must call its methods, although rank 0 alone writes.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._writers: list[EventWriter] = []
        self._progress: ProgressWriter | None = None

    def before_train(self) -> None:
        on_main(self._open)

    def after_step(self) -> None:
        trainer = self.trainer
        if self._progress:
            self._progress.write()
        if trainer.schedule.steps % _PERIOD == 0 or trainer.finished or trainer.stop_signal:
            on_main(self._write)

    def after_train(self) -> None:
        if self._progress:
            self._progress.close()

    def write_now(self, scalars: dict[str, float]) -> None:
        """Record more figures for the current step, and draw the curves."""
        with self.trainer.storage as storage:
            storage.put_scalars(smoothing_hint=False, **scalars)
            on_main(self._write)
        on_main(lambda: plot_curves(self._folder.read_metrics(), self._folder.curves))

    def close(self) -> None:
        for writer in self._writers:
            with suppress(OSError):  # the write that met the full disk has reported it
                writer.close()

    def _open(self) -> None:
        self._writers += [CommonMetricPrinter(), JSONWriter(str(self._folder.metrics))]
        if importlib.util.find_spec("tensorboard"):
            steps = self.trainer.schedule.steps
            self._writers.append(TensorboardXWriter(str(self._folder.path), purge_step=steps))
        self._progress = ProgressWriter(self.trainer.schedule)

    def _write(self) -> None:
        for writer in self._writers:
            writer.write()
