"""Fetch the wheels of one request for one Python. pip resolves, and never gets a result back."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from wheelfix.archives.wheel.outline import Outline, read_outline
from wheelfix.errors import UsageError, WheelfixError
from wheelfix.host import pip
from wheelfix.host.pip_launcher import View
from wheelfix.names import listing
from wheelfix.pipeline.requests import Request
from wheelfix.pipeline.run import Run
from wheelfix.pipeline.target_python import TargetPython
from wheelfix.planning.metadata import has_label
from wheelfix.settings.policy import Settings
from wheelfix.settings.requirements import requirements_under


def fetch(run: Run, request: Request, python: TargetPython, staging: Path) -> list[Outline]:
    """Empty where markers leave nothing for this Python."""
    if not (wanted := _wanted(request, python)):
        return []
    environ = pip.accepting_portable_wheels(run.environ, staging)
    view = None
    if not request.is_one_wheel:
        view = View(python.full_version, partial(requirements_under, run.settings))
    folder = staging / "wheels"
    named = {wheel.name: wheel for wheel in request.wheels}
    # pip prefers the site's results wherever it sees them. Each round rules out those that it took.
    passed_over: list[Outline] = []
    while True:
        words = [*_download(request, python, folder), *_ruling_out(passed_over, staging)]
        if any(_is_unlabelled(wheel) for wheel in passed_over):
            words += [f"--platform={tag}" for tag in pip.platforms_from_portable_to_native(environ)]
        if complaint := pip.run_pip([*words, *wanted], environ, staging, view):
            raise _failure(request, python, complaint, passed_over)
        files = sorted(folder.glob("*.whl"))
        wheels = [_outline(named.get(file.name, file), run.settings) for file in files]
        results = _own_results([w for w in wheels if w.path.name not in named], run.settings)
        if not results:
            return wheels
        if again := [wheel for wheel in results if wheel in passed_over]:
            raise _failure(request, python, f"it found only {again[0].path.name}", again)
        passed_over += results
        shutil.rmtree(folder)


def _wanted(request: Request, python: TargetPython) -> list[str]:
    words = [f"--requirement={file}" for file in request.files]
    words += [str(wheel.absolute()) for wheel in request.wheels if python.accepts(wheel)]
    for requirement in map(Requirement, request.requirements):
        if python.needs(requirement):
            requirement.marker = None
            words.append(str(requirement))
    return words


def _download(request: Request, python: TargetPython, folder: Path) -> list[str]:
    options = request.options
    words = ["download", "--only-binary=:all:", "--progress-bar=off", f"--dest={folder}"]
    words += [f"--find-links={place}" for place in options.find_links]
    if not options.deps:
        words.append("--no-deps")
    if options.python or not request.is_one_wheel:
        words.append(f"--python-version={python}")
    return words


def _ruling_out(results: Sequence[Outline], staging: Path) -> list[str]:
    lines = [f"{w.project}!={w.version}\n" for w in results if not _is_unlabelled(w)]
    if not lines:
        return []
    (file := staging / "own-results.txt").write_text("".join(lines))
    return [f"--constraint={file}"]


def _outline(wheel: Path, settings: Settings) -> Outline:
    try:
        return read_outline(wheel, settings.limits(wheel.name.partition("-")[0]))
    except WheelfixError as error:
        raise type(error)(f"{wheel.name}: {error.problem}", error.remedy) from None


def _own_results(wheels: Sequence[Outline], settings: Settings) -> list[Outline]:
    # A pure wheel has no record. One from a run with another label is known by its neighbours.
    labels = {_local_part(wheel) for wheel in wheels if _was_made_for_a_site(wheel)}
    results = []
    for wheel in wheels:
        options = settings.options(wheel.project)
        if not _is_unlabelled(wheel):
            is_result = has_label(wheel.version, options) or _local_part(wheel) in labels
        else:
            # Where results have labels, this is a wheel that the site built from source.
            is_result = _was_made_for_a_site(wheel) and not options.local_version
        if is_result:
            results.append(wheel)
    return results


def _local_part(wheel: Outline) -> str:
    return wheel.version.partition("+")[2]


def _is_unlabelled(wheel: Outline) -> bool:
    return not _local_part(wheel)


def _was_made_for_a_site(wheel: Outline) -> bool:
    return wheel.record.policy == "local"


def _failure(
    request: Request, python: TargetPython, complaint: str, passed_over: Sequence[Outline]
) -> UsageError:
    what = "a wheel for it" if request.is_one_wheel else "its wheels"
    remedy = "Check the requirement, --python and --find-links."
    if passed_over:
        results = listing((f"{wheel.project} {wheel.version}" for wheel in passed_over), most=3)
        remedy = (
            f"The site's own results are never taken back in: {results}. Let pip see the original "
            "and leave the label out of any pin, or name the result's file."
        )
    elif complaint.endswith(pip.WOULD_BUILD):
        remedy = "Build its wheel, name the folder with --find-links, and require it by name."
    elif "conflict" in complaint:
        remedy = "Loosen what you ask for, or what a wheel does with --update-requirement."
    elif not request.is_one_wheel and "Could not find a version" in complaint:
        remedy = (
            "Check the requirement and --python. If it is published only as source, build its "
            "wheel and name the folder with --find-links."
        )
    return UsageError(f"pip could not fetch {what} (Python {python}): {complaint}", remedy)
