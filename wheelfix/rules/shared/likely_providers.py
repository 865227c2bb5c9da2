"""Guess whether a library comes with a required project that the table of providers lacks."""

import posixpath
from collections.abc import Collection

from wheelfix.model.graph import SharedObject
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.requirements import Required
from wheelfix.rules.shared.project_libraries import is_imported_first


def likely_provider(context: Context, name: str, entries: Collection[SharedObject]) -> str:
    """Return a required project that probably loads a library before the `entries` do, or ""."""
    if name.startswith("/"):
        return ""
    for required in context.projects.requirements:
        project = required.project
        if required.extras or context.projects.known(project):
            continue
        if project in context.installation.at_hand:
            continue
        package = _named_after(context, required, name) or _family_of(context, required)
        if package and all(_is_loaded_first(context, entry, package) for entry in entries):
            return project
    return ""


def _named_after(context: Context, required: Required, name: str) -> str:
    """Return a library's stem if the project's name has it, as apache-tvm-ffi has libtvm_ffi.so's.

    A name with a version is a system library's, which such a project only wraps.
    """
    stem, _, suffix = posixpath.basename(name).partition(".")
    stem = stem.removeprefix(context.naming.prefix)
    return stem if "." not in suffix and normalise_project(stem) in required.project else ""


def _family_of(context: Context, required: Required) -> str:
    """Return the first word of a pinned project's name, if the wheel's own name starts with it."""
    word = normalise_project(context.contents.project).partition("-")[0]
    is_pinned = any(each.operator in ("==", "~=") for each in required.parsed.specifier)
    return word if is_pinned and required.project.partition("-")[0] == word else ""


def _is_loaded_first(context: Context, entry: SharedObject, package: str) -> bool:
    if context.contents.top_level(entry.path) != package:
        return is_imported_first(context, entry, (package,))
    # The two share a name, so only a call of ctypes with a computed name shows anything.
    return any(not call.name for _, call in context.contents.calls())
