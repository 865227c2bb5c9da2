"""Wheels from Apple's own linker."""

import shutil

import pytest

from tests.support import macho, wheels
from tests.support.cli import refused, repair
from tests.support.dyld import delocate_listdeps, loaded_by
from tests.support.published import MACOS_WHEELS, fetch_wheel, without_dylibs


@pytest.mark.parametrize("requirement", MACOS_WHEELS)
def test_a_published_wheel_without_its_dylibs_is_made_whole(project, requirement):
    published = fetch_wheel(requirement, "macosx_15_0_arm64")
    wheel = without_dylibs(published, project.build)
    assert refused(wheel).rules("error") == {"missing-library"}

    result = repair(wheel, "-l", project.build / "libs").output
    shutil.rmtree(project.build / "libs")

    assert result.name == published.name
    assert {n for n in wheels.names(result) if n.endswith(".dylib")} == {
        n for n in wheels.names(published) if n.endswith(".dylib")
    }
    root = project.unpack(result)
    for module in root.rglob("*.so"):
        assert isinstance(loaded_by(module), list), loaded_by(module)
    for binary in (*root.rglob("*.so"), *root.rglob("*.dylib")):
        assert macho.verdicts(binary) == {"arm64": "valid"}
    listed, complaints = delocate_listdeps(result)
    assert not complaints
    assert all(name.startswith(("/usr/lib/", "/System/")) for name in listed if name[0] == "/")
