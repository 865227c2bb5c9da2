"""Extension modules that a Python which the package admits would not find, or could not start."""

import re
from collections.abc import Iterator
from functools import partial

from wheelfix.grouping import grouped
from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.model.pythons import FIRST_FREE_THREADED, Python
from wheelfix.model.report import Route, Severity
from wheelfix.model.sources import FailureEffect
from wheelfix.names import are_siblings, is_in_tests, listing, requirement_name
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.admitted_pythons import (
    installable,
    is_meant,
    narrowed_to,
    spelt_out,
    tagged_pythons,
)
from wheelfix.rules.shared.module_files import (
    ModuleFile,
    import_path,
    is_a_stub,
    module_files,
    taken_by,
)
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="python-module",
    summary="A module that a Python which the tag admits would not find or could not start",
    scope=(
        "That covers its suffix, its init function and the NumPy that it was built for. A warning "
        "if a .py file takes its place."
    ),
    symptom=(
        "ModuleNotFoundError; dynamic module does not define module export function; "
        "numpy.core.multiarray failed to import."
    ),
    cause="A stale build folder, a wrong tag, a renamed file, or a build against NumPy 1.",
    fix=(
        "Build it for the Python in the tag, and with NumPy 2. repair narrows a tag that admits "
        "more Pythons than the modules serve."
    ),
    rank=64,
)


