"""Fetch with pip the oldest or the newest releases of the projects that a wheel links to."""

import posixpath
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from wheelfix.errors import UsageError
from wheelfix.host import pip
from wheelfix.host.staging import staging_directory
from wheelfix.model.package import Contents
from wheelfix.pipeline.companions import read_fetched
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.required_projects import Required

# pip says one of these of a release that it lists but will not take, as under a constraint.
_PASSED_OVER = ("conflict", "different Python", "Could not find a version")


class Fetched(NamedTuple):
    """A release that pip fetched, and why."""

    contents: Contents
    chain: tuple[Required, ...]  # the wheel's requirement, and each that leads from it to here


class Fetcher:
    """Fetches a wheel's requirements, and theirs in turn, until some libraries are all found."""

    def __init__(self, run: Run, context: Context, names: Iterable[str]) -> None:
        """`names` are the needed libraries that the wheel's requirements may have."""
        self._run, self._context = run, context
        self._names = {context.naming.as_needed(posixpath.basename(name)) for name in names}

    def releases(self, oldest: bool, only: Collection[str] | None = None) -> dict[str, Fetched]:
        """Return the oldest or the newest admitted release of each project that was worth a look.

        `only` limits the wheel's own requirements to those on these projects. Raises UsageError if
        a library stays unfound and pip could not fetch a project that may have it.
        """
        context, left = self._context, set(self._names)
        direct = [r for r in context.projects.requirements if only is None or r.project in only]
        direct.sort(
            key=lambda required: (bool(required.extras), not self._leads_to(required, left))
        )
        pending: deque[tuple[Required, ...]] = deque((_joined(r, direct),) for r in direct)
        fetched: dict[str, Fetched] = {}
        failures: list[UsageError] = []
        while pending and left:
            chain = pending.popleft()
            required = chain[-1]
            if required.project in fetched or not self._is_worth_fetching(required, left):
                continue
            try:
                contents = self._fetch(required.parsed, oldest)
            except UsageError as failure:
                failures.append(failure)
                continue
            fetched[required.project] = Fetched(contents, chain)
            left -= self._libraries_in(contents)
            pending += ((*chain, each) for each in self._requirements_of(contents, required))
        if left and failures:
            raise failures[0]
        return fetched

    def leading_to_libraries(self, releases: Mapping[str, Fetched]) -> set[str]:
        """Return the projects that have a needed library, and those through which they came."""
        holders = (each for each in releases.values() if self._libraries_in(each.contents))
        return {required.project for each in holders for required in each.chain}

    def _libraries_in(self, contents: Contents) -> set[str]:
        as_needed = self._context.naming.as_needed
        return self._names & {as_needed(posixpath.basename(p)) for p in contents.binary_paths}

    def _requirements_of(self, contents: Contents, required: Required) -> Iterator[Required]:
        for each in self._context.projects.applicable(contents.requirements):
            if not each.extras or not required.asked_extras.isdisjoint(each.extras):
                yield each

    def _leads_to(self, required: Required, names: Collection[str]) -> bool:
        """Does the table of providers say that a requirement may bring one of these libraries?"""
        projects = self._context.projects
        holders = {library.project for name in names for library in projects.holders(name)}
        return any(projects.brings(required, holder) for holder in holders)

    def _is_worth_fetching(self, required: Required, left: Collection[str]) -> bool:
        """May a requirement lead to a library that is left? Releases can be gigabytes."""
        context, projects = self._context, self._context.projects
        if required.project in context.installation.at_hand:
            return False  # --with or --together has settled which release it is
        if self._leads_to(required, left):
            return True
        is_all_known = all(map(projects.ways_to, left))
        is_known_to_lack_them = projects.known(required.project) and all(
            map(projects.holders, left)
        )
        return not is_all_known and not is_known_to_lack_them

    def _fetch(self, requirement: Requirement, oldest: bool) -> Contents:
        if requirement.url:
            raise UsageError(
                f"--deps does not fetch its requirement {requirement.name}, which is a URL",
                "Name that project's wheel with --with.",
            )
        options = self._pip_options()
        key = (
            requirement.name,
            requirement.specifier,
            oldest,
            self._context.contents.site_packages,
            *options,
        )
        if key not in self._run.fetched:
            with staging_directory(Path(tempfile.gettempdir())) as staging:
                self._run.fetched[key] = self._download(requirement, oldest, options, staging)
        return self._run.fetched[key]

    def _download(
        self, requirement: Requirement, oldest: bool, options: Sequence[str], staging: Path
    ) -> Contents:
        """Download one release and read it. For the newest, pip itself chooses."""
        run, name, folder = self._run, requirement.name, staging / "wheel"
        choices = [f"{name}{requirement.specifier}"]
        if oldest:
            listed = pip.available_versions(name, options, run.environ, staging)
            admitted = sorted(requirement.specifier.filter(listed), key=Version)
            choices = [f"{name}=={version}" for version in admitted] or choices
        words = ["download", "--no-deps", "--progress-bar=off", f"--dest={folder}", *options, "--"]
        for choice in choices:
            if not (complaint := pip.run_pip([*words, choice], run.environ, staging)):
                (wheel,) = folder.iterdir()
                return read_fetched(run, wheel, self._context.contents.site_packages)
            if "connection broken" in complaint or not any(w in complaint for w in _PASSED_OVER):
                break
        raise UsageError(
            f"pip could not fetch a wheel of {choice} for --deps: {complaint}",
            "Name a folder that has one with --find-links, or the wheel itself with --with.",
        )

    def _pip_options(self) -> list[str]:
        """Return the options that make pip choose wheels for the judged wheel's users."""
        context = self._context
        words = [
            "--only-binary=:all:",
            f"--python-version={context.projects.markers['python_version']}",
        ]
        words += [f"--platform={tag}" for tag in context.system.installable_tags()]
        words += [f"--find-links={place}" for place in context.options.find_links]
        python, _, abi = context.contents.interpreters[0].partition("-")
        if abi not in (python, "abi3", "none"):
            words += [f"--implementation={python.rstrip('0123456789')}", f"--abi={abi}"]
        return words


def _joined(required: Required, others: Sequence[Required]) -> Required:
    """Return a requirement with the limits and extras of the unconditional ones on its project."""
    parsed = Requirement(str(required.parsed))
    for other in others:
        if other.project == required.project and not other.extras:
            parsed.specifier &= other.parsed.specifier
            parsed.extras |= other.parsed.extras
    return required._replace(parsed=parsed)
