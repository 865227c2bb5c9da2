"""A framework's binary is copied alone, so what else it may read is named."""

import shutil

import pytest

from tests.support import macho
from tests.support.cli import repair
from tests.support.dyld import require_loads
from tests.support.linux import returns
from tests.support.magma import installed, module, wheel_of

RULE = "outside-resource"


def framework(project, home, *files):
    name = f"{home}/Magma"
    binary = macho.dylib(project.libs / name, returns("magma", 41), install_name=f"@rpath/{name}")
    for file in ("Resources/Info.plist", "Headers/magma.h", "Modules/module.modulemap", *files):
        (binary.parent / file).parent.mkdir(parents=True, exist_ok=True)
        (binary.parent / file).write_text("data")
    return binary


@pytest.mark.parametrize("home", ["Magma.framework/Versions/A", "Magma.framework"])
def test_resources_are_named_and_what_only_a_compiler_reads_is_not(project, home):
    wheel = wheel_of(project, module(project, framework(project, home)))
    assert not repair(wheel, "-l", project.libs).found(RULE)

    shutil.rmtree(wheel.parent / "wheelhouse")
    framework(project, home, "Resources/default.metallib", "Helpers/agent")
    said = repair(wheel, "-l", project.libs).says(RULE, "warning")
    assert "leaves Helpers/agent and Resources/default.metallib behind" in said
    assert "--ignore outside-resource:Magma " in said
    repair(wheel, "-l", project.libs, "--strict", "--ignore", "outside-resource:Magma")


def test_a_framework_in_the_wheel_stays_whole(project):
    home = "Magma.framework/Versions/A"
    binary = framework(project, home, "Resources/default.metallib")
    files = {str(p.relative_to(project.libs)): p for p in project.libs.rglob("*") if p.is_file()}
    outcome = repair(wheel_of(project, module(project, binary), **files), "--strict")
    core = installed(project, outcome.output)
    assert (core.parent / home / "Resources/default.metallib").exists()
    assert (core.parent / home / "Magma").exists()
    require_loads(core, 42)
