"""Plugins and data that a copied library takes from the build machine, and the hook for them."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.advice import glob_option, option
from wheelfix.judging.hook_sites import Sites, sites_for
from wheelfix.judging.rule import Rule, grouped
from wheelfix.model.fixes import Fix, Preload, Proposal, ShipFiles
from wheelfix.model.graph import Graph, Location
from wheelfix.model.package import Contents
from wheelfix.model.resources import Resource, Shipment
from wheelfix.model.sources import Setting
from wheelfix.names import listing
from wheelfix.resolving.context import Context
from wheelfix.resolving.tree import is_under

RULE = Rule(
    name="outside-resource",
    summary="Plugins or data that a copied library takes from a path of the build machine",
    scope="An error where the library is useless without them, and otherwise a warning.",
    symptom="The import works, and a later call fails: Cannot find proj.db; no worthy mechs.",
    cause="The path was compiled into the library, and the user's machine has nothing there.",
    fix=(
        "repair ships the data that a known library needs, and --ship adds the rest. An import "
        "hook points the library at them. --exclude PATH accepts that they stay behind."
    ),
    rank=45,
)


@RULE.check(topics.RESOURCES)
def left_behind(context: Context, graph: Graph) -> Iterator[Proposal]:
    for left in graph.resources.left:
        if left.own:
            problem = f"needs data, and the wheel has its own: {left.own}"
            remedy = "The package must point the library at that."
            yield RULE.note(left.library, problem, remedy, subject=left.own)
        elif not left.place:
            problem = "is useless without its data, which was not found on this machine"
            remedy = left.advice or f"Pass --ship {left.variables[0]}=PATH."
            yield RULE.warning(left.library, problem, remedy)
        else:
            problem = f"reads {left.place}, which the user's machine may not have"
            remedy = f"{_cure(context, left)} {_acceptance(left.place)}"
            yield RULE.warning(left.library, problem, remedy, subject=left.place)


def _cure(context: Context, left: Resource) -> str:
    if left.advice:
        return left.advice
    if context.contents.site_packages:
        if left.variables:
            return f"To ship that, pass {option('--ship', left.place)} as well."
        options = [option("--ship", f"{guess}={left.place}") for guess in left.guesses]
        if options:
            return f"If the variable overrides that path, pass {' or '.join(options)} to ship it."
    return (
        "No variable is known to override that path. If there is one, --ship VARIABLE=PATH ships "
        "it in a wheel. If not, leave the library outside, or set the path from the package."
    )


def _acceptance(place: str) -> str:
    return f"If it is not needed, {glob_option('--exclude', place)} says so."


@RULE.check(topics.RESOURCES)
def shipments(context: Context, graph: Graph) -> Iterator[Proposal]:
    done = set(_settings(context.contents))
    for shipment in graph.resources.shipments:
        is_complete = not shipment.data and not shipment.plugins
        if is_complete and (shipment.setting in done or not _holds(context, shipment.setting.path)):
            continue
        sites = sites_for(context, graph, shipment.libraries)
        fixes = [ShipFiles(shipment, sites.paths), *_preloads(context, graph, shipment, sites)]
        library, places = next(iter(shipment.libraries), None), listing(shipment.places)
        problem = f"is useless without {places}, which is not in the wheel"
        if shipment.requested:
            problem = f"is to get {places} from the wheel, which does not hold it"
        remedy = f"`wheelfix repair` ships it, and sets {shipment.setting.variables[0]} on import."
        subject, requested = shipment.places[0], shipment.requested
        yield RULE.error(library, problem, remedy, *fixes, subject=subject, requested=requested)
        yield from _gaps(shipment.setting, sites)
        yield from _unread_variable(graph, shipment)
        if shipment.setting not in done:
            yield from _one_for_the_process(context, shipment.setting, is_new=True)


def _preloads(context: Context, graph: Graph, shipment: Shipment, sites: Sites) -> Iterator[Fix]:
    """The shipped files go on asking for a copy by its old name."""
    if not context.system.makes_stand_ins:
        return
    copies = {k.name: k.library for k in graph.shipped_links if k.leads_to(Location.COPY)}
    for name in shipment.opens:
        if library := copies.get(name):
            yield Preload(name, library, sites.paths)


def _gaps(setting: Setting, sites: Sites) -> Iterator[Proposal]:
    variable = setting.variables[0]
    for module in sites.at_start_up:
        problem = (
            f"has no __init__.py above it, so a .pth file sets {variable}. That runs whenever "
            "Python starts, and not at all under PYTHONPATH or pip's --target"
        )
        yield RULE.warning(module, problem, "Move it into a package.", subject=variable)
    for program in sites.unserved:
        problem = f"is a program, and no import hook sets {variable} for it"
        remedy = "Start it from an entry point that imports the package."
        yield RULE.warning(program, problem, remedy, subject=variable)


def _unread_variable(graph: Graph, shipment: Shipment) -> Iterator[Proposal]:
    from wheelfix.resolving.strings import holds

    variable = shipment.setting.variables[0]
    copies = [binary for binary in graph.shipped if binary.location is Location.COPY]
    if copies and not shipment.libraries and not any(holds(copy, variable) for copy in copies):
        problem = f"sets {variable}, and no copied library has that name among its strings"
        yield RULE.unverified(None, problem, "Check its spelling.", subject=variable)


@RULE.check(topics.RESOURCES)
def without_a_variable(context: Context, graph: Graph) -> Iterator[Proposal]:
    for path in graph.resources.unclaimed:
        if not is_for_another_package(context, graph, path):
            problem = f"is to ship {path}, and no variable is known to lead a library there"
            remedy = f"Name the one that the library reads: {option('--ship', f'VARIABLE={path}')}."
            yield RULE.error(None, problem, remedy, subject=path)


def is_for_another_package(context: Context, graph: Graph, path: str) -> bool:
    """Does --ship name the files of a known library that this package does not have?"""
    known = context.policy.libraries.describing_places()
    is_known = any(family.variables and family.place_of(path) for family in known)
    is_read_here = any(is_under(path, left.place) for left in graph.resources.left if left.place)
    return path in graph.resources.unclaimed and is_known and not is_read_here


@RULE.check(topics.RESOURCES)
def hooks(context: Context, graph: Graph) -> Iterator[Proposal]:
    """What a hook leads to must be there."""
    contents = context.contents
    for site, hook in contents.hooks().items():
        for path in (*(setting.path for setting in hook.settings), *hook.loads):
            if not _holds(context, path) and not context.installation.is_promised(path):
                problem = f"has an import hook for {context.display(path)}, which is not there"
                remedy = "Repair the original wheel again."
                yield RULE.error(contents.members[site].name, problem, remedy)
    for setting in _settings(contents):
        yield from _one_for_the_process(context, setting, is_new=False)


def _holds(context: Context, path: str) -> bool:
    return is_under(path, context.contents.root) and context.tree.resolve(path) is not None


def _settings(contents: Contents) -> list[Setting]:
    return sorted({setting for hook in contents.hooks().values() for setting in hook.settings})


def _one_for_the_process(context: Context, setting: Setting, is_new: bool) -> Iterator[Proposal]:
    variable = setting.variables[0]
    rivals = [other.project for other in context.companions if _sets_too(other, setting)]
    if rivals:
        problem = (
            f"sets {variable}, and so does {listing(rivals)}. They will not work together in one "
            "process unless their files are alike: both libraries get those of the later import"
        )
        remedy = "Build both against one library, or have each package set the path by a call."
        yield RULE.warning(None, problem, remedy, subject=variable)
    else:
        problem = (
            f"{'will set' if is_new else 'sets'} {variable} for the whole process. It will not "
            "work beside another wheel that ships different files for that variable: both "
            "libraries get those of the later import"
        )
        yield RULE.note(None, problem, subject=variable)


def _sets_too(other: Contents, setting: Setting) -> bool:
    return any(set(theirs.variables) & set(setting.variables) for theirs in _settings(other))


@RULE.check(topics.SITE)
def data_of_a_swapped_library(context: Context, graph: Graph) -> Iterator[Proposal]:
    settings = grouped(_settings(context.contents), lambda setting: setting.variables)
    for library in graph.dropped:
        for known in context.families_of(library):
            if known.variables in settings:
                variable = known.variables[0]
                problem = f"gives way to the site's, which the hook leads to the wheel's {variable}"
                remedy = f"Set {variable} to the site's files in its module."
                yield RULE.warning(library, problem, remedy, subject=variable)
