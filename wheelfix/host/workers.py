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
# The longest that any wait blocks. Only the main thread handles signals, and a signal that is
# delivered to another thread does not wake it.
TICK_SECONDS = 0.1


class Progress(Protocol):
    """A receiver of progress reports, such as a progress bar."""

    def begin(self, stage: str, total_bytes: int) -> None:
        """Start a named stage that has this many bytes to process."""

    def advance(self, done_bytes: int) -> None:
        """Count this many more bytes of the current stage as done."""


class _Abandoned(BaseException):
    """Raised inside a task to end it, once nobody waits for its result any more."""


class _Thread(local):
    stopping: Event | None = None  # the stop event of the Workers that own this thread


_this_thread = _Thread()


def leave_if_abandoned() -> None:
    """Raise an exception that ends the current task, if this thread's pool has been stopped.

    On a thread that belongs to no pool, do nothing.
    """
    if _this_thread.stopping and _this_thread.stopping.is_set():
        raise _Abandoned


def result_of(future: Future[Result]) -> Result:
    """Wait for a future and return its result, waking often so that a signal is handled.

    If the caller is itself a task whose pool is stopped meanwhile, it ends with an exception.
    """
    while not future.done():
        wait([future], TICK_SECONDS)
        leave_if_abandoned()
    return future.result()


class Workers:
    """A thread pool that also reports progress in bytes. Leaving its `with` block stops it."""

    def __init__(
        self, jobs: int | None = None, progress: Progress | None = None, threads: bool = True
    ) -> None:
        """Make a pool of up to `jobs` threads, by default one for each usable CPU.

        If `threads` is False, there is no pool, and each task runs at once in the calling thread.
        """
        self.jobs = affordable_threads(jobs or usable_cpus()) if threads else 1
        self._progress, self._stage, self._done_bytes = progress, ("", 0), 0
        self._stopping = Event()
        self._pool = ThreadPoolExecutor(self.jobs, initializer=self._register) if threads else None

    def _register(self) -> None:
        _this_thread.stopping = self._stopping

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Cancel the queued tasks, tell the running tasks to end, and wait until they have."""
        self._stopping.set()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def report_to(self, progress: Progress | None) -> None:
        """Send progress to this receiver from now on, starting with what is already done."""
        self._progress = progress
        if progress:
            progress.begin(*self._stage)
            progress.advance(self._done_bytes)

    def begin(self, stage: str, total_bytes: int) -> None:
        """Report the start of a named stage that has this many bytes to process."""
        self._stage, self._done_bytes = (stage, total_bytes), 0
        if self._progress:
            self._progress.begin(stage, total_bytes)

    def advance(self, done_bytes: int) -> None:
        """Report more bytes as done, or end the calling task if the workers have been stopped.

        A long task must call this often, so that it can be stopped.
        """
        if self._stopping.is_set():
            raise _Abandoned
        self._done_bytes += done_bytes
        if self._progress:
            self._progress.advance(done_bytes)

    def start(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Submit one call to the pool, and return its future."""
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
        """Run `work` on the items in parallel, and yield the results in order.

        `weight` gives an item's size in bytes. No item is started while that would bring the items
        that are not yet yielded to over 128 MB, so memory is bounded even if results are large. A
        larger item runs alone.
        """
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
        """Run `work` on the items in parallel, and return a list of the results in order.

        `weight` gives an item's size in bytes. No item is started while that would bring the queued
        and running items to over 128 MB, but a larger item runs alone. All results are held at
        once, so use `stream` for large ones. If several items fail, the error of the earliest is
        raised.
        """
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
                        # This raises the error of the earliest item that fails, whatever the
                        # timing.
                        return [result_of(earlier) for earlier in futures]
            futures.append(self.start(work, item))
            active[futures[-1]] = cost
        return [result_of(future) for future in futures]
