"""Tell the binaries that every user loads from those that are chosen by the user's CPU."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from wheelfix.errors import if_readable
from wheelfix.formats.reading import can_test_cpu
from wheelfix.grouping import grouped
from wheelfix.model.closure import reachable
from wheelfix.model.cpu_levels import SSE4, CpuNeed, level_in_name, names_a_cpu, rank
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.names import is_in_tests, module_spelling
from wheelfix.resolving.context.context import Context

_COMPARED_NAMES = 40


class Audience(NamedTuple):
    """Who loads a package's binaries."""

    every_user: set[SharedObject]  # the binaries that are loaded whatever the CPU
    # The binaries that only seem to be chosen, each with the file that may test the CPU first.
    doubtful: dict[SharedObject, str]

    def needs(self, graph: Graph) -> dict[SharedObject, CpuNeed]:
        """Return the instruction set that each shipped binary of every user needs, if any."""
        loaded = (binary for binary in graph.shipped if binary in self.every_user)
        return {binary: need for binary in loaded if (need := binary.image.cpu_need)}


def audience_of(context: Context, graph: Graph) -> Audience:
    """Find the entry points that no test of the CPU selects, and all that they always load."""
    starts = [b for b in graph.shipped if not b.is_library or b not in graph.needed]
    in_cycles = set(graph.shipped) - graph.reached_from(starts)
    entries = [b for b in (*starts, *in_cycles) if not _is_for_some_users(context, graph, b)]
    doubtful = _chosen_in_python(context, entries)
    for_all = [entry for entry in entries if entry not in doubtful]
    links = _Links(context, graph)
    return Audience(
        graph.reached_from(for_all, links.is_always_followed), doubtful | links.doubtful
    )


class _Links:
    """Tells whether a binary may test the CPU before it uses a library."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context = context
        self.doubtful: dict[SharedObject, str] = {}
        links = grouped(graph.links, lambda link: link.library)
        needy = filter(_needs_much, graph.shipped)
        self._above_a_need = reachable(needy, lambda b: (link.user for link in links.get(b, ())))
        self._is_named = cache(partial(_is_named_for_its_cpu, context))
        self._can_choose = cache(partial(_can_test_cpu, context))

    def is_always_followed(self, link: Link) -> bool:
        """Does every user of the binary run the library's code?"""
        library = link.library
        assert library
        need = library.image.cpu_need
        if not need and library not in self._above_a_need:
            return True
        is_named = self._is_named(library)
        if self._context.loader.variant_folder(library.path):
            return not is_named
        if library not in self._above_a_need:
            return not is_named and not link.opened
        if is_named or link.opened:
            return self._can_choose(link.user) is False
        if need and need.is_only_in_kernels and self._can_choose(link.user):
            self.doubtful[library] = link.user.label
            return False
        return True


def _needs_much(binary: SharedObject) -> bool:
    """Is its need worth reading other files for? SSE4 is in many packages, and gets only a note."""
    return bool(binary.image.cpu_need and binary.image.cpu_need.instruction_set != SSE4)


def _can_test_cpu(context: Context, binary: SharedObject) -> bool | None:
    """Has a binary any means to test the CPU? None if it cannot be read again, as in a .conda."""
    with if_readable(), context.open(binary) as source:
        return can_test_cpu(source, binary.image)
    return None


def _chosen_in_python(context: Context, entries: list[SharedObject]) -> dict[SharedObject, str]:
    if not (needy := list(filter(_needs_much, entries))):
        return {}
    from wheelfix.rules.shared.python_cpu_tests import PythonCpuTests

    tests = PythonCpuTests(context.contents)
    return {binary: name for binary in needy if (name := tests.file_for(binary))}


def _is_for_some_users(context: Context, graph: Graph, entry: SharedObject) -> bool:
    """Is an entry point a test's, or one of several builds for different CPUs?"""
    if is_in_tests(f"/{entry.label}") or context.is_sample(entry):
        return True
    level = _level_of(entry)
    others = (b for b in graph.shipped if b is not entry and b.image.arch == entry.image.arch)
    if _is_named_for_its_cpu(context, entry) or (
        _needs_much(entry) and _exports_only_kernels(entry)
    ):
        return any(_level_of(other) < max(level, 1) for other in others)
    if not level or context.loader.variant_folder(entry.path):
        return False  # glibc loads the latter on the CPUs of its folder, and it needs a newer one
    return any(_level_of(other) < level and _is_twin(entry, other) for other in others)


def _level_of(binary: SharedObject) -> int:
    return rank(binary.image.cpu_need.level) if binary.image.cpu_need else 0


def _is_named_for_its_cpu(context: Context, binary: SharedObject) -> bool:
    """Does its path say which CPUs it is for, as x_avx2.so does, and is it built for no newer?

    The names of its project and of its top folder say nothing, since all the builds share them.
    """
    path = binary.label.split("/", 1)[-1] if binary.in_package else binary.file_name
    if not names_a_cpu(path):
        return False
    name = path.lower().replace(module_spelling(context.contents.project), "/")
    level = level_in_name(path)
    return names_a_cpu(name) and (level is None or _level_of(binary) <= rank(level))


def _exports_only_kernels(binary: SharedObject) -> bool:
    """Is it a library whose functions are named for their CPUs, so that its caller must choose?"""
    names = list(islice(binary.image.exports, _COMPARED_NAMES))
    return binary.is_library and 2 * sum(map(names_a_cpu, names)) > len(names)


def _is_twin(one: SharedObject, other: SharedObject) -> bool:
    """Are two binaries builds of one module or program, or of one library's interface?"""
    if one.image.role is not other.image.role:
        return False
    if one.is_library:
        return bool(one.image.exports) and _are_mostly_in(one.image.exports, other.image.exports)
    is_named_alike = one.file_name.partition(".")[0] == other.file_name.partition(".")[0]
    imports = (symbol.name for symbol in one.image.imports)
    return is_named_alike and _are_mostly_in(imports, other.image.import_names)


def _are_mostly_in(names: Iterable[str], known: Collection[str]) -> bool:
    compared = list(islice(names, _COMPARED_NAMES))
    return 10 * sum(name in known for name in compared) >= 9 * len(compared)
