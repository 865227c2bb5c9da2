"""DLLs that are in the wheel already: who is taken to find them, and on what evidence."""

import pytest

from tests.support import cli, pe, wine
from tests.support.pe import Build, images

OPENS = "import ctypes\nf = ctypes.CDLL(__path__[0] + {!r}).f\n".format
CALLS = "import demo; print(demo.f())"


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ('"""We never call os.add_dll_directory on lib."""', "error"),
        ("# os.add_dll_directory('lib')", "error"),
        ("import ctypes; name = 'kernel32.dll'; ctypes.WinDLL(name)", "error"),
        ("import os; os.add_dll_directory(os.environ['SYSTEMROOT'])", "warning"),
    ],
)
def test_words_that_lead_elsewhere_are_no_excuse(build, source, severity):
    build.module(build.dll(into=build.tree / "demo/lib"), init=source.encode())
    wheel = build.wheel()
    assert "DLL load failed" in build.fails(wheel)
    assert cli.check(wheel, expect=None).rules(severity) == {"unreachable-library"}
    assert build.prints(build.repair(wheel).output) == "42"


def test_no_python_has_run_before_a_script(build):
    dep = build.dll(into=build.tree / "demo")
    build.module(dep, init=b"import os\nos.environ['PATH'] += ';' + __path__[0]\n")
    build.program("demo-1.0.data/scripts/tool.exe", dep)
    assert (
        wine.run(build.install(build.repair(build.wheel()).output) / "bin/tool.exe").returncode
        == 42
    )


def test_a_dll_that_python_opens_is_no_plugin(build):
    build.dll(
        "a.dll", 0, "f", "g", build.dll(into=build.tree / "demo/deps"), into=build.tree / "demo"
    )
    build.write("demo/__init__.py", "")
    assert [f["unverified"] for f in cli.check(build.wheel()).findings] == [True]
    build.write("demo/__init__.py", OPENS("/a.dll"))
    build.fails(build.wheel(), CALLS)
    assert build.prints(build.repair(build.wheel()).output, CALLS) == "42"


def test_a_dll_that_another_package_of_the_wheel_opens(build):
    build.dll("a.dll", 0, "f", "g", build.dll(), into=build.tree / "demo_bin")
    build.write("demo_bin/__init__.py", "")
    build.write("demo/__init__.py", OPENS("/../demo_bin/a.dll"))
    assert build.prints(build.repair(build.wheel()).output, CALLS) == "42"


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_repaired_wheel_that_gains_modules(build, is_rebuilt):
    dep = build.dll(value=7 if is_rebuilt else 42)
    build.module(dep)
    build.write("tools.py", "")
    build.reopen(build.repair(build.wheel(), "--include", "dep.dll", "--no-mangle-all").output)
    (build.tree / "demo.libs/dep.dll").rename(build.tree / "demo.libs/dep-0123abcd.dll")
    (build.tree / "demo/core.pyd").unlink()
    for path in ("demo/__init__.py", "tools.py"):
        build.write(path, (build.tree / path).read_text().replace("dep.dll", "dep-0123abcd.dll"))
    dep = build.dll(value=42)
    build.module(dep, path="demo/core.pyd", init=None)
    build.module(dep, path="top.pyd", init=None)
    result = build.repair(build.wheel()).output
    assert len({name.rpartition("/")[2] for name in images(result)}) == 3 + is_rebuilt
    assert build.prints(result) == build.prints(result, "import top; print(top.f())") == "42"


def test_a_module_is_never_there_twice(build):
    build.module(source="API int g(void) { return 42; } int f(void) { return g(); }")
    build.module(build.stub("core.pyd", "g"), path="top.pyd", init=None)
    assert "cannot use a second copy" in cli.refused(build.wheel()).says("unreachable-library")


def test_the_wheels_own_dll_with_a_name_of_windows_own(build):
    build.module(build.dll("query.dll", into=build.tree / "demo/lib"))
    assert "--include query.dll" in cli.check(build.wheel()).says("external-library", "warning")
    assert build.prints(build.repair(build.wheel(), "--include", "query.dll").output) == "42"


@pytest.mark.parametrize(("symbol", "is_copied"), [("u_init", False), ("u_init_78", True)])
def test_another_build_of_a_system_dll_is_known_by_its_symbols(build, symbol, is_copied):
    icu = build.dll("icuuc.dll", function=symbol)
    build.module(icu, source=f"int {symbol}(void); int f(void) {{ return {symbol}(); }}")
    outcome = cli.dry_run(build.wheel(), env={"PATH": build.libs})
    assert (outcome.status == "repaired") == is_copied


def test_the_copies_of_another_repaired_wheel_are_reached_too(tmp_path):
    base, build = Build(tmp_path / "base"), Build(tmp_path / "user")
    dep = base.dll(
        "dep.dll", 0, "g", "h", base.dll("leaf.dll", function="h"), into=base.tree / "base"
    )
    base.write("base/__init__.py", "import ctypes\nctypes.CDLL(__path__[0] + '/dep.dll')\n")
    other = base.repair(base.wheel(name="base")).output
    build.module(dep)
    result = build.repair(
        build.wheel(requires=["base"]), "--with", other, again=["--with", other]
    ).output
    assert wine.prints(pe.IMPORTS, build.install(result, other)) == "42"

    build.module(dep, init=b"import base\n")
    assert wine.prints(pe.IMPORTS, build.install(build.wheel(), other)) == "42"
    cli.check(build.wheel(requires=["base"]), "--with", other)


@pytest.mark.parametrize(
    ("name", "requirement", "is_copied"),
    [
        ("arrow.dll", "pyarrow", False),
        ("arrow.dll", "pyarrow; extra == 'test'", True),
        ("msvcp140.dll", "PyQt6-Qt6", True),
    ],
)
def test_what_is_on_path_is_left_only_to_a_project_that_is_sure_to_be_there(
    build, name, requirement, is_copied
):
    build.module(build.dll(name))
    outcome = cli.dry_run(build.wheel(requires=[requirement]), env={"PATH": build.libs})
    assert bool(outcome.found("external-library", "error")) == is_copied


def test_ignore_existing_lets_an_unused_dll_lack_another(build):
    build.dll(
        "opt.dll", 0, "f", "g", build.stub("vendor.dll", "g"), into=build.tree / "demo/plugins"
    )
    wheel, flags = build.simple(), ["-l", build.libs]
    for more in ([], ["--ignore-existing", "--analyze-existing"]):
        assert "vendor.dll" in cli.refused(wheel, *flags, *more).says("missing-library")
    assert build.prints(build.repair(wheel, "--ignore-existing").output) == "42"
