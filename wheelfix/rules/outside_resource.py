"""Plugins and data that a copied library takes from the build machine, and their import hook."""

from collections.abc import Iterator

from wheelfix.model.fixes import Fix, Proposal, RenewHook, ShipFiles
from wheelfix.model.graph import Graph
from wheelfix.model.package import Contents
from wheelfix.model.resources import Resource, Shipment
from wheelfix.model.sources import Setting
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import glob_option, option
from wheelfix.rules.shared.hook_sites import Sites
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.shipping_fixes import shipping_fixes, shipping_sites

RULE = Rule(
    name="outside-resource",
    summary="Plugins or data that a copied library takes from a path of the build machine",
    scope="An error where the library is useless without them, and otherwise a warning.",
    symptom="The import works, and a later call fails: Cannot find proj.db; no worthy mechs.",
    cause="The path was compiled into the library, and the user's machine has nothing there.",
    fix=(
        "repair ships the data that a known library needs, and --ship adds the rest. An import "
        "hook points the wheel's copy of the library at them, and no other. --exclude PATH "
        "accepts that they stay behind."
    ),
    rank=45,
)


@RULE.check(topics.RESOURCES)
def left_behind(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the plugins or data that a copied library needs, and that the repair leaves out."""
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
            accepting = f"If it is not needed, {glob_option('--exclude', left.place)} says so."
            remedy = f"{_how_to_ship(context, left)} {accepting}"
            yield RULE.warning(left.library, problem, remedy, subject=left.place)


def _how_to_ship(context: Context, left: Resource) -> str:
    if left.advice:
        return left.advice
    if context.contents.site_packages and left.variables:
        return f"To ship that, pass {option('--ship', left.place)} as well."
    return (
        "No variable is known to override that path. If there is one, --ship VARIABLE=PATH ships "
        "it in a wheel. If not, leave the library outside, or set the path from the package."
    )


@RULE.check(topics.RESOURCES)
def shipments(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the plugins or data that a repair is to add to the wheel, with the fixes for that.

    An import hook sets an environment variable, such as PROJ_DATA, to their location, normally
    under a name private to the wheel. Also warn of binaries that may load without that hook having
    run, and of files that may read the variable but cannot be edited to use its private name.
    """
    done = set(context.contents.settings())
    for shipment in graph.resources.shipments:
        setting = shipment.setting
        if not setting.private:
            # The variable cannot be made private, so no hook sets it. The files are still shipped,
            # since the package may pass their path to the library itself.
            if shipment.has_changes:
                yield _shipping(shipment, [ShipFiles(shipment, sites=())])
            continue
        if not shipment.has_changes and (setting in done or not _holds(context, setting.path)):
            continue
        sites = shipping_sites(context, graph, shipment)
        yield _shipping(shipment, shipping_fixes(context, graph, shipment, sites))
        yield from _poorly_hooked(setting, sites)
        variable = setting.variables[0]
        for name in shipment.readers.doubtful:
            problem = f"may use {variable} in a way that cannot be led to the shipped files"
            remedy = f"If it does, {_public_advice(variable)}"
            yield RULE.warning(name, problem, remedy, subject=variable)


def _shipping(shipment: Shipment, fixes: list[Fix]) -> Proposal:
    """Return the error that plugins or data are not in the wheel, with `fixes` attached.

    A shipment with no `places` only renews an existing import hook. Its finding is instead the
    warning that the hook sets the library's environment variable for the whole process.
    """
    variable = shipment.setting.variables[0]
    if not shipment.places:
        remedy = "`wheelfix repair` gives it a private name."
        return _for_the_whole_process(variable, remedy, *fixes)
    library, places = next(iter(shipment.libraries), None), listing(shipment.places)
    problem = f"is useless without {places}, which is not in the wheel"
    if shipment.requested:
        problem = f"is to get {places} from the wheel, which does not hold it as it is now"
    remedy = "`wheelfix repair` ships it, and points the library at it on import."
    subject, requested = shipment.places[0], shipment.requested
    return RULE.error(library, problem, remedy, *fixes, subject=subject, requested=requested)


def _for_the_whole_process(variable: str, remedy: str, *fixes: Fix) -> Proposal:
    """Warn that an import hook sets an environment variable, such as PROJ_DATA, unrenamed.

    Other copies of the library, in the process and its children, then get this wheel's files.
    """
    problem = (
        f"has an import hook that sets {variable} for the whole process and its children, so "
        "other copies of the library get this wheel's files"
    )
    return RULE.warning(None, problem, remedy, *fixes, subject=variable)


def _public_advice(variable: str) -> str:
    """Return the sentence that offers --public-variable, with its risk."""
    return (
        f"{option('--public-variable', variable)} sets it for the whole process and its children, "
        "which may break other copies of the library."
    )


def _poorly_hooked(setting: Setting, sites: Sites) -> Iterator[Proposal]:
    """Warn of the binaries that may load before an import hook sets their environment variable.

    These are the modules whose hook is run only by a .pth file, and the programs that start without
    Python and have no launcher to run the hook.
    """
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


@RULE.check(topics.RESOURCES)
def variable_cannot_be_renamed(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report plugins or data for which the library's environment variable cannot be renamed.

    The import hook sets the variable under a name private to this wheel. For that, a repair needs a
    string with the variable's name that it can overwrite in the library.
    """
    for variable, places, library, requested in graph.resources.unshippable:
        problem = f"cannot be led to {listing(places)}, since "
        if library:
            problem += f"it has no string that is surely {variable} and free to be renamed"
            remedy = (
                f"Have the package set the path by a call. Otherwise, {_public_advice(variable)}"
            )
        else:
            problem += f"nothing in the wheel has the name {variable} among its strings"
            remedy = f"Check its spelling. If it is right, {_public_advice(variable)}"
        severity = error_if(requested and library is not None)
        yield RULE.found(severity, library, problem, remedy, subject=variable)


@RULE.check(topics.RESOURCES)
def without_a_variable(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --ship path for which no environment variable is known."""
    for path in graph.resources.unclaimed:
        if not is_for_another_package(context, graph, path):
            problem = f"is to ship {path}, and no variable is known to lead a library there"
            remedy = f"Name the one that the library reads: {option('--ship', f'VARIABLE={path}')}."
            yield RULE.error(None, problem, remedy, subject=path)


def is_for_another_package(context: Context, graph: Graph, path: str) -> bool:
    """Is this --ship path the data of a library in libraries.toml that this package does not use?

    One command line may serve several packages, so such a path is no error.
    """
    known = context.policy.libraries.families_with_places()
    is_known = any(family.variables and family.place_of(path) for family in known)
    is_read_here = any(is_under(path, left.place) for left in graph.resources.left if left.place)
    return path in graph.resources.unclaimed and is_known and not is_read_here


@RULE.check(topics.RESOURCES)
def hooks(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report an existing import hook that leads to a missing file, or is in an earlier format."""
    contents = context.contents
    for site, hook in contents.hooks().items():
        for path in (*(setting.path for setting in hook.settings), *hook.libraries):
            if not _holds(context, path) and not context.installation.is_promised(path):
                problem = f"has an import hook for {context.display(path)}, which is not there"
                remedy = "Repair the original wheel again."
                yield RULE.error(contents.members[site].name, problem, remedy)
        if hook.is_outdated:
            problem = "has an import hook of an earlier format"
            remedy = "`wheelfix repair` brings it up to date."
            yield RULE.note(contents.members[site].name, problem, remedy, RenewHook((site,)))


@RULE.check(topics.RESOURCES)
def public_variables(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report an import hook's environment variable if it is not private to this wheel.

    Either the hook sets it under its usual name, or another wheel's hook sets the same name.
    Another copy of the library may then get this wheel's plugins or data.
    """
    planned = [each.setting for each in graph.resources.shipments if each.setting.private]
    settings = {each.variables: each for each in (*context.contents.settings(), *planned)}
    for setting in settings.values():
        variable = setting.variables[0]
        if not setting.private:
            remedy = "It cannot be renamed. Have the package set the path by a call. To keep it, "
            remedy += f"pass {option('--public-variable', variable)}."
            yield _for_the_whole_process(variable, remedy)
        elif others := [each.project for each in context.companions if _sets_too(each, setting)]:
            problem = (
                f"sets {setting.private[0]}, and so does {listing(others)}. In one process, both "
                "libraries get the files of the later import"
            )
            remedy = "Build both against one library, or have each package set the path by a call."
            yield RULE.warning(None, problem, remedy, subject=variable)
        elif not setting.renames:
            problem = f"sets {variable} for the whole process, as --public-variable asked"
            yield RULE.note(None, problem, subject=variable)


def _holds(context: Context, path: str) -> bool:
    """Is there a file or folder at this path in the package?"""
    return is_under(path, context.contents.root) and context.tree.resolve(path) is not None


def _sets_too(other: Contents, setting: Setting) -> bool:
    """Does the other wheel's import hook set an environment variable in `setting.private`?"""
    theirs = {name for each in other.settings() for name in each.private or each.variables}
    return not theirs.isdisjoint(setting.private)


@RULE.check(topics.SITE)
def data_of_a_swapped_library(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn where the library that --use-system swaps in would read the bundled one's data.

    That happens if the import hook sets the library's environment variable under its usual name, or
    if the wheel's Python code reads the renamed variable and so may pass its value to the library.
    """
    settings = {setting.variables: setting for setting in context.contents.settings()}
    for library in graph.dropped:
        for known in context.families_of(library):
            setting = settings.get(known.variables)
            if setting and (not setting.renames or _is_read_by_python(context.contents, setting)):
                variable = known.variables[0]
                problem = f"gives way to the site's, which the hook leads to the wheel's {variable}"
                remedy = f"Set {variable} to the site's files in its module."
                yield RULE.warning(library, problem, remedy, subject=variable)


def _is_read_by_python(contents: Contents, setting: Setting) -> bool:
    """Does the wheel's Python source read an environment variable in `setting.private`?"""
    from wheelfix.archives.wheel.python_variables import Usage, usage_of

    read = contents.read_member
    sources = (read(m) for path, m in contents.members.items() if read and path.endswith(".py"))
    return any(usage_of(n, source) is Usage.PLAIN for source in sources for n in setting.private)
