"""The edited package is judged afresh, so a repair fails even if each edit passes its own proof."""

import shutil

import pytest

from tests.interface.samples import library, module, wheel_needing_foo
from tests.support.sabotage import after_each_edit, errors_of_a_failed_repair, repaired
from wheelfix.planning.drafts import Drafts
from wheelfix.systems.elf.editor import ElfEditor

IN_VERIFYING = "(found when the repair was verified)"


@pytest.fixture
def untidy(project):
    """A wheel whose one fault is a relative search path."""
    files = {"demo/core.so": module(project, rpath="build")}
    return project.wheel(files, platform="manylinux_2_5_x86_64.manylinux1_x86_64")


@pytest.fixture
def idle_editor(monkeypatch):
    """It changes nothing, and finds no fault with any result."""
    monkeypatch.setattr(ElfEditor, "edit", lambda _, edit, old, new: shutil.copyfile(old, new))
    monkeypatch.setattr(ElfEditor, "fault", lambda *_: None)


def plan_no_edits(monkeypatch):
    monkeypatch.setattr(Drafts, "by_file", lambda _: [])


def verification_errors(wheel, **options):
    lines = errors_of_a_failed_repair(wheel, **options).splitlines()
    return [line for line in lines if line.endswith(IN_VERIFYING)]


def test_a_new_error_that_has_no_fix(project, untidy, idle_editor, monkeypatch):
    worse = module(project, library(project.libs / "libgone.so"))
    after_each_edit(monkeypatch, ElfEditor, lambda path: shutil.copyfile(worse, path))
    (error,) = verification_errors(untidy)
    assert error.startswith("missing-library: needs libgone.so")


def test_a_new_search_path_that_leads_to_a_namesake(project):
    """libbar is meant to come from near/, but the path that finds libfoo finds another first."""
    foo, bar = (library(project.libs / name) for name in ("libfoo.so", "libbar.so"))
    decoy = library(project.build / "libbar.so", source="int bar(void) { return 0; }")
    files = {"far/libfoo.so": foo, "far/libbar.so": decoy, "demo/near/libbar.so": bar}
    wheel = project.wheel(files | {"demo/core.so": module(project, foo, bar)})
    (error,) = verification_errors(wheel, policy="local")  # which renames nothing
    assert "would load a namesake instead of demo/near/libbar.so" in error


def test_a_fault_that_every_round_finds_again(untidy, idle_editor):
    (error,) = verification_errors(untidy)
    assert error.startswith("unsafe-search-path")


def test_an_error_whose_fix_comes_to_nothing(untidy, monkeypatch):
    plan_no_edits(monkeypatch)
    assert errors_of_a_failed_repair(untidy).startswith("unsafe-search-path")


def test_an_error_whose_fix_comes_to_nothing_in_the_second_round(untidy, idle_editor, monkeypatch):
    after_each_edit(monkeypatch, ElfEditor, lambda _: plan_no_edits(monkeypatch))
    (error,) = verification_errors(untidy)
    assert error.startswith("unsafe-search-path")


def test_a_stale_copy_fails_a_strict_second_repair(project):
    wheel = repaired(wheel_needing_foo(project), lib_path=project.libs)
    library(project.libs / "libfoo.so", source="int foo(void) { return 43; }")
    errors = errors_of_a_failed_repair(wheel, lib_path=project.libs, strict=True)
    assert errors.startswith("bundled-library: is an earlier repair's copy")
