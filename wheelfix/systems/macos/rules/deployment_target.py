"""Does a package run on the oldest macOS that its tag, or its __osx, promises?"""

from collections.abc import Iterator

from wheelfix.model.fixes import Fix, Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import dotted, lower_bound
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.systems.macos.fit import Fit
from wheelfix.systems.macos.tags import MacTag, parse_mac_tag, tag_version

RULE = Rule(
    name="deployment-target",
    summary="A binary built for a newer macOS than the tag or __osx says",
    scope=(
        "Also a strong import that libSystem or libc++ gained later. A warning where only the "
        "minor version is newer, which no tag can say."
    ),
    symptom="Symbol not found, on older versions of macOS.",
    cause="A library, often one from Homebrew, was built for the build machine's macOS.",
    fix="Build it with MACOSX_DEPLOYMENT_TARGET. Without a required target, repair raises the tag.",
    rank=180,
)

# The macOS that conda-forge assumes for a package that does not require __osx.
_OLDEST_CONDA_MACOS = (11, 0)
_RAISES = "`wheelfix repair` raises the tag."
# Other headers, such as those of Homebrew's LLVM, do not know what each macOS has.
_AVOID_THE_SYMBOLS = "build it with the SDK's own headers, and import what is new only weakly"


@RULE.check(topics.FILES)
def newer_than_the_tag(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs a newer macOS than the tag promises or the user requires."""
    fit = Fit(context, graph)
    if not fit.has_tags:
        return
    newest = dotted(max(fit.minimums.values(), default=()))
    for binary, minimum in fit.minimums.items():
        arch = binary.image.arch
        fixes: tuple[Fix, ...] = ()
        promises = [tag.oldest_system(arch) for tag in fit.claimed if arch in tag.archs]
        if fit.required and minimum > fit.required.oldest_system(arch):
            target = dotted(fit.required.oldest_system(arch))
            conflict = f"{target} is required"
            remedy = f"Build it with MACOSX_DEPLOYMENT_TARGET={target}, or require {newest}."
        elif promises and tag_version(minimum) > min(promises):
            conflict, fixes = f"the tag promises {dotted(min(promises))}", fit.retag
            remedy = f"{_RAISES} To keep it, set MACOSX_DEPLOYMENT_TARGET."
        else:
            continue
        if binary in fit.new_symbols:
            remedy = f"{_RAISES if fixes else f'Require {newest}.'} Or {_AVOID_THE_SYMBOLS}."
        problem = f"needs macOS {dotted(minimum)} on {arch}{fit.because(binary)}, and {conflict}"
        cause = f"needs a newer macOS, up to {newest}, and {conflict}"
        yield RULE.error(binary, problem, remedy, *fixes, subject=arch, cause=cause)


@RULE.check(topics.TAGS)
def within_the_tags_major_version(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a binary that needs, say, macOS 12.3, in a wheel whose tag can only say 12.0.

    Only the binary with the newest minimum is reported.
    """
    fit = Fit(context, graph)
    if not fit.has_tags or not fit.minimums:
        return
    binary = max(fit.minimums, key=fit.minimums.__getitem__)
    minimum, arch = fit.minimums[binary], binary.image.arch
    tags = (tag for tag in map(parse_mac_tag, fit.wanted) if tag and arch in tag.archs)
    oldest = min((tag.oldest_system(arch) for tag in tags), default=minimum)
    if minimum <= oldest:
        return
    needs = f"needs macOS {dotted(minimum)}{fit.because(binary)}"
    problem = f"{needs}, and no tag can keep the wheel from {dotted(oldest)}"
    remedy = (
        f"Build it with MACOSX_DEPLOYMENT_TARGET={dotted(oldest)}, or set that to "
        f"{dotted(minimum)} here to accept it."
    )
    if binary in fit.new_symbols:
        remedy = f"Require {dotted(minimum)} to accept it. Or {_AVOID_THE_SYMBOLS}."
    if fit.required:
        yield RULE.note(binary, problem, subject=arch)
    else:
        yield RULE.warning(binary, problem, remedy, subject=arch)


@RULE.check(topics.TAGS)
def newer_than_the_virtual_package(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary that needs a newer macOS than the conda package's __osx allows."""
    if not context.traits.requires_its_system:
        return
    declared = lower_bound(context.contents.requirements, "__osx")
    major, minor, *_ = *(declared or _OLDEST_CONDA_MACOS), 0
    says = f"allows {dotted(declared)}" if declared else "has no __osx"
    fit = Fit(context, graph)
    newest = dotted(max(fit.minimums.values(), default=()))
    for binary, minimum in fit.minimums.items():
        arch = binary.image.arch
        if minimum > MacTag((major, minor), ()).oldest_system(arch):
            problem = f"needs macOS {dotted(minimum)}{fit.because(binary)}, but depends {says}"
            cause = f"needs a newer macOS, up to {newest}, but depends {says}"
            remedy = f"Add `__osx >={newest}` to the run requirements."
            severity = error_if(bool(declared))
            yield RULE.found(severity, binary, problem, remedy, subject=arch, cause=cause)
