"""ELF files that glibc, musl or the kernel refuses, or crashes on."""

import re
from collections.abc import Iterator, Sequence

from wheelfix.formats.elf.flaws import MENDABLE, Flaw
from wheelfix.formats.elf.image import ElfImage, elf
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, LoadGroup, SharedObject
from wheelfix.model.group_query import GroupQuery, binaries_where
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.invalid_binary import RULE, flawed
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.systems.elf.fixes import Mend
from wheelfix.systems.elf.loader import ORIGIN
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import is_libc

_JUDGED_BY_USE = {Flaw.NO_DLOPEN, Flaw.NO_DEFAULT_DIRECTORIES, Flaw.READ_ONLY_DYNAMIC}
_HARMLESS = {
    "glibc": {Flaw.GLIBC_RELOCATION},
    "musl": {
        *(Flaw.HEADER, Flaw.SEGMENT_ORDER, Flaw.ENTRY_SIZE),
        *(Flaw.VERSION_TABLE, Flaw.VERSION_HASH, Flaw.PROGRAM),
    },
}
_REMEDIES = {
    Flaw.PROGRAM: "Link it with -shared, and without -pie.",
    Flaw.NO_DYNAMIC: "Link it with -shared, and without -static.",
    Flaw.FOREIGN_RELOCATIONS: "Link it without --pack-dyn-relocs and --use-android-relr-tags.",
    Flaw.GLIBC_RELOCATION: "Build it without the ifunc and target_clones attributes.",
    Flaw.TEXT_RELOCATION: "Build all of its objects with -fPIC.",
}
_LINK_IT_AGAIN = "Link it again, and leave later edits to wheelfix: an old patchelf does this."


