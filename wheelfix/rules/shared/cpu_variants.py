"""Tell the binaries that every user loads from those that are chosen by the user's CPU."""

import posixpath
import re
from itertools import islice

from wheelfix.archives.wheel.python_source import is_python
from wheelfix.host.source import read_if_readable
from wheelfix.model.cpu_levels import CpuNeed, level_in_name, names_a_cpu, rank
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.names import is_in_tests, without_hashes
from wheelfix.resolving.context.context import Context

_COMPARED_EXPORTS = 40
_TESTS_THE_CPU = (
    rb"(?im)^[^#\n]*(?:cpuinfo|cpuid|cpu_?features|hwcap|processorfeature|hw\.optional"
    rb"|(?:has|have|supports?)_?(?:avx|sve))"
)


def needs_of_every_user(context: Context, graph: Graph) -> dict[SharedObject, CpuNeed]:
    """Return the instruction set of each shipped binary that is loaded whatever the user's CPU."""
    needs = {b: b.image.cpu_need for b in graph.shipped if b.image.cpu_need}
    loaded = loaded_on_every_cpu(context, graph) if needs else ()
    return {binary: need for binary, need in needs.items() if binary in loaded}


def loaded_on_every_cpu(context: Context, graph: Graph) -> set[SharedObject]:
    """Return the binaries that no test of the CPU selects, with all that they always load."""

    def is_always_followed(link: Link) -> bool:
        assert link.library
        is_named = _is_named_for_its_cpu(link.library)
        if context.loader.variant_folder(link.library.path):
            return not is_named
        return not ((link.opened or is_named) and link.user.image.may_test_cpu)

    starts = [b for b in graph.shipped if not b.is_library or b not in graph.needed]
    in_cycles = set(graph.shipped) - graph.reached_from(starts)
    for_all = [b for b in (*starts, *in_cycles) if not _is_for_some_users(context, graph, b)]
    return graph.reached_from(for_all, is_always_followed)


def _is_for_some_users(context: Context, graph: Graph, entry: SharedObject) -> bool:
    if is_in_tests(f"/{entry.label}") or context.is_sample(entry):
        return True
    return _is_one_of_several_builds(context, graph, entry)


def _level_of(binary: SharedObject) -> int:
    return rank(binary.image.cpu_need.level) if binary.image.cpu_need else 0


def _is_named_for_its_cpu(binary: SharedObject) -> bool:
    """Does its path say which CPUs it is for, as x_avx2.so does, and is it built for no newer?"""
    name = binary.label if binary.in_package else binary.file_name
    level = level_in_name(name)
    return names_a_cpu(name) and (level is None or _level_of(binary) <= rank(level))


def _is_one_of_several_builds(context: Context, graph: Graph, binary: SharedObject) -> bool:
    """Is an entry point for particular CPUs, in a package that has other code for the rest?"""
    if not binary.image.cpu_need and not names_a_cpu(binary.label):
        return False
    alike = (b for b in graph.shipped if b is not binary and b.image.arch == binary.image.arch)
    if _is_named_for_its_cpu(binary) or _exports_only_kernels(binary):
        return any(not _level_of(other) or _level_of(other) < _level_of(binary) for other in alike)
    if context.loader.variant_folder(binary.path):
        return False  # glibc loads it on the CPUs of its folder, and it needs a newer one
    return any(_level_of(b) < _level_of(binary) and _is_twin(binary, b) for b in alike)


def _first_exports(binary: SharedObject) -> list[str]:
    return list(islice(binary.image.exports, _COMPARED_EXPORTS))


def _exports_only_kernels(binary: SharedObject) -> bool:
    """Is it a library whose functions are named for their CPUs, so that its caller must choose?"""
    names = _first_exports(binary)
    return binary.is_library and 2 * sum(map(names_a_cpu, names)) > len(names)


def _is_twin(one: SharedObject, other: SharedObject) -> bool:
    """Are two binaries builds of one module or program, or of one library's interface?"""
    if one.image.role is not other.image.role:
        return False
    if not one.is_library:
        return _stem(one) == _stem(other)
    names = _first_exports(one)
    return 10 * sum(name in other.image.exports for name in names) > 9 * len(names)


def _stem(binary: SharedObject) -> str:
    return without_hashes(binary.file_name).partition(".")[0]


def python_that_tests_the_cpu(context: Context, binary: SharedObject) -> str:
    """Return the name of a Python file that asks about the CPU and names the binary, or "".

    Only the files in the binary's folder, and in those above it, are read.
    """
    contents = context.contents
    name = re.escape(_stem(binary).removeprefix("lib").encode(errors="replace"))
    for path, member in contents.members.items():
        folder = f"{posixpath.dirname(path)}/"
        if is_python(path, member.size) and binary.path.startswith(folder):
            read = contents.read_member
            source = (read(member) if read else read_if_readable(path)) or b""
            is_named = re.search(rb"\b(?:lib)?%b\b" % name, source)
            if is_named and re.search(_TESTS_THE_CPU, source):
                return member.name
    return ""
