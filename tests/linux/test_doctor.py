"""Which patchelf is trusted."""

import json

import pytest

from tests.support.cli import refused, repair, run, tool, unwrapped
from tests.support.linux import executable, library, old_patchelf, returns

OUTPUT_IN_F = 'while [ "$1" != --output ]; do shift; done; f=$2'


def wrapper(directory, body):
    path = directory / "patchelf"
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo patchelf 0.19.3\n{body}\n')
    path.chmod(0o755)
    return path


def test_the_packaged_patchelf_is_chosen_over_the_one_on_path(tmp_path):
    wrapper(tmp_path, "exit 1")
    result = run("doctor", "--json", env={"PATH": tmp_path})
    assert json.loads(result.stdout)["patchelf"]["path"] == tool("patchelf")
    assert "installed beside wheelfix" in unwrapped(run("doctor").stdout)


@pytest.mark.parametrize("version", ["0.11.0.0", "0.14.3.0", "0.18.0.0"])
def test_known_bad_versions_are_refused(project, version):
    program = old_patchelf(version)
    result = run("doctor", "--patchelf", program)
    assert result.returncode == 2
    assert "patchelf>=0.19.1" in result.stderr
    outcome = refused(project.simple(), "-l", project.libs, "--patchelf", program, expect=2)
    assert f"is patchelf {version[:4]}" in outcome.error


@pytest.mark.parametrize("version", ["0.11.0.0", "0.18.0.0"])
def test_a_bad_one_that_misstates_its_version_fails_the_functional_test(project, version):
    liar = wrapper(project.root, f'exec {old_patchelf(version)} "$@"')
    outcome = refused(project.simple(), "-l", project.libs, "--patchelf", liar, expect=2)
    assert "failed on a test library" in outcome.error


@pytest.mark.parametrize("body", ["exit 0", "exit 1", f'{OUTPUT_IN_F}; : > "$f"'])
def test_one_that_does_not_work_is_refused(tmp_path, body):
    assert run("doctor", "--patchelf", wrapper(tmp_path, body)).returncode == 2


def test_each_edit_is_proved_even_after_the_test_is_passed(project):
    """This patchelf is sound on the test libraries, and turns 41 into 40 in real ones."""
    spoil = (
        r"""case $f in *probe*) ;; *) sed -i 's/\xb8\x29\x00\x00/\xb8\x28\x00\x00/' "$f";; esac"""
    )
    saboteur = wrapper(project.root, f'{tool("patchelf")} "$@"; {OUTPUT_IN_F}; {spoil}')
    foo = library(project.libs / "libfoo.so", returns("foo", 41))
    wheel = project.wheel({"demo/core.so": project.module(returns("value", "foo()", "foo"), foo)})
    assert "section .text changed" in repr(
        refused(wheel, "-l", project.libs, "--patchelf", saboteur)
    )


def test_a_known_fault_is_a_warning_only_where_it_can_apply(project):
    chosen = ["-l", project.libs, "--patchelf", old_patchelf("0.17.2.4")]
    used = repair(project.simple(), *chosen).patchelf
    assert used["version"] == "0.17.2"
    assert "executables" not in str(used["warnings"])
    program = executable(
        project.build / "tool", returns("main", "bar()", "bar"), project.libs / "libbar.so.2"
    )
    assert "executables" in str(repair(project.wheel({"demo/tool": program}), *chosen).patchelf)
