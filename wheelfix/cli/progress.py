"""Show on a terminal how far a long command has got."""

import time
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS, _FRAME_SECONDS = 0.7, 0.1


class ProgressBar:
    """A thread-safe progress bar on stderr, which appears only once the work has taken a while."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._bar: Progress | None = None
        self._started: float | None = None
        self._stage, self._total, self._done = "", 0, 0
        self._next_frame = 0.0

    def begin(self, stage: str, total_bytes: int) -> None:
        """Start a new stage of the work, with its name and its size in bytes."""
        with self._lock:
            self._started = self._started or time.monotonic()
            self._stage, self._total, self._done = stage, total_bytes, 0
            self._next_frame = self._started + _QUIET_SECONDS

    def advance(self, done_bytes: int) -> None:
        """Count more bytes as done, and redraw the bar if it is time to."""
        with self._lock:
            self._done += done_bytes
            if self._started and time.monotonic() > self._next_frame:
                self._next_frame = time.monotonic() + _FRAME_SECONDS
                bar = self._bar = self._bar or _start_bar()
                done = min(self._done, self._total)
                bar.update(
                    bar.task_ids[0], description=self._stage, total=self._total, completed=done
                )
                bar.refresh()

    def clear(self) -> None:
        """Erase the bar, so that a report can be printed, and restart its initial delay."""
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar = self._started = None


def _start_bar() -> "Progress":
    # rich takes as long to import as a small wheel takes to check.
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    columns = "{task.description:>11}", BarColumn(), DownloadColumn()
    # The bar gets no refresh thread, since the process may be at its limit of threads.
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("")
    bar.start()
    bar.console.show_cursor()  # or a signal would leave it hidden
    return bar
