"""What a run found and did. These types are public."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Severity(StrEnum):
    """Whether a finding is an error, a warning or only a note."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Status(StrEnum):
    """How a command ended for one package: ok, repaired, failed, or stopped by an error."""

    OK = "ok"
    REPAIRED = "repaired"
    FAILED = "failed"
    ERROR = "error"


class Route(StrEnum):
    """How a binary gets a library on its user's machine, or why it does not."""

    OWN = "own-path"  # by the binary's own search path
    INHERITED = "inherited"  # only by the search path of something that loaded it
    LOADED = "already-loaded"  # only because something else loaded it first
    SYSTEM = "system"
    DRIVER = "driver"
    EXCLUDED = "excluded"
    ABSENT = "absent"  # a weak dependency that is missing, which the loader allows
    UNVERIFIED = "unverified"  # expected from a package that is not at hand
    SWAPPED = "swapped"  # bundled, and to be replaced by the site's
    PYTHON = "libpython"
    UNREACHABLE = "unreachable"  # it will be installed, but on no search path
    EXTERNAL = "external"  # only on this machine
    MISSING = "missing"

    @property
    def fails(self) -> bool:
        """Whether this is a fault in the package: PYTHON, UNREACHABLE, EXTERNAL or MISSING."""
        return self in (Route.PYTHON, Route.UNREACHABLE, Route.EXTERNAL, Route.MISSING)

    @property
    def by_luck(self) -> bool:
        """Whether the library is reached only by an inherited search path, or already loaded."""
        return self in (Route.INHERITED, Route.LOADED)


@dataclass(frozen=True)
class Finding:
    """One error, warning or note that a rule reports."""

    rule: str
    severity: Severity
    file: str | None  # None where it is about the whole package
    problem: str  # reads on from the file's name: "needs libx.so, which ..."
    remedy: str = ""
    subject: str = ""  # the library, search path or symbol concerned
    fixed: bool = False
    unverified: bool = False
    fixable: bool = False  # a repair with the same options would fix it
    cause: str = ""  # shown instead of `problem` when findings with the same cause are merged
    package: str | None = None  # in an environment: the installed package that it is about
    optional: bool = False  # it would be an error if most users loaded the file

    @property
    def message(self) -> str:
        """The problem, followed by the remedy if there is one and the problem is not fixed."""
        return f"{self.problem}. {self.remedy}" if self.remedy and not self.fixed else self.problem


@dataclass(frozen=True)
class Change:
    """One change that a repair makes. `old` is None for an addition and `new` for a removal."""

    file: str | None  # its name in the result
    # One of: copy, move, remove, create, hook, join, symlink, name, needed, search-path,
    # interpreter, executable-stack, binding, variable, alignment, header, strip, signature, tag,
    # version, requirement, metadata.
    kind: str
    old: str | None
    new: str | None
    arch: str | None = None  # the slice, in a file that has several
    owner: str | None = None  # of a copy: the system package that it came from


@dataclass(frozen=True)
class Dependency:
    """One library that a binary needs or opens."""

    name: str
    route: Route
    provider: str | None  # the `file` of another BinaryInfo, where one was read
    dlopen: bool = False


@dataclass(frozen=True)
class BinaryInfo:
    """A report's entry for one binary and CPU, with its names, search paths and dependencies.

    It describes the binary before the repair. The package either holds it or loads it.
    """

    file: str  # a member's name, or a path on this machine
    arch: str
    role: str
    in_package: bool
    entry_point: bool
    size: int
    name: str | None
    search_paths: tuple[str, ...]
    search_kind: str
    dependencies: tuple[Dependency, ...]
    cpu_level: str | None = None  # that its code needs; None for a CPU that has no levels
    gpus: tuple[str, ...] = ()  # the targets of its kernels: sm_90, compute_90 for PTX, gfx942
    partial_gpus: tuple[str, ...] = ()  # those of `gpus` that some of its kernels do not serve


@dataclass(frozen=True)
class SizeChange:
    """A file's size before and after the repair. In a wheel, the sizes are compressed ones."""

    file: str
    before: int
    after: int


@dataclass(frozen=True)
class PatchelfInfo:
    """The path and version of the patchelf that a run tested or used, and why it was chosen."""

    path: str
    version: str
    chosen_because: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    """One path that a loader tries in a search, and what it finds there."""

    place: str
    source: str  # the tag, and the file that holds it
    outcome: str


@dataclass(frozen=True)
class Search:
    """How one binary's search for one library goes, as `wheelfix why` tells it."""

    library: str
    arch: str
    needed_by: tuple[str, ...]  # the binary, then what loaded it, up to an entry point
    dlopen: bool
    steps: tuple[Step, ...]
    route: Route
    provider: str | None


@dataclass(frozen=True)
class PackageReport:
    """The findings, changes and outcome for one input."""

    input: Path
    status: Status
    output: Path | None = None
    policy: str | None = None
    error: str | None = None
    findings: tuple[Finding, ...] = ()
    changes: tuple[Change, ...] = ()
    input_tags: tuple[str, ...] = ()
    output_tags: tuple[str, ...] = ()
    best_tag: str | None = None  # the most widely installable tag that a repair could give
    best_tag_reasons: tuple[str, ...] = ()  # the needs that rule out the next older tag
    input_size: int | None = None
    output_size: int | None = None
    sizes: tuple[SizeChange, ...] = ()  # each binary, and each other member that changed
    binaries: tuple[BinaryInfo, ...] = ()
    patchelf: PatchelfInfo | None = None
    searches: tuple[Search, ...] = ()
    tested: bool = False  # --test ran, whether or not it passed
    binaries_examined: int = 0  # the package's own files, without what a repair copies in
    cpu_levels: tuple[str, ...] = ()  # that every user needs, one for each family of CPUs
    gpus: tuple[str, ...] = ()  # as in BinaryInfo, for its own binaries and the copies together
    partial_gpus: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        """The exit status for this package: 1 if it failed, 2 after an error, and otherwise 0."""
        return {Status.FAILED: 1, Status.ERROR: 2}.get(self.status, 0)


@dataclass(frozen=True)
class Report:
    """The result of one command, with a report for each input."""

    command: str
    packages: tuple[PackageReport, ...]
    dry_run: bool = False

    @property
    def exit_status(self) -> int:
        """The command's exit status, which is the highest of any package."""
        return max((package.exit_status for package in self.packages), default=0)
