"""Open the next wheel on other threads, while the main one is busy with what is serial."""

import os
from contextlib import suppress
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.opening import open_wheel
from wheelfix.host.change_detector import has_changed
from wheelfix.host.workers import Progress, Workers, result_of
from wheelfix.settings.policy import Settings


class ReadAhead:
    """It reports no fault: a wheel that it could not open is opened again in its turn."""

    def __init__(self, path: Path, settings: Settings, jobs: int) -> None:
        self.path, self.status = path, os.stat(path)
        self._workers, self._thread = Workers(jobs), Workers(1)
        self._opening = self._thread.start(open_wheel, path, settings, self._workers)

    def take(self, progress: Progress | None) -> Package | None:
        """The caller closes it, and stops its workers."""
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
        self._thread.stop()
        self._workers.stop()
        if not self._opening.cancelled() and not self._opening.exception():
            self._opening.result().close()
