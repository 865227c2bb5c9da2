"""What the inputs of one command share, and the guard that keeps each from stopping the rest."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.archives.opening import open_package
from wheelfix.host.tool_tests import ToolTests
from wheelfix.host.watch import Watch
from wheelfix.host.workers import Progress, Workers
from wheelfix.model.package import Contents
from wheelfix.model.presence import Presence
from wheelfix.model.report import PackageReport, Status
from wheelfix.pipeline.failures import explain, shortage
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
        self.inputs: list[Path] = []  # with --together, each is judged beside the others
        self.watch = Watch()
        self.tool_tests = ToolTests()
        self._progress, self._has_threads = progress, True
        self.results: dict[Path, Path] = {}  # of the inputs that have been repaired
        # What has been read of other wheels, by each one's path and imagined site-packages.
        self.companions: dict[tuple[str, str], Contents] = {}
        self.native_parts: dict[tuple[str, str], Contents] = {}
        self.presences: dict[tuple[str, str], Presence] = {}

    def workers(self) -> Workers:
        return Workers(self.settings.options().jobs, self._progress, self._has_threads)

    @contextmanager
    def open(self, path: Path) -> Iterator[Package]:
        if path.is_file():
            self.watch.add(path)
        try:
            with self.workers() as workers:
                package = open_package(path, self.settings, workers, self.environ)
                with closing(package), workers:  # they stop before what they read is closed
                    for file, status in package.files_read().items():
                        self.watch.add(file, status)
                    yield package
        finally:
            # A change voids a verdict, and is the true cause of whatever else went wrong.
            self.watch.settle()

    def note_result(self, source: Path, result: Path) -> None:
        """It may have taken the place of a file that has been read."""
        self.results[source] = result
        for read in (self.companions, self.native_parts, self.presences):
            for key in [key for key in read if key[0] in (str(source), str(result))]:
                del read[key]

    def guarded(self, path: Path, job: Callable[["Run", Path], PackageReport]) -> PackageReport:
        try:
            return job(self, path)
        except Exception as error:
            may_do_with_less = self._has_threads and shortage(error)
            failure = str(explain(error, debug=bool(self.environ.get("WHEELFIX_DEBUG"))))
        if not may_do_with_less:
            return PackageReport(path, Status.ERROR, error=f"{path}: {failure}")
        self._has_threads = False
        try:
            return self.guarded(path, job)
        finally:
            self._has_threads = True
