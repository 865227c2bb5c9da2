"""Guess whether a library comes with a required project that the table of providers lacks."""

import posixpath
from collections.abc import Collection

from wheelfix.model.graph import SharedObject
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.requirements import Required
from wheelfix.rules.shared.project_libraries import is_imported_first


def likely_provider(context: Context, name: str, entries: Collection[SharedObject]) -> str:
    """Return a required project that probably brings a library that `entries` need, or ""."""
    if name.startswith("/"):
        return ""
    for required in context.projects.requirements:
        project = required.project
        if required.extras or context.projects.known(project):
            continue
        if project in context.installation.at_hand:
            continue
        if _is_a_pinned_sibling(context, required):
            return project
        package = _named_after(context, required, name)
        if package and all(is_imported_first(context, entry, (package,)) for entry in entries):
            return project
    return ""


def _named_after(context: Context, required: Required, name: str) -> str:
    """Return a library's stem if the project's name has it, as apache-tvm-ffi has libtvm_ffi.so's.

    A name with a version is a system library's, which such a project only wraps.
    """
    stem, _, suffix = posixpath.basename(name).partition(".")
    stem = stem.removeprefix(context.naming.prefix)
    return stem if "." not in suffix and normalise_project(stem) in required.project else ""


def _is_a_pinned_sibling(context: Context, required: Required) -> bool:
    """Is the project pinned, and does its name start with the first word of the wheel's own?"""
    word = normalise_project(context.contents.project).partition("-")[0]
    is_pinned = any(each.operator in ("==", "~=") for each in required.parsed.specifier)
    return is_pinned and required.project.startswith(word)
