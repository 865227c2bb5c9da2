"""A wheel gets a required project's libraries from that project, and keeps what worked."""

import sys

import pytest

from tests.support import macho, wheels
from tests.support.cli import check, refused, repair, report, sh
from tests.support.dyld import loaded_by, require_loads
from tests.support.linux import returns
from tests.support.magma import ARM, module

RULE = "unreachable-library"
C10, OPENMP = "torch/lib/libc10.dylib", "torch/lib/libomp.dylib"
QT = "QtCore.framework/Versions/A/QtCore"
# The hook is plain Python, so any system can show what it loads.
SHOWS_LOADS = "import ctypes, sys; ctypes.CDLL = print; sys.path[:0] = sys.argv[1:]; import demo"


@pytest.fixture
def site(project):
    return project.root / "env/lib/python3.11/site-packages"


def provided(site, name, path, version="2.13.0", **options):
    """Install a project that has one library, and return that."""
    library = macho.dylib(site / path, returns("magma", 41), **options)
    files = {path: library, f"{path.partition('/')[0]}/__init__.py": "ready = True"}
    wheels.unpack(wheels.pack("projects", files, name=name, version=version, platform=ARM), site)
    return library


def wheel_of(project, core, requirement, init="", platform=ARM):
    files = {"demo/__init__.py": init, "demo/core.so": core}
    return wheels.pack(project.root / platform, files, platform=platform, requires=[requirement])


def core_in(folder, wheel):
    assert not [name for name in wheels.names(wheel) if ".dylibs" in name]
    return wheels.unpack(wheel, folder) / "demo/core.so"


def loaded_by_the_hook(*sites):
    return sh(sys.executable, "-I", "-S", "-B", "-c", SHOWS_LOADS, *sites).split()


@pytest.mark.parametrize("arch, tag", [("arm64", ARM), (macho.UNIVERSAL, "macosx_11_0_universal2")])
def test_an_rpath_and_the_hook_lead_to_torch(project, site, arch, tag):
    library = provided(site, "torch", C10, arch=arch)
    core = module(project, library, rpaths=[library.parent], arch=arch)
    result = repair(wheel_of(project, core, "torch", platform=tag)).output

    core = core_in(site, result)
    assert macho.describe(core, "arm64").rpaths == ("@loader_path/../torch/lib",)
    require_loads(core, 42, macho.archs(core))
    assert loaded_by_the_hook(site) == []
    core = core_in(project.root / "apart", result)
    assert loaded_by_the_hook(project.root / "apart", site) == [str(library)]
    assert loaded_by(core, already=[library]) == [core, library]


@pytest.mark.parametrize("linked_as", ["@rpath", "/opt/homebrew/opt/qt/lib"])
def test_a_framework_of_pyside_is_reached_in_either_layout(project, site, linked_as):
    library = provided(site, "other", f"PySide6/Qt/lib/{QT}", install_name=f"@rpath/{QT}")
    built = macho.dylib(project.libs / QT, returns("magma", 7), install_name=f"{linked_as}/{QT}")
    wheel = wheel_of(project, module(project, built), "PySide6")
    result = repair(wheel, "-l", project.libs).output
    assert loaded_by(core_in(site, result))[1:] == [library]
    assert loaded_by(core_in(project.root / "apart", result), already=[library])[1:] == [library]


def test_homebrews_openmp_gives_way_to_torchs(project, site):
    openmp = macho.dylib(site / OPENMP, install_name="/opt/llvm-openmp/lib/libomp.dylib")
    brewed = macho.dylib(project.libs / "libomp.dylib", install_name=project.libs / "libomp.dylib")
    core = module(project, c10 := macho.dylib(site / C10, returns("magma", 41)), brewed)
    wheel = wheel_of(project, core, "torch==2.13.0", "import torch")
    assert brewed in loaded_by(core_in(site, wheel), already=[c10, openmp])
    assert str(brewed) in check(wheel, expect=1).says(RULE, "error")
    assert loaded_by(core_in(site, repair(wheel).output))[1:] == [c10, openmp]


def test_the_absolute_name_of_torchs_own_openmp_is_kept(project, site):
    openmp = macho.dylib(site / OPENMP, install_name="/opt/llvm-openmp/lib/libomp.dylib")
    core = module(project, c10 := macho.dylib(site / C10, returns("magma", 41)), openmp)
    outcome = repair(wheel_of(project, core, "torch==2.13.0", "import torch"))
    assert "loads only if torch's torch/lib/libomp.dylib has that install" in outcome.says(RULE)
    core = core_in(project.root / "apart", outcome.output)
    assert loaded_by(core, already=[c10, openmp])[1:] == [c10, openmp]


def test_a_library_that_delocate_has_named_is_loaded_by_the_hook(project, site):
    path = "magma/.dylibs/libmagma.dylib"
    library = provided(site, "magma", path, install_name=f"/DLC/{path}")
    wheel = wheel_of(project, module(project, library), "magma")
    result = repair(wheel, "-l", library.parent).output
    assert not check(result).found(RULE)
    for folder in project.root / "apart", site:
        assert loaded_by(core_in(folder, result), already=[library])[1:] == [library]
        assert loaded_by_the_hook(folder, site) == [str(library)]


@pytest.mark.parametrize("name, path", [("torch", C10), ("magma", "magma/libmagma.dylib")])
def test_a_full_header_spoils_no_wheel_that_imports_the_project_first(project, site, name, path):
    library = provided(site, name, path)
    core = module(project, library, headerpad=0, rpaths=["/b"])
    wheel = wheel_of(project, core, name, f"import {name}")
    result = report("repair", wheel, "-l", library.parent, expect=0).output
    check(result)
    assert loaded_by(core_in("apart", result), already=[library])[1:] == [library]


def test_a_full_header_is_refused_if_nothing_loads_the_library(project, site):
    wheel = wheel_of(project, module(project, provided(site, "torch", C10), headerpad=0), "torch")
    assert "-headerpad_max_install_names" in refused(wheel).says(RULE, "error")


def test_two_repaired_halves_merge(project, site):
    library = provided(site, "magma", "magma/libmagma.dylib", arch=macho.UNIVERSAL)
    halves = []
    for arch in macho.UNIVERSAL:
        core = module(project, library, arch=arch, rpaths=[library.parent])
        half = wheel_of(project, core, "magma", platform=f"macosx_11_0_{arch}")
        halves.append(repair(half).output)
    merged = report("merge", *halves, expect=0).output
    assert not check(merged).found(RULE)
    require_loads(core_in(site, merged), 42, macho.UNIVERSAL)
