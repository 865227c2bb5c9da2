"""Libraries that Python source opens with ctypes or cffi."""

import pytest

from tests.support import wheels
from tests.support.cli import check, repair, report
from tests.support.linux import MUSL, OPENS_A_COMPUTED_NAME, library, returns

RULE = "dlopen-library"
VALUE = "import demo; print(demo.lib.foo())"


@pytest.fixture
def foo(project):
    bar = library(project.libs / "libbar.so.2", returns("bar", 41))
    return library(project.libs / "libfoo.so.1", returns("foo", "bar() + 1", "bar"), bar)


def pure(project, source, name="demo/__init__.py"):
    files = {name: f"import ctypes, ctypes.util\n{source}\n"}
    return wheels.pack(
        project.root / "dist", files, platform="any", python="py3-none", purelib=True
    )


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("lib = ctypes.CDLL('libfoo.so.1')", "demo/__init__.py"),
        ('lib = ctypes.cdll.LoadLibrary("libfoo.so.1")', "demo.py"),
        ("NAME = 'libfoo.so.1'\nlib = ctypes.CDLL(NAME, ctypes.RTLD_GLOBAL)", "demo.py"),
        ("lib = ctypes.CDLL(ctypes.util.find_library('foo') or 'libfoo.so')", "demo.py"),
    ],
)
def test_the_advice_makes_that_very_call_work(project, foo, source, file):
    wheel = pure(project, source, file)
    assert "cannot open shared object file" in project.install(wheel).run(VALUE).stderr
    (finding,) = check(wheel, "--lib-path", project.libs).found(RULE, "warning")
    assert (finding["file"], finding["remedy"]) == (file, "To ship it, pass --include libfoo.so.1.")

    options = ["--include", "libfoo.so.1", "--lib-path", project.libs]
    result = repair(wheel, *options, "--strict", again=options).output
    project.delete_build()
    assert project.install(result).prints(VALUE) == "42"
    assert result.name.startswith("demo-1.0-py3-none-manylinux")
    assert b"Root-Is-Purelib: false" in wheels.read(result, "WHEEL")
    assert check(result, "--strict").found(RULE) == []


def test_a_name_that_is_worked_out(project, foo):
    wheel = pure(project, "lib = ctypes.CDLL('lib%s.so.%d' % ('foo', 1))")
    result = repair(wheel, "--include", "libfoo.so.1", "--lib-path", project.libs).output
    project.delete_build()
    assert project.install(result).prints(VALUE) == "42"


def test_a_name_that_is_not_the_librarys_soname(project, foo):
    (project.libs / "libfoo.so").symlink_to(foo.name)
    wheel = pure(project, "lib = ctypes.CDLL('libfoo.so')")
    result = repair(wheel, "--include", "libfoo.so", "--lib-path", project.libs).output
    project.delete_build()
    assert project.install(result).prints(VALUE) == "42"


def test_a_library_that_the_wheel_holds_out_of_reach(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = "import ctypes\nlib = ctypes.CDLL('libfoo.so.1')"
    wheel = project.wheel({"demo/__init__.py": source, "demo/lib/libfoo.so.1": foo})
    assert "--include libfoo.so.1" in check(wheel, expect=1).says(RULE, "warning")
    result = repair(wheel, "--include", "libfoo.so.1").output
    project.delete_build()
    assert project.install(result).prints(VALUE) == "42"


@pytest.mark.parametrize("has_an_opener", [False, True])
def test_under_musl_the_preloader_lends_the_name_only_for_a_binary(project, has_an_opener):
    MUSL.library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = OPENS_A_COMPUTED_NAME if has_an_opener else returns("value", 1)
    files = {
        "demo/__init__.py": "import ctypes\nlib = ctypes.CDLL('libfoo.so')",
        "demo/core.so": project.module(source, toolchain=MUSL),
    }
    options = ["--lib-path", project.libs, "--plat", "musllinux_1_2_x86_64"]
    outcome = repair(project.wheel(files), "--include", "libfoo.so.1", *options)
    preloader = project.unpack(outcome.output) / "demo.libs/load-libfoo.so"
    project.delete_build()
    assert MUSL.call(preloader, function="foo") == 42
    assert (MUSL.call(preloader, "libfoo.so", function="foo") == 42) is has_an_opener


def test_a_real_library_brings_its_data(project):
    source = "lib = ctypes.CDLL('libmagic.so.1')\nlib.magic_getpath.restype = ctypes.c_char_p"
    result = repair(pure(project, source), "--include", "libmagic.so.1").output
    used = project.install(result).prints("import demo; print(demo.lib.magic_getpath(None, 0))")
    assert used.endswith("/demo.libs/magic/magic.mgc'")


def test_find_library_is_reported_and_not_patched(project, foo):
    wheel = pure(project, "lib = ctypes.CDLL(ctypes.util.find_library('foo'))")
    assert "find_library for foo" in check(wheel).says(RULE, "note")
    outcome = repair(wheel, "--include", "libfoo.so.1", "--lib-path", project.libs)
    assert "Tell users to install libfoo.so" in outcome.says(RULE, "warning")
    assert wheels.read(outcome.output, "__init__.py") == wheels.read(wheel, "__init__.py")


def test_what_needs_no_word(project):
    source = """
ctypes.CDLL("libc.so.6"), ctypes.CDLL("libz.so.1"), ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
ctypes.CDLL("kernel32.dll"), ctypes.CDLL("libSystem.dylib"), ctypes.util.find_library("c")
# ctypes.CDLL("libyaml-0.so.2")
'''ctypes.CDLL("libyaml-0.so.2")'''
"""
    assert check(pure(project, source), "--strict").findings == []


def test_an_optional_library_is_only_noted(project):
    source = "try:\n    ctypes.CDLL('libfoo.so.1')\nexcept OSError:\n    pass"
    assert "may open libfoo.so.1" in check(pure(project, source), "--strict").says(RULE, "note")


def test_another_pure_wheel_of_the_same_call_stays_pure(project, foo):
    wheel = pure(project, "ctypes.CDLL(None)")
    outcome = report("repair", wheel, "--include", "libfoo.so.1", "-l", project.libs, expect=0)
    assert outcome.output.read_bytes() == wheel.read_bytes()
    assert "--include has no effect" in outcome.says("unused-option")


def test_a_portable_tag_on_a_wheel_with_no_binary_does_not_quieten_it(project, foo):
    source = "import ctypes\ntry: ctypes.CDLL('libfoo.so.1')\nexcept OSError: pass"
    wheel = project.wheel({"demo/__init__.py": source}, platform="manylinux_2_28_x86_64")
    outcome = check(wheel, "--lib-path", project.libs, expect=1)
    assert "--include libfoo.so.1" in outcome.says("dlopen-library", "warning")
    repair(wheel, "--lib-path", project.libs, "--include", "libfoo.so.1")
