"""Edit a wheel's requirements by the options that drop, rename, update and add them.

Editing the result again changes nothing, which matters because a repair is verified by planning it
again.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix.errors import UsageError
from wheelfix.names import matches_any, normalise_project, requirement_name
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Settings

# Laxer than PEP 508, because --update-requirement is how invalid versions get corrected.
_PARTS = r"(?s)\s*([\w.-]*)\s*(?:\[([^\]]*)\])?\s*(@\s*\S+|[^;]*)\s*;?(.*)"
_FOR_DEVELOPERS = (
    r"(.+-)?(dev|devel|develop|development|tests?|testing|docs?|documentation|lint|linting|typing"
    r"|bench|benchmarks?|examples?|build|ci)(-.+)?"
)


class _Parts(NamedTuple):
    """A requirement split into its parts, which keep their spelling."""

    name: str
    extras: tuple[str, ...]
    versions: str  # or an @ and a URL
    marker: str

    @classmethod
    def parse(cls, text: str) -> "_Parts":
        """Split a requirement, even one that is not valid."""
        match = re.fullmatch(_PARTS, text)
        assert match  # every part may be empty
        name, extras, versions, marker = (part.strip() for part in match.groups(""))
        return cls(name, tuple(re.findall(r"[^\s,]+", extras)), versions, marker)

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        gap = " " if self.versions.startswith("@") else ""  # a URL ends only at a space
        marker = f"{gap}; {self.marker}" if self.marker else ""
        return f"{self.name}{extras}{gap}{self.versions}{marker}"


def is_for_developers(extra: str) -> bool:
    """Return whether a normalised extra is one that users do not install, such as `test`."""
    return bool(re.fullmatch(_FOR_DEVELOPERS, extra))


def is_dropped(project: str, options: Options) -> bool:
    """Return whether the options drop the requirement on a project, or rename it.

    A renamed project counts as dropped, since the new project need not have its files.
    """
    name = normalise_project(project)
    return _matches_a_drop(name, options) or name in _new_names(options)


def edited_requirements(requirements: Sequence[str], options: Options) -> tuple[str, ...]:
    """Return the requirements after the options have dropped, renamed, updated and added some."""
    added = [" ".join(requirement.split()) for requirement in options.add_requirement]
    replaced = set(map(requirement_name, added))
    new_names = _new_names(options)
    updates = _updates(options, new_names)
    kept = []
    for text in requirements:
        old = requirement_name(text)
        new = normalise_project(new_names.get(old, old))
        if any(name in replaced or _matches_a_drop(name, options) for name in (old, new)):
            continue
        kept.append(_changed(text, new_names.get(old), updates.get(new)))
    return (*kept, *added)


def requirements_under(
    settings: Settings, project: str, requirements: Sequence[str]
) -> tuple[str, ...]:
    """Return `requirements` after --drop-requirement and the like, as set for `project`."""
    return edited_requirements(requirements, settings.options(project))


def unused_edits(requirements: Sequence[str], options: Options) -> list[tuple[str, str]]:
    """Return the flag and value of each drop, update or rename that matches no requirement."""
    names = set(map(requirement_name, requirements))
    unused = [
        ("--drop-requirement", glob)
        for glob in options.drop_requirement
        if not any(matches_any(name, [normalise_project(glob)]) for name in names)
    ]
    names |= {normalise_project(new) for old, new in _new_names(options).items() if old in names}
    given = [("--update-requirement", text) for text in options.update_requirement]
    given += [("--rename-requirement", text) for text in options.rename_requirement]
    return unused + [(flag, text) for flag, text in given if requirement_name(text) not in names]


def _matches_a_drop(name: str, options: Options) -> bool:
    return matches_any(name, [normalise_project(glob) for glob in options.drop_requirement])


def _new_names(options: Options) -> dict[str, str]:
    """Map each renamed project's normalised old name to its new name.

    The first rename of a project wins, since it comes from the highest layer of settings.
    """
    new_names: dict[str, str] = {}
    for text in options.rename_requirement:
        old, _, new = text.partition("=")
        new_names.setdefault(normalise_project(old), new)
    # Drop each OLD=OLD, which is how a higher layer of settings cancels a lower layer's rename.
    new_names = {old: new for old, new in new_names.items() if old != normalise_project(new)}
    for old, new in new_names.items():
        if further := new_names.get(normalise_project(new)):
            raise UsageError(
                f"--rename-requirement turns {old} into {new}, and that into {further}",
                "Give each project its final name.",
            )
    return new_names


def _updates(options: Options, new_names: dict[str, str]) -> dict[str, _Parts]:
    """Map normalised project names to their parsed --update-requirement values.

    A renamed project is listed under its new name, whichever name the update used.
    """
    updates: dict[str, _Parts] = {}
    for text in options.update_requirement:
        name = requirement_name(text)
        updates.setdefault(normalise_project(new_names.get(name, name)), _Parts.parse(text))
    return updates


def _changed(text: str, new_name: str | None, update: _Parts | None) -> str:
    """Return one requirement with its rename and update applied, or as written if unchanged."""
    wanted = original = _Parts.parse(text)
    if new_name:
        is_url = original.versions.startswith("@")  # a URL would still fetch the old project
        wanted = wanted._replace(name=new_name, versions="" if is_url else original.versions)
    if update:
        extras = tuple(dict.fromkeys((*wanted.extras, *update.extras)))
        wanted = wanted._replace(extras=extras, versions=" ".join(update.versions.split()))
    return text if wanted == original else str(wanted)
