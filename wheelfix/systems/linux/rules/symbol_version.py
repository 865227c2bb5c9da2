"""Symbol versions that a linked library, the tag or a conda package's __glibc lacks."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import GLIBC_SONAME, elf
from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.names import dotted, listing, lower_bound, version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.symbol_version import RULE
from wheelfix.systems.linux.baselines import MUSL_PREFIX, RELR_VERSION, glibc_release
from wheelfix.systems.linux.fit import newest_first, system_links
from wheelfix.systems.linux.needs import Need
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import refused_versions
from wheelfix.systems.linux.tags import Tags

# The glibc that conda-forge assumes for a package that does not require __glibc.
_OLDEST_CONDA_GLIBC = (2, 17)


@RULE.check(topics.SYMBOLS)
def libraries_at_hand(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs a symbol version which the library it gets does not define.

    Nothing is reported for musl, which ignores versions.
    """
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
            cause = f"needs symbol versions that {library.label} is too old to have"
            remedy = f"Put a newer {link.name} in --lib-path, or build against this one."
            yield RULE.error(link.user, problem, remedy, subject=lacking[0], cause=cause)


@RULE.check(topics.FILES)
def packed_relocations(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that has DT_RELR and links to libc, but does not need GLIBC_ABI_DT_RELR.

    Old glibc cannot read those relocations, and new glibc demands that symbol version. A binary
    that needs no symbol versions at all is exempt.
    """
    for need in linux(context).fit(graph).unstated.certain:
        image = elf(need.binary)
        should_state_it = image.versions_needed and GLIBC_SONAME in image.linkage.needed
        if need.version == RELR_VERSION and should_state_it:
            problem = f"has packed relocations without {RELR_VERSION}, so no glibc can load it"
            remedy = "Link it with -Wl,-z,pack-relative-relocs and a newer linker, or without them."
            yield RULE.error(need.binary, problem, remedy, subject=RELR_VERSION)


@RULE.check(topics.TAGS)
def newer_than_the_tag(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs more from the system than the wheel's tag promises."""
    tags = Tags(context, graph)
    if not tags.can_be_judged or not (baseline := tags.promised):
        return
    retag = () if tags.asked else tags.retag
    remedy = "Build it on an older system, or without that symbol."
    if retag:
        remedy = "`wheelfix repair` corrects the tag. To keep it, build on an older system."
    elif tags.fit.best:
        remedy = f"Build it on an older system, or pass --plat {tags.fit.best.name}."
    unmet = tags.fit.unmet_needs(baseline)
    for binary, found in grouped(unmet, lambda s: s.binary).items():
        cause = f"needs a newer system than {baseline.name}, {_at_most(unmet)}"
        problem = f"needs {listing(map(str, found), 3)}, which {baseline.name} does not provide"
        subject = found[0].version or found[0].symbol or found[0].library
        # A library that is yet to be copied is no error if the repair can raise the tag to suit it.
        severity = error_if(binary.in_package or not retag)
        yield RULE.found(severity, binary, problem, remedy, *retag, subject=subject, cause=cause)


def _at_most(needs: list[Need]) -> str:
    """Return a text such as "up to NEED in FILE" for the first, and so newest, of `needs`."""
    return f"up to {needs[0]} in {needs[0].binary.file_name}"


@RULE.check(topics.TAGS)
def newer_than_the_virtual_package(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs a newer glibc than the conda package's __glibc allows."""
    if not context.traits.requires_its_system:
        return
    # An installed package's record may list no requirements at all, and then it makes no claim to
    # check. In a recipe's tests it is checked anyway, to show what the recipe should list.
    is_outside_a_build = context.traits.is_installed and not context.environ.get("CONDA_BUILD")
    if is_outside_a_build and not context.contents.requirements:
        return
    declared = lower_bound(context.contents.requirements, "__glibc")
    floor = declared or _OLDEST_CONDA_GLIBC
    says = f"allows glibc {dotted(floor)}" if declared else "has no __glibc"
    in_use = _versions_in_use(context, graph)
    too_new = newest_first([need for need in in_use if glibc_release(need.version) > floor[:2]])
    for binary, found in grouped(too_new, lambda s: s.binary).items():
        problem = f"needs {listing(map(str, found), 3)}, but depends {says}"
        cause = f"needs a newer glibc, {_at_most(too_new)}, but depends {says}"
        enough = dotted(glibc_release(too_new[0].version))
        remedy = f"Add `__glibc >={enough}` to the run requirements."
        severity = error_if(bool(declared))
        yield RULE.found(severity, binary, problem, remedy, subject=found[0].version, cause=cause)


def _versions_in_use(context: Context, graph: Graph) -> Iterator[Need]:
    yield from linux(context).fit(graph).unstated.certain
    for link in system_links(graph):
        for version in elf(link.user).versions_needed.get(link.name, ()):
            yield Need(link.user, link.name, version)


@RULE.check(topics.TAGS)
def newer_than_this_machine(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs a newer glibc than this machine's without stating so.

    The need comes from an unversioned import or a loader feature. Only a package meant for this
    machine is checked. `libraries_at_hand` checks the symbol versions that a binary does state.
    """
    platform = linux(context)
    if not context.sees_this_machine or platform.libc != "glibc":
        return
    if not (libc := context.in_system_directories(GLIBC_SONAME, platform.arch)):
        return
    release = max(map(glibc_release, elf(libc.binary).versions_defined), default=())
    needs = platform.fit(graph).unstated.certain
    too_new = newest_first([need for need in needs if glibc_release(need.version) > release])
    for binary, found in grouped(too_new, lambda need: need.binary).items():
        problem = f"needs {listing(map(str, found), 3)}, which {libc.path} is too old to have"
        remedy = "Build it, and each static library in it, on this system."
        cause = f"needs a newer glibc than {libc.path}, {_at_most(too_new)}"
        yield RULE.error(binary, problem, remedy, subject=found[0].version, cause=cause)


@RULE.check(topics.TAGS)
def beyond_what_a_tag_can_say(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report two needs that the tag may not meet, but that are no reason to change it.

    One is an unversioned symbol that is too new for the tag, but that another library may define.
    The other is a patch release of musl, such as 1.2.4, where the tag can only say 1.2.
    """
    tags = Tags(context, graph)
    if not tags.can_be_judged or not (baseline := tags.promised):
        return
    unstated = tags.fit.unstated
    if doubtful := [need for need in unstated.doubtful if not baseline.provides(need.version)]:
        problem = (
            f"uses {listing(map(str, newest_first(doubtful)), 2)}, which {baseline.name} does not "
            "provide, though another library may"
        )
        # A library that nothing is known to provide is a poor reason to hope for the symbol.
        if any(link.route is Route.MISSING for link in graph.links):
            remedy = "Build it, and each library that it links, for the tag."
            yield RULE.warning(None, problem, remedy, subject=doubtful[0].version)
        else:
            yield RULE.unverified(None, problem, subject=doubtful[0].version)
    # A musllinux tag has only two of musl's three numbers.
    of_musl = (need for need in unstated.certain if need.version.startswith(MUSL_PREFIX))
    later = [need for need in of_musl if version_key(need.version) > (*baseline.version, 0)]
    if later and not tags.fit.unmet_needs(baseline):
        newest = newest_first(later)[0]
        problem = f"needs {newest}, and no tag keeps it from an earlier release"
        yield RULE.note(newest.binary, problem, subject=newest.version)
