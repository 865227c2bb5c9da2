"""Threads for the work that releases the GIL, bounded by the bytes in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from threading import Event
from typing import Protocol, TypeVar

from wheelfix.host.os_calls import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_IN_FLIGHT = 128 << 20


class Progress(Protocol):
    def begin(self, stage: str, total_bytes: int) -> None: ...

    def advance(self, done_bytes: int) -> None: ...


class _Abandoned(BaseException):
    """Ends a task whose result nobody waits for any more."""


class Workers:
    """The threads of one job. Leaving the block stops them and waits for them."""

    def __init__(self, jobs: int | None = None, progress: Progress | None = None) -> None:
        self.jobs = jobs or usable_cpus()
        self._progress = progress
        self._pool = ThreadPoolExecutor(self.jobs)
        self._stopping = Event()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)

    def begin(self, stage: str, total_bytes: int) -> None:
        if self._progress:
            self._progress.begin(stage, total_bytes)

    def advance(self, done_bytes: int) -> None:
        """Report progress. A long task calls this often, for it is also where it can be stopped."""
        if self._stopping.is_set():
            raise _Abandoned
        if self._progress:
            self._progress.advance(done_bytes)

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        return self._pool.submit(work)

    def stream(
        self, work: Callable[[Item], Result], items: Iterable[Item], weight: Callable[[Item], int]
    ) -> Iterator[Result]:
        """Yield results in order. An item weighs from its start until its result is taken."""
        pending: deque[tuple[Future[Result], int]] = deque()
        in_flight = 0
        for item in items:
            cost = weight(item)
            while pending and (in_flight + cost > _BYTES_IN_FLIGHT or pending[0][0].done()):
                future, freed = pending.popleft()
                in_flight -= freed
                yield future.result()
            pending.append((self._pool.submit(work, item), cost))
            in_flight += cost
        while pending:
            yield pending.popleft()[0].result()

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], weight: Callable[[Item], int]
    ) -> list[Result]:
        """Return results that are small. An item weighs only while it is queued or running."""
        futures: list[Future[Result]] = []
        active: dict[Future[Result], int] = {}
        for item in items:
            cost = weight(item)
            while active and (
                len(active) >= 4 * self.jobs or sum(active.values()) + cost > _BYTES_IN_FLIGHT
            ):
                for future in wait(active, return_when=FIRST_COMPLETED).done:
                    del active[future]
                    if future.exception():
                        # Raise the first failure in the items' order, not the quickest.
                        return [earlier.result() for earlier in futures]
            futures.append(self._pool.submit(work, item))
            active[futures[-1]] = cost
        return [future.result() for future in futures]
