"""What --test saw fail, and what it could not try."""

import re
from collections.abc import Iterator

from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.load_test import Load, Misses
from wheelfix.model.report import Finding, Route, Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules import undefined_symbol
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, grouped
from wheelfix.rules.shared.topics import Tested
from wheelfix.rules.unreachable_library import is_loaded_first

RULE = Rule(
    name="load-test",
    summary="An entry point that the real loader refuses, or a test command that fails",
    scope="Only with --test or --test-command.",
    symptom="An ImportError, a crash or a hang, on a machine that lacks what the build's has.",
    cause="The package looks for a library or a file by a name that no header or string shows.",
    fix="The finding names what was missed, and the --include or --ship that adds it.",
    rank=230,
)

_MOST_NAMED = 6


@RULE.check_each(topics.TEST)
def entry_points(context: Context, tested: Tested) -> Iterator[Proposal]:
    trial = tested.trial
    for load in trial.loads:
        if load.complaint and (excuse := _excuse(context, tested, load)):
            yield RULE.unverified(
                load.entry, f"{excuse}, so its test shows nothing: it {load.complaint}"
            )
        elif load.complaint:
            missed, remedy = _advice(context, load.misses, tested)
            yield RULE.error(
                load.entry, f"was tried {trial.place}, and {load.complaint}{missed}", remedy
            )
        elif load.unexpected:
            problem = f"was loaded without {listing(load.unexpected)}, which the model gives it"
            remedy = "Python may have loaded a namesake first. If not, report this as a bug."
            yield RULE.warning(load.entry, problem, remedy)
    untried = (load for load in trial.loads if load.lacking)
    for lacking, loads in grouped(untried, lambda load: load.lacking).items():
        files = listing(load.entry.label for load in loads)
        problem = f"was tested without {files}, for lack of {lacking}"
        yield RULE.unverified(None, problem, subject=lacking)


def _excuse(context: Context, tested: Tested, load: Load) -> str:
    """Why a user would not load it as the test did."""
    group = next(group for group in tested.graph.groups if group.entry is load.entry)
    has_extras = any("extra" in text.partition(";")[2] for text in context.contents.requirements)
    for link in group.links:
        if link.route is Route.UNVERIFIED and has_extras and link.name in load.complaint:
            return "may be for an extra, which --test-requires can install"
    for link in (link for each in group.chain for link in each.links):
        if link.route.fails and link.name in load.complaint and is_loaded_first(context, link):
            return f"is loaded only after {link.name}"
    is_an_allocator = load.entry.image.role is Role.LIBRARY and "malloc" in load.entry.image.exports
    if is_an_allocator and not group.opener and "TLS" in load.complaint:
        return "replaces malloc, and is meant to be loaded before its program starts"
    files = {binary.label for binary in group.scope}
    known = [found for found in tested.findings if found.file in files]
    is_foreseen = any(link.route.fails and not link.opened for link in group.links)
    if group.opener and is_foreseen and all(f.severity is not Severity.ERROR for f in known):
        return "is opened only on demand, and is known to lack a library"
    return "takes symbols from whatever loads it" if _needs_a_host(context, load, known) else ""


def _needs_a_host(context: Context, load: Load, known: list[Finding]) -> bool:
    is_plugin = load.entry.image.role is Role.LIBRARY
    if not is_plugin or not re.search("undefined symbol|symbol not found", load.complaint):
        return False
    if any(family.symbols_from_host for family in context.families_of(load.entry)):
        return True
    rule = undefined_symbol.RULE.name
    return any(found.rule == rule for found in known)


@RULE.check_each(topics.TEST)
def command(context: Context, tested: Tested) -> Iterator[Proposal]:
    trial = tested.trial
    if trial.command and trial.command.complaint:
        missed, remedy = _advice(context, trial.command.misses, tested)
        problem = f"fails its test command {trial.place}, which {trial.command.complaint}{missed}"
        yield RULE.error(None, problem, remedy)


def _advice(context: Context, misses: Misses, tested: Tested) -> tuple[str, str]:
    from wheelfix.rules.shared.misses import cures

    found = dict(list(cures(context, misses, tested).items())[:_MOST_NAMED])
    if not found:
        return "", (
            "It was not seen to miss anything that this machine has. See any other findings (-v), "
            "and whether it works on the machine that built it."
        )
    missed = f". It looked in vain for {listing(found, _MOST_NAMED)}, which this machine has"
    if context.traits.shares_prefix:
        return missed, "Add the package that has that to the run requirements."
    options = [cure for cure in dict.fromkeys(found.values()) if cure.startswith("--")]
    sentences = [cure for cure in dict.fromkeys(found.values()) if cure not in options]
    if options:
        sentences.insert(0, f"Pass {' '.join(options)} to repair, as far as it is needed.")
    return missed, " ".join(sentences)


@RULE.check_each(topics.TEST)
def what_was_done(context: Context, tested: Tested) -> Iterator[Proposal]:
    trial = tested.trial
    loaded = sum(not load.complaint and not load.lacking for load in trial.loads)
    passed = ", and the command passed" if trial.command and not trial.command.complaint else ""
    count = f"{loaded} of {len(trial.loads)} entry points loaded"
    yield RULE.note(None, f"was tested {trial.place}: {count}{passed}")
    for caveat in trial.caveats:
        yield RULE.unverified(None, caveat)