@RULE.check(topics.CONTENTS)
def names_of_modules(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each module for which a Python finds no file, or a file with no init function."""
    pythons = tagged_pythons(context.contents)
    pythons = [python for python in pythons if context.system.module_suffixes(python)]
    modules = module_files(context, graph) if pythons else []
    has_fallbacks = any(_has_fallback(context, files[0]) for files in modules)
    choices = [grouped(pythons, partial(taken_by, context, files=files)) for files in modules]
    # Beside a module that serves every Python, one that nothing imports may be a leftover.
    may_be_unused = has_fallbacks or any(None not in taken for taken in choices)
    for files, taken in zip(modules, choices, strict=True):
        if unserved := taken.pop(None, None):
            served = [python for python in pythons if python not in unserved]
            yield from _not_found(context, files, unserved, served, may_be_unused)
        for file, takers in taken.items():
            assert file
            yield from _not_started(context, graph, file, takers)


@RULE.check(topics.CONTENTS)
def unknown_pythons(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note that the modules of a wheel for an unknown Python are not judged."""
    contents = context.contents
    has_modules = any(binary.is_module and binary.in_package for binary in graph.shipped)
    if has_modules and context.traits.has_tags and not tagged_pythons(contents):
        tags = listing(contents.interpreters)
        yield RULE.unverified(None, f"is for {tags}, so its modules' names are unverified")


@RULE.check(topics.CONTENTS)
def open_to_free_threading(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a tag such as cp314-none, which also admits a Python that its modules do not suit."""
    has_modules = any(binary.is_module and binary.in_package for binary in graph.shipped)
    for interpreter in context.contents.interpreters if has_modules else ():
        tag = re.fullmatch(r"cp3(\d+)-none", interpreter)
        if tag and int(tag[1]) >= FIRST_FREE_THREADED and not context.sees_this_machine:
            problem = f"is tagged {interpreter}, so a free-threaded Python installs its modules too"
            remedy = f"No module suits both kinds of Python. Tag it cp3{tag[1]}-cp3{tag[1]}."
            yield RULE.warning(None, problem, remedy, subject=interpreter)


@RULE.check(topics.PACKAGE)
def left_out(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a compiled module that a wheel lacks, and that it cannot be imported without.

    The Python source is searched only if the wheel has no extension module at all.
    """
    contents = context.contents
    if not context.traits.has_tags or context.sees_this_machine:
        return
    # A sibling project may install the module into this one's package.
    if any(are_siblings(contents.project, requirement_name(t)) for t in contents.requirements):
        return
    has_modules = any(image.role is Role.EXTENSION for image in contents.images())
    stubs = {binary.member: None for binary in graph.shipped if is_a_stub(binary)}
    if has_modules and not stubs:
        return
    from wheelfix.rules.shared.absent_modules import absent_behind_stubs, absent_modules

    for member, name in absent_behind_stubs(contents, stubs) if stubs else absent_modules(contents):
        remedy = "Have the build compile that module, and put it in the wheel."
        problem = f"imports {name}, which the wheel lacks"
        yield RULE.error(member.name, problem, remedy, subject=name)


def _not_found(
    context: Context,
    files: list[ModuleFile],
    pythons: list[Python],
    served: list[Python],
    may_be_unused: bool,
) -> Iterator[Proposal]:
    """Report a module none of whose `files` has a suffix that the `pythons` look for."""
    file = next((each for each in files if each.has_its_init_function), None)
    if not file or not (pythons := installable(context.contents, pythons)):
        return
    if not (severity := _severity(context, file, pythons, may_be_unused)):
        return
    wanted = file.path.rpartition("/")[2] + context.system.module_suffixes(pythons[0])[0]
    problem = f"has a name that {spelt_out(pythons)} would not look for"
    if _has_fallback(context, file):
        severity, problem = Severity.WARNING, f"{problem}, so the .py file is imported instead"
    elif served and context.sees_this_machine:
        severity = Severity.WARNING  # a site knows which of the Pythons it runs
    remedy = f"Build it in a clean folder as {wanted}, or tag the wheel for its own Python."
    fixes = narrowed_to(context, served) if severity is Severity.ERROR else ()
    if fixes:
        remedy = (
            f"`wheelfix repair` tags the wheel for {spelt_out(served)} alone. To keep the tag, "
            "build it for the stable ABI, under a name with no version."
        )
    yield RULE.found(severity, file.binary, problem, remedy, *fixes, subject=wanted)


def _not_started(
    context: Context, graph: Graph, file: ModuleFile, pythons: list[Python]
) -> Iterator[Proposal]:
    """Report a file that the `pythons` take for a module, and that lacks their init function."""
    failing = [p for p in pythons if not _may_export(graph, file.binary, file.init_functions(p))]
    if not failing or not (failing := installable(context.contents, failing)):
        return
    if not (severity := _severity(context, file, failing, may_be_unused=False)):
        return
    wanted = file.init_functions(failing[0])[0]
    problem = f"does not export {wanted}, so {spelt_out(failing)} cannot start it"
    remedy = "Declare that function with PyMODINIT_FUNC, and keep it among the exported symbols."
    if others := file.exported_init_functions():
        problem = f"exports {listing(others, 2)} and not {wanted}, which {spelt_out(failing)} needs"
        remedy = "Give the file and the module in its source the same name."
    if file.has_its_init_function:
        remedy = f"Define {wanted} too, or tag the wheel for Python 3.15 and later."
    yield RULE.found(severity, file.binary, problem, remedy, subject=wanted)


def _may_export(graph: Graph, binary: SharedObject, functions: list[str]) -> bool:
    """May a lookup in the binary find one of the functions? dlsym also searches its libraries."""
    if any(map(binary.image.exports_c_name, functions)):
        return True
    for each in graph.reached_from([binary], lambda link: not link.opened):
        if each.location is Location.PROMISED or any(map(each.image.exports_c_name, functions)):
            return True
        links = graph.links_by_user.get(each, ())
        if any(link.route in (Route.EXCLUDED, Route.UNVERIFIED) for link in links):
            return True
    return False


def _has_fallback(context: Context, file: ModuleFile) -> bool:
    return f"{file.path}.py" in context.contents.members


def _severity(
    context: Context, file: ModuleFile, pythons: list[Python], may_be_unused: bool
) -> Severity | None:
    """Return how bad it is that the `pythons` cannot import a file; None if nothing would try.

    A library for ctypes often has a module's suffix, and a stub of an init function to please
    setuptools. So the package's source decides.
    """
    contents, binary, source = context.contents, file.binary, context.projects.import_order
    effect = source.effect_of_importing(file.path)
    # An import that fails is not made good by ctypes, though it may be by the package's own finder.
    is_needed = effect is FailureEffect.REQUIRED and not _has_fallback(context, file)
    is_shadowed = f"{file.path}/__init__.py" in contents.members
    if is_shadowed or source.opens_by_path(binary.path, only_as_a_module=is_needed):
        return None
    is_certain = effect is not FailureEffect.GUARDED
    if not effect:
        if not _looks_like_a_module(file):
            return None
        is_certain = _is_trusted(context, file) and not may_be_unused and not source.opens_files()
    is_hit = any(is_meant(contents, python) for python in pythons)
    return error_if(is_certain and is_hit and not is_in_tests(f"/{import_path(binary.path)}"))


def _looks_like_a_module(file: ModuleFile) -> bool:
    is_own_name = file.binary.path.startswith(f"{file.path}.")
    is_named_so = file.binary.is_module or (is_own_name and file.has_its_init_function)
    return is_named_so and bool(file.exported_init_functions())


def _is_trusted(context: Context, file: ModuleFile) -> bool:
    """A conda package's source is not read, so there only a module's own name is trusted."""
    is_plain = file.binary.is_module and file.has_its_init_function
    return is_plain or bool(context.contents.site_packages)


@RULE.check(topics.DECLARATIONS)
def other_projects_c_apis(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report the binaries that cannot use a release, such as NumPy 2, that the package admits."""
    users = [binary for binary in graph.shipped if binary.image.api_uses]
    if not users:
        return
    from wheelfix.rules.shared.api_releases import misfits

    for misfit in misfits(context, graph, users):
        severity, problem = error_if(misfit.is_certain), misfit.problem
        yield RULE.found(
            severity, misfit.binary, problem, misfit.remedy, subject=misfit.project, cause=problem
        )
