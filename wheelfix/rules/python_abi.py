"""Symbols of Python's C API that are missing from a Python that the package is for."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import binaries_where
from wheelfix.model.report import Route
from wheelfix.names import listing, version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.admitted_pythons import may_be_installed_for
from wheelfix.rules.shared.python_versions import Pythons, pythons_of
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.settings.symbol_lists import looks_like_python_api, python_api_symbols, symbol_fields

RULE = Rule(
    name="python-abi",
    summary="A symbol that the tag's Python, or its stable ABI, lacks",
    scope="A warning where every Python that the tag admits happens to have it.",
    symptom="ImportError: undefined symbol: PyLong_AsInt.",
    cause="The module was built with another Python's headers, or without Py_LIMITED_API.",
    fix="Build it for the Python in the tag, or tag the wheel for the Python that it needs.",
    rank=65,
)


class _Use(NamedTuple):
    """A binary's use of a C API symbol that some Python lacks, or that is not in the stable ABI."""

    symbol: str
    lacked_by: tuple[str, ...]  # the Pythons without it; empty if it is only outside the stable ABI
    is_certain: bool  # the use is sure to stop an import
    stable: str  # the Python whose stable ABI an abi3 tag promises, such as "3.9"; else ""


@RULE.check(topics.SYMBOLS)
def pythons_symbols_in_use(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the C API symbols in use that a Python allowed by the package's tags lacks.

    For an abi3 wheel, also report those that are not in its version of the stable ABI.
    """
    uses: dict[SharedObject, dict[str, _Use]] = {}
    suspects = cache(lambda user, pythons: dict(_suspects(user, pythons)) if user.shipped else {})
    users = cache(lambda pythons: binaries_where(lambda user: suspects(user, pythons)))
    for group in graph.groups:
        pythons = pythons_of(context, group)
        if group.root.is_program or not pythons.admitted:
            continue
        for user in users(pythons).of(group):
            for symbol, lacked_by in suspects(user, pythons).items():
                is_defined = any(binary.image.exports_c_name(symbol) for binary in group.scope)
                if not is_defined and not _may_be_in_another_wheel(group, symbol):
                    is_certain = _is_certain(context, graph, group, symbol, lacked_by)
                    known = uses.setdefault(user, {})
                    if is_certain or symbol not in known:
                        known[symbol] = _Use(symbol, lacked_by, is_certain, pythons.stable)
    for user, found in uses.items():
        kinds = grouped(found.values(), lambda use: (use.is_certain, bool(use.lacked_by)))
        yield from (_describe(user, alike) for alike in kinds.values())


def _may_be_in_another_wheel(group: LoadGroup, symbol: str) -> bool:
    """May a library that is not at hand, such as a required wheel's, define this symbol?

    True if a binary of `group` needs such a library and the symbol is in no Python's C API. A
    binding's support library can have names that start with Py too.
    """
    unread = (k.leads_to(Location.PROMISED) or k.route is Route.UNVERIFIED for k in group.links)
    return symbol not in python_api_symbols() and any(unread)


def _suspects(user: SharedObject, pythons: Pythons) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield (symbol, Pythons that lack it) for the C API symbols in `user` that may not resolve.

    These are missing from one of `pythons`, or are outside the stable ABI under an abi3 tag. The
    tuple is empty if every Python has the symbol.
    """
    listed = python_api_symbols()
    for symbol in user.image.c_names_from_anywhere():
        if symbol in listed:
            lacked_by, is_unstable = _availability(listed[symbol], pythons.admitted, pythons.stable)
            if lacked_by or is_unstable:
                yield symbol, lacked_by
        elif pythons.stable and looks_like_python_api(symbol):
            yield symbol, pythons.admitted


@cache
def _availability(
    entry: str, admitted: tuple[str, ...], stable: str
) -> tuple[tuple[str, ...], bool]:
    """Return (the versions in `admitted` that lack a symbol, whether it is outside the stable ABI).

    `entry` is the symbol's line in the C API list. `stable` is the Python version of the abi3 tag;
    if it is empty, the second value is False.
    """
    known = symbol_fields(entry)
    lacking = known.get("", "").split(",")
    joined = version_key(known["stable"]) if "stable" in known else None
    is_unstable = bool(stable) and not (joined and joined <= version_key(stable))
    return tuple(python for python in admitted if python in lacking), is_unstable


def _is_certain(
    context: Context, graph: Graph, group: LoadGroup, symbol: str, lacked_by: tuple[str, ...]
) -> bool:
    """Is the missing symbol sure to stop an import on a Python that the package installs on?"""
    # A library that no extension module loads may be one of several builds, of which the package
    # opens only the one for the running Python.
    if not group.entry.is_module:
        return False
    if not any(may_be_installed_for(context.contents, python) for python in lacked_by):
        return False
    if symbol in python_api_symbols():
        return True
    unread = (k for k in group.links if not k.library or k.leads_to(Location.PROMISED))
    is_elsewhere = any(binary.image.exports_c_name(symbol) for binary in graph.shipped)
    return not is_elsewhere and all(k.route in (Route.SYSTEM, Route.PYTHON) for k in unread)


def _describe(user: SharedObject, uses: list[_Use]) -> Proposal:
    first, symbols = uses[0], listing(use.symbol for use in uses)
    remedy = "Build it with the headers of the Python that it is for."
    if first.stable:
        limit = f"0x03{version_key(first.stable)[1]:02X}0000"
        remedy = f"Build it with -DPy_LIMITED_API={limit}, or tag it for the Python that it needs."
    problem = f"uses {symbols}, which the stable ABI of Python {first.stable} does not include"
    if first.lacked_by:
        pythons = listing(python for use in uses for python in use.lacked_by)
        problem = f"uses {symbols}, which Python {pythons} cannot provide"
    return RULE.found(error_if(first.is_certain), user, problem, remedy, subject=first.symbol)
