"""Find and read a wheel's companions: the packages that will be installed beside it.

They come from --with, from the other inputs under --together, and from the build's environment.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.archives.base import Package
from wheelfix.archives.wheel.metadata import WheelName
from wheelfix.archives.wheel.package import Wheel
from wheelfix.errors import (
    DamagedBinaryError,
    DamagedPackageError,
    LimitError,
    StorageError,
    UsageError,
    errors_about,
    reraise_shortage,
)
from wheelfix.model.closure import required_projects
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.package import Contents
from wheelfix.names import normalise_project
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.build_environments import (
    build_environment_of,
    find_build_environments,
)
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.footprint import footprint_of, footprint_of_python
from wheelfix.resolving.walk.walk import start_of_host, walk
from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements, requirements_under
from wheelfix.systems.choice import can_share_a_python

if TYPE_CHECKING:
    from wheelfix.archives.directory.projects import Project

_UNREADABLE = (DamagedBinaryError, DamagedPackageError, LimitError, StorageError)

# The projects of each environment, by normalised name.
Installed = Mapping[str, Mapping[str, "Project"]]


class Companion(NamedTuple):
    """A wheel or an installed project that is installed beside the wheel being judged."""

    contents: Contents
    source: "Path | Project"
    is_unrequired: bool = False  # neither named by --with nor required by the wheel

    @property
    def name(self) -> str:
        """The normalised project name of this wheel or installed project."""
        return normalise_project(self.contents.project)


def companions_of(
    run: Run, contents: Contents, options: Options, environments: Installed
) -> list[Companion]:
    """Return the packages that will be installed beside a wheel, one for each project.

    For one project, a wheel of --with wins over an input of --together, which wins over a copy
    installed in `environments`. An installed project that the wheel does not require is left out if
    it is pure Python or unreadable.
    """
    found: dict[str, Companion | None] = {normalise_project(contents.project): None}
    site = contents.site_packages
    for path in map(Path, options.with_wheels):
        if not path.is_dir():
            with _about(f"--with {path}"):
                wheel = Companion(_read(run, path, site), path)
            found.setdefault(wheel.name, wheel)
    named = set(found)
    for path in _other_inputs(run, contents, options) if options.together else ():
        with _about(f"--together with {path}"):
            wheel = Companion(_native_part(run, path, site), path)
        found.setdefault(wheel.name, wheel)
    installed: dict[str, Project] = {}
    for projects in environments.values():
        installed = {**projects, **installed}
    known = {name: project.requirements for name, project in installed.items()}
    known |= {name: each.contents.requirements for name, each in found.items() if each}
    required = required_projects(edited_requirements(contents.requirements, options), known)
    for name in sorted(required & installed.keys() - found.keys()):
        with _about(f"--with {installed[name].prefix}"):
            found[name] = Companion(_read(run, installed[name], site), installed[name])
    for name in sorted(installed.keys() - found.keys()):
        found[name] = _unrequired(run, installed[name], site)
    wanted = named | required
    return [each._replace(is_unrequired=name not in wanted) for name, each in found.items() if each]


def _unrequired(run: Run, project: "Project", site_packages: str) -> Companion | None:
    """Read an installed project that the wheel being judged does not require.

    Return None if the project is pure Python or cannot be read.
    """
    key = _cache_key(project, site_packages)
    if project.is_for_one_platform and key not in run.unreadable:
        try:
            return Companion(_native_part(run, project, site_packages), project)
        except _UNREADABLE:  # the wheel does not require this project, so its errors are ignored
            run.unreadable.add(key)
    return None


def installed_project(run: Run, info: Path) -> "Project":
    """Return the installed project whose .dist-info is at `info`."""
    from wheelfix.archives.directory.projects import Project

    return Project(Path(os.path.realpath(info)) / "RECORD", run.settings.limits())


def read_installed(run: Run, info: Path, site_packages: str) -> Contents | None:
    """Read an installed project that no option named. Return None if it cannot be read."""
    try:
        return _read(run, installed_project(run, info), site_packages)
    except _UNREADABLE:
        return None


def read_fetched(run: Run, wheel: Path, site_packages: str) -> Contents:
    """Read a wheel that pip has fetched, and that is about to be deleted."""
    with _about(f"--deps with {wheel.name}"), opened(run, wheel, site_packages) as package:
        return replace(package.contents, read_member=None)


@contextmanager
def opened(run: Run, source: "Path | Project", site_packages: str) -> Iterator[Package]:
    """Open a wheel or installed project for a `with` block, as if it were in `site_packages`."""
    settings = run.settings
    with run.workers() as workers:
        if isinstance(source, Path):
            package: Package = Wheel(source, settings.wheel_limits(source), workers, site_packages)
        else:
            from wheelfix.archives.directory.installed_project import InstalledProject

            package = InstalledProject(source, settings.limits(), workers, site_packages)
        with closing(package):
            yield package


def _read(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    """Return the contents of a wheel or installed project, as if installed in `site_packages`.

    The result is cached in `run`.
    """
    key = _cache_key(source, site_packages)
    if key not in run.companions:
        run.companions[key] = _read_uncached(run, source, site_packages)
    return run.companions[key]


def _native_part(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    """Return a wheel's or project's contents with only binaries, symlinks and parsed Python files.

    With --together, every input is judged beside all the others, so keeping less saves memory.
    """
    key = _cache_key(source, site_packages)
    if key not in run.native_parts:
        whole = run.companions.get(key) or _read_uncached(run, source, site_packages)
        members = {p: m for p, m in whole.members.items() if m.binary or m.link or m.python}
        run.native_parts[key] = replace(whole, members=members)
    return run.native_parts[key]


def _read_uncached(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    if isinstance(source, Path):
        run.change_detector.add(source)
    with opened(run, source, site_packages) as package:
        return package.contents


def _other_inputs(run: Run, contents: Contents, options: Options) -> list[Path]:
    """Return the other input wheels that could be installed with this one, one for each project.

    An input that has already been repaired is given by its output's path.
    """
    offered: dict[str, list[Path]] = {}
    for path in sorted(run.inputs, key=_sort_key):
        if path.suffix != ".whl":
            continue
        try:
            name = WheelName.parse(path.name)
        except DamagedPackageError:
            continue  # the bad name is reported when that input is processed
        is_itself = normalise_project(name.project) == normalise_project(contents.project)
        if not is_itself and can_share_a_python(contents, name.interpreters, name.platforms):
            offered.setdefault(normalise_project(name.project), []).append(path)
    paths = [path for releases in offered.values() for path in releases]
    if len(paths) > len(offered):
        paths = _one_release_of_each(run, contents, options, offered)
    return [run.results.get(path, path) for path in paths]


def _sort_key(path: Path) -> tuple[str, str]:
    """Return a sort key for an input that does not depend on the order of the command line."""
    return path.name, os.path.abspath(path)


def _one_release_of_each(
    run: Run, contents: Contents, options: Options, offered: Mapping[str, Sequence[Path]]
) -> list[Path]:
    """Choose one of each project's `offered` wheels, to be installed with the wheel `contents`.

    The choice prefers the wheels that break the fewest version requirements, then final releases,
    and then the newest.
    """
    from wheelfix.pipeline.releases import Release, choose_releases

    def release(project: str, path: Path) -> Release:
        site = contents.site_packages
        with _about(f"--together with {path}"):
            stated = _native_part(run, run.results.get(path, path), site).requirements
        requirements = requirements_under(run.settings, project, stated)
        return Release(project, WheelName.parse(path.name).version, requirements, path)

    wanted = edited_requirements(contents.requirements, options)
    subject = Release(normalise_project(contents.project), contents.version, wanted)
    releases = {name: [release(name, path) for path in paths] for name, paths in offered.items()}
    return sorted((each.path for each in choose_releases(subject, releases)), key=_sort_key)


def installed_in(run: Run, environments: Sequence[str]) -> Installed:
    """Map each environment's path to its installed projects, by normalised name."""
    for environment in environments:
        if environment not in run.environments:
            from wheelfix.archives.directory.installed_project import projects_of

            with _about(f"--with {environment}"):
                projects = projects_of(Path(environment), run.settings.limits())
            run.environments[environment] = projects
    return {environment: run.environments[environment] for environment in environments}


