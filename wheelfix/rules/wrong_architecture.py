"""Binaries that are built for another machine than the package is."""

import posixpath
from collections.abc import Iterator

from wheelfix.formats.reading import is_foreign_binary
from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.report import Route, Severity
from wheelfix.model.sources import FailureEffect, worst_effect
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.alternatives import without_numbers
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="wrong-architecture",
    summary="A binary or a slice that does not fit the tag",
    scope="A helper for another machine is only a note, unless Python source needs it.",
    symptom="cannot open shared object file; incompatible architecture.",
    cause="A file for another CPU or libc got into the build.",
    fix="Build it for the target. repair narrows a macOS tag to the slices that are there.",
    rank=140,
)


@RULE.check(topics.CONTENTS)
def binaries_for_another_machine(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary of the package that is built for another CPU, libc or system.

    It is normally an error. It is a note if users would not run the binary, if it is a program that
    the target can emulate, if the package has a native build of the same module, or if it is a
    Windows DLL on another system. Windows programs there, such as pip's launchers, are skipped.
    """
    own = context.files.own
    native = {binary.path for binary in own}
    modules = _native_modules(context)
    wanted = own[0].image.description if own else listing(context.system.archs)
    for member in context.contents.members.values():
        if not member.binary or member.path in native:
            continue
        first = member.binary.images[0]
        is_foreign = is_foreign_binary(first, context.system.format)
        if first.damage or (is_foreign and first.role is Role.EXECUTABLE):
            continue
        built_for = listing(image.description for image in member.binary.images)
        may_stay = is_foreign or context.system.emulates(first) or _import_name(member) in modules
        if not may_stay and (severity := _severity(context, member)):
            problem = f"is built for {built_for}, and the package is for {wanted}"
            yield RULE.found(severity, member.name, problem, "Build it for the target.")
        else:
            problem = f"is built for {built_for}, not {wanted}, so it was not examined"
            yield RULE.unverified(member.name, problem)


def _native_modules(context: Context) -> set[tuple[str, str]]:
    """Return (directory, name without suffixes) for each extension module built for the target."""
    return {_import_name(b.member) for b in context.files.own if b.is_module}


def _import_name(member: Member) -> tuple[str, str]:
    """Return (directory, file name up to its first dot), which a module's builds all share."""
    directory, file_name = posixpath.split(member.path)
    return directory, file_name.partition(".")[0]


def _is_meant_to_run(context: Context, member: Member) -> bool:
    """Would users load or start this binary, which is built for another machine?

    True for an extension module, a file in bin/ or lib/, and any binary of a platform wheel that
    has no native one. Others are taken for helpers, such as a debugger's. Always False if the
    package names no platform, or if it is not a wheel and the binary has another system's format.
    """
    assert member.binary
    image, root = member.binary.images[0], context.contents.root
    if not context.contents.platforms:
        return False
    if context.traits.has_tags:
        if not context.files.own:
            return True  # with no native binary, the platform tag can only be for this one
    elif image.format != context.system.format:
        return False
    is_on_a_path = posixpath.dirname(member.path) in (f"{root}/bin", f"{root}/lib")
    return image.role is Role.EXTENSION or is_on_a_path


def _severity(context: Context, member: Member) -> Severity | None:
    """Return how bad a binary for another machine is, or None if it is only a helper.

    A library that a wheel's Python source opens is needed, unless there is a native one to choose.
    """
    if _is_meant_to_run(context, member):
        return Severity.ERROR
    assert member.binary
    binary = SharedObject(member, member.binary.images[0], Location.PACKAGE)
    if not context.traits.has_tags or context.is_sample(binary):
        return None
    # One of a series of builds, such as ops.so.2.1 beside ops.so.2.0, is meant for this system too.
    series = {without_numbers(other.path) for other in context.files.own}
    if binary.image.format != context.system.format and without_numbers(binary.path) in series:
        return Severity.WARNING
    has_a_choice = any(other.is_library for other in context.files.own)
    if has_a_choice or not binary.is_library or binary.image.format != context.system.format:
        return None
    effect = _effect_on_python(context, binary)
    if effect in (None, FailureEffect.GUARDED):
        return None
    return error_if(effect is FailureEffect.REQUIRED)


def _effect_on_python(context: Context, library: SharedObject) -> FailureEffect | None:
    """Return what becomes of source that opens a library with ctypes, whatever the CPU."""
    from wheelfix.resolving.site.failure_effects import FailureEffects

    order = context.projects.import_order
    openers = set(order.mentioning(["ctypes", "cffi"])) - set(
        order.mentioning(["machine", "uname"])
    )
    namers = FailureEffects(context, ()).namers_of(library)
    effects = (use.failure_effect for module, use in namers if module in openers)
    return worst_effect(effects)


@RULE.check_each(topics.NEEDS)
def only_for_another_cpu(context: Context, link: Link) -> Iterator[Proposal]:
    """Report a needed library that was found only in builds for another CPU or libc."""
    if link.route is Route.MISSING and link.unfit:
        paths = {context.tree.resolve(path) or path: path for path in reversed(link.unfit)}
        found = (
            f"{context.display(path)} is built for {listing(context.files.built_for(path))}"
            for path in reversed(paths.values())
        )
        problem = f"needs {link.name} for {link.user.image.description}, but {listing(found, 2)}"
        remedy = "Point --lib-path or --sysroot at a build for the target."
        yield RULE.error(link.user, problem, remedy, subject=link.name)
