"""Guess whether a library or a symbol comes with a required project that is not known."""

import posixpath
from collections.abc import Collection, Iterator

from wheelfix.model.graph import SharedObject
from wheelfix.names import are_siblings, module_spelling, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.requirements import Required


def likely_provider(context: Context, name: str, entries: Collection[SharedObject]) -> str:
    """Return a required project that probably brings a library that `entries` need, or ""."""
    from wheelfix.rules.shared.project_libraries import is_imported_first

    if name.startswith("/"):
        return ""
    for required in _unknown_requirements(context):
        project = required.project
        if _is_a_pinned_sibling(context, required):
            return project
        package = _named_after(context, required, name)
        if package and all(is_imported_first(context, entry, (package,)) for entry in entries):
            return project
    return ""


def project_opened_globally(context: Context, entry: SharedObject) -> str:
    """Return a required project whose library Python source may open with RTLD_GLOBAL, or "".

    The evidence is a file that calls CDLL, names that flag, and looks for the project's files: it
    has the name as a string, takes a private module from the package, or reads its __file__.
    """
    if entry.is_program or not context.traits.has_tags:
        return ""
    for required in _unknown_requirements(context):
        source, package = context.projects.import_order, module_spelling(required.project)
        openers = set(source.mentioning(["RTLD_GLOBAL"])).intersection(source.mentioning(["CDLL"]))
        words = (f'"{required.project}"', f"'{required.project}'", f"from {package} import _")
        if openers and not openers.isdisjoint(source.mentioning([*words, f"{package}.__file__"])):
            return required.project
    return ""


def _unknown_requirements(context: Context) -> Iterator[Required]:
    """Yield the requirements of every user whose files are neither in the table nor at hand."""
    for required in context.projects.requirements:
        is_at_hand = required.project in context.installation.at_hand
        if not required.extras and not is_at_hand and not context.projects.known(required.project):
            yield required


def _named_after(context: Context, required: Required, name: str) -> str:
    """Return a library's stem if the project's name has it, as apache-tvm-ffi has libtvm_ffi.so's.

    A name with a version is a system library's, which such a project only wraps.
    """
    stem, _, suffix = posixpath.basename(name).partition(".")
    stem = stem.removeprefix(context.naming.prefix)
    return stem if "." not in suffix and normalise_project(stem) in required.project else ""


def _is_a_pinned_sibling(context: Context, required: Required) -> bool:
    is_pinned = any(each.operator in ("==", "~=") for each in required.parsed.specifier)
    return is_pinned and are_siblings(context.contents.project, required.project)
