"""Symbols that name no library, as under -undefined dynamic_lookup."""

import pytest

from tests.support import macho, wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import returns
from tests.support.magma import ARM, magma, module, wheel_of
from tests.support.published import fetch_wheel

RULE = "undefined-symbol"
LOOKS_UP = ["-undefined", "dynamic_lookup"]
FRAMEWORK = "/System/Library/Frameworks/Metal.framework/Versions/A/Metal"
CXX = "_ZN5solve3runEv"


def system_library(project, install_name, defines="unused"):
    path = project.build / "system" / install_name.rpartition("/")[2]
    return macho.dylib(path, returns(defines, 0), install_name=install_name)


def with_init(project, source, files, **options):
    return project.wheel({"demo/__init__.py": source} | files, platform=ARM, **options)


def test_a_library_that_was_not_linked_is_an_error_that_no_repair_cures(project):
    wheel = wheel_of(project, module(project))
    assert "demo/core.so uses _magma, which nothing" in check(wheel, expect=1).says(RULE, "error")
    assert refused(wheel).found(RULE, "error")


@pytest.mark.parametrize(
    "symbol", ["PyList_New", "getpid", "_ZNSt3__15mutex4lockEv", "__cxa_throw", "objc_msgSend"]
)
def test_python_and_the_system_meet_a_lookup(project, symbol):
    assert not check(wheel_of(project, module(project, uses=symbol))).findings


def test_a_name_like_pythons_is_unverified_only_for_an_unlisted_python(project):
    files = {"demo/core.so": module(project, uses="PyPyList_New")}
    for_pypy = {"demo/core.pypy310-pp73-darwin.so": files["demo/core.so"]}
    assert check(project.wheel(files, platform=ARM), expect=1).found(RULE, "error")
    (note,) = check(project.wheel(for_pypy, platform=ARM, python="pp310-pypy310_pp73")).found(RULE)
    assert note["unverified"]


def test_a_weak_import_may_be_absent(project):
    source = "__attribute__((weak_import)) int magma(void); void *PyInit_core() { return magma; }"
    core = macho.bundle(project.build / "core.so", source)
    assert not check(wheel_of(project, core)).findings


def test_a_library_of_a_library_meets_a_lookup_once_it_is_copied_too(project):
    middle = macho.dylib(project.libs / "libmiddle.dylib", links=[magma(project)])
    outcome = repair(wheel_of(project, module(project, middle)), "-l", project.libs)
    assert not outcome.found(RULE)


def test_each_slice_is_judged_alone(project):
    """The library was linked statically, and was there for one CPU only."""
    source = returns("value", "magma()", "magma") + "void *PyInit_core(void) { return 0; }"
    framework = system_library(project, FRAMEWORK)
    arm = macho.bundle(project.build / "arm64/core.so", source, links=[framework])
    intel = macho.bundle(project.build / "x/core.so", source + returns("magma", 1), arch="x86_64")
    wheel = wheel_of(
        project, macho.fat(project.build / "core.so", arm, intel), "macosx_11_0_universal2"
    )
    (error,) = check(wheel, expect=1).found(RULE)
    assert "_magma on arm64" in error["message"]


def test_every_import_of_a_flat_namespace_is_a_lookup(project):
    source = returns("value", "puts() + lava()", "puts", "lava")
    flags = ["-bundle", "-flat_namespace", *LOOKS_UP]
    core = macho.link(project.build / "core.so", source, flags)
    assert "uses _lava, which" in check(wheel_of(project, core), expect=1).says(RULE, "error")


