"""Plugins and data of a library that is copied into a macOS wheel."""

import subprocess
import sys

import pytest

from tests.support import macho, macho_verify
from tests.support.cli import repair, report, sh
from tests.support.linux import returns
from tests.support.magma import ARM, installed, module
from tests.support.resources import data_folder

HOST = """
char *getenv(const char *);
const char *volatile place;
int foo(void) { place = getenv("FOO_PLUGINS") ?: "%s"; return 42; }
"""


def test_a_plugin_is_named_and_then_shipped_and_repaired(project):
    folder, name = project.libs / "foo-plugins", project.libs / "libfoo.dylib"
    lookup = ["-undefined", "dynamic_lookup"]
    foo = macho.link(name, HOST % folder, ["-dylib", "-install_name", name, *lookup])
    macho.bundle(folder / "auth.so", "int foo(void); int plug(void) { return foo(); }", links=[foo])
    wheel = project.wheel({"demo/core.so": module(project, foo, uses="foo")}, platform=ARM)
    assert f"reads {folder}" in repair(wheel).says("outside-resource", "warning")

    outcome = repair(wheel, "--ship", f"FOO_PLUGINS={folder}")
    assert not outcome.found("outside-resource", "warning")
    plugin = installed(project, outcome.output).parent / ".dylibs/foo_plugins/auth.so"
    assert macho.describe(plugin).needed[0] == "@loader_path/../libfoo.dylib"


def test_each_slice_reads_the_private_name_and_is_signed_again(project):
    folder, name = data_folder(project.libs / "data"), project.libs / "libfoo.dylib"
    flags = ["-dylib", "-install_name", name, "-undefined", "dynamic_lookup"]
    cores, slices = [], []
    for arch in ("arm64", "x86_64"):
        slices.append(macho.link(project.root / arch, HOST % folder, flags, arch=arch))
        cores.append(module(project, slices[-1], uses="foo", arch=arch).rename(f"core-{arch}"))
    macho.fat(name, *slices)
    core = macho.fat(project.build / "core.so", *cores)
    wheel = project.wheel({"demo/core.so": core}, platform="macosx_11_0_universal2")
    outcome = repair(wheel, "--ship", f"FOO_PLUGINS={folder}")

    top = installed(project, outcome.output).parent
    code = "import demo, os; print(*[f'{n}={v}' for n, v in os.environ.items() if 'dylibs' in v])"
    private, _, path = sh(sys.executable, "-c", code, cwd=top.parent).strip().partition("=")
    assert path == str(top / ".dylibs/foo_plugins")
    for arch in ("arm64", "x86_64"):
        data = macho.slice_bytes(top / ".dylibs/libfoo.dylib", arch)
        assert f"{private}\0".encode() in data and b"FOO_PLUGINS" not in data
        assert macho_verify.acceptable(arch, macho_verify.verdict(data))


def test_ctypes_is_given_the_path_of_an_included_library(project):
    foo = macho.dylib(project.libs / "libfoo.dylib", returns("foo", 42))
    source = "import ctypes\nctypes.CDLL('libfoo.dylib')\n"
    wheel = project.wheel(
        {"demo/__init__.py": source, "demo/core.so": module(project, foo, uses="foo")}, platform=ARM
    )
    outcome = repair(wheel, "--include", foo.name, "-l", project.libs, "--strict")
    top = project.unpack(outcome.output)
    # This machine's loader refuses the file, and says which it was given.
    tried = subprocess.run(
        [sys.executable, "-c", "import demo"], cwd=top, capture_output=True, text=True
    )
    assert f"{top}/demo/.dylibs/libfoo.dylib: invalid ELF header" in tried.stderr


@pytest.mark.parametrize(
    ("arch", "other"),
    [
        ("arm64", r'__asm__("adrp x0, l_.str@PAGE + 2\nadd x0, x0, l_.str@PAGEOFF + 2");'),
        ("x86_64", 'const char *other = &"FOO_PLUGINS"[2];'),
    ],
)
def test_a_string_that_is_the_end_of_the_name_stays_as_it_is(project, arch, other):
    """The source points into the name, as LLD 22's --tail-merge-strings makes code do.

    l_.str is clang's label for the first string literal.
    """
    folder, name = data_folder(project.libs / "data"), project.libs / "libfoo.dylib"
    flags = ["-dylib", "-install_name", name, "-undefined", "dynamic_lookup"]
    foo = macho.link(name, HOST % folder + other, flags, arch=arch)
    core = module(project, foo, uses="foo", arch=arch)
    wheel = project.wheel({"demo/core.so": core}, platform=f"macosx_11_0_{arch}")
    changes = report("repair", wheel, "--ship", f"FOO_PLUGINS={folder}", expect=0).changes
    (private,) = (change["new"] for change in changes if change["kind"] == "variable")
    assert private.endswith("O_PLUGINS") and private != "FOO_PLUGINS"
