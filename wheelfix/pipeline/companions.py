"""What is installed beside a wheel: by --with, by --together, and by the build's environment."""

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
    SHORTAGES,
    DamagedBinaryError,
    DamagedPackageError,
    LimitError,
    StorageError,
    UsageError,
    WheelfixError,
)
from wheelfix.model.closure import required_projects
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.package import Contents
from wheelfix.names import normalise_project
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.build_environments import build_environment_of, environments_in_play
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
    contents: Contents
    source: "Path | Project"
    is_bystander: bool = False  # it happens to be there, and the wheel does not require it

    @property
    def name(self) -> str:
        return normalise_project(self.contents.project)


def companions_of(
    run: Run, contents: Contents, options: Options, environments: Installed
) -> list[Companion]:
    """Each project once. A wheel of --with comes first, then one of --together."""
    found: dict[str, Companion | None] = {normalise_project(contents.project): None}
    site = contents.site_packages
    for path in map(Path, options.with_wheels):
        if not path.is_dir():
            with _about(f"--with {path}"):
                wheel = Companion(_read(run, path, site), path)
            found.setdefault(wheel.name, wheel)
    named = set(found)
    for path in _fellows(run, contents, options) if options.together else ():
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
        found[name] = _bystander(run, installed[name], site)
    wanted = named | required
    return [each._replace(is_bystander=name not in wanted) for name, each in found.items() if each]


def _bystander(run: Run, project: "Project", site_packages: str) -> Companion | None:
    key = _key(project, site_packages)
    if project.is_for_one_platform and key not in run.unreadable:
        try:
            return Companion(_native_part(run, project, site_packages), project)
        except _UNREADABLE:  # nobody asked for this project
            run.unreadable.add(key)
    return None


@contextmanager
def opened(run: Run, source: "Path | Project", site_packages: str) -> Iterator[Package]:
    limits = run.settings.limits()
    with run.workers() as workers:
        if isinstance(source, Path):
            package: Package = Wheel(source, limits, workers, site_packages)
        else:
            from wheelfix.archives.directory.installed_project import InstalledProject

            package = InstalledProject(source, limits, workers, site_packages)
        with closing(package):
            yield package


def _read(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    key = _key(source, site_packages)
    if key not in run.companions:
        run.companions[key] = _contents_of(run, source, site_packages)
    return run.companions[key]


def _native_part(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    """Each wheel of a wheelhouse meets all the others, so only what bears on loading is kept."""
    key = _key(source, site_packages)
    if key not in run.native_parts:
        whole = run.companions.get(key) or _contents_of(run, source, site_packages)
        members = {p: m for p, m in whole.members.items() if m.binary or m.link or m.python}
        run.native_parts[key] = replace(whole, members=members)
    return run.native_parts[key]


def _contents_of(run: Run, source: "Path | Project", site_packages: str) -> Contents:
    if isinstance(source, Path):
        run.change_detector.add(source)
    with opened(run, source, site_packages) as package:
        return package.contents


def _fellows(run: Run, contents: Contents, options: Options) -> list[Path]:
    """The inputs that could be installed with it. One that is repaired stands for its result."""
    offered: dict[str, list[Path]] = {}
    for path in sorted(run.inputs, key=_place):
        if path.suffix != ".whl":
            continue
        try:
            name = WheelName.parse(path.name)
        except DamagedPackageError:
            continue  # its own report says so
        is_itself = normalise_project(name.project) == normalise_project(contents.project)
        if not is_itself and can_share_a_python(contents, name.interpreters, name.platforms):
            offered.setdefault(normalise_project(name.project), []).append(path)
    paths = [path for releases in offered.values() for path in releases]
    if len(paths) > len(offered):
        paths = _one_release_of_each(run, contents, options, offered)
    return [run.results.get(path, path) for path in paths]


def _place(path: Path) -> tuple[str, str]:
    """In an order that the command line has no say in."""
    return path.name, os.path.abspath(path)


def _one_release_of_each(
    run: Run, contents: Contents, options: Options, offered: Mapping[str, Sequence[Path]]
) -> list[Path]:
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
    return sorted((each.path for each in choose_releases(subject, releases)), key=_place)


def installed_in(run: Run, environments: Sequence[str]) -> Installed:
    for environment in environments:
        if environment not in run.environments:
            from wheelfix.archives.directory.installed_project import projects_of

            with _about(f"--with {environment}"):
                projects = projects_of(Path(environment), run.settings.limits())
            run.environments[environment] = projects
    return {environment: run.environments[environment] for environment in environments}


@contextmanager
def _about(option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        raise UsageError(f"{option}: {error.strerror}", "Check the path.") from None
    except WheelfixError as error:
        raise type(error)(f"{option}: {error.problem}", error.remedy) from None


def build_environments(run: Run, context: Context) -> list[str]:
    """Those of --with. Where a directory could be written into the wheel, also those it would."""
    named = _named_environments(context.options)
    if context.options.together:
        named += [str(path) for path in run.inputs if _has_projects(path)]
    if not context.sees_this_machine:
        return named
    return named + environments_in_play(context.contents, context.options, context.environ)


def _named_environments(options: Options) -> list[str]:
    return [path for path in options.with_wheels if os.path.isdir(path)]


def _has_projects(path: Path) -> bool:
    from wheelfix.archives.directory.projects import records_in

    return path.is_dir() and bool(records_in(path))


def folders_of(environments: Sequence[str]) -> list[str]:
    """All of a virtual environment. A conda one's lib/ may well be a site's stack."""
    folders = []
    for top in (Path(os.path.abspath(path)) for path in environments):
        is_virtual = bool(build_environment_of(str(top)))
        inner = [] if is_virtual else list(top.glob("lib*/*/site-packages"))
        folders += [folder.as_posix() for folder in inner or [top]]
    return folders


def footprints(
    run: Run, context: Context, companions: Sequence[Companion]
) -> Iterator[ImportFootprint]:
    """What each brings into the process."""
    everyone = [context.contents, *context.companions]
    for companion in companions:
        contents = companion.contents
        if not contents.images():
            continue
        key = _key(companion.source, contents.site_packages)
        if key not in run.footprints:
            others = [other for other in everyone if other is not contents]
            options = replace(context.options, include=(), add_needed=(), ship=())
            its_own = replace(
                context,
                contents=contents,
                companions=others,
                options=options,
                bystanders=frozenset(),
            )
            run.footprints[key] = footprint_of(its_own, walk(its_own))
        yield run.footprints[key]


def pythons_footprint(context: Context, environments: Installed) -> Iterator[ImportFootprint]:
    """That of the first environment which --with names."""
    named = _named_environments(context.options)
    project = next(iter(environments[named[0]].values()), None) if named else None
    if project and (host := project.host()) and (start := start_of_host(context, host)):
        yield footprint_of_python(context, start)


def wheels_beside(run: Run, options: Options) -> Iterator[Contents]:
    """Those that are to join an environment."""
    fellows = sorted(run.inputs, key=_place) if options.together else ()
    paths = [*map(Path, options.with_wheels), *fellows]
    for path in (path for path in paths if path.suffix == ".whl"):
        with _about(f"--with {path}"):
            contents = _read(run, path, "")
        yield contents


def _key(source: "Path | Project", site_packages: str) -> tuple[str, str]:
    return str(source if isinstance(source, Path) else source.info), site_packages
