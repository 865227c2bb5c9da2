"""Check that pip will be able to install a set of converted wheels without an index."""

from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from wheelfix.archives.wheel.outline import Outline
from wheelfix.commands.unmanylinuxize.target_python import TargetPython
from wheelfix.errors import DamagedPackageError, UsageError
from wheelfix.names import normalise_project
from wheelfix.planning.metadata import wanted_version
from wheelfix.rules.shared.advice import option
from wheelfix.settings.policy import Settings
from wheelfix.settings.requirements import requirements_under


def require_complete(wheels: Sequence[Outline], python: TargetPython, settings: Settings) -> None:
    """Raise UsageError unless each wheel's requirements are all met by others among `wheels`.

    The wheels are compared as they will be once converted, with edited requirements and versions.
    Only requirements whose markers hold for `python` are checked.
    """
    by_project = {wheel.project: wheel for wheel in wheels}
    # The (project, extra) pairs to check. Each project starts with no extra, and the loop appends
    # the extras that other wheels ask of it.
    needed = [(project, "") for project in by_project]
    for project, extra in needed:
        for requirement in _requirements(by_project[project], settings):
            if not python.needs(requirement, extra):
                continue
            name = normalise_project(requirement.name)
            _require_met(project, requirement, by_project.get(name), python, settings)
            # pip passes over an extra that the project does not declare.
            extras = set(map(normalise_project, requirement.extras)) & by_project[name].extras
            needed += [(name, each) for each in sorted(extras) if (name, each) not in needed]


def _requirements(wheel: Outline, settings: Settings) -> Iterator[Requirement]:
    """Yield a wheel's requirements, parsed, as the options will have edited them."""
    for text in requirements_under(settings, wheel.project, wheel.requirements):
        try:
            yield Requirement(text)
        except InvalidRequirement:
            problem = f"{wheel.path.name} has the requirement {text}, which is not valid"
            raise DamagedPackageError(problem, "Mend it with --update-requirement.") from None


def _require_met(
    project: str,
    requirement: Requirement,
    wheel: Outline | None,
    python: TargetPython,
    settings: Settings,
) -> None:
    """Raise UsageError unless `wheel` exists and its version satisfies `project`'s requirement.

    The version must satisfy it both as fetched and as converted. A requirement with a URL is never
    met, since pip would not take it from the wheelhouse.
    """
    need = f"{project} requires {requirement}"
    if not wheel or not requirement.specifier.contains(wheel.version, prereleases=True):
        raise UsageError(
            f"{need}, which pip did not fetch for Python {python}",
            "Take no-deps out of pip's settings, or name that requirement as an input.",
        )
    version = wanted_version(wheel, settings.options(wheel.project)) or wheel.version
    if requirement.url:
        problem = f"{need}, which pip would not take from the wheelhouse"
    elif not requirement.specifier.contains(version, prereleases=True):
        problem = f"{need}, which the result's version {version} would not satisfy"
    else:
        return
    pin = f"{requirement.name}=={version.partition('+')[0]}"
    raise UsageError(problem, f"Pass {option('--update-requirement', pin)}.")
