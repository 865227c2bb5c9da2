"""A package's files and metadata as they are read, and the changes that a repair makes to them."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wheelfix.model.binary import Binary, Image
from wheelfix.model.layout import Layout
from wheelfix.model.sources import Call, Hook, PythonSource, Setting
from wheelfix.names import matches_any
from wheelfix.structures import structure

# Where an archive is imagined to be installed. No real path starts like this.
PREFIX = "/<prefix>"


class Traits(NamedTuple):
    """The properties of a kind of package, such as whether it has tags or may hold symlinks.

    Other code tests these, and never whether the package is a wheel, a conda package or a
    directory.
    """

    noun: str  # for messages
    policy: str | None  # the default policy; None to use that of the package's system
    is_one_file: bool
    # The package is installed only where its platform tags allow. A repair may change those.
    has_tags: bool = False
    # A repair may change the package's version and requirements, and add a wheelfix.json.
    has_editable_metadata: bool = False
    # Other software links to its libraries. Each is then an entry point, and keeps its name.
    libraries_are_public: bool = True
    allows_symlinks: bool = True
    # What lies under its root stays together, so relative search paths can lead there.
    moves_as_a_whole: bool = True
    # The package is one of many that fill a prefix, Python included, and whose files mix.
    shares_prefix: bool = False
    # The package is in an environment already, and the others may rely on its files' names.
    is_installed: bool = False
    declares_requirements: bool = False
    requires_its_system: bool = False  # the requirements state the oldest system, as a tag would
    library_directory: str = ""  # below the root, for copies that are not in site-packages
    requirements_field: str = ""  # this field and the next two are texts for messages
    how_to_require: str = ""
    companion_option: str = "--with"

    @property
    def is_in_use(self) -> bool:
        """Whether the package is installed, and the only question is whether it loads where it is.

        That is so for the packages of an environment. It is False for a conda package that
        --package names, since that one is also checked against its declared requirements.
        """
        return self.is_installed and not self.declares_requirements

    @property
    def may_rename_libraries(self) -> bool:
        """Whether a repair may rename the package's libraries, as it may in a wheel.

        It may not if the package is installed, or if other software links to its libraries.
        """
        return not self.libraries_are_public and not self.is_installed


@structure()
class Limits:
    """The most files, and the most bytes, that wheelfix will read from an archive."""

    members: int
    member_bytes: int
    total_bytes: int
    metadata_bytes: int


@structure(slots=True)
class Member:
    """A file or a symlink in a package. Directories are implied."""

    name: str  # as the archive spells it, or relative to the directory
    path: str  # absolute, once installed
    size: int = 0
    mode: int = 0o644
    # In hex. In a directory, it is worked out only for a binary that has the size of another.
    sha256: str = ""
    link: str | None = None
    binary: Binary | None = None
    # Another member that is the same file on disk or in the archive.
    hard_link_to: str | None = None
    python: PythonSource | None = None  # set for a wheel's Python file that bears on native code
    # The file's real path, if `path` reaches it through a symlink that leaves the input directory.
    real_path: str = ""


class Unread(NamedTuple):
    """A folder or symlink in an input directory that may hold binaries, and was not read."""

    name: str
    why: str  # follows the name in a message, as in "is a package cache"
    real_path: str = ""  # where a symlink leads
    may_be_named: bool = False  # the user could give it as an input of its own
    is_lost: bool = False  # it is a symlink into an installer's cache, and its target is gone


@structure()
class RepairRecord:
    """The contents of wheelfix.json: what an earlier repair left outside a wheel on purpose."""

    excluded: tuple[str, ...] = ()
    # The installed path of each library that stays outside, and the project that holds it or "".
    libraries: Mapping[str, str] = field(default_factory=dict)
    search_paths: tuple[str, ...] = ()
    policy: str | None = None
    sysroot: str | None = None
    interpreter: str | None = None
    # The optional entry points that a `local` repair left unable to load, by their paths below
    # site-packages, each with the libraries that it lacks.
    optional: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The libraries that a portable wheel needs, and that a `local` repair assumed to come from a
    # required project which it could not read.
    unverified: tuple[str, ...] = ()
    # The projects of `libraries` that the wheel requires only by way of other projects.
    indirect: tuple[str, ...] = ()
    cpu_baselines: tuple[str, ...] = ()  # at most one for each family of CPUs


@structure()
class Environment:
    """An installed conda or Python environment: its packages, and the files that each owns.

    The package that is being judged is in it, or is to be installed into it.
    """

    directory: Path
    owners: Mapping[str, str]  # a file, relative to the directory, and the package that owns it
    depends: Mapping[str, tuple[str, ...]]  # each installed package, and its match specs
    subdir: str = ""  # the conda platform of most of the packages, such as linux-64
    # Where the environment is itself the input: the binaries and symlinks that have been read, by
    # path, and the packages that are being judged. "" stands for the files that none lists.
    read: Mapping[str, Member] = field(default_factory=dict)
    judged: frozenset[str] = frozenset()
    # A cache. There are tens of thousands of names, and each package makes the same queries.
    _names_with: dict[str, list[str]] = field(default_factory=dict, init=False)

    def names_with(self, text: str) -> list[str]:
        """Return the installed files whose lower-cased relative path contains `text`."""
        if text not in self._names_with:
            self._names_with[text] = [name for name in self.owners if text in name.lower()]
        return self._names_with[text]

    @cached_property
    def by_folded_name(self) -> Mapping[str, str]:
        """Maps each installed file's case-folded relative path to the path as it is spelt."""
        return {name.casefold(): name for name in self.owners}

    @cached_property
    def linked(self) -> Mapping[str, str]:
        """Maps a real path to the path in the environment, for each file read through a symlink."""
        return {member.real_path: path for path, member in self.read.items() if member.real_path}

    @property
    def top(self) -> str:
        """The environment's directory, spelt with forward slashes."""
        return self.directory.as_posix()


