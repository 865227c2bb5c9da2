"""For several rules: which Pythons may import an extension module."""

from typing import NamedTuple

from wheelfix.model.graph import LoadGroup
from wheelfix.names import version_key
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context.context import Context
from wheelfix.settings.symbol_lists import PYTHONS

_MODULE_FOR_ONE = lazy_pattern(r"\.cpython-3(\d+t?)-")
_TAG_FOR_ONE, _STABLE_TAG = lazy_pattern(r"cp3\d+-cp3(\d+t?)"), lazy_pattern(r"cp3(\d+)-abi3")


class Pythons(NamedTuple):
    admitted: tuple[str, ...] = ()  # of those whose symbols are listed
    stable: str = ""  # the oldest of all, where the stable ABI is promised


def pythons_of(context: Context, group: LoadGroup) -> Pythons:
    """By the name of the module that the group began with, or else by the wheel's tags."""
    interpreters = context.contents.interpreters
    if suffix := _MODULE_FOR_ONE.search(group.root.file_name):
        return Pythons(_listed([f"3.{suffix[1]}"]))
    exact = [f"3.{tag[1]}" for tag in map(_TAG_FOR_ONE.fullmatch, interpreters) if tag]
    floors = [int(tag[1]) for tag in map(_STABLE_TAG.fullmatch, interpreters) if tag]
    if not floors:
        return Pythons(_listed(exact))
    later = [python for python in PYTHONS if version_key(python) >= (3, min(floors))]
    with_the_lock = [python for python in later if not python.endswith("t")]
    return Pythons(_listed([*exact, *with_the_lock]), f"3.{min(floors)}" if later else "")


def _listed(pythons: list[str]) -> tuple[str, ...]:
    return tuple(python for python in PYTHONS if python in pythons)
