"""Gather a conda package's files and metadata, whether it is packed, installed or being built."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, read_info_files
from wheelfix.archives.conda.info import RENDERED_META, RENDERED_RECIPE, Info, subdirs
from wheelfix.archives.conda.noarch import as_installed, packaged_layout
from wheelfix.archives.conda.recipe import AllowLists, packaged_allow_lists, source_allow_lists
from wheelfix.archives.traits import INSTALLED_CONDA_PACKAGE, NAMED_CONDA_PACKAGE
from wheelfix.model.package import BuildFacts, Contents, Limits, Member, Traits


def packaged_contents(
    info: Info, traits: Traits, root: str, payload: Collection[Member], meta: CondaMeta | None
) -> Contents:
    """Describe a conda archive or an extracted package, as if it were installed at `root`.

    `payload` has its files outside info/. `meta` is the environment that --prefix names, if any.
    """
    allowed = packaged_allow_lists(info.files)
    layout = packaged_layout(info, payload, meta.python if meta else {})
    placeholders = {name: found.text for name, found in info.placeholders.items()}
    return Contents(
        traits=traits,
        project=info.name,
        root=root,
        members=as_installed(payload, root, layout),
        version=info.version,
        platforms=subdirs(info.index),
        requirements=info.depends,
        build=BuildFacts(placeholders, allowed.missing, allowed.search_paths),
        environment=meta.environment if meta else None,
        layout=layout,
    )


def installed_contents(
    meta: CondaMeta, package: str, members: Mapping[str, Member], limits: Limits
) -> Contents:
    """Return the Contents of the conda package `package`, as it is installed in an environment.

    It is then checked only for whether it loads there, and not against its `depends`.
    """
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


def as_named_package(
    meta: CondaMeta, contents: Contents, limits: Limits, environ: Mapping[str, str]
) -> Contents:
    """Return an installed conda package's contents, marked for the stricter checks of --package.

    The package is then also checked against its `depends` and its subdir. Its allow lists, such as
    missing_dso_whitelist, come from the recipe in the package cache or, failing that, from
    RECIPE_DIR in `environ`.
    """
    installed = meta.packages[contents.project]
    platforms = subdirs(installed.record)
    info_files = read_info_files(installed.extracted, limits) if installed.extracted else {}
    if info_files:
        allowed = packaged_allow_lists(info_files)
    else:
        allowed = _recipe_dir_allow_lists(environ, contents.project, "".join(platforms))
    return replace(
        contents,
        traits=NAMED_CONDA_PACKAGE,
        build=BuildFacts(contents.build.placeholders, allowed.missing, allowed.search_paths),
        platforms=platforms,
        layout=installed.layout,
    )


def build_prefix(environ: Mapping[str, str]) -> Path | None:
    """Return the real path of $PREFIX if wheelfix runs in a conda build script, and else None."""
    # The builders set the same variables for a recipe's tests.
    is_building = environ.get("CONDA_BUILD") and environ.get("CONDA_BUILD_STATE") != "TEST"
    if is_building and environ.get("PREFIX"):
        return Path(os.path.realpath(environ["PREFIX"]))
    return None


def as_being_built(files: Contents, environ: Mapping[str, str]) -> Contents:
    """Return `files` with the name, version, subdir and allow lists of the running conda build.

    `files` describes what the build has added to its prefix. The new facts come from the builder's
    environment variables, such as PKG_NAME, and from the recipe in RECIPE_DIR. The prefix
    placeholder and the build folders are filled in too.
    """
    project, subdir = environ.get("PKG_NAME", ""), environ.get("target_platform", "")
    allowed = _recipe_dir_allow_lists(environ, project, subdir)
    spellings = (
        spell(directory)
        for directory in filter(None, map(environ.get, ("BUILD_PREFIX", "SRC_DIR")))
        # Skip a folder that holds $PREFIX: conda-build may use one folder for both prefixes.
        if not Path(files.root).is_relative_to(os.path.realpath(directory))
        for spell in (os.path.normpath, os.path.realpath)
    )
    binaries = (member.name for member in files.members.values() if member.binary)
    facts = BuildFacts(
        # When it packs the files, the builder records $PREFIX as their placeholder.
        placeholders=dict.fromkeys(binaries, os.path.normpath(environ["PREFIX"])),
        allowed_missing=allowed.missing,
        allowed_search_paths=allowed.search_paths,
        build_directories=tuple(dict.fromkeys(spellings)),
    )
    return replace(
        files,
        project=project or files.project,
        version=environ.get("PKG_VERSION", ""),
        platforms=(subdir,) if subdir else (),
        build=facts,
    )


def _recipe_dir_allow_lists(environ: Mapping[str, str], package: str, subdir: str) -> AllowLists:
    directory = environ.get("RECIPE_DIR")
    return source_allow_lists(Path(directory), package, subdir) if directory else AllowLists()
