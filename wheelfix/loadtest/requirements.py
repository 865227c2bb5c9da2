"""Install a wheel's requirements, and those of --test-requires, in the test environment."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from wheelfix.errors import DamagedPackageError, UsageError
from wheelfix.host.pip import run_pip
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.loadtest.installing import with_interpreter
from wheelfix.model.package import Contents
from wheelfix.names import normalise_project


def install_requirements(test_env: LoadTestEnv) -> None:
    """Have pip install the package's requirements and --test-requires in the test environment.

    The requirements of the wheels installed beside it are included. Only wheels are accepted, and
    nothing is installed if the test environment has no Python.
    """
    context, python = test_env.context, test_env.python
    if not python:
        return
    unrequired = context.unrequired_companions
    required = (c for c in context.companions if normalise_project(c.project) not in unrequired)
    packages = [context.contents, *required] if context.contents.site_packages else []
    declared = _declared(packages, python.version, context.system.archs[0])
    wanted = [*declared, *context.options.test_requires]
    if not wanted:
        return
    site_packages = test_env.on_disk(test_env.site_packages)
    # pip runs outside the sandbox, so it must only unpack wheels and never run their code.
    words = ["install", "--only-binary=:all:", "--no-compile", f"--target={site_packages}"]
    words.append(f"--python-version={python.version}")
    words += [f"--platform={platform}" for platform in test_env.pip_platforms]
    words += [f"--find-links={place}" for place in context.options.find_links]
    if complaint := run_pip([*words, "--", *wanted], context.environ, test_env.scratch):
        raise UsageError(
            f"pip could not install the requirements for --test: {complaint}",
            "Give each as a wheel: by --with, or in a folder that PIP_FIND_LINKS names.",
        )
    _remove_other_builds(site_packages, packages)
    for script in site_packages.glob("bin/*"):
        path = test_env.on_disk(test_env.venv) / "bin" / script.name
        if script.is_file() and not path.is_symlink():
            path.write_bytes(with_interpreter(test_env, script.read_bytes()))
            path.chmod(0o755)


def _declared(packages: Sequence[Contents], version: str, machine: str) -> Iterator[str]:
    """Yield the packages' requirements, except those on each other, without their markers.

    Only those are yielded whose markers hold for Python `version`, such as "3.11", on CPU
    `machine`. Raises if one is invalid, or is a URL that pip would have to build.
    """
    at_hand = {normalise_project(package.project) for package in packages}
    facts = {"python_version": version, "python_full_version": f"{version}.99", "extra": ""}
    for text in (text for package in packages for text in package.requirements):
        try:
            requirement = Requirement(text)
            marker, requirement.marker = requirement.marker, None
            applies = not marker or marker.evaluate(facts | {"platform_machine": machine})
        except (InvalidRequirement, ValueError):
            raise DamagedPackageError(f"its requirement {text} is not valid") from None
        if not applies or normalise_project(requirement.name) in at_hand:
            continue
        if requirement.url and not requirement.url.partition("#")[0].endswith(".whl"):
            raise UsageError(
                f"its requirement {requirement.name} would have to be built, outside the test",
                "Build its wheel, and pass that with --with.",
            )
        yield str(requirement)


def _remove_other_builds(site_packages: Path, packages: Sequence[Contents]) -> None:
    """Uninstall from `site_packages` any project with the name of one of `packages`.

    pip may have fetched a published build of the package under test, as a plugin's requirement.
    """
    from importlib.metadata import Distribution

    ours = {normalise_project(package.project) for package in packages}
    for info in site_packages.glob("*.dist-info"):
        if normalise_project(info.name.partition("-")[0]) in ours:
            for file in Distribution.at(info).files or ():
                if ".." not in file.parts and not file.is_absolute():
                    (site_packages / file).unlink(missing_ok=True)
            shutil.rmtree(info)
