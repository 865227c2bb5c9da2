"""A wheel's requirements, once --drop-requirement and --add-requirement have had their say."""

from collections.abc import Sequence

from wheelfix.names import matches_any, normalise_project, requirement_name
from wheelfix.settings.options import Options


def is_dropped(project: str, options: Options) -> bool:
    globs = [normalise_project(glob) for glob in options.drop_requirement]
    return matches_any(normalise_project(project), globs)


def edited_requirements(requirements: Sequence[str], options: Options) -> tuple[str, ...]:
    added = [" ".join(requirement.split()) for requirement in options.add_requirement]
    replaced = set(map(requirement_name, added))
    names = ((requirement, requirement_name(requirement)) for requirement in requirements)
    kept = (r for r, name in names if name not in replaced and not is_dropped(name, options))
    return (*kept, *added)
