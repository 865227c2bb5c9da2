"""The state that the inputs of one command share, and the handling of each input's errors."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.archives.base import Package
from wheelfix.archives.opening import is_wheel_file, open_package
from wheelfix.errors import DISK_FULL
from wheelfix.host.cache import HostCache
from wheelfix.host.change_detector import ChangeDetector
from wheelfix.host.os_calls import affordable_threads, usable_cpus
from wheelfix.host.owners import Owners
from wheelfix.host.workers import Progress, Workers
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.package import Contents
from wheelfix.model.report import PackageReport
from wheelfix.pipeline.edit_cache import EditCache
from wheelfix.pipeline.failures import explain, report_on_failure, shortage
from wheelfix.pipeline.read_ahead import ReadAhead
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import source_date_epoch

if TYPE_CHECKING:
    from wheelfix.archives.directory.projects import Project


class Run:
    """One invocation of a command: its settings, its inputs, and the caches that they share."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        progress: Progress | None = None,
        default_policy: str | None = None,
    ) -> None:
        self.settings, self.environ, self.default_policy = settings, environ, default_policy
        self.timestamp = source_date_epoch(environ)
        self.protected: dict[str, str] = {}  # the files that no result may replace, and why
        # In a dry run, the files that results would be: each one's description and SHA-256.
        self.unwritten: dict[Path, tuple[str, str]] = {}
        self.inputs: list[Path] = []  # with --together, each is judged beside the others
        self.change_detector = ChangeDetector()
        self._progress, self._has_threads = progress, True
        self.results: dict[Path, Path] = {}  # the output of each input that has been repaired
        # The caches of companions.py, keyed by a companion's path and its assumed site-packages.
        self.companions: dict[tuple[str, str], Contents] = {}
        self.native_parts: dict[tuple[str, str], Contents] = {}
        self.footprints: dict[tuple[str, str], ImportFootprint] = {}
        self.fetched: dict[Hashable, Contents] = {}  # the releases that --deps has read
        self.listed_releases: dict[Hashable, list[str]] = {}  # what pip has listed for --deps
        self.unreadable: set[tuple[str, str]] = set()
        self.environments: dict[str, Mapping[str, Project]] = {}  # projects, by environment
        self.host_cache, self.edit_cache = HostCache(), EditCache()
        self._upcoming: deque[Path] = deque()
        self._ahead: ReadAhead | None = None

    @contextmanager
    def batch(self, paths: Sequence[Path]) -> Iterator[None]:
        """Tell the run which inputs the `with` block will pass to `process`, in order.

        That lets the run open the next wheel ahead of time, and cache edits for the later ones.
        """
        self._upcoming = deque(paths)
        try:
            for first in filter(is_wheel_file, paths[:1]):
                # The first input's turn has come, so a change to it from now on is an error.
                self.change_detector.add(first)
            self._read_ahead()
            yield
        finally:
            self._upcoming.clear()
            self._free_resources()

    def _read_ahead(self, current: Path | None = None) -> None:
        """Start opening the next wheel in the background, if there are threads to spare.

        `current` is the input being processed. The next is not opened early if it is the same file.
        """
        if self._ahead or not self._upcoming or not self._has_threads:
            return
        path, jobs = self._upcoming[0], self.settings.options().jobs or usable_cpus()
        threads = 2 * jobs + 1
        if jobs > 1 and affordable_threads(threads) == threads and is_wheel_file(path):
            with suppress(OSError, MemoryError, RuntimeError):  # it will be opened later
                # --in-place may replace `current`, which some systems refuse while it is open.
                if not (current and current.samefile(path)):
                    self._ahead = ReadAhead(path, self.settings, jobs)

    def _free_resources(self) -> None:
        """Close the wheel being opened in the background, and delete cached edited libraries."""
        ahead, self._ahead = self._ahead, None
        try:
            if ahead:
                ahead.abandon()
        finally:
            self.edit_cache.clear()

    def workers(self) -> Workers:
        """Return a new thread pool of the size that --jobs asks for.

        It starts no threads while an input is being retried for lack of memory or another resource.
        """
        return Workers(self.settings.options().jobs, self._progress, self._has_threads)

    @contextmanager
    def open(self, path: Path, to_repair: bool = False) -> Iterator[Package]:
        """Open an input for the block. On leaving, raise if any file that was read has changed.

        With `to_repair`, a directory that must not be changed, such as a package cache, is refused.
        """
        try:
            package = self._opened_ahead(path)
            if not package and path.is_file():
                self.change_detector.add(path)
            with package.workers if package else self.workers() as workers:
                if not package:
                    package = open_package(path, self.settings, workers, self.environ, to_repair)
                with closing(package), workers:  # the threads stop before the package closes
                    for file, status in package.files_read().items():
                        self.change_detector.add(file, status)
                    self._read_ahead(path)
                    yield package
        finally:
            # If a file changed, the verdict is void, and the change probably caused any error from
            # the block. So this error replaces that one.
            self.change_detector.require_unchanged()

    def _opened_ahead(self, path: Path) -> Package | None:
        if not self._ahead or self._ahead.path != path:
            return None
        ahead, self._ahead = self._ahead, None
        if package := ahead.take(self._progress):
            self.change_detector.add(path, ahead.status)
        return package

    def note_change_in_place(self) -> None:
        """Forget what was read of other packages, because a directory is about to be changed.

        That directory may be an environment whose projects and file owners are cached.
        """
        self.host_cache.owners = Owners()
        for read in (self.companions, self.native_parts, self.footprints, self.environments):
            read.clear()
        self.unreadable.clear()

    def note_result(self, source: Path, result: Path) -> None:
        """Record that `source` was repaired into `result`, and drop what is cached of either."""
        self.results[source] = result
        for read in (self.companions, self.native_parts, self.footprints):
            for key in [key for key in read if key[0] in (str(source), str(result))]:
                del read[key]

    def process(self, path: Path, job: Callable[["Run", Path], PackageReport]) -> PackageReport:
        """Run `job` on one input and return its report. An exception becomes an error report."""
        if self._upcoming:
            self._upcoming.popleft()
        self.edit_cache.evict()
        # Only wheels use the cache: a directory input could contain it, and would scan its files.
        self.edit_cache.accepts_entries = bool(self._upcoming) and is_wheel_file(self._upcoming[0])
        if not is_wheel_file(path):
            self.edit_cache.clear()
            self.edit_cache.accepts_entries = False
        return self._attempt(path, job)

    def _attempt(self, path: Path, job: Callable[["Run", Path], PackageReport]) -> PackageReport:
        """Run the job, and return its report or an error report.

        If memory, descriptors or processes run out, retry without threads. If the disk fills up
        while the edit cache uses it, retry without the cache.
        """
        try:
            return job(self, path)
        except Exception as error:
            wants_fewer_threads = self._has_threads and shortage(error)
            is_disk_full = isinstance(error, OSError) and error.errno in DISK_FULL
            may_retry = wants_fewer_threads or (is_disk_full and self.edit_cache.uses_disk)
            failure = str(explain(error, self.environ))
        self._free_resources()  # to release the memory or disk space that this input lacked
        if not may_retry:
            return report_on_failure(path, failure)
        self.edit_cache.accepts_entries = False
        self._has_threads = self._has_threads and not wants_fewer_threads
        try:
            return self._attempt(path, job)
        finally:
            self._has_threads = True
