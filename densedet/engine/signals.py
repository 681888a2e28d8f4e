"""Holds Ctrl-C and SIGTERM back until the run is saved."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CHILD_SIGNALS = [signal.SIGCHLD] if hasattr(signal, "SIGCHLD") else []


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, message: str = "", signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    """Notes the signal that asks a run to stop. A second Ctrl-C stops it at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._ctrl_c_count = 0
        self._at_once = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        # The inner context only restores what `_note` changes.
        with handling(STOP_SIGNALS, self._note), handling(_CHILD_SIGNALS, None):
            yield

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal end this block, for long work that begins with everything saved."""
        self._at_once = True
        try:
            if self.signal_number:
                raise Interrupted(signal_number=self.signal_number)
            yield
        finally:
            self._at_once = False

    def _note(self, number: int, _: object) -> None:
        self.signal_number = self.signal_number or number
        self._ctrl_c_count += number == signal.SIGINT
        # A job scheduler signals the loader's workers too. PyTorch would answer their end with an
        # exception at any line of ours, even in the middle of saving.
        for child_signal in _CHILD_SIGNALS:
            signal.signal(child_signal, signal.SIG_DFL)
        if self._at_once or self._ctrl_c_count > 1:
            raise Interrupted(signal_number=self.signal_number)


@contextmanager
def handling(numbers: Iterable[signal.Signals], handler: Any) -> Iterator[None]:
    """Set the signals' handler, or with None leave it, and restore it afterwards."""
    # Only the main thread gets signals, and only it may set their handlers.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in numbers if is_main}
    try:
        for number in previous if handler is not None else ():
            signal.signal(number, handler)
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
