"""Parse a wheel's requirements, and keep those that apply to its users.

packaging is slow to import, so that happens only once a requirement is needed.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.model.closure import extras_in_marker
from wheelfix.model.package import Contents
from wheelfix.names import normalise_project
from wheelfix.resolving.context.system import System
from wheelfix.settings.requirements import is_for_developers

if TYPE_CHECKING:
    from packaging.requirements import Requirement


class Required(NamedTuple):
    """One of the wheel's requirements that applies on its platform."""

    text: str  # empty for a project that the wheel needs and does not require
    parsed: "Requirement"
    extras: tuple[str, ...] = ()  # the wheel's extras that have it; none if it is unconditional

    @property
    def project(self) -> str:
        """The normalised name of the required project."""
        return normalise_project(self.parsed.name)

    @property
    def asked_extras(self) -> set[str]:
        """The normalised names of the required project's extras that it asks for."""
        return set(map(normalise_project, self.parsed.extras))

    @property
    def label(self) -> str:
        """The requirement as messages show it, without extras or a marker."""
        return f"{self.parsed.name}{self.parsed.specifier}"

    def admits(self, version: str) -> bool:
        """Return whether the requirement admits a version."""
        from wheelfix.settings.release_series import contains

        return contains(self.parsed.specifier, version)


def applicable_requirements(
    texts: Sequence[str], wheel: Contents, system: System
) -> list[Required]:
    """Return the requirements that apply where `wheel` is installed, less those for developers."""
    if not texts:
        return []
    from wheelfix.settings.release_series import applicable, python_for

    python = python_for(wheel.interpreters, wheel.requires_python)
    markers = system.markers() | {"python_version": python, "python_full_version": f"{python}.99"}
    found = []
    for text in texts:
        extras = tuple(extra for extra in extras_in_marker(text) if not is_for_developers(extra))
        if parsed := applicable(text, markers, extras):
            is_optional = extras and not applicable(text, markers, ())
            found.append(Required(text, parsed, extras if is_optional else ()))
    return found
