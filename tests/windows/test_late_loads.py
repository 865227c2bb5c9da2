"""Delay-loads and LoadLibrary see neither a module's folder nor an added one."""

import pytest

from tests.support import cli, pe, wheels, wine
from tests.support.pe import CALLS_G, DELAY_HELPER, images

TOP_LEVEL = "import core; print(core.f())"


def delaying(build, dep, name="dep.dll"):
    return dep, build.kernel32, f"/delayload:{name}"


@pytest.mark.parametrize("folder", [None, "demo", "demo/lib"])
def test_a_delay_load(build, folder):
    into = folder and build.tree / folder
    dep = build.dll("dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h"), into=into)
    build.module(*delaying(build, dep), source=CALLS_G + DELAY_HELPER)
    wheel = build.wheel()
    assert wine.python(pe.IMPORTS, build.install(wheel)).returncode == 126
    rule = "unreachable-library" if folder else "missing-library"
    assert rule in cli.check(wheel, expect=1).rules("error")
    assert build.prints(build.repair(wheel).output) == "42"


def test_a_delay_load_of_what_is_loaded_by_then(build):
    folder = build.tree / "demo"
    leaf = build.dll("leaf.dll", function="g", into=folder)
    deep = build.dll("deep.dll", 0, "x", "g", leaf, into=folder)
    build.module(
        *delaying(build, leaf, "leaf.dll"), deep, "/include:x", source=CALLS_G + DELAY_HELPER
    )
    assert build.prints(build.wheel()) == "42"
    assert not cli.check(build.wheel()).findings


@pytest.mark.parametrize("is_deep", [False, True])
def test_a_delay_load_with_no_init_above_it(build, is_deep):
    if is_deep:
        flags = delaying(build, build.dll("leaf.dll", function="h"), "leaf.dll")
        dep = build.dll("dep.dll", 0, "g", "h", *flags, more=DELAY_HELPER)
        build.module(dep, path="core.pyd", init=None)
    else:
        flags = delaying(build, build.dll())
        build.module(*flags, source=CALLS_G + DELAY_HELPER, path="core.pyd", init=None)
    result = build.repair(build.wheel()).output
    assert not [name for name in wheels.names(result) if name.endswith((".py", ".pth"))]
    assert build.prints(result, TOP_LEVEL) == "42"


def test_a_delay_load_is_not_made_a_condition_of_the_import(build):
    dep = build.dll("dep.dll", 0, "g", "h", build.stub("nvcuda.dll", "h"))
    build.module(*delaying(build, dep), source=CALLS_G + DELAY_HELPER, path="core.pyd", init=None)
    assert "needs nvcuda.dll" in cli.refused(build.wheel(), "-l", build.libs).says(
        "external-library"
    )

    build.start_again()
    source = "int g(void); API int later(void) { return g(); } int f(void) { return 42; }"
    build.module(*delaying(build, dep), source=source + DELAY_HELPER)
    assert build.prints(build.repair(build.wheel()).output) == "42"


def test_a_program_delay_loads_from_its_own_folder(build):
    build.program("demo/tool.exe", build.dll(), "/delayload:dep.dll", source=CALLS_G + DELAY_HELPER)
    result = build.repair(build.wheel()).output
    assert wine.run(build.install(result) / "demo/tool.exe").returncode == 42


def test_the_cxx_runtime_never_loads_what_it_delays(build):
    flags = delaying(build, build.dll("concrt140.dll", function="h"), "concrt140.dll")
    build.module(build.dll("msvcp140.dll", 0, "g", "h", *flags, more=DELAY_HELPER))
    assert len(images(build.repair(build.wheel()).output)) == 2


