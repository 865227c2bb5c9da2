"""Binaries that their loader refuses or crashes on. Each system adds checks for its format."""

from collections.abc import Iterator
from enum import Enum

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.reading import is_foreign_binary
from wheelfix.model.fixes import Fix, Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="invalid-binary",
    summary="A file that its loader refuses or crashes on, wherever its libraries are",
    scope="A warning for a sample among a package's tests.",
    symptom=(
        "A segmentation fault on import; cannot be dlopen()ed; Inconsistency detected by ld.so; "
        "on macOS, missing LC_UUID."
    ),
    cause="A linker flag that does not suit a package, or a tool that damaged the file afterwards.",
    fix="repair heals what needs only a change to a header. For the rest, it says how to relink.",
    rank=75,
)

_FOLDERS_OF_SAMPLES = frozenset({"test", "tests", "testdata", "test_data", "fixtures"})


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
