"""Overlaps the reading of images with the network, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Source = TypeVar("Source")
Loaded = TypeVar("Loaded")

# Decoding a photo takes ten bytes a pixel in each thread.
_MAX_THREADS = 3


def read_ahead(
    load: Callable[[Source], Loaded], sources: Iterable[Source], depth: int
) -> Iterator[Loaded]:
    """``map(load, sources)``, with up to ``depth`` results being made in threads meanwhile."""
    pending: deque[Future[Loaded]] = deque()
    with ThreadPoolExecutor(min(depth, _MAX_THREADS)) as pool:
        for source in sources:
            pending.append(pool.submit(load, source))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