@pytest.mark.parametrize("path", ["demo/core.pyd", "core.pyd"])
def test_load_library_with_include(build, path):
    build.dll("Plugin.dll", 0, "g", "h", build.dll("leaf.dll", function="h"))
    in_a_package = "/" in path
    init = b"" if in_a_package else None
    build.module(build.kernel32, source=pe.opens("PLUGIN.DLL"), path=path, init=init)
    wheel, code = build.wheel(), pe.IMPORTS if in_a_package else TOP_LEVEL
    assert build.prints(wheel, code) == "-1"
    assert "may open plugin.dll" in cli.check(wheel).says("dlopen-library", "note")
    assert "--include plugin.dll" in cli.check(wheel, "-l", build.libs).says(
        "dlopen-library", "warning"
    )

    again = ["--include", "Plugin.dll", "-l", build.libs]
    result = build.repair(wheel, "--include", "Plugin.dll", again=again).output
    assert build.prints(result, code) == "42"
    assert not cli.check(result).findings


def test_a_wide_name_is_noticed(build):
    source = 'void *LoadLibraryW(void *); int f(void) { return !LoadLibraryW(L"wide.dll"); }'
    build.module(build.stub("kernel32.dll", "LoadLibraryW"), source=source)
    assert "may open wide.dll" in cli.check(build.wheel()).says("dlopen-library")


def test_load_library_of_a_dll_beside_the_module(build):
    build.dll("plugin.dll", into=build.tree / "demo")
    build.module(build.kernel32, source=pe.opens("plugin.dll"))
    wheel = build.wheel()
    assert build.prints(wheel) == "-1"
    assert cli.check(wheel, expect=1).rules("error") == {"dlopen-library"}
    assert build.prints(build.repair(wheel).output) == "42"


def test_one_that_may_know_the_path_is_left_alone(build):
    build.dll("plugin.dll", into=build.tree / "demo")
    locating = build.stub("kernel32.dll", "GetModuleFileNameW"), "/include:GetModuleFileNameW"
    build.module(build.kernel32, *locating, source=pe.opens("plugin.dll"))
    outcome = cli.dry_run(build.wheel())
    assert (outcome.status, [f["unverified"] for f in outcome.findings]) == ("ok", [True])
    assert build.prints(build.repair(build.wheel(), "--include", "plugin.dll").output) == "42"


def test_a_copy_brings_the_siblings_that_it_opens(build):
    build.dll("net_ops64_9.dll")
    build.dll("unrelated.dll")
    source = pe.opens("net_ops64_9.dll", "g") + 'API const char *other = "unrelated.dll";'
    build.module(build.link(build.libs / "net64_9.dll", source, build.kernel32))
    result = build.repair(build.wheel()).output
    assert len(images(result)) == 3
    assert build.prints(result) == "42"


def test_a_dll_that_is_both_imported_and_opened_keeps_its_name(build):
    source = pe.opens("dep.dll") + "int g(void); API int direct(void) { return g(); }"
    build.module(build.dll(), build.kernel32, source=source)
    assert build.prints(build.repair(build.wheel()).output) == "42"


@pytest.mark.parametrize("path", ["demo/__init__.py", "demo.py"])
def test_ctypes_with_a_bare_name(build, path):
    build.dll("Dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h"))
    build.write(path, "import ctypes\ng = ctypes.WinDLL('Dep.dll').g\n")
    wheel, code = build.wheel(python="py3-none"), "import demo; print(demo.g())"
    assert "Could not find module" in build.fails(wheel, code)
    assert "--include dep.dll" in cli.check(wheel, "-l", build.libs).says(
        "dlopen-library", "warning"
    )
    result = build.repair(wheel, "--include", build.libs / "Dep.dll").output
    assert build.prints(result, code) == "42"
    assert not cli.check(result).findings
    build.dll("dep.dll", 7, into=build.home / "theirs")
    theirs = wine.spelt(build.home / "theirs/dep.dll")
    code = f"import ctypes; theirs = ctypes.CDLL({theirs!r}); {code}; print(theirs.g())"
    assert build.prints(result, code).split() == ["42", "7"]


