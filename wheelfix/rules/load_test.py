"""What --test saw fail, and what it could not try."""

import re
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Link, LoadGroup
from wheelfix.model.load_test import CommandRun, Load
from wheelfix.model.report import Finding, Route, Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules import undefined_symbol
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
from wheelfix.rules.shared.topics import Tested
from wheelfix.rules.unreachable_library import is_loaded_first

RULE = Rule(
    name="load-test",
    summary="An entry point that the real loader refuses, or a test command that fails",
    scope="Only with --test, --test-command or --test-cpu.",
    symptom="An ImportError, a crash or a hang, on a machine that lacks what the build's has.",
    cause="The package looks for a library or a file by a name that no header or string shows.",
    fix="The finding names what was missed, and the --include or --ship that adds it.",
    rank=230,
)

_MOST_NAMED = 6


@RULE.check_each(topics.TEST)
def entry_points(context: Context, tested: Tested) -> Iterator[Proposal]:
    """Report the binaries that --test could not load, saw load the wrong files, or did not try.

    A failure that proves no fault, such as a plugin's without its host program, is only a note.
    """
    observed = tested.observed
    for load in observed.loads:
        if load.complaint and (reason := _why_inconclusive(context, tested, load)):
            problem = f"{reason}, so its test shows nothing: it {load.complaint}"
            yield RULE.unverified(load.entry, problem)
        elif load.complaint:
            missed, remedy = _advice(context, load, tested)
            problem = f"was tried {observed.place}, and {load.complaint}{missed}"
            yield RULE.error(load.entry, problem, remedy)
        elif load.unexpected:
            problem = f"was loaded without {listing(load.unexpected)}, which the model gives it"
            remedy = "Python may have loaded a namesake first. If not, report this as a bug."
            yield RULE.warning(load.entry, problem, remedy)
    untried = (load for load in observed.loads if load.lacking)
    for lacking, loads in grouped(untried, lambda load: load.lacking).items():
        files = listing(load.entry.label for load in loads)
        problem = f"was tested without {files}, for lack of {lacking}"
        yield RULE.unverified(None, problem, subject=lacking)


def _why_inconclusive(context: Context, tested: Tested, load: Load) -> str:
    """Return why a load that failed in --test is no proof of a fault; "" if it is a real failure.

    The text reads on from the file's name, such as "takes symbols from whatever loads it".
    """
    if load.illegal and load.illegal.is_inconclusive:
        return f"cannot be run {tested.observed.place}"
    if _is_chosen_by_the_cpu(context, tested, load):
        return "seems to be loaded only on the CPUs that it is for"
    group = next(group for group in tested.graph.groups if group.entry is load.entry)
    if _may_need_an_extra(context, load, group):
        return "may be for an extra, which --test-requires can install"
    if link := _need_met_by_a_launcher(context, load, group):
        return f"is loaded only after {link.name}"
    if _needs_preloading(load, group):
        return "replaces malloc, and is meant to be loaded before its program starts"
    files = {binary.label for binary in group.scope}
    known = [found for found in tested.findings if found.file in files]
    if _is_optional_and_incomplete(group, known):
        return "is opened only on demand, and is known to lack a library"
    if _needs_a_host(context, load, known):
        return "takes symbols from whatever loads it"
    return ""


def _is_chosen_by_the_cpu(context: Context, tested: Tested, load: Load) -> bool:
    """Did the load die of an instruction that is too new, in a build for particular CPUs?"""
    if not load.illegal or load.illegal.is_trap:
        return False
    from wheelfix.rules.shared.cpu_variants import audience_of

    return load.entry not in audience_of(context, tested.graph).every_user


def _may_need_an_extra(context: Context, load: Load, group: LoadGroup) -> bool:
    """Did the --test load fail for want of another package's library that an extra may install?

    Extras are the optional requirements of a wheel, as in `pip install pkg[gpu]`.
    """
    if not any("extra" in text.partition(";")[2] for text in context.contents.requirements):
        return False
    return any(k.route is Route.UNVERIFIED and k.name in load.complaint for k in group.links)


