"""The import hook keeps the meaning of whatever __init__.py it goes into, and none is created."""

import sys

import pytest

from tests.support import cli, pe, wheels, wine

FORMS = {
    "future": (
        b'#!/bin/x\n"""Doc."""\nfrom __future__ import (\n    annotations,\n)\nx: Later\n'
        b"from .core import f"
    ),
    "latin": (
        b"#\r\n# coding: latin-1\r\n'Doc.'\r\nassert '\xe9' == chr(233)\r\nfrom .core import f\r\n"
    ),
    "bom": b"\xef\xbb\xbffrom .core import f\n__doc__ = 'Doc.'\n",
    "continued": b'"Doc."; \\\n  from .core import f\n',
    "joined": b"'Do' 'c.'; from __future__ import annotations; from .core import f\n",
}


def test_each_form_of_init(build):
    dep = build.dll()
    for name, init in FORMS.items():
        build.module(dep, path=f"{name}/core.pyd", init=init)
    build.module(dep, path="compiled/__init__.pyd", init=None)
    build.module(dep, path="newer/core.pyd", init=b"'Doc.'\nlazy import this ?? that\n")
    build.write("data/table.csv", "1,2\n")
    wheel = build.wheel()
    result = build.repair(wheel).output
    assert {n for n in wheels.names(result) if ".py" in n} == {
        n for n in wheels.names(wheel) if ".py" in n
    }
    assert wheels.read(result, "newer/__init__.py").endswith(b"end\nlazy import this ?? that\n")
    assert b"\n" not in wheels.read(result, "latin/__init__.py").replace(b"\r\n", b"")
    site = build.install(result)
    # Each in a process of its own, or the first would load the DLL for the rest.
    for name in FORMS:
        assert wine.prints(f"import {name} as m; print(m.f(), m.__doc__)", site) == "42 Doc."
    assert wine.prints("import compiled; print(compiled.f())", site) == "42"


@pytest.mark.parametrize(
    ("init", "arguments"),
    [
        (None, []),
        (b"__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n", []),
        (b"import pkgutil as p\nextend = p.extend_path\n__path__ = extend(__path__, __name__)\n",
         ["--namespace-pkg", "other;space"]),
    ],
)  # fmt: skip
def test_a_namespace_package_stays_one(build, init, arguments):
    dep = build.dll()
    build.module(dep, path="space/part/core.pyd")
    build.module(dep, path="space/core.pyd", init=init)
    result = build.repair(build.wheel(), *arguments).output
    assert init is None or wheels.read(result, "space/__init__.py") == init
    (other := build.home / "other/space").mkdir(parents=True)
    (other / "half.py").touch()
    site = build.install(result)
    for module in ("space.part.core", "space.core"):
        code = f"import space.half, {module}; print({module}.f())"
        assert wine.prints(code, site, other.parent) == "42"


def test_only_the_outermost_init_is_touched(build):
    build.module(build.dll(), path="demo/inner/core.pyd")
    build.write("demo/__init__.py", "")
    result = build.repair(build.wheel()).output
    assert wheels.read(result, "inner/__init__.py") == b""
    assert build.prints(result, "import demo.inner.core as m; print(m.f())") == "42"


def test_a_source_that_is_not_python_is_refused(build):
    build.module(build.dll(), init=b"# coding: unknown\n")
    assert "demo/__init__.py needs an import hook" in repr(
        cli.refused(build.wheel(), "-l", build.libs)
    )


def test_the_hook_does_without_its_folder_and_off_windows(build):
    """As in a frozen program, and on a machine that only builds the documentation."""
    site = build.install(build.repair(build.simple()).output)
    (site / "demo.libs").rename(site / "elsewhere")
    code = "import demo; print([name for name in vars(demo) if name[:2] != '__'])"
    assert wine.prints(code, site) == "[]"
    assert cli.sh(sys.executable, "-B", "-c", code, cwd=site).strip() == "[]"


