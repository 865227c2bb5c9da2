"""Options that had no effect."""

import os
from collections.abc import Iterator, Set

from wheelfix.host.os_calls import split_directories
from wheelfix.model.cpu_levels import levels_for
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link
from wheelfix.model.report import Route
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.site.substitutes import bundled_in, is_chosen
from wheelfix.rules import outside_resource
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.ctypes_added_paths import added_calls
from wheelfix.rules.shared.inapplicable_options import inapplicable_options, is_set
from wheelfix.rules.shared.rule import Rule
from wheelfix.settings.options import SPECS
from wheelfix.settings.requirements import unused_edits
from wheelfix.settings.values import split_shipment

RULE = Rule(
    name="unused-option",
    summary="An option that had no effect",
    scope=(
        "A warning for --exclude, --add-rpath, --add-needed, --use-system, --include and --ship, "
        "and for one on the command line that is for another system or kind of package. A note "
        "for the rest."
    ),
    symptom="A library is copied, or is left out, although an option says otherwise.",
    cause="The option is misspelt, or is meant for another package.",
    fix=(
        "Correct it, or leave it out. Where one set of options serves several packages, "
        "--ignore unused-option silences this and switches nothing else off."
    ),
    rank=220,
)

# These options only allow something or choose a means, so ignoring one surprises no user.
_HARMLESS = (
    *("only_plat", "update_tags", "disable_isa_ext_check", "allow_pure_python_wheel"),
    *("sanitize_rpaths", "licences", "only_from", "zip_compression_level"),
    *("patchelf", "patcher", "tool_timeout", "check_archs", "with_mangle"),
    *("analyze_existing", "analyze_existing_exes", "override_frozen", "break_system_packages"),
)


def without_effect(context: Context, name: str, reason: str) -> Iterator[Proposal]:
    """Report that the option `name` has no effect, because of `reason`. Yield nothing if unset.

    `reason` reads on from "The package", such as "is repaired in place". The finding is a warning
    if the option was passed explicitly, and a note if it came from a settings file. An option in
    `_HARMLESS` gets only a note, and only if it was passed explicitly.
    """
    if not is_set(context, name):
        return
    spec, value = SPECS[name], getattr(context.options, name)
    flag = spec.negations[0] if value is False else spec.flags[0]
    given = option(flag, value) if isinstance(value, str) else flag
    problem = f"{reason}, so {given} has no effect"
    is_explicit, matters = name in context.policy.explicit_options, name not in _HARMLESS
    if is_explicit and matters:
        yield RULE.warning(None, problem, "Leave it out for this one.", subject=flag)
    elif is_explicit or matters:
        yield RULE.note(None, problem, subject=flag)


