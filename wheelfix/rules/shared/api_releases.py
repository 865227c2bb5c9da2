"""Compare the releases of a project that a package admits with those whose C API it can use."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfix.model.binary import ApiUse
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.pythons import Python
from wheelfix.names import is_in_tests, normalise_project, requirement_name, version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.admitted_pythons import installable
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.module_files import Importers, import_path
from wheelfix.settings.c_apis import CApi, c_apis
from wheelfix.settings.release_series import applicable, contains, series_of

_FAR = "9999"  # a number that no release reaches


class Misfit(NamedTuple):
    """A binary that cannot use some release of a project which the package admits."""

    binary: SharedObject
    project: str
    problem: str
    remedy: str
    is_certain: bool


class _Admitted(NamedTuple):
    """The releases of a project that may be installed with the package, for one Python."""

    versions: SpecifierSet
    says: str  # the start of a clause for messages, such as "numpy>=1.20 admits"
    is_stated: bool  # every user gets one of these releases
    is_required: bool = False


def misfits(context: Context, graph: Graph, users: Sequence[SharedObject]) -> Iterator[Misfit]:
    """Yield what is wrong between each of the `users` of a C API and the package's requirements."""
    contents = context.contents
    importers = Importers(context, graph)
    admitted = cache(partial(_admitted, context))
    least = _least_needs(users)
    for binary in users:
        pythons = installable(contents, importers.of(binary))
        for use in binary.image.api_uses:
            if use.project == normalise_project(contents.project):
                continue
            if use.needs:
                use = use._replace(needs=least[use.project])
            ways = ((python, admitted(use.project, python)) for python in pythons)
            found = (_misfit(context, binary, use, p, each) for p, each in ways if each)
            if worst := max(filter(None, found), key=lambda m: m.is_certain, default=None):
                yield worst


def _least_needs(users: Sequence[SharedObject]) -> dict[str, str]:
    """Return the oldest release of each project that some binary says it can use.

    A package imports a module that needs more than its others only if the release is new enough.
    """
    uses = (use for binary in users for use in binary.image.api_uses if use.needs)
    newest_first = sorted(uses, key=lambda use: version_key(use.needs), reverse=True)
    return {use.project: use.needs for use in newest_first}


def _admitted(context: Context, project: str, python: Python) -> _Admitted | None:
    """Return the releases that this Python's users may have, or None if there is no telling."""
    installation, traits = context.installation, context.traits
    if traits.is_in_use:
        if not (installed := _installed_release(context, project)):
            return None
        return _Admitted(SpecifierSet(f"=={series_of(installed)}.*"), "the environment has", True)
    texts = [text for text in installation.requirements if requirement_name(text) == project]
    if traits.shares_prefix:
        found = [_of_match_spec(text) for text in texts]
    else:
        version = f"3.{python.minor}"
        markers = {"python_version": version, "python_full_version": f"{version}.99"}
        parsed = (applicable(text, context.system.markers() | markers, ()) for text in texts)
        found = [requirement.specifier for requirement in parsed if requirement]
    if not found:
        return _Admitted(SpecifierSet(), "no requirement rules out", False)
    if None in found:
        return None
    versions = SpecifierSet(",".join(map(str, found)))
    # A site installs the releases that it chooses.
    is_stated = not context.sees_this_machine
    return _Admitted(versions, f"the requirement {project}{versions} admits", is_stated, True)


def _installed_release(context: Context, project: str) -> str:
    """Return the version of a project in the package's environment, or "" if it is not there."""
    paths = context.installation.unread_paths_with(".dist-info/metadata")
    found = (re.search(rf"/{re.escape(project)}-(\d[^/-]*)\.dist-info/", path) for path in paths)
    return next((each[1] for each in found if each), "")


def _of_match_spec(text: str) -> SpecifierSet | None:
    """Return the versions of a conda match spec, or None if they are not in the usual form."""
    versions = (*text.split(), "")[1]
    with suppress(InvalidSpecifier):
        if versions[:1].isdigit():
            return SpecifierSet(f"=={versions.removesuffix('.*')}.*")
        return SpecifierSet(versions.removeprefix("*"))
    return None


def _misfit(
    context: Context, binary: SharedObject, use: ApiUse, python: Python, admitted: _Admitted
) -> Misfit | None:
    api = c_apis()[use.project]
    releases = _releases(api, python, admitted.versions, use)
    is_hit = admitted.is_stated and not is_in_tests(f"/{import_path(binary.path)}")
    build = None if use.build is None else api.builds[use.build]
    if build and any(each >= version_key(build.before) for each in releases):
        problem = (
            f"was built {build.built}, and {admitted.says} {api.title} {build.before}, which "
            f"{build.effect}"
        )
        remedy = f"{build.cure}, or {_narrowing(context, use, admitted, f'<{build.before}')}."
        return Misfit(binary, use.project, problem, remedy, is_hit and not build.partly)
    too_old = [each for each in releases if each < version_key(use.needs)]
    if too_old and (admitted.is_required or admitted.is_stated):
        problem = f"needs {api.title} {use.needs} or later, and {admitted.says} an older release"
        narrowing = _narrowing(context, use, admitted, f">={use.needs}")
        remedy = f"Build it for an older C API, or {narrowing}."
        # An installer takes the newest release that it may.
        return Misfit(binary, use.project, problem, remedy, is_hit and too_old == releases)
    return None


def _releases(
    api: CApi, python: Python, versions: SpecifierSet, use: ApiUse
) -> list[tuple[int, ...]]:
    """Return a sample of the admitted releases for a Python, with some around every bound."""
    known = {version_key(each): oldest for each, oldest in api.oldest.items()}
    oldest = max(
        (known[each] for each in known if each <= (3, python.minor)), key=version_key, default="0"
    )
    newest = f"{api.newest.get(f'3.{python.minor}', _FAR)}.{_FAR}"
    bounds = [oldest, newest, *(build.before for build in api.builds), use.needs or oldest]
    bounds += [clause.version.removesuffix(".*") for clause in versions]
    probes = {
        probe for bound in bounds for probe in (series_of(bound, 3), f"{series_of(bound)}.{_FAR}")
    }
    keys = (version_key(probe) for probe in probes if contains(versions, probe))
    return [key for key in keys if version_key(oldest) <= key <= version_key(newest)]


def _narrowing(context: Context, use: ApiUse, admitted: _Admitted, bound: str) -> str:
    """Return the advice to narrow the admitted releases by one more bound."""
    if context.traits.is_in_use:
        return f"install {use.project}{bound}"
    kept = [str(clause) for clause in admitted.versions if clause.operator[0] != bound[0]]
    wanted = use.project + ",".join([*sorted(kept), bound])
    if not context.traits.has_editable_metadata:
        return f"require {wanted}"
    return f"pass {option('--add-requirement', wanted)} to `wheelfix repair`"
