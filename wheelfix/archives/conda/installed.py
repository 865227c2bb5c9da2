"""One conda package, as it is installed in an environment."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from wheelfix.archives.conda.environment import CondaMeta, read_info_files
from wheelfix.archives.conda.info import RENDERED_META, RENDERED_RECIPE, subdirs
from wheelfix.archives.conda.recipe import AllowLists, packaged_allow_lists
from wheelfix.archives.traits import INSTALLED_CONDA_PACKAGE, NAMED_CONDA_PACKAGE
from wheelfix.model.package import BuildFacts, Contents, Limits, Member


def as_used(
    meta: CondaMeta, package: str, members: Mapping[str, Member], limits: Limits
) -> Contents:
    """As its user cares: whether it loads here, whatever it declares."""
    installed, root = meta.packages[package], meta.directory.as_posix()
    allowed: tuple[str, ...] = ()
    if installed.extracted:
        recipes = read_info_files(installed.extracted, limits, (RENDERED_META, RENDERED_RECIPE))
        allowed = packaged_allow_lists(recipes).missing
    return Contents(
        traits=INSTALLED_CONDA_PACKAGE,
        project=package,
        root=root,
        members=members,
        version=str(installed.record.get("version", "")),
        requirements=installed.depends,
        # In an installed file, the prefix itself stands where the placeholder was.
        build=BuildFacts(dict.fromkeys(installed.relocated, root), allowed),
    )


def as_packaged(
    meta: CondaMeta,
    used: Contents,
    limits: Limits,
    recipe_at_hand: Callable[[str, str], AllowLists],
) -> Contents:
    """As its packager cares: also against its `depends`, its subdir and its recipe."""
    installed = meta.packages[used.project]
    platforms = subdirs(installed.record)
    info_files = read_info_files(installed.extracted, limits) if installed.extracted else {}
    if info_files:
        allowed = packaged_allow_lists(info_files)
    else:
        allowed = recipe_at_hand(used.project, "".join(platforms))
    facts = BuildFacts(used.build.placeholders, allowed.missing, allowed.search_paths)
    return replace(
        used, traits=NAMED_CONDA_PACKAGE, build=facts, platforms=platforms, layout=installed.layout
    )
