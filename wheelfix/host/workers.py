"""Threads for the work that releases the GIL, bounded by the bytes in flight."""

import errno
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from threading import Event, local
from typing import Protocol, TypeVar

from wheelfix.host.os_calls import affordable_threads, usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_IN_FLIGHT = 128 << 20
# No wait is longer. Only the main thread handles signals, and one sent to another does not wake it.
TICK_SECONDS = 0.1


class Progress(Protocol):
    def begin(self, stage: str, total_bytes: int) -> None: ...

    def advance(self, done_bytes: int) -> None: ...


class _Abandoned(BaseException):
    """Ends a task whose result nobody waits for any more."""


class _Thread(local):
    stopping: Event | None = None  # that of the Workers which it belongs to


_this_thread = _Thread()


def leave_if_abandoned() -> None:
    if _this_thread.stopping and _this_thread.stopping.is_set():
        raise _Abandoned


def result_of(future: Future[Result]) -> Result:
    while not future.done():
        wait([future], TICK_SECONDS)
        leave_if_abandoned()
    return future.result()


class Workers:
    """The threads of one job. Leaving the block stops them and waits for them."""

    def __init__(
        self, jobs: int | None = None, progress: Progress | None = None, threads: bool = True
    ) -> None:
        """Without `threads`, each task is done by whoever starts it."""
        self.jobs = affordable_threads(jobs or usable_cpus()) if threads else 1
        self._progress, self._stage, self._done_bytes = progress, ("", 0), 0
        self._stopping = Event()
        self._pool = ThreadPoolExecutor(self.jobs, initializer=self._enlist) if threads else None

    def _enlist(self) -> None:
        _this_thread.stopping = self._stopping

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stopping.set()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def report_to(self, progress: Progress | None) -> None:
        """From where the work has got to."""
        self._progress = progress
        if progress:
            progress.begin(*self._stage)
            progress.advance(self._done_bytes)

    def begin(self, stage: str, total_bytes: int) -> None:
        self._stage, self._done_bytes = (stage, total_bytes), 0
        if self._progress:
            self._progress.begin(stage, total_bytes)

    def advance(self, done_bytes: int) -> None:
        """Report progress. A long task calls this often, for it is also where it can be stopped."""
        if self._stopping.is_set():
            raise _Abandoned
        self._done_bytes += done_bytes
        if self._progress:
            self._progress.advance(done_bytes)

    def start(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        if self._pool is None:
            done: Future[Result] = Future()
            done.set_result(work(*arguments))
            return done
        try:
            return self._pool.submit(work, *arguments)
        except RuntimeError:
            raise OSError(errno.EAGAIN, "no thread can be started") from None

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
                yield result_of(future)
            pending.append((self.start(work, item), cost))
            in_flight += cost
        while pending:
            yield result_of(pending.popleft()[0])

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
                leave_if_abandoned()
                for future in wait(active, TICK_SECONDS, FIRST_COMPLETED).done:
                    del active[future]
                    if future.exception():
                        # Raise the first failure in the items' order, not the quickest.
                        return [result_of(earlier) for earlier in futures]
            futures.append(self.start(work, item))
            active[futures[-1]] = cost
        return [result_of(future) for future in futures]