@structure()
class BuildFacts:
    """A conda package's prefix placeholders, its recipe's allow lists and its build folders."""

    placeholders: Mapping[str, str] = field(default_factory=dict)  # by member name
    allowed_missing: tuple[str, ...] = ()  # globs from the recipe
    allowed_search_paths: tuple[str, ...] = ()
    build_directories: tuple[str, ...] = ()  # BUILD_PREFIX and SRC_DIR, during a build

    def allows_missing(self, name: str) -> bool:
        """Return whether the recipe allows this needed library to be missing."""
        if not (globs := self.allowed_missing):
            return False
        # A recipe's globs are for paths, such as */libfoo.so.
        file_name = posixpath.basename(name)
        spellings = (name, f"$RPATH/{file_name}", f"lib/{file_name}", f"/{file_name}")
        return any(matches_any(spelling, globs) for spelling in spellings)


@structure()
class Contents:
    """All that was read from one package: its files, by installed path, and its metadata."""

    traits: Traits
    project: str
    root: str  # PREFIX for an archive, the real path of a directory
    members: Mapping[str, Member]  # by installed path
    version: str = ""
    platforms: tuple[str, ...] = ()  # a wheel's platform tags, or a conda subdir
    interpreters: tuple[str, ...] = ()  # a wheel's Python and ABI tags, as in cp311-cp311
    requirements: tuple[str, ...] = ()  # Requires-Dist, or conda's depends
    requires_python: str = ""
    looks_for_files: bool = False  # its Python code may open one of its libraries
    stale: Mapping[str, str] = field(default_factory=dict)  # a member name, and how it is stale
    layout_fault: str = ""  # what PyPI refuses in the zip file's structure; empty if nothing
    signatures: tuple[str, ...] = ()  # the signature files, which any change invalidates
    record: RepairRecord = RepairRecord()
    build: BuildFacts = BuildFacts()
    environment: Environment | None = None
    layout: Layout = Layout()  # where the folders of a `noarch: python` package are installed
    site_packages: str = ""  # where a wheel's top level is installed
    info_directory: str = ""  # the name of a wheel's .dist-info
    host: Member | None = None  # the program of the Python that imports it, once it is installed
    import_paths: tuple[str, ...] = ()  # of an environment: each site-packages with a project
    # The folders and symlinks of an input directory that were skipped.
    unread: tuple[Unread, ...] = ()
    # Reads a member's bytes, which is rarely needed. None where the members are on disk.
    read_member: Callable[[Member], bytes] | None = field(default=None, compare=False, repr=False)

    @property
    def is_part_of_an_input(self) -> bool:
        """Whether this is one installed package of an environment that was given as the input."""
        return self.environment is not None and bool(self.environment.judged)

    @property
    def is_noarch_python(self) -> bool:
        """Whether this is a `noarch: python` conda package whose subdir is noarch too.

        An abi3 package is `noarch: python` with a platform's subdir, and so gives False.
        """
        return self.platforms == ("noarch",) and bool(self.layout.moves)

    @property
    def environment_mount(self) -> str:
        """The path at which the simulated loader sees the environment; "" if there is none.

        It is the environment's real path if that is the package's root, and otherwise PREFIX.
        """
        if not self.environment:
            return ""
        return self.root if self.root == self.environment.top else PREFIX

    def images(self) -> list[Image]:
        """Return the parsed headers of the package's binaries: an Image for each file and CPU."""
        binaries = filter(None, (member.binary for member in self.members.values()))
        return [image for binary in binaries for image in binary.images]

    @cached_property
    def binary_paths(self) -> list[str]:
        """The installed paths of the package's binaries, sorted."""
        return sorted(path for path, member in self.members.items() if member.binary)

    @cached_property
    def has_headers(self) -> bool:
        """Whether the package holds C or C++ header files."""
        return any(path.endswith((".h", ".hh", ".hpp", ".hxx")) for path in self.members)

    @cached_property
    def sources(self) -> list[Member]:
        """The Python files that bear on native code, sorted by path.

        Each opens a library, holds an import hook, sets up DLLs or is a namespace's __init__.py.
        """
        return sorted((m for m in self.members.values() if m.python), key=lambda m: m.path)

    def calls(self) -> Iterator[tuple[Member, Call]]:
        """Yield (Python file, call) for each library that the file may open by ctypes or cffi."""
        for member in self.sources:
            assert member.python
            yield from ((member, call) for call in member.python.calls)

    @property
    def calls_dlopen(self) -> bool:
        """Whether Python source opens a library with a function called dlopen, as cffi's is."""
        return any(member.python and member.python.calls_dlopen for member in self.sources)

    def hooks(self) -> dict[str, Hook]:
        """Return the package's import hooks, by the path of the file that holds each."""
        found = {member.path: member.python.hook for member in self.sources if member.python}
        return {path: hook for path, hook in found.items() if hook != Hook()}

    def hooked_libraries(self) -> set[str]:
        """Return the installed paths of the libraries that the package's import hooks open."""
        return {path for hook in self.hooks().values() for path in hook.libraries}

    def settings(self) -> list[Setting]:
        """Return the environment variables that the package's import hooks set, with their paths.

        The list is sorted, and has no repeats.
        """
        return sorted({setting for hook in self.hooks().values() for setting in hook.settings})

    def member_name(self, path: str) -> str:
        """Return the name that a file needs inside the package to be installed at `path`."""
        name = path.removeprefix(self.root).lstrip("/")
        if self.traits.is_installed:
            return name
        if not self.site_packages:
            known = self.members.get(path)
            return known.name if known else self.layout.packaged_name(name)
        if self.in_site_packages(path):
            return path.removeprefix(f"{self.site_packages}/")
        data = self.info_directory.removesuffix("dist-info") + "data"
        return f"{data}/data{path.removeprefix(self.root)}"

    def existing_or_new_member(self, path: str) -> Member:
        """Return the member that is installed at `path`, or a new empty one if there is none."""
        return self.members.get(path) or Member(self.member_name(path), path)

    @staticmethod
    def script_name(member: Member) -> str:
        """Return a file's path below a wheel's .data/scripts/, or "" if it is not there."""
        top, _, rest = posixpath.normpath(member.name).partition("/")
        scheme, _, name = rest.partition("/")
        return name if top.endswith(".data") and scheme == "scripts" else ""

    def in_site_packages(self, path: str) -> bool:
        """Return whether an installed path is below the wheel's site-packages."""
        return bool(self.site_packages) and path.startswith(f"{self.site_packages}/")

    def can_be_hooked(self, member: Member) -> bool:
        """Return whether the member is in a wheel's site-packages or in its .data/scripts/.

        Only there can an import, or a launcher, run the import hook before the member is loaded.
        """
        return self.in_site_packages(member.path) or bool(self.script_name(member))

    def module_name(self, path: str) -> str:
        """Return the dotted name by which a file in site-packages is imported."""
        *folders, file_name = path.removeprefix(f"{self.site_packages}/").split("/")
        stem = file_name.partition(".")[0]
        return ".".join(folders if stem == "__init__" else [*folders, stem])

    def package_name(self, path: str) -> str:
        """Return the dotted name of the Python package that holds a file in site-packages."""
        return self.module_name(f"{posixpath.dirname(path)}/__init__.py")

    def top_level(self, path: str) -> str:
        """Return the first component of `path` below site-packages, such as "numpy"."""
        return path.removeprefix(f"{self.site_packages}/").partition("/")[0]