@contextmanager
def _about(option: str) -> Iterator[None]:
    """Start the message of a WheelfixError or OSError in the block with `option`, as "--with x"."""
    try:
        with errors_about(option):
            yield
    except OSError as error:
        reraise_shortage(error)
        raise UsageError(f"{option}: {error.strerror}", "Check the path.") from None


def build_environments(run: Run, context: Context) -> list[str]:
    """Return the paths of the environments whose projects are taken as installed with the wheel.

    These are the directories that --with names, and with --together the inputs that hold installed
    projects. Under a policy such as `local`, whose wheels run on this machine, the environments
    that the wheel was built in are added.
    """
    named = _named_environments(context.options)
    if context.options.together:
        named += [str(path) for path in run.inputs if _has_projects(path)]
    if not context.sees_this_machine:
        return named
    return named + find_build_environments(context.contents, context.options, context.environ)


def _named_environments(options: Options) -> list[str]:
    return [path for path in options.with_wheels if os.path.isdir(path)]


def _has_projects(path: Path) -> bool:
    from wheelfix.archives.directory.projects import records_in

    return path.is_dir() and bool(records_in(path))


def folders_of(environments: Sequence[str]) -> list[str]:
    """Return the folders whose libraries belong to these environments, and not to the machine.

    For a virtual environment that is its top folder. For a conda environment it is only its
    lib*/*/site-packages, since its lib/ may well hold the libraries that the wheel is meant to use.
    A directory with no such site-packages counts as a whole.
    """
    folders = []
    for top in (Path(os.path.abspath(path)) for path in environments):
        is_virtual = bool(build_environment_of(str(top)))
        inner = [] if is_virtual else list(top.glob("lib*/*/site-packages"))
        folders += [folder.as_posix() for folder in inner or [top]]
    return folders


