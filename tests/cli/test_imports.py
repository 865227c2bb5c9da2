"""`check` imports only the code that its package needs."""

import subprocess
import sys

import pytest

from tests.support import magma, pe, wheels
from tests.support.cli import environment

PRINTS_ITS_MODULES = """
import atexit, sys, wheelfix.cli
atexit.register(lambda: print(*sys.modules))
wheelfix.cli.main()
"""
SYSTEMS = {
    "pure": set(),
    "linux": {"formats.elf", "systems.elf", "systems.linux"},
    "macos": {"formats.macho", "systems.apple", "systems.macos"},
    "windows": {"formats.pe", "systems.windows"},
}
REPAIR_CODE = {
    "planning",
    "loadtest",
    "commands.repair",
    "pipeline.edit_and_verify",
    "pipeline.stage",
}
PROJECT_CODE = {
    "packaging.requirements",
    "pipeline.companions",
    "pipeline.fetching",
    "resolving.context.import_order",
    "rules.shared.fitting_releases",
    "rules.shared.project_libraries",
    "settings.release_series",
}
EDITORS = ("edit", "editor", "relink", "builtin", "patchelf", "proof")


def wheel_for(system, project):
    """Each but the pure one needs a library from outside."""
    if system == "linux":
        return project.simple()
    if system == "macos":
        return magma.wheel_of(project, magma.module(project, magma.magma(project)))
    if system == "windows":
        return pe.Build(project.root).simple()
    return wheels.pack(project.root, {"demo.py": ""}, platform="any", python="py3-none")


def imported_by(*arguments):
    command = [sys.executable, "-c", PRINTS_ITS_MODULES, *arguments]
    # With no variable that would make it measure its coverage.
    env = {"PATH": environment()["PATH"]}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return {name.removeprefix("wheelfix.") for name in done.stdout.splitlines()[-1].split()}


def editors_among(modules):
    return {name for name in modules if name.rpartition(".")[2] in EDITORS}


@pytest.mark.parametrize("system", SYSTEMS)
def test_check_imports_no_planner_no_editor_and_no_other_system(project, system):
    wheel = wheel_for(system, project)
    options = ("--ignore", "duplicate-rpath", "--ignore", "static-tls")  # each is one system's
    imported = imported_by("check", wheel, "-l", project.libs, *options)
    assert imported & set().union(*SYSTEMS.values()) == SYSTEMS[system]
    assert imported & REPAIR_CODE == set()
    assert editors_among(imported) == set()


def test_a_wheel_that_links_to_no_other_project_costs_no_reading_of_projects(project):
    """pytest is a project that is at hand, in wheelfix's own environment."""
    imported = imported_by(
        "check", project.simple(requires=["numpy", "pytest"]), "-l", project.libs
    )
    assert imported & PROJECT_CODE == set()


def test_plain_code_costs_no_study_of_cpus_or_gpus(project):
    imported = imported_by("repair", project.simple(), "-l", project.libs, "-w", project.root)
    assert "formats.cpu_needs" in imported
    costly = {"capstone", "formats.cpu_study", "formats.gpu", "rules.shared.cpu_variants"}
    assert imported & costly == set()


def test_repair_does_import_those(project):
    imported = imported_by("repair", project.simple(), "-l", project.libs, "--test", "--quiet")
    assert imported >= REPAIR_CODE
    assert editors_among(imported)
