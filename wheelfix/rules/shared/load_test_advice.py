"""Advise on the libraries and files that --test failed to find and that this machine has."""

import os
import posixpath

from wheelfix.model.load_test import Misses
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.dlopen.python_calls import on_this_machine
from wheelfix.resolving.resources.paths import is_worth_shipping, spellings
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.topics import Tested


def advice_on_misses(context: Context, misses: Misses, tested: Tested) -> dict[str, str]:
    """Map each library or path that --test failed to find, and this machine has, to its remedy.

    The remedy is an option, such as "--include libfoo.so", or else a sentence of advice. Paths that
    are no library's data, as in /proc, are left out, and so are those below another one.
    """
    found = {}
    for name in misses.libraries:
        if _is_in_the_environment(context, name) or on_this_machine(context, name) == name:
            found[name] = option("--include", name)
    for path in filter(os.path.exists, misses.files):
        if pair := _on_a_known_resource(path, tested) or _on_another_file(context, path, tested):
            found.setdefault(*pair)
    # A library may try a folder and then the files in it, so report only the outermost path.
    return {
        missed: advice
        for missed, advice in found.items()
        if not any(missed.startswith(f"{other}/") for other in found)
    }


def _is_in_the_environment(context: Context, name: str) -> bool:
    environment = context.contents.environment
    return bool(environment and name in map(posixpath.basename, environment.owners))


def _on_a_known_resource(path: str, tested: Tested) -> tuple[str, str] | None:
    """Return (location, advice) if `path` is among plugins or data that the repair left out.

    The location is their file or folder, and the advice is usually a --ship option. Otherwise
    return None.
    """
    for left in tested.observed.left:
        if left.place and any(
            is_under(a, b) for a in spellings(path) for b in spellings(left.place)
        ):
            variable = "" if left.variables else "VARIABLE="
            return left.place, left.advice or option("--ship", variable + left.place)
    return None


def _on_another_file(context: Context, path: str, tested: Tested) -> tuple[str, str] | None:
    """Return (path to report, --ship option) for a file that --test failed to find.

    Return None for a path that is no library's data, such as one in /etc or /proc, or that
    libraries.toml says to ignore.
    """
    libraries = context.policy.libraries
    # The test does not show which library tried the path, and it may have been one of Python's own.
    # So apply the `ignores` of libraries that the package lacks too.
    tables = [*libraries.families_of([""]), *libraries.families_with_places()]
    if any(matches_any(path, known.ignores) for known in tables) or not is_worth_shipping(path):
        return None
    for known in (known for each in tested.graph.shipped for known in context.families_of(each)):
        if known.variables and (resource := known.place_of(path)):
            return resource, option("--ship", f"{known.variables[0]}={resource}")
    directory = path if os.path.isdir(path) else posixpath.dirname(path)
    return path, option("--ship", f"VARIABLE={directory}")
