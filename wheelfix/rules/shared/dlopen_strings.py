"""Judge what a library's name or path among a binary's strings says about its dlopen calls."""

import posixpath
import re
from functools import lru_cache

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Link, Loaded, SharedObject
from wheelfix.model.report import Severity
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.dlopen_names import is_sibling, names_exactly
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.rules.shared.advice import glob_option
from wheelfix.rules.shared.rule import error_if

_PATH_FUNCTIONS = "dladdr|s.?printf|str.?cat|FromFormat|basic_string|GetModuleFileName|wcs.?cat"


@lru_cache(maxsize=1)  # one entry is enough, as a binary's links are checked in a row
def builds_paths(binary: SharedObject) -> bool:
    """Does the binary import a function, such as snprintf or dladdr, that can help build a path?

    If so, a bare library name among its strings may reach dlopen with a directory before it.
    """
    return any(map(re.compile(_PATH_FUNCTIONS).search, binary.image.import_names))


def is_surely_opened(context: Context, link: Link) -> bool:
    """Can `link.user` be taken to pass the library's bare name to dlopen, and not just mention it?

    True if the name has the binary's own stem, as libcudnn_adv has for libcudnn, unless the library
    is in a subfolder and the binary imports a function that can build a path. Any other name must
    be an exact string in an extension module that imports no such function.
    """
    user, provider = link.user, link.provider
    assert provider
    may_use_a_path = builds_paths(user)
    if is_sibling(user, link.name) and context.dlopen_names.may_name(user, link.name):
        # Plugins have a directory of their own, and the way there is worked out at run time.
        is_below = provider.binary.path.startswith(f"{user.directory}/")
        is_plugin = is_below and provider.directory != link.requester.directory
        return not (is_plugin and may_use_a_path)
    is_exact = user.is_module and names_exactly(user, link.name)
    return is_exact and not may_use_a_path


def is_found_only_here(context: Context, binary: SharedObject, name: str) -> bool:
    """Would the binary's dlopen of `name` succeed only by a directory of the build machine?

    True if its search paths (on Windows, --lib-path) lead to a library that a repair could copy,
    and --add-rpath does not keep that directory. Never true for a package that is to run here.
    """
    if context.sees_this_machine or "%" in name:
        return False
    lookup = Lookup(context, name, Loaded(binary), opened=True)
    found = lookup.as_built()
    if not context.loader.has_search_paths:
        found = next(lookup.found_in(context.search_order.asked), None)
    if found is None:
        return False
    return found.binary.is_copy and not context.asked_for(found.directory)


def literal_path_fault(
    context: Context, binary: SharedObject, string: DlopenName
) -> tuple[Severity, str] | None:
    """Return (severity, remedy) if a library path among a binary's strings fails once installed.

    An example is "/build/lib/libfoo.so" where the package holds libfoo.so. Otherwise return None.
    """
    if binary.is_copy:
        return _fault_in_a_copy(context, binary, string)
    if string.name not in context.files.by_file_name:
        return None
    target = _resolved(context, binary, string)
    if target and (context.sees_this_machine or is_under(target, context.contents.root)):
        return None
    remedy = f"Open it by its name, or by a path that starts with {context.loader.origin}."
    return Severity.WARNING, remedy


def _fault_in_a_copy(
    context: Context, copy: SharedObject, string: DlopenName
) -> tuple[Severity, str] | None:
    """Return (severity, remedy) if copying a library breaks a path among its strings, or None.

    A path counts only if it leads to a file on this machine, and either starts with $ORIGIN or
    names a library with the same stem as `copy`. A library with that stem directly in $ORIGIN is
    copied too, so its path still works.
    """
    target, origin = _resolved(context, copy, string), context.loader.origin
    is_relative, to_sibling = not string.path.startswith("/"), is_sibling(copy, string.name)
    is_copied_too = to_sibling and string.directory == origin
    if not target or is_copied_too or not (to_sibling or is_relative):
        return None
    # A path into another directory may be for an optional plugin of this machine, so only a path
    # that is relative or beside the library can be an error.
    is_near = is_relative or posixpath.dirname(target) == copy.directory
    # If the name is in the strings only as this path, the library has no fallback to try.
    is_only_spelling = [each.name for each in context.dlopen_names.of(copy)].count(string.name) == 1
    remedy = (
        f"If it is optional, pass {glob_option('--exclude', string.name)}. If not, leave "
        f"{copy.file_name} where it is with --add-rpath."
    )
    return error_if(to_sibling and is_near and is_only_spelling), remedy


def _resolved(context: Context, binary: SharedObject, string: DlopenName) -> str | None:
    loader = context.loader
    paths = [loader.expand(string.path, binary.directory)]
    if loader.is_searched_for(string.path):  # as @rpath/plugins/libx.dylib is
        paths = [attempt.path for attempt in loader.attempts(string.path, Loaded(binary), None)]
    return next(filter(None, map(context.tree.resolve, map(context.relocated, paths))), None)
