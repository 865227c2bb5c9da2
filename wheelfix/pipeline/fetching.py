"""Fetch with pip the oldest or the newest releases of the projects that a wheel links to."""

import posixpath
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from wheelfix.errors import UsageError
from wheelfix.host import pip
from wheelfix.host.staging import staging_directory
from wheelfix.model.package import Contents
from wheelfix.names import listing, normalise_project
from wheelfix.pipeline.companions import read_fetched
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.requirements import Required, applicable_requirements
from wheelfix.settings.release_series import python_for

# pip says one of these of a release that it lists but will not take, as under a constraint.
_PASSED_OVER = ("conflict", "different Python", "Could not find a version")
_OFFLINE = "connection broken"
_WITHOUT_AN_INDEX = "To use only a folder of wheels, set PIP_NO_INDEX=1 and pass --find-links DIR."


class _OfflineError(UsageError):
    """pip cannot reach its index, so no other project is worth the wait."""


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
                contents = self._fetch(required.parsed, oldest, left)
            except _OfflineError:
                raise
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

    def has_all_in(self, releases: Mapping[str, Fetched]) -> bool:
        """Return whether the releases have every needed library between them."""
        found = (self._libraries_in(each.contents) for each in releases.values())
        return self._names <= set().union(*found)

    def _libraries_in(self, contents: Contents) -> set[str]:
        as_needed = self._context.naming.as_needed
        return self._names & {as_needed(posixpath.basename(p)) for p in contents.binary_paths}

    def _requirements_of(self, contents: Contents, required: Required) -> Iterator[Required]:
        context = self._context
        for each in applicable_requirements(
            contents.requirements, context.contents, context.system
        ):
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

    def admitted(self, requirement: Requirement) -> list[Version]:
        """Return the releases that pip lists and a requirement admits, the oldest first."""
        run, key = self._run, (normalise_project(requirement.name), *self._pip_options)
        if key not in run.listed_releases:
            with staging_directory(Path(tempfile.gettempdir())) as staging:
                run.listed_releases[key] = pip.available_versions(
                    requirement.name, self._pip_options, run.environ, staging
                )
        return sorted(map(Version, requirement.specifier.filter(run.listed_releases[key])))

    def _fetch(self, requirement: Requirement, oldest: bool, left: Collection[str]) -> Contents:
        """Return the oldest admitted release that pip will take, or the one that pip chooses."""
        name = normalise_project(requirement.name)
        wanted = f"--deps needs {requirement.name} to look for {listing(sorted(left), 2)}"
        if requirement.url:
            problem = f"{wanted}, and does not fetch a requirement that is a URL"
            raise UsageError(problem, "Name that project's wheel with --with.")
        versions = self.admitted(requirement) if oldest else []
        for choice in [f"=={version}" for version in versions] or [str(requirement.specifier)]:
            result = self._download(name, choice)
            if isinstance(result, Contents):
                return result
            if _OFFLINE in result:
                problem = f"{wanted}, and pip could not reach its index: {result}"
                raise _OfflineError(problem, _WITHOUT_AN_INDEX)
            if not any(words in result for words in _PASSED_OVER):
                break
        raise UsageError(
            f"{wanted}, and pip found no wheel of it for this wheel's users: {result}",
            "Name a folder that has one with --find-links, or the wheel itself with --with.",
        )

    def _download(self, name: str, specifier: str) -> Contents | str:
        """Download and read one release, unless this run has, or else return pip's complaint."""
        run, site, options = self._run, self._context.contents.site_packages, self._pip_options
        key = name, site, *options
        if (specifier, key) not in run.fetched:
            with staging_directory(Path(tempfile.gettempdir())) as staging:
                words = ["download", "--no-deps", "--progress-bar=off", f"--dest={staging}/wheel"]
                words += [*options, "--", name + specifier]
                if complaint := pip.run_pip(words, run.environ, staging):
                    return complaint
                (wheel,) = (staging / "wheel").iterdir()
                contents = read_fetched(run, wheel, site)
            run.fetched[specifier, key] = run.fetched[f"=={contents.version}", key] = contents
        return run.fetched[specifier, key]

    @cached_property
    def _pip_options(self) -> list[str]:
        """Return the options that make pip choose wheels for the judged wheel's users."""
        context = self._context
        version = python_for(context.contents.interpreters, context.contents.requires_python)
        words = ["--only-binary=:all:", f"--python-version={version}"]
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
