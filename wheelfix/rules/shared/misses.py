"""Which of the things that a test looked for in vain are on this machine, and what ships each."""

import os
import posixpath
from collections.abc import Iterator

from wheelfix.model.load_test import Misses
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.dlopen.python_calls import on_this_machine
from wheelfix.resolving.resources.paths import is_worth_shipping, spellings
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.topics import Tested


def cures(context: Context, misses: Misses, tested: Tested) -> dict[str, str]:
    """For each thing that was missed, the option for it, or other advice."""
    found = {}
    for name in misses.libraries:
        if _is_in_the_environment(context, name) or on_this_machine(context, name) == name:
            found[name] = option("--include", name)
    for path in filter(os.path.exists, misses.files):
        for place, cure in _file_cures(context, path, tested):
            found.setdefault(place, cure)
    # A library tries its folder's parents, or the folder and then its files.
    return {
        missed: cure
        for missed, cure in found.items()
        if not any(missed.startswith(f"{other}/") for other in found)
    }


def _is_in_the_environment(context: Context, name: str) -> bool:
    environment = context.contents.environment
    return bool(environment and name in map(posixpath.basename, environment.owners))


def _file_cures(context: Context, path: str, tested: Tested) -> Iterator[tuple[str, str]]:
    for each in tested.trial.left:
        if each.place and any(
            is_under(a, b) for a in spellings(path) for b in spellings(each.place)
        ):
            variable = "" if each.variables else "VARIABLE="
            yield each.place, each.advice or option("--ship", variable + each.place)
            return
    libraries = context.policy.libraries
    # Nothing says which library asked, and it may have been one of Python's own.
    tables = [*libraries.families_of([""]), *libraries.describing_places()]
    if any(matches_any(path, known.ignores) for known in tables) or not is_worth_shipping(path):
        return
    for known in (known for each in tested.graph.shipped for known in context.families_of(each)):
        if known.variables and (place := known.place_of(path)):
            yield place, option("--ship", f"{known.variables[0]}={place}")
            return
    place = path if os.path.isdir(path) else posixpath.dirname(path)
    yield path, option("--ship", f"VARIABLE={place}")
