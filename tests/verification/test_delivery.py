"""A result gets its name only if it replaces no input, and rests on files that have not changed."""

from pathlib import Path

import wheelfix
from tests.interface.samples import library, module, wheel_needing_foo
from tests.support import wheels
from tests.support.sabotage import after_each_edit
from wheelfix.systems.elf.editor import ElfEditor


def test_a_library_that_changes_while_it_is_copied(project, monkeypatch):
    wheel, foo = wheel_needing_foo(project), project.libs / "libfoo.so"
    after_each_edit(monkeypatch, ElfEditor, lambda _: foo.touch())
    (package,) = wheelfix.repair(wheel, lib_path=project.libs, wheel_dir="out").packages
    assert f"{foo} changed after it was read" in package.error
    assert not list(Path("out").glob("*"))


def test_a_result_that_would_replace_its_input(project):
    wheel = wheel_needing_foo(project, platform="manylinux_2_5_x86_64.manylinux1_x86_64")
    (first,) = wheelfix.repair(wheel, lib_path=project.libs, wheel_dir="out").packages
    wheel = wheel.rename(wheel.with_name(first.output.name))
    before = wheel.read_bytes()
    (package,) = wheelfix.repair(wheel, lib_path=project.libs, wheel_dir=wheel.parent).packages
    assert (package.status, package.output) == ("error", None)
    assert "which is an input" in package.error
    assert wheel.read_bytes() == before


def test_a_copy_that_is_edited_for_one_wheel_does_not_serve_one_with_other_options(project):
    core = module(project, library(project.libs / "libfoo.so"))
    inputs = [wheels.pack("dist", {f"{name}/core.so": core}, name=name) for name in ("one", "two")]
    Path("policy.toml").write_text("[projects.one]\nstrip = true\n")
    report = wheelfix.repair(inputs, lib_path=project.libs, policy="policy.toml")

    def has_symbol_table(package):
        (copy,) = (name for name in wheels.names(package.output) if "/libfoo-" in name)
        return b".symtab" in wheels.read(package.output, copy)

    assert list(map(has_symbol_table, report.packages)) == [False, True]