@RULE.check(topics.FILES)
def flawed_files(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each flaw in a binary's headers that stops this libc or the kernel from loading it.

    Files that are not meant to load, such as firmware, are skipped. So are flaws that matter only
    in some uses, such as -z nodlopen, which other checks judge.
    """
    libc = linux(context).libc
    for binary in graph.shipped:
        flaws = elf(binary).flaws - _JUDGED_BY_USE - _harmless(binary, libc)
        if flaws and (binary in graph.needed or _is_meant_to_load(context, binary)):
            yield from (_describe(graph, binary, flaw) for flaw in Flaw if flaw in flaws)


def _harmless(binary: SharedObject, libc: str) -> set[Flaw]:
    harmless = set(_HARMLESS[libc])
    if libc == "musl" and not binary.is_program:
        harmless.add(Flaw.DYNAMIC_NOT_WRITABLE)  # musl writes only to a program's dynamic section
    if libc == "glibc" and not binary.image.exports:
        harmless.add(Flaw.NO_HASH)
    return harmless


def _is_meant_to_load(context: Context, binary: SharedObject) -> bool:
    """Is the ELF file meant to be run or loaded, unlike firmware or a sample for tests?

    A library counts if its file name is like a library's. In a wheel, every program counts. In a
    package whose libraries are public, such as conda's, a static program with no execute bit is
    normally taken for data.
    """
    image = binary.image
    if binary.is_program:
        is_a_command = binary.member.mode & 0o111 or not context.traits.libraries_are_public
        return bool(image.linkage.interpreter or is_a_command or Flaw.PROGRAM in elf(binary).flaws)
    return context.naming.is_library(binary.file_name)


def _describe(graph: Graph, binary: SharedObject, flaw: Flaw) -> Proposal:
    fix = Mend(binary, flaw) if flaw in MENDABLE else _REMEDIES.get(flaw, _LINK_IT_AGAIN)
    return flawed(graph, binary, flaw, flaw.value, fix)


@RULE.check(topics.FILES)
def loader_flags_and_versions(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the binaries that glibc refuses because of -z nodlopen or -z nodefaultlib.

    Also report those that need symbol versions from a library which is not loaded.
    """
    if linux(context).libc != "glibc":
        return  # musl ignores both flags, and symbol versions
    not_for_dlopen = binaries_where(lambda binary: _has(binary, Flaw.NO_DLOPEN))
    without_defaults = binaries_where(lambda binary: _has(binary, Flaw.NO_DEFAULT_DIRECTORIES))
    with_stray_versions = GroupQuery(_with_stray_versions)
    for group in graph.groups:
        yield from _not_for_dlopen(context, group, not_for_dlopen.of(group))
        if without_defaults.of(group):
            yield from _without_default_directories(graph, group)
        if users := with_stray_versions.of(group):
            yield from _versions_of_absent_files(context, group, users)


def _with_stray_versions(binary: SharedObject, links: Sequence[Link]) -> list[SharedObject]:
    """Return [binary] if it needs symbol versions from a library it does not link to, else [].

    patchelf --remove-needed leaves a binary so. Versions from libc's own libraries are ignored, and
    so is a binary that will not be in the repaired package.
    """
    if not binary.shipped:
        return []
    linked = {link.name for link in links if "$" not in link.name}
    is_stray = any(n not in linked and not is_libc(n) for n in elf(binary).versions_needed)
    return [binary] if is_stray else []


def _has(binary: SharedObject, flaw: Flaw) -> bool:
    return isinstance(binary.image, ElfImage) and flaw in binary.image.flaws


def _not_for_dlopen(
    context: Context, group: LoadGroup, flagged: list[SharedObject]
) -> Iterator[Proposal]:
    """Report the binaries linked with -z nodlopen that an import or a dlopen call would load.

    `flagged` are the load group's binaries that have the flag. Their author may have had a reason,
    so a repair does not clear it.
    """
    # In a wheel, a library that nothing needs is there for ctypes or its like.
    is_for_ctypes = group.entry.is_library and not context.traits.libraries_are_public
    if not group.entry.is_module and not group.opener and not is_for_ctypes:
        return
    loaded_before = group.opener.scope if group.opener else ()
    for binary in flagged:
        if binary not in loaded_before:
            may_be_preloaded = binary is group.root and is_for_ctypes and binary.image.linkage.name
            remedy = "Link it without that flag, or link its code in statically."
            severity = error_if(not may_be_preloaded)
            yield RULE.found(severity, binary, Flaw.NO_DLOPEN.value, remedy, subject="no-dlopen")


def _without_default_directories(graph: Graph, group: LoadGroup) -> Iterator[Proposal]:
    """Report each binary linked with -z nodefaultlib that is first to need a system library.

    The flag keeps the loader out of the system's directories, so the binary gets such a library
    only if another has loaded it already.
    """
    in_python = not group.root.is_program
    loaded = set()
    for link in group.links:
        if link.route in (Route.SYSTEM, Route.DRIVER, Route.EXCLUDED) and link.name not in loaded:
            is_there = in_python and is_libc(link.name)
            if link.user.shipped and _has(link.user, Flaw.NO_DEFAULT_DIRECTORIES) and not is_there:
                yield _describe(graph, link.user, Flaw.NO_DEFAULT_DIRECTORIES)
            else:
                loaded.add(link.name)


def _versions_of_absent_files(
    context: Context, group: LoadGroup, users: list[SharedObject]
) -> Iterator[Proposal]:
    """Report each binary in `users` that needs symbol versions from a library that is not loaded.

    glibc looks for that file among all that are loaded, and aborts if it is not there.
    """
    links = (link for each in (group, group.first) for link in each.links)
    names = {link.name for link in links if not re.search(ORIGIN, link.name)}
    names.update(binary.image.linkage.name or "" for binary in group.scope)
    for binary in users:
        absent = [name for name in elf(binary).versions_needed if name not in names]
        if absent := [name for name in absent if not is_libc(name)]:
            # An absent system library may still be loaded by another one, which is not read here.
            is_certain = not all(map(context.platform.provides, absent))
            problem = f"needs symbol versions from {listing(absent)}, which it does not load"
            remedy = "Link it again: patchelf --remove-needed leaves these, and glibc aborts."
            if re.search(ORIGIN, absent[0]):
                problem = f"needs symbol versions from {absent[0]}, a name that glibc aborts on"
                remedy = "Need it by its plain name, and put the directory in the search path."
            yield RULE.found(error_if(is_certain), binary, problem, remedy, subject=absent[0])
