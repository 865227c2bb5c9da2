"""Open the next wheel in the background, while the main thread works on the current one."""

import os
from contextlib import suppress
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.opening import open_wheel
from wheelfix.host.change_detector import has_changed
from wheelfix.host.workers import Progress, Workers, result_of
from wheelfix.settings.policy import Settings


class ReadAhead:
    """A wheel that is being opened in the background.

    Errors are not reported here: a wheel that fails to open is opened again in its turn.
    """

    def __init__(self, path: Path, settings: Settings, jobs: int) -> None:
        self.path, self.status = path, os.stat(path)
        self._workers, self._thread = Workers(jobs), Workers(1)
        self._opening = self._thread.start(open_wheel, path, settings, self._workers)

    def take(self, progress: Progress | None) -> Package | None:
        """Return the wheel opened in the background, or None if that failed or the file changed.

        The caller closes it and stops its workers.
        """
        package = None
        try:
            self._workers.report_to(progress)
            with suppress(Exception):
                package = result_of(self._opening)
            if has_changed(self.path, self.status):
                package = None
        finally:
            if package:
                self._thread.stop()
            else:
                self.abandon()
        return package

    def abandon(self) -> None:
        """Stop the background threads, and close the wheel if it was opened."""
        self._thread.stop()
        self._workers.stop()
        if not self._opening.cancelled() and not self._opening.exception():
            self._opening.result().close()