def test_ship_sets_a_variable_and_serves_the_plugins(build):
    plugins = build.home / "plugins"
    build.dll("x.dll", 0, "g", "h", build.dll("leaf.dll", function="h"), into=plugins)
    (plugins / "sub").mkdir()
    (plugins / "sub/data.txt").write_text("data")
    build.module(build.dll(), init=b"import os\ntop = os.environ['DEMO_PLUGINS']\n")
    result = build.repair(build.wheel(), "--ship", f"DEMO_PLUGINS={plugins}").output
    code = (
        "import ctypes; from demo import top\n"
        "print(ctypes.CDLL(top + '/x.dll', winmode=0).g(), open(top + '/sub/data.txt').read())"
    )
    assert build.prints(result, code) == "42 data"


def forwarding(build, into=None):
    build.dll("real.dll", into=into)
    build.link((into or build.libs) / "dep.dll", "", "/export:g=real.g")
    return build.stub("dep.dll", "g")


@pytest.mark.parametrize("folder", [None, "demo"])
@pytest.mark.parametrize("is_delayed", [False, True])
def test_a_dll_that_is_loaded_late_forwards_late(build, folder, is_delayed):
    dep = forwarding(build, folder and build.tree / folder)
    if is_delayed:
        build.module(*delaying(build, dep), source=CALLS_G + DELAY_HELPER)
    else:
        build.module(build.kernel32, source=pe.opens("dep.dll"))
    assert build.prints(build.repair(build.wheel(), "--include", "dep.dll").output) == "42"


@pytest.mark.parametrize("is_imported_too", [False, True])
def test_what_is_loaded_first_needs_a_dll_beside_the_module(build, is_imported_too):
    base = build.dll("base.dll", function="h", into=build.tree / "demo")
    flags = delaying(build, build.dll("dep.dll", 0, "g", "h", base))
    more = [base, "/include:h"] if is_imported_too else []
    build.module(*flags, *more, source=CALLS_G + DELAY_HELPER)
    result = build.repair(build.wheel()).output
    assert build.prints(result) == "42"

    build.reopen(result)
    init = build.tree / "demo/__init__.py"
    init.write_text(init.read_text().replace("'.', ", ""))
    assert cli.check(build.wheel(), expect=1).rules("error") == {"unreachable-library"}
    assert build.prints(build.repair(build.wheel()).output) == "42"


def test_a_dll_that_cannot_be_loaded_first_is_found_later(build):
    theirs = build.home / "theirs"
    dep = build.dll("dep.dll", 0, "g", "h", build.dll("x.dll", function="h", into=theirs))
    init = f"import ctypes; ctypes.CDLL({wine.spelt(theirs / 'x.dll')!r})".encode()
    build.module(*delaying(build, dep), source=CALLS_G + DELAY_HELPER, init=init)
    assert build.prints(build.repair(build.wheel(), "--exclude", "x.dll").output) == "42"


def test_an_included_dll_with_no_exports_goes_beside_a_top_level_module(build):
    build.link(build.libs / "pictures.dll", "const int nothing = 1;")
    build.module(build.dll(), path="core.pyd", init=None)
    result = build.repair(build.wheel(), "--include", "pictures.dll").output
    assert "pictures.dll" in images(result)
    assert build.prints(result, TOP_LEVEL) == "42"


@pytest.mark.parametrize("call", ["CDLL('Dep.dll')", "util.find_library('dep')"])
def test_a_pure_wheel_gets_the_dll_that_it_names_as_windows_does(build, call):
    build.dll()
    files = {"demo/__init__.py": f"import ctypes.util\nctypes.{call}"}
    wheel = wheels.pack(build.home, files, platform="any", python="py3-none")
    options = "--plat", "win_amd64", "--include", "dep.dll", "-l", build.libs
    result = cli.report("repair", wheel, *options, expect=0).output
    assert "demo.libs/dep.dll" in wheels.names(result)
