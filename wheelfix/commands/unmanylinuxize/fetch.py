"""Download wheels with pip, avoiding those that unmanylinuxize has already converted."""

import shutil
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from wheelfix.archives.wheel.outline import Outline, read_outline
from wheelfix.commands.unmanylinuxize.own_results import (
    SiteResult,
    results_among,
    results_that_failed_a_hash,
)
from wheelfix.commands.unmanylinuxize.requests import Request
from wheelfix.commands.unmanylinuxize.target_python import TargetPython
from wheelfix.errors import UsageError, errors_about
from wheelfix.host import pip
from wheelfix.host.pip_launcher import PipTarget
from wheelfix.names import listing
from wheelfix.pipeline.run import Run
from wheelfix.settings.policy import Settings
from wheelfix.settings.requirements import requirements_under


def fetch(run: Run, request: Request, python: TargetPython, staging: Path) -> list[Outline]:
    """Download a request's wheels for one Python into `staging`, and return their metadata.

    If pip picks a wheel that an earlier run converted, it is run again with that one excluded. The
    list is empty if no input applies to this Python.
    """
    if not (wanted := _requirement_arguments(request, python)):
        return []
    view = None
    if not request.is_one_wheel:
        view = PipTarget(python.full_version, partial(requirements_under, run.settings))
    folder, constraints = staging / "wheels", staging / "own-results.txt"
    words = [*_download_arguments(request, python, folder), f"--constraint={constraints}"]
    words += [f"--platform={tag}" for tag in pip.platforms_from_portable_to_native(run.environ)]
    named = {wheel.name: wheel for wheel in request.wheels}
    excluded: set[SiteResult] = set()
    while True:  # each round excludes the already converted wheels that pip has picked so far
        constraints.write_text("".join(f"{each.exclusion}\n" for each in sorted(excluded)))
        if complaint := pip.run_pip([*words, *wanted], run.environ, staging, view):
            results = results_that_failed_a_hash(complaint, run.settings)
        else:
            files = sorted(folder.glob("*.whl"))
            wheels = [_outline(named.get(file.name, file), run.settings) for file in files]
            results = results_among([w for w in wheels if w.path.name not in named], run.settings)
            if not results:
                return wheels
        if results <= excluded:
            raise _failure(request, python, complaint or "it ignored a constraint", excluded)
        excluded |= results
        shutil.rmtree(folder, ignore_errors=True)


def _requirement_arguments(request: Request, python: TargetPython) -> list[str]:
    """Return pip's arguments for the files, wheels and requirements that apply to this Python."""
    words = [f"--requirement={file}" for file in request.files]
    words += [str(wheel.absolute()) for wheel in request.wheels if python.accepts(wheel)]
    for requirement in map(Requirement, request.requirements):
        if python.needs(requirement):
            requirement.marker = None
            words.append(str(requirement))
    return words


def _download_arguments(request: Request, python: TargetPython, folder: Path) -> list[str]:
    options = request.options
    words = ["download", "--only-binary=:all:", "--progress-bar=off", f"--dest={folder}"]
    words += [f"--find-links={place}" for place in options.find_links]
    if not options.deps:
        words.append("--no-deps")
    if options.python or not request.is_one_wheel:
        words.append(f"--python-version={python}")
    return words


def _outline(wheel: Path, settings: Settings) -> Outline:
    with errors_about(wheel.name):
        return read_outline(wheel, settings.wheel_limits(wheel))


def _failure(
    request: Request, python: TargetPython, complaint: str, excluded: set[SiteResult]
) -> UsageError:
    """Return the error for a failed download, with the remedy that fits pip's error text.

    `complaint` is that text. `excluded` has the already converted wheels that pip was told to
    avoid.
    """
    what = "a wheel for it" if request.is_one_wheel else "its wheels"
    remedy = "Check the requirement, --python and --find-links."
    if concerned := sorted(each for each in excluded if each.exclusion in complaint):
        results = listing((f"{each.project} {each.version}" for each in concerned), most=3)
        remedy = (
            f"The site's own results are never taken back in: {results}. Let pip see the original "
            "and leave the label out of any pin, or name the result's file."
        )
    elif complaint.endswith(pip.WOULD_BUILD):
        remedy = "Build its wheel, name the folder with --find-links, and require it by name."
    elif "connection broken" in complaint:
        remedy = "Run it where pip can reach its index, or name a folder with --find-links."
    elif "conflict" in complaint:
        remedy = "Loosen what you ask for, or what a wheel does with --update-requirement."
    elif not request.is_one_wheel and "Could not find a version" in complaint:
        remedy = (
            "Check the requirement and --python. If it is published only as source, build its "
            "wheel and name the folder with --find-links."
        )
    return UsageError(f"pip could not fetch {what} (Python {python}): {complaint}", remedy)