@pytest.mark.parametrize(
    ("linked", "symbol", "severity"),
    [
        (FRAMEWORK, "magma", "note"),
        (FRAMEWORK, CXX, "error"),
        (FRAMEWORK, "__kmpc_fork_call", "error"),
        (FRAMEWORK, "H5open", "error"),
        ("/usr/lib/libz.1.dylib", "deflateBound", "note"),
        ("/usr/lib/libz.1.dylib", "magma", "error"),
        ("/usr/lib/libcups.2.dylib", "magma", "note"),
        ("/usr/lib/libc++.1.dylib", "magma", "error"),
        ("/usr/lib/libc++.1.dylib", "CFRelease", "warning"),
    ],
)
def test_a_system_library_excuses_only_what_it_may_define(project, linked, symbol, severity):
    core = module(project, system_library(project, linked), uses=symbol)
    (finding,) = check(wheel_of(project, core), expect=int(severity == "error")).found(RULE)
    assert (finding["severity"], finding["unverified"]) == (severity, severity == "note")
    assert symbol in finding["message"]


def test_a_framework_lacks_what_the_linker_did_not_find_beside_its_kin(project):
    framework = system_library(project, FRAMEWORK, "dir_open")
    source = returns("PyInit_core", "dir_open() + dir_newer()", "dir_open", "dir_newer")
    core = macho.bundle(project.build / "core.so", source, links=[framework])
    assert "_dir_newer" in check(wheel_of(project, core), expect=1).says(RULE, "error")


def test_an_excluded_library_leaves_lookups_unverified(project):
    core = module(project, magma(project), uses="lava")
    (note,) = check(wheel_of(project, core), "--exclude", "libmagma.so").found(RULE)
    assert note["unverified"] and "libmagma.so" in note["message"]


@pytest.mark.parametrize(("order", "is_met"), [("base, core", True), ("core, base", False)])
def test_a_module_that_is_imported_first_is_visible(project, order, is_met):
    base = macho.bundle(project.build / "base.so", returns("magma", 1) + returns("PyInit_base", 0))
    files = {"demo/base.so": base, "demo/core.so": module(project)}
    outcome = check(with_init(project, f"from . import {order}", files))
    assert bool(outcome.findings) != is_met
    assert ("only after demo/base.so" in outcome.says(RULE, "warning")) != is_met


@pytest.mark.parametrize(
    ("opened", "mode", "is_met"),
    [
        ("libmagma.so", ", ctypes.RTLD_GLOBAL", True),
        ("libmagma.so", "", False),
        ("libouter.dylib", "", True),  # RTLD_LOCAL hides only the opened library itself
    ],
)
def test_ctypes_hides_a_library_unless_it_is_told_not_to(project, opened, mode, is_met):
    files = {"demo/libmagma.so": magma(project), "demo/core.so": module(project)}
    if opened != "libmagma.so":
        files[f"demo/{opened}"] = macho.dylib(
            project.libs / opened, links=[magma(project)], rpaths=["@loader_path"]
        )
    source = (
        "import ctypes, os\n"
        f"ctypes.CDLL(os.path.join(os.path.dirname(__file__), '{opened}'){mode})\n"
        "from . import core\n"
    )
    outcome = check(with_init(project, source, files), expect=int(not is_met))
    assert bool(outcome.found(RULE)) != is_met
    assert ("Link it with demo/libmagma.so" in outcome.says(RULE)) != is_met


@pytest.mark.parametrize(
    ("symbol", "requires", "source", "is_excused"),
    [
        ("_ZN3c105Error4whatEv", ["torch"], "", True),
        ("_ZN3c105Error4whatEv", [], "import torch", True),
        ("_ZN3c105Error4whatEv", ["numpy"], "import numpy", False),
        (CXX, ["torch"], "import torch", False),
        (CXX, ["pysolve"], "import solve", True),
    ],
)
def test_a_project_that_is_not_at_hand(project, symbol, requires, source, is_excused):
    files = {"demo/core.so": module(project, uses=symbol)}
    wheel = with_init(project, source, files, requires=requires)
    (finding,) = check(wheel, expect=int(not is_excused)).found(RULE)
    assert finding["unverified"] == is_excused


