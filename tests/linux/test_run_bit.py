"""A wheel's programs can be run once pip has installed them."""

import subprocess
import zipfile

import pytest

from tests.support.cli import check, repair
from tests.support.linux import HOST, executable, library, returns

RULE, TOOL, SCRIPT = "invalid-binary", "demo/bin/tool", "demo-1.0.data/scripts/tool"
FINDS = "import os, subprocess\ntool = os.path.join(__path__[0], 'bin', 'tool')\n"
RUNS = "status = subprocess.call([tool])\n"
STATUS = "import demo; print(demo.status)"


def with_mode(project, name, mode, source="", program=None):
    program = program or executable(project.build / "tool", returns("main", 42))
    files = {name: program, "demo/__init__.py": source}
    packed = project.wheel(files, platform=HOST.tag)
    wheel = project.root / packed.name
    with zipfile.ZipFile(packed) as old, zipfile.ZipFile(wheel, "w") as new:
        for entry in old.infolist():
            if entry.filename == name:
                entry.external_attr = mode << 16
            new.writestr(entry, old.read(entry))
    return wheel


@pytest.mark.parametrize("mode", [0o100644, 0o755], ids=["no run bit", "no file type"])
def test_a_program_that_the_package_runs(project, mode):
    wheel = with_mode(project, TOOL, mode, FINDS + RUNS)
    assert "Permission denied" in project.install(wheel, installer="pip").run(STATUS).stderr
    assert "not executable" in check(wheel, expect=1).says(RULE, "error")
    repaired = repair(wheel)
    assert [(change["file"], change["kind"]) for change in repaired.changes] == [(TOOL, "mode")]
    assert project.install(repaired.output, installer="pip").prints(STATUS) == "42"


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_command(project, is_moved):
    """A command that needs a copied library moves, and a launcher takes its place."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    program = executable(project.build / "user", returns("main", "foo()", "foo"), foo)
    wheel = with_mode(project, SCRIPT, 0o100644, program=program if is_moved else None)
    with pytest.raises(PermissionError):
        subprocess.call(project.install(wheel, installer="pip").directory / "bin/tool")
    assert SCRIPT in check(wheel, expect=1).says(RULE, "error")
    repaired = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert subprocess.call(project.install(repaired, installer="pip").directory / "bin/tool") == 42


def test_a_package_may_set_the_bit_itself(project):
    wheel = with_mode(project, TOOL, 0o100644, FINDS + "os.chmod(tool, 0o755)\n" + RUNS)
    assert project.install(wheel, installer="pip").prints(STATUS) == "42"
    assert check(wheel).found(RULE) == []


def test_a_program_that_nothing_is_seen_to_run_is_no_error(project):
    assert check(with_mode(project, TOOL, 0o100644)).rules("warning") == {RULE}
    assert check(with_mode(project, "demo/tests/tool", 0o100644)).found(RULE) == []