@RULE.check(topics.PACKAGE)
def not_for_this_package(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each option that is for another system or another kind of package."""
    for name, reason in inapplicable_options(context).items():
        yield from without_effect(context, name, reason)


@RULE.check(topics.DECLARATIONS)
def exclude(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --exclude that matches nothing that the package needs."""
    if not context.options.exclude:
        return
    excluded = [*context.excluded_names(graph), *_excluded_locations(context, graph)]
    excluded += graph.resources.excluded
    for glob in context.options.exclude:
        if not any(context.naming.excludes(glob.rstrip("/"), name) for name in excluded):
            problem = f"needs no library that matches {option('--exclude', glob)}"
            yield RULE.warning(None, problem, "Check its spelling.", subject=glob)


def _excluded_locations(context: Context, graph: Graph) -> Iterator[str]:
    """Yield the paths at which this machine has the excluded libraries."""
    for link in graph.links:
        if link.route is Route.EXCLUDED:
            for found in Lookup(context, link.name, link.requester).on_machine():
                yield from (found.path, found.binary.path)


@RULE.check(topics.DECLARATIONS)
def add_rpath(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --add-rpath directory from which no library is needed.

    One that is already a binary's search path gets no warning.
    """
    in_use = {entry for link in graph.links for entry in link.via}
    in_use.update(call.entry for call in added_calls(context))
    for binary in graph.shipped:
        in_use.update(entry.rstrip("/") for entry in binary.image.linkage.search_paths)
    for entry in context.added_paths:
        if entry not in in_use:
            problem = f"needs no library from {entry}, so --add-rpath has no effect"
            remedy = (
                "If that directory exists only on the target, name its libraries with --exclude."
            )
            yield RULE.warning(None, problem, remedy, subject=entry)


@RULE.check(topics.DECLARATIONS)
def add_needed(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --add-needed library that no binary uses, or that was not found."""
    for name in context.options.add_needed:
        if not any(_is_link_to(link, name) for link in graph.links):
            problem = f"does not use {name}, or it was not found, so --add-needed has no effect"
            remedy = "Name its directory with --lib-path."
            yield RULE.warning(None, problem, remedy, subject=name)


def _is_link_to(link: Link, name: str) -> bool:
    return link.name == name or (link.library is not None and link.library.file_name == name)


@RULE.check(topics.SITE)
def use_system(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --use-system that matches no bundled library."""
    if not context.sees_this_machine:
        return
    for glob in context.options.use_system:
        if not any(is_chosen(context, library, [glob]) for library in bundled_in(graph)):
            problem = f"bundles no library that matches {option('--use-system', glob)}"
            yield RULE.warning(None, problem, "--dry-run lists them.", subject=glob)


@RULE.check(topics.PACKAGE)
def include(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn that --include has no effect on a pure package, such as a py3-none-any wheel."""
    is_for_any_platform = not context.target and not context.is_for_unknown_system
    if is_for_any_platform and context.options.include:
        problem = "is for any platform and opens no such library, so --include has no effect"
        yield RULE.warning(None, problem, "Tag it for its platform first.")


@RULE.check(topics.PACKAGE)
def ship(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --ship path that no library of the package reads."""
    can_ship = context.copies_libraries and context.contents.site_packages
    for text in context.options.ship:
        _, path = split_shipment(text)
        if not can_ship:
            why = "Only a wheel that libraries are copied into can hold it."
        elif not context.target or outside_resource.is_for_another_package(context, graph, path):
            why = "Leave it out for this one."
        else:
            continue
        problem = f"has no library that reads {path}, so --ship has no effect"
        yield RULE.warning(None, problem, why, subject=path)


@RULE.check(topics.PACKAGE)
def gpu_archs(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report --gpu-archs for a package in which no GPU code was found."""
    if context.options.gpu_archs and not any(binary.image.gpu_code for binary in graph.shipped):
        yield from without_effect(context, "gpu_archs", "has no binary with CUDA or HIP kernels")


# The checks below give notes for an option that matches nothing, so that --strict still passes a
# command line that serves many packages.


@RULE.check(topics.PACKAGE)
def public_variable(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each --public-variable that no import hook sets, or that is already renamed."""
    if not context.options.public_variable:
        return
    planned = (shipment.setting for shipment in graph.resources.shipments)
    settings = (*context.contents.settings(), *planned)
    for name in context.options.public_variable:
        if any(name in setting.renames for setting in settings):
            problem = f"has a private name for {name} already, so --public-variable has no effect"
            yield RULE.warning(None, problem, "Repair the original wheel with it.", subject=name)
        elif not any(name in setting.variables for setting in settings):
            problem = f"gets no files for {name}, so --public-variable has no effect"
            yield RULE.note(None, problem, subject=name)


@RULE.check(topics.DECLARATIONS)
def directories(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each value of --only-from or --lib-path that is no directory."""
    options = context.options
    given = [("--only-from", path) for path in options.only_from]
    for text in options.lib_path:
        paths = [text] if os.path.isdir(text) else filter(None, split_directories(text))
        given += [("--lib-path", path) for path in paths]
    for flag, path in given:
        if not os.path.isdir(path):
            problem = f"was given {option(flag, path)}, which is no directory"
            yield RULE.note(None, problem, "Check the path.", subject=path)


@RULE.check(topics.DECLARATIONS)
def cpu_baseline(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note a --cpu-baseline that is for another family of CPUs than the package's."""
    level = context.options.cpu_baseline
    if level and level not in levels_for(binary.image.arch for binary in graph.shipped):
        problem = f"has no code for the CPUs of {level}, so --cpu-baseline has no effect"
        yield RULE.note(None, problem, subject=level)


@RULE.check(topics.DECLARATIONS)
def with_wheels(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each --with wheel from which no library is needed.

    There is no note with --test, or for a wheel that has an import hook.
    """
    in_use = {link.library.owner for link in graph.links if link.library}
    # Report only wheel files that --with names, and not the packages of an environment or of
    # --together.
    files = [os.path.basename(path) for path in context.options.with_wheels]
    named = {normalise_project(file.partition("-")[0]) for file in files if file.endswith(".whl")}
    for wheel in context.companions:
        if normalise_project(wheel.project) not in named:
            continue
        if wheel.project not in in_use and not wheel.hooks() and not context.options.tests:
            problem = f"needs no library of {wheel.project}, so --with has no effect"
            yield RULE.note(None, problem, subject=wheel.project)


@RULE.check(topics.PACKAGE)
def requirement_edits(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each --drop-, --update- or --rename-requirement that matches no requirement."""
    for flag, text in unused_edits(context.contents.requirements, context.options):
        problem = f"requires nothing that matches {option(flag, text)}"
        yield RULE.note(None, problem, "Check its spelling.", subject=text)


@RULE.check(topics.PACKAGE)
def local_version(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note --local-version for a package that is no wheel."""
    if (label := context.options.local_version) and not context.traits.has_editable_metadata:
        problem = "is not a wheel, so --local-version has no effect"
        yield RULE.note(None, problem, subject=label)


@RULE.check_each(topics.END)
def ignore(context: Context, in_use: Set[str]) -> Iterator[Proposal]:
    """Note each --ignore that matched no finding, other than one for unused-option itself.

    `in_use` holds the --ignore values that did match.
    """
    for spec in context.options.ignore:
        if spec not in in_use and spec.partition(":")[0] != RULE.name:
            problem = f"has no finding that matches {option('--ignore', spec)}"
            yield RULE.note(None, problem, subject=spec)