@pytest.mark.skipif(wine.IS_WINDOWS, reason="only the running Python is at hand")
@pytest.mark.parametrize("version", ["3.7", "3.9"])
def test_old_pythons_get_the_dlls_loaded_first(build, version):
    leaf = build.dll("z_leaf.dll", function="h")
    build.module(build.dll("dep.dll", 0, "g", "h", leaf), python="python3")
    site = build.install(build.repair(build.wheel(python="cp37-abi3")).output)
    assert wine.prints(pe.IMPORTS, site, version=version) == "42"


# Each gives the last character of the variable's value, or 0.
LAST_CHARACTER = {
    "getenv": """char *getenv(const char *); API int g(void) {
        char *p = getenv("DEMO_DATA"); while (p && p[1]) p++; return p ? *p : 0; }""",
    "_wgetenv": """short *_wgetenv(const void *); API int g(void) {
        short *p = _wgetenv(L"DEMO_DATA"); while (p && p[1]) p++; return p ? *p : 0; }""",
}


@pytest.mark.parametrize(
    ("runtime", "function"),
    [("msvcrt", "getenv"), ("msvcr100", "_wgetenv"), ("ucrtbase", "getenv")],
)
def test_a_c_runtime_that_is_already_loaded_sees_the_private_variable(build, runtime, function):
    (data := build.home / "data").mkdir()
    (data / "table").touch()
    stub = build.stub(f"{runtime}.dll", function)
    build.module(build.link(build.libs / "dep.dll", LAST_CHARACTER[function], stub))
    pe.with_signature(build.libs / "dep.dll")
    options = "--ship", f"DEMO_DATA={data}", "--exclude", f"{runtime}.dll"
    site = build.install(build.repair(build.wheel(), *options).output)
    loaded = f"import ctypes, os; ctypes.CDLL({runtime!r}); "
    code = "import demo.core; print(chr(demo.core.f()), os.getenv('DEMO_DATA'))"
    assert wine.prints(loaded + code, site) == "a None"
    later = "import demo; os.environ['DEMO_DATA'] = 'mine'; "
    assert wine.prints(loaded + later + code, site) == "e mine"


def test_a_command_gets_the_private_variable(build):
    (data := build.home / "data").mkdir()
    (data / "table").touch()
    dll = build.link(
        build.libs / "dep.dll", LAST_CHARACTER["getenv"], build.stub("msvcrt.dll", "getenv")
    )
    build.program("demo-1.0.data/scripts/tool.exe", dll)
    ship = "--ship", f"DEMO_DATA={data}"
    result = build.repair(build.wheel(), *ship, again=ship).output
    # Only a pip that runs on Windows makes a launcher for an entry point.
    (pip,) = wine.interpreter().parent.glob("Lib/ensurepip/_bundled/pip-*.whl")
    words = [
        "install",
        "--no-index",
        "--no-compile",
        "--target",
        wine.spelt(site := build.home / "site"),
    ]
    installing = wine.run(
        wine.interpreter(), "-B", wine.spelt(pip / "pip"), *words, wine.spelt(result)
    )
    assert installing.returncode == 0, installing.stderr
    variables = {"PYTHONPATH": wine.spelt(site)}
    assert wine.run(site / "bin/tool.real.exe").returncode == 0
    assert wine.run(site / "bin/tool.exe", env=variables).returncode == ord("a")
    assert wine.run(site / "bin/tool.exe", env=variables | {"DEMO_DATA": "mine"}).returncode == ord(
        "e"
    )


@pytest.mark.parametrize("other", ['"MO_DATA"', "text"])
def test_a_string_that_the_linker_made_the_end_of_the_name_stays(build, other):
    (data := build.home / "data").mkdir()
    (data / "table").touch()
    source = f"""char *getenv(const char *); {'char *text = "MO_DATA";' if other == "text" else ""}
    API int g(void) {{ char *volatile end = {other}; return getenv("DEMO_DATA") ? *end : 0; }}"""
    build.module(build.link(build.libs / "dep.dll", source, build.stub("msvcrt.dll", "getenv")))
    assert (build.libs / "dep.dll").read_bytes().count(b"MO_DATA") == 1
    result = build.repair(build.wheel(), "--ship", f"DEMO_DATA={data}").output
    assert build.prints(result) == str(ord("M"))
