"""Binaries that their loader refuses or crashes on. Each system adds checks for its format."""

from collections.abc import Iterator
from enum import Enum

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.reading import is_foreign_binary
from wheelfix.model.fixes import Fix, MakeExecutable, Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Severity
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="invalid-binary",
    summary="A file that its loader refuses or crashes on, wherever its libraries are",
    scope="Also a program without its run bit. A warning for a sample among a package's tests.",
    symptom=(
        "A segmentation fault on import; cannot be dlopen()ed; Inconsistency detected by ld.so; "
        "Permission denied; on macOS, missing LC_UUID."
    ),
    cause="A linker flag that does not suit a package, or a tool that damaged the file afterwards.",
    fix="repair heals what needs only a new header or mode. For the rest, it says how to relink.",
    rank=75,
)

_FOLDERS_OF_SAMPLES = frozenset({"test", "tests", "testdata", "test_data", "fixtures"})
_STARTS_PROGRAMS = ("subprocess", "execv", "execl", "spawn", "os.system", "popen")


@RULE.check(topics.CONTENTS)
def modules_with_no_code(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a file that is named as an extension module but is no binary that the target loads."""
    contents = context.contents
    for member in contents.members.values():
        if member.link or not context.naming.is_surely_a_module(member.name):
            continue
        if member.binary and not is_foreign_binary(member.binary.images[0], context.system.format):
            continue
        *folders, name = member.path.removeprefix(f"{contents.site_packages}/").split("/")
        if all(part.isidentifier() for part in (*folders, name.partition(".")[0])):
            problem = "is named as an extension module, and is nothing that a loader takes"
            remedy = "Put the linked module there, and not an object, a debug file or a pointer."
            severity = error_if(_FOLDERS_OF_SAMPLES.isdisjoint(folders))
            yield RULE.found(severity, member.name, problem, remedy, subject="no-code")


@RULE.check(topics.CONTENTS)
def damaged_files(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each damaged binary of the target's format that is named as a library or module.

    For an archive, raise DamagedBinaryError instead, unless the file is in a folder of tests.
    """
    for member in context.contents.members.values():
        for image in member.binary.images if member.binary else ():
            is_named_so = context.naming.as_needed(member.name).endswith(context.naming.suffixes)
            if not image.damage or image.format != context.system.format or not is_named_so:
                continue
            is_in_use = _FOLDERS_OF_SAMPLES.isdisjoint(member.name.split("/")[:-1])
            problem = f"is a damaged binary: {image.damage}"
            # A damaged archive is refused whole. In a directory or an environment, the other files
            # are still checked.
            if is_in_use and context.traits.is_one_file:
                raise DamagedBinaryError(f"{member.name} {problem}")
            remedy = "Build it or install it again."
            yield RULE.found(error_if(is_in_use), member.name, problem, remedy, subject="damaged")


@RULE.check(topics.FILES)
def programs_without_the_run_bit(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each program of a wheel that pip would install without its run bit, and set that."""
    if not context.traits.has_tags or not context.system.has_run_bit:
        return
    for binary in graph.shipped:
        if not binary.is_program or not binary.in_package or binary.member.mode & 0o111:
            continue
        is_in_use = _FOLDERS_OF_SAMPLES.isdisjoint(binary.label.split("/")[:-1])
        if not is_in_use or context.naming.ends_as_a_library(binary.file_name):
            continue
        if severity := _harm_of_no_run_bit(context, binary):
            problem = "is a program that is not executable once pip has installed it"
            remedy, fix = "`wheelfix repair` sets its run bit.", MakeExecutable(binary)
            yield RULE.found(severity, binary, problem, remedy, fix, subject="run-bit")


def _harm_of_no_run_bit(context: Context, program: SharedObject) -> Severity | None:
    """Return an error for a program that is run as it is, and None if the package sets the bit."""
    if program.directory == f"{context.contents.root}/bin":
        return Severity.ERROR
    source, name = context.projects.import_order, program.file_name
    setters = list(source.mentioning(["chmod"]))
    if source.naming(name, setters):
        return None
    from wheelfix.archives.wheel.console_scripts import console_scripts

    is_a_command = any(script.name == name for script in console_scripts(context.contents))
    is_named = is_a_command or bool(source.naming(name, source.mentioning([name])))
    return error_if(is_named and not setters and any(source.mentioning(_STARTS_PROGRAMS)))


def flawed(
    graph: Graph, binary: SharedObject, flaw: Enum, problem: str, remedy: Fix | str
) -> Proposal:
    """Return the finding for a flaw in a binary's structure, for a system's check to yield.

    `remedy` is the fix that heals the flaw, or else the advice on how to link again. The finding is
    an error, except that an unfixable sample among the package's tests gets a warning.
    """
    subject = flaw.name.lower().replace("_", "-")
    if not isinstance(remedy, str):
        return RULE.error(binary, problem, "`wheelfix repair` heals it.", remedy, subject=subject)
    # A package that reads or makes binaries may keep damaged ones to test with.
    is_sample = (
        not _FOLDERS_OF_SAMPLES.isdisjoint(binary.label.split("/")[:-1])
        and not binary.is_module
        and binary not in graph.needed
    )
    return RULE.found(error_if(not is_sample), binary, problem, remedy, subject=subject)
