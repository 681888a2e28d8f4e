"""Overlaps the reading of images with the network, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Source = TypeVar("Source")
Loaded = TypeVar("Loaded")


def read_ahead(
    load: Callable[[Source], Loaded], sources: Iterable[Source], depth: int
) -> Iterator[Loaded]:
    """``map(load, sources)``, with up to ``depth`` results being made in threads meanwhile."""
    pending: deque[Future[Loaded]] = deque()
    with ThreadPoolExecutor(depth) as pool:
        for source in sources:
            pending.append(pool.submit(load, source))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