def test_a_project_that_is_at_hand_is_read(project):
    files = {"demo/core.so": module(project)}
    wheel = with_init(project, "import base\nfrom . import core", files, requires=["base"])
    for defines, status in (("magma", 0), ("lava", 1)):
        source = returns(defines, 1) + returns("PyInit_base", 0)
        base = {"base.so": macho.bundle(project.build / "base.so", source)}
        other = wheels.pack(project.root / defines, base, name="base", platform=ARM)
        (finding,) = check(wheel, "--with", other, expect=status).found(RULE)
        assert ("may come from base.so" in finding["message"]) == (status == 0)


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        (returns("main", "magma()", "magma"), "warning"),
        ("extern int magma; int main(void) { return magma; }", "error"),
        ("extern int PyList_Type; int main(void) { return PyList_Type; }", "error"),
    ],
)
def test_a_program_starts_without_a_function_that_is_bound_lazily(project, source, severity):
    tool = macho.link(project.build / "tool", source, ["-execute", *LOOKS_UP])
    wheel = project.wheel({"demo/tool": tool}, platform=ARM)
    assert check(wheel, expect=int(severity == "error")).found(RULE, severity)


def test_a_symbol_that_is_never_bound_does_no_harm(project):
    flags = ["-bundle", *LOOKS_UP, "-u", "_magma"]
    core = macho.link(project.build / "core.so", returns("PyInit_core", 0), flags)
    assert "_magma" in macho.run(macho.tool("nm"), "-u", core)
    assert not check(wheel_of(project, core)).findings


def test_a_plugin_may_take_symbols_from_a_program(project):
    plugin = macho.bundle(project.build / "plugin.so", returns("start", "magma()", "magma"))
    files = {"demo/plugin.so": plugin}
    assert "--ignore" in check(project.wheel(files, platform=ARM), expect=1).says(RULE)
    files["demo/tool"] = macho.executable(
        project.build / "tool", returns("magma", 1) + returns("main", 0)
    )
    (note,) = check(project.wheel(files, platform=ARM)).found(RULE)
    assert note["unverified"]


def test_a_published_wheel_and_the_release_that_mended_it():
    broken, mended = (
        fetch_wheel(f"cyvcf2=={v}", "macosx_14_0_arm64", python="3.11")
        for v in ("0.30.28", "0.31.1")
    )
    assert "_bcf_destroy" in check(broken, expect=1).says(RULE, "error")
    assert not check(mended).found(RULE)


def test_a_copys_lookups_are_judged_before_and_after_it_is_copied(project):
    wheel = wheel_of(project, module(project, magma(project)))
    flags = ["-dylib", "-install_name", "@rpath/libmagma.so", *LOOKS_UP]
    macho.link(project.libs / "libmagma.so", returns("magma", "lava()", "lava"), flags)
    assert "_lava" in refused(wheel, "-l", project.libs).says(RULE, "error")
    macho.link(project.libs / "libmagma.so", returns("magma", "CFRelease()", "CFRelease"), flags)
    assert "_CFRelease" in repair(wheel, "-l", project.libs).says(RULE, "warning")


def test_a_directory_is_judged_too(project):
    folder = project.unpack(wheel_of(project, module(project)))
    assert "_magma" in check(folder, expect=1).says(RULE, "error")


def test_a_library_that_native_code_may_open_is_no_certainty(project):
    source = "void *dlopen(char *, int); void *PyInit_opener(char *p) { return dlopen(p, 2); }"
    files = {"demo/libmagma.so": magma(project), "demo/core.so": module(project)}
    files["demo/opener.so"] = macho.bundle(project.build / "opener.so", source)
    init = "import ctypes\nctypes.CDLL(__path__[0] + '/libmagma.so')\nfrom . import core"
    assert "only after demo/libmagma.so" in check(with_init(project, init, files)).says(
        RULE, "warning"
    )


def test_a_lookup_may_be_met_by_a_project_that_python_opens_globally(project):
    source = "import ctypes, kernels\nctypes.CDLL(kernels.__file__, ctypes.RTLD_GLOBAL)"
    wheel = with_init(project, source, {"demo/core.so": module(project)}, requires=["kernels"])
    assert "may come from kernels" in check(wheel).says(RULE, "note")
