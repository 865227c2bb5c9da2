"""What the inputs of one command share, and the guard that keeps each from stopping the rest."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.opening import open_package
from wheelfix.archives.wheel.package import Wheel
from wheelfix.errors import DISK_FULL, StorageError, UsageError, WheelfixError
from wheelfix.host.workers import Progress, Workers
from wheelfix.model.package import Contents
from wheelfix.model.report import PackageReport, Status
from wheelfix.names import normalise_project
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import source_date_epoch


class Run:
    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        progress: Progress | None = None,
        default_policy: str | None = None,
    ) -> None:
        self.settings, self.environ, self.default_policy = settings, environ, default_policy
        self.timestamp = source_date_epoch(environ)
        self.protected: dict[str, str] = {}  # files that no result may replace, and why not
        self._progress = progress
        self._companions: dict[tuple[str, str], Contents] = {}

    def workers(self) -> Workers:
        return Workers(self.settings.options().jobs, self._progress)

    @contextmanager
    def open(self, path: Path) -> Iterator[Package]:
        with self.workers() as workers:
            package = open_package(path, self.settings, workers, self.environ)
            try:
                yield package
            finally:
                workers.stop()
                package.close()

    def companions(self, contents: Contents, paths: tuple[str, ...]) -> list[Contents]:
        """The wheels of --with, as installed beside this one."""
        if not contents.site_packages:
            return []
        found = [self._companion(path, contents.site_packages) for path in paths]
        project = normalise_project(contents.project)
        return [wheel for wheel in found if normalise_project(wheel.project) != project]

    def _companion(self, path: str, site_packages: str) -> Contents:
        key = path, site_packages
        if key not in self._companions:
            try:
                with (
                    self.workers() as workers,
                    closing(
                        Wheel(Path(path), self.settings.limits(), workers, site_packages)
                    ) as wheel,
                ):
                    self._companions[key] = wheel.contents
            except OSError as error:
                raise UsageError(f"--with {path}: {error.strerror}", "Check the path.") from None
            except WheelfixError as error:
                raise type(error)(f"--with {path}: {error.problem}", error.remedy) from None
        return self._companions[key]

    def guarded(self, path: Path, job: Callable[["Run", Path], PackageReport]) -> PackageReport:
        try:
            return job(self, path)
        except WheelfixError as error:
            failure = error
        except OSError as error:
            failure = storage_error(error)
        except MemoryError:
            failure = WheelfixError("there is not enough memory", "Try again with --jobs 1.")
        except Exception as error:
            if self.environ.get("WHEELFIX_DEBUG"):
                raise
            remedy = "Set WHEELFIX_DEBUG=1 for a traceback, and report it as a bug."
            failure = WheelfixError(f"wheelfix itself failed with {error!r}", remedy)
        return PackageReport(path, Status.ERROR, error=f"{path}: {failure}")


def storage_error(error: OSError) -> StorageError:
    if error.errno in DISK_FULL:
        return StorageError(
            f"the disk is full ({error.strerror})", "Free some space, or write to another disk."
        )
    name = error.filename2 or error.filename
    where = f"{os.fsdecode(name)}: " if isinstance(name, str | bytes | Path) else ""
    return StorageError(f"{where}{error.strerror or error}", "Check the path and its permissions.")