def _need_met_by_a_launcher(context: Context, load: Load, group: LoadGroup) -> Link | None:
    """Return the dependency that failed in --test, if a host program always loads it first.

    For example, the Java launcher loads libjvm. Return None if there is no such dependency.
    """
    links = (link for each in group.chain for link in each.links)
    failed = (link for link in links if link.route.fails and link.name in load.complaint)
    return next((link for link in failed if is_loaded_first(context, link)), None)


def _needs_preloading(load: Load, group: LoadGroup) -> bool:
    """Is the library that --test loaded a malloc replacement that failed for lack of static TLS?"""
    if not load.entry.is_library or "malloc" not in load.entry.image.exports:
        return False
    return not group.opener and "TLS" in load.complaint


def _is_optional_and_incomplete(group: LoadGroup, known: list[Finding]) -> bool:
    """Is the group loaded only by dlopen, and unable to find a library that it links to?

    `known` holds the static checks' findings on its binaries. False if any of those is an error.
    """
    if not group.opener or any(found.severity is Severity.ERROR for found in known):
        return False
    return any(link.route.fails and not link.opened for link in group.links)


def _needs_a_host(context: Context, load: Load, known: list[Finding]) -> bool:
    """Did --test fail to load a plugin for want of symbols that its host program would define?"""
    is_plugin = load.entry.is_library
    if not is_plugin or not re.search("undefined symbol|symbol not found", load.complaint):
        return False
    if any(family.symbols_from_host for family in context.families_of(load.entry)):
        return True
    return any(found.rule == undefined_symbol.RULE.name for found in known)


@RULE.check_each(topics.TEST)
def command(context: Context, tested: Tested) -> Iterator[Proposal]:
    """Report a failure of --test-command."""
    observed = tested.observed
    if observed.command and observed.command.complaint:
        missed, remedy = _advice(context, observed.command, tested)
        problem = (
            f"fails its test command {observed.place}, which {observed.command.complaint}{missed}"
        )
        yield RULE.error(None, problem, remedy)


def _advice(context: Context, failure: Load | CommandRun, tested: Tested) -> tuple[str, str]:
    """Return (text, remedy) on files that a failed --test did not find, and this machine has.

    The text is a sentence to append to the problem, and is "" if there are no such files. A SIGILL
    has a remedy of its own.
    """
    from wheelfix.rules.shared.load_test_advice import advice_on_misses

    if failure.illegal:
        return "", failure.illegal.remedy
    found = dict(list(advice_on_misses(context, failure.misses, tested).items())[:_MOST_NAMED])
    if not found:
        return "", (
            "It was not seen to miss anything that this machine has. See any other findings (-v), "
            "and whether it works on the machine that built it."
        )
    missed = f". It looked in vain for {listing(found, _MOST_NAMED)}, which this machine has"
    if context.traits.shares_prefix:
        return missed, "Add the package that has that to the run requirements."
    options = [advice for advice in dict.fromkeys(found.values()) if advice.startswith("--")]
    sentences = [advice for advice in dict.fromkeys(found.values()) if advice not in options]
    if options:
        sentences.insert(0, f"Pass {' '.join(options)} to repair, as far as it is needed.")
    return missed, " ".join(sentences)


@RULE.check_each(topics.TEST)
def summary(context: Context, tested: Tested) -> Iterator[Proposal]:
    """Note where --test ran, how many entry points loaded, and whether the test command passed.

    Each thing that --test could not check gets a note of its own.
    """
    observed = tested.observed
    loaded = sum(not load.complaint and not load.lacking for load in observed.loads)
    passed = (
        ", and the command passed" if observed.command and not observed.command.complaint else ""
    )
    count = f"{loaded} of {len(observed.loads)} entry points loaded"
    yield RULE.note(None, f"was tested {observed.place}: {count}{passed}")
    for caveat in observed.caveats:
        yield RULE.unverified(None, caveat)