class Stream(NamedTuple):
    """A file's deflated bytes, kept on disk, with the CRC of the file."""

    location: Path
    crc: int


@structure()
class StagedFile:
    """A new or edited file for a package, with the temporary file that holds its bytes."""

    member: Member
    location: Path
    # For a file that later packages share: its deflated bytes, by level. The first package to
    # compress it at a level leaves the result here.
    streams: dict[int | None, Stream] | None = None


@structure()
class Revision:
    """The changes that turn a package into its repaired form: files, symlinks and metadata."""

    files: tuple[StagedFile, ...] = ()
    links: tuple[Member, ...] = ()  # symlinks to add, or to put in place of a file
    removed: frozenset[str] = frozenset()  # member names
    # None leaves each of these as it is.
    platforms: tuple[str, ...] | None = None
    interpreters: tuple[str, ...] | None = None
    version: str | None = None
    requirements: tuple[str, ...] | None = None
    record: RepairRecord | None = None
    # In an environment: the package that each new file is to belong to, by its path.
    new_owners: Mapping[str, str] = field(default_factory=dict)
    executables: frozenset[str] = frozenset()  # the names of a wheel's members that get mode 755

    def then(self, later: "Revision") -> "Revision":
        """Return one revision with the effect of this one followed by `later`.

        Every symlink is kept, since a repair removes files only from wheels, which have none, and
        copies nothing onto a path that is taken.
        """
        replaced = {*later.removed, *(link.name for link in later.links)}
        files = {f.member.name: f for f in self.files if f.member.name not in replaced}
        return Revision(
            files=tuple((files | {file.member.name: file for file in later.files}).values()),
            links=(*self.links, *later.links),
            removed=self.removed | later.removed,
            platforms=later.platforms or self.platforms,
            interpreters=later.interpreters or self.interpreters,
            version=later.version or self.version,
            requirements=self.requirements if later.requirements is None else later.requirements,
            record=later.record or self.record,
            new_owners={**self.new_owners, **later.new_owners},
            executables=self.executables | later.executables,
        )
