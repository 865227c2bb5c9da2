"""A package whose tag and binaries do not go together. Each system judges its own tags."""

from collections.abc import Iterator

from wheelfix.archives.probing import ARCHIVE_SUFFIXES
from wheelfix.formats.reading import is_foreign_binary
from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="platform-tag",
    summary="An untrue tag, a linux_* tag, or a platform wheel with no binary",
    scope="linux_* is allowed where it is asked for.",
    symptom="PyPI refuses the upload, or pip installs the wheel where it cannot load.",
    cause="Build tools write linux_*, or a tag that nothing checked.",
    fix="repair writes the tag that the binaries earn.",
    rank=150,
)


@RULE.check(topics.PACKAGE)
def not_examined(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note a package whose binaries went unexamined, as it is for an unknown or any platform."""
    platforms = context.contents.platforms
    if context.is_for_unknown_system:
        problem = f"is for {listing(platforms)}, so its binaries were not examined"
        yield RULE.unverified(None, problem)
    elif not context.target and (binaries := _binaries(context)):
        problem = f"is for any platform, so {listing(binaries, 2)} went unexamined"
        remedy = "If that must load, pass --plat." if context.traits.has_tags else ""
        yield RULE.unverified(None, problem, remedy)


@RULE.check(topics.PACKAGE)
def commands_for_some_platforms(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a wheel for any platform whose commands start programs that are for only a few.

    It takes builds for just two systems. With one, the wheel is judged for that system.
    """
    if context.target or context.contents.platforms != ("any",) or not _binaries(context):
        return
    from wheelfix.archives.wheel.console_scripts import builds_of_commands

    builds = builds_of_commands(context.contents)
    formats = {image.format for image in builds}
    if len(formats) > 1 and len({(image.format, image.arch) for image in builds}) == 2:
        machines = listing(image.description for image in builds)
        problem = f"is for any platform, but its commands have builds only for {machines}"
        yield RULE.error(None, problem, "Make a wheel for each platform, and tag it so.")


@RULE.check(topics.CONTENTS)
def samples(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the binaries that were taken for test data or a sysroot, and so went unexamined."""
    reached = set(graph.binaries)
    if left := [b.label for b in context.files.own if b not in reached and context.is_sample(b)]:
        problem = f"has {listing(left, 1)} as test data or in a sysroot, where nothing is examined"
        yield RULE.unverified(None, problem)


@RULE.check(topics.PACKAGE)
def unread(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note what was skipped in an input directory: nested environments, caches and symlinks.

    A symlink gets no note if its target was checked anyway as a loaded binary, or if it points into
    a cache that no longer exists.
    """
    if not context.contents.unread:
        return
    loaded = {binary.path for binary in graph.binaries}
    for each in context.contents.unread:
        if not each.is_lost and each.real_path not in loaded:
            remedy = "Name it as an input of its own." if each.may_be_named else ""
            if remedy and each.real_path:
                remedy = "Name what it leads to as an input of its own."
            yield RULE.unverified(each.name, f"{each.why}, so it went unexamined", remedy)


@RULE.check(topics.PACKAGE)
def packages_among_binaries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note the wheels and conda packages at the top of an input directory, which were skipped.

    A directory that has binaries of its own is taken as one package, not as a folder of packages.
    """
    if context.traits.is_one_file:
        return
    at_the_top = (m.name for m in context.contents.members.values() if "/" not in m.name)
    if packages := [name for name in at_the_top if name.endswith(ARCHIVE_SUFFIXES)]:
        problem = f"has binaries of its own, so {listing(packages, 2)} went unexamined"
        yield RULE.unverified(None, problem, "Name those too.")


@RULE.check(topics.PACKAGE)
def no_binary(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a wheel that has a platform tag and holds no binary.

    --allow-pure-python-wheel and --include both switch the check off.
    """
    is_tagged = context.target and context.traits.has_tags
    may_be_pure = context.options.allow_pure_python_wheel or context.options.include
    if is_tagged and not may_be_pure and not _binaries(context):
        problem = f"is tagged {listing(context.contents.platforms)}, but holds no binary"
        remedy = "If the build was meant to make none, pass --allow-pure-python-wheel."
        severity = Severity.ERROR if context.system.tag_promises_a_binary else Severity.NOTE
        yield RULE.found(severity, None, problem, remedy)


def _binaries(context: Context) -> list[str]:
    """Return the names of the package's binaries, less Windows ones if it is for another system.

    If the package has no target system, its DLLs count, and only Windows programs such as pip's
    launchers are left out.
    """
    native, names = context.target.format if context.target else "", []
    for member in context.contents.members.values():
        if not member.binary:
            continue
        image = member.binary.images[0]
        may_be_loaded = not native and image.role is not Role.EXECUTABLE
        if may_be_loaded or not is_foreign_binary(image, native):
            names.append(member.name)
    return names