def footprints(
    run: Run, context: Context, companions: Sequence[Companion]
) -> Iterator[ImportFootprint]:
    """Yield the libraries that importing each of `companions` would load, if it has binaries.

    Companions are the packages installed beside the judged wheel. The rules use the result to find
    clashes with that wheel's libraries in one Python process.
    """
    everyone = [context.contents, *context.companions]
    for companion in companions:
        contents = companion.contents
        if not contents.images():
            continue
        key = _cache_key(companion.source, contents.site_packages)
        if key not in run.footprints:
            others = [other for other in everyone if other is not contents]
            options = replace(context.options, include=(), add_needed=(), ship=())
            its_own = replace(
                context,
                contents=contents,
                companions=others,
                options=options,
                unrequired_companions=frozenset(),
            )
            run.footprints[key] = footprint_of(its_own, walk(its_own))
        yield run.footprints[key]


def pythons_footprint(context: Context, environments: Installed) -> Iterator[ImportFootprint]:
    """Yield the libraries that Python itself loads, in the first environment of --with.

    Yield nothing if --with names no environment, or if the first has no installed project or no
    readable Python executable.
    """
    named = _named_environments(context.options)
    project = next(iter(environments[named[0]].values()), None) if named else None
    if project and (host := project.host()) and (start := start_of_host(context, host)):
        yield footprint_of_python(context, start)


def wheels_beside(run: Run, options: Options) -> Iterator[Contents]:
    """Yield the contents of each wheel that --with names and, with --together, each input wheel.

    This is for an input that is an environment, which is judged as if these wheels were installed
    in it.
    """
    inputs = sorted(run.inputs, key=_sort_key) if options.together else ()
    for option, paths in (("--with", map(Path, options.with_wheels)), ("--together with", inputs)):
        for path in (path for path in paths if path.suffix == ".whl"):
            with _about(f"{option} {path}"):
                contents = _read(run, path, "")
            yield contents


def _cache_key(source: "Path | Project", site_packages: str) -> tuple[str, str]:
    """Return the key under which `Run` caches what it has read of a wheel or installed project."""
    return str(source if isinstance(source, Path) else source.info), site_packages
