"""Symbol versions that a library at hand, the tag or a conda package's __glibc lacks."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.rule import error_if, grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Location
from wheelfix.names import dotted, listing, lower_bound
from wheelfix.resolving.context import Context
from wheelfix.rules.symbol_version import RULE
from wheelfix.systems.linux.baselines import RELR_VERSION, glibc_release
from wheelfix.systems.linux.elf.image import GLIBC_SONAME, elf
from wheelfix.systems.linux.fit import Shortfall, newest_first, system_links, unstated_needs
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import refused_versions
from wheelfix.systems.linux.tags import Tags

# What conda-forge takes for granted of a package that says nothing.
_OLDEST_CONDA_GLIBC = (2, 17)


@RULE.check(topics.SYMBOLS)
def libraries_at_hand(context: Context, graph: Graph) -> Iterator[Proposal]:
    if linux(context).libc != "glibc":
        return  # musl pays no attention to versions
    seen = set()
    for link in graph.every_link:
        library = link.library
        if not library or link.replaced or link.shadowed or (link.user, library) in seen:
            continue
        seen.add((link.user, library))
        if lacking := refused_versions(link):
            symbols = [s.label for s in link.user.image.imports if s.version in lacking]
            problem = (
                f"needs {listing(symbols or lacking, 3)}, which {library.label} is too old to have"
            )
            remedy = f"Put a newer {link.name} in --lib-path, or build against this one."
            yield RULE.error(link.user, problem, remedy, subject=lacking[0])


@RULE.check(topics.FILES)
def packed_relocations(context: Context, graph: Graph) -> Iterator[Proposal]:
    for need in unstated_needs(graph):
        image = elf(need.binary)
        if image.versions_needed and GLIBC_SONAME in image.linkage.needed:
            problem = f"has packed relocations without {RELR_VERSION}, so no glibc can load it"
            remedy = "Link it with -Wl,-z,pack-relative-relocs and a newer linker, or without them."
            yield RULE.error(need.binary, problem, remedy, subject=RELR_VERSION)


@RULE.check(topics.TAGS)
def newer_than_the_tag(context: Context, graph: Graph) -> Iterator[Proposal]:
    tags = Tags(context, graph)
    if not tags.can_be_judged or not (baseline := tags.promised):
        return
    retag = () if tags.asked else tags.retag
    remedy = "Build it on an older system, or without that symbol."
    if retag:
        remedy = "`wheelfix repair` corrects the tag. To keep it, build on an older system."
    elif tags.fit.best:
        remedy = f"Build it on an older system, or pass --plat {tags.fit.best.name}."
    for binary, found in grouped(tags.fit.shortfalls(baseline), lambda s: s.binary).items():
        problem = f"needs {listing(map(str, found), 3)}, which {baseline.name} does not provide"
        subject = found[0].version or found[0].symbol or found[0].library
        # A library that is yet to be copied makes no tag untrue, if the tag can follow it.
        severity = error_if(binary.location is Location.PACKAGE or not retag)
        yield RULE.found(severity, binary, problem, remedy, *retag, subject=subject)


@RULE.check(topics.TAGS)
def newer_than_the_virtual_package(context: Context, graph: Graph) -> Iterator[Proposal]:
    if not context.traits.requires_its_system:
        return
    declared = lower_bound(context.contents.requirements, "__glibc")
    floor = declared or _OLDEST_CONDA_GLIBC
    says = f"allows glibc {dotted(floor)}" if declared else "has no __glibc"
    too_new = [need for need in _versions_in_use(graph) if glibc_release(need.version) > floor[:2]]
    for binary, found in grouped(newest_first(too_new), lambda s: s.binary).items():
        newest = found[0].version
        problem = f"needs {listing(map(str, found), 3)}, but depends {says}"
        remedy = f"Add `__glibc >={dotted(glibc_release(newest))}` to the run requirements."
        yield RULE.found(error_if(bool(declared)), binary, problem, remedy, subject=newest)


def _versions_in_use(graph: Graph) -> Iterator[Shortfall]:
    yield from unstated_needs(graph)
    for link in system_links(graph):
        for version in elf(link.user).versions_needed.get(link.name, ()):
            yield Shortfall(link.user, link.name, version)
