"""What worked before a repair still works after it, in the package and beside it."""

import io
import zipfile

import pytest

from tests.support import wheels
from tests.support.cli import check, repair, sh, tool
from tests.support.environments import in_place, record_conda_package
from tests.support.linux import (
    AARCH64,
    HOST,
    OPENS_A_COMPUTED_NAME,
    dynamic,
    executable,
    library,
    opens,
    returns,
)
from tests.support.resources import data_folder, naming, reader, wheel_using

READS_ITS_LAST_BYTE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
static int anchor;
int foo(void) {
    Dl_info me;
    dladdr(&anchor, &me);
    FILE *file = fopen(me.dli_fname, "r");
    fseek(file, -1, SEEK_END);
    return getc(file);
}"""
TELLS_WHAT_IT_INHERITS = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
int foo(void);
int main(void) {
    int ignored = (signal(SIGPIPE, SIG_DFL) == SIG_IGN) + (signal(SIGXFSZ, SIG_DFL) == SIG_IGN);
    printf("%d %d %s", foo(), ignored, getenv("LC_CTYPE") ?: "unset");
}"""


@pytest.mark.parametrize("options", [[], ["--patcher", "patchelf"], ["--strip"]], ids=str)
def test_a_library_still_ends_with_the_data_that_was_appended_to_it(project, options):
    foo = library(project.libs / "libfoo.so.1", READS_ITS_LAST_BYTE)
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    foo.write_bytes(foo.read_bytes() + b"a payload*")
    assert HOST.call(foo, function="foo") == ord("*")

    result = repair(wheel, "-l", project.libs, *options).output
    project.delete_build()
    assert project.value(result) == str(ord("*"))


def test_an_archive_that_is_appended_to_a_module_can_still_be_opened(project):
    core = project.user_of(library(project.libs / "libfoo.so.1", returns("foo", 42)))
    with zipfile.ZipFile(core, "a") as archive:
        archive.writestr("table", "42")
    result = repair(project.wheel({"demo/core.so": core}), "-l", project.libs).output
    edited = wheels.read(result, "demo/core.so")
    assert edited.endswith(core.read_bytes()[-100:])
    assert zipfile.ZipFile(io.BytesIO(edited)).read("table") == b"42"


def test_a_launcher_hands_nothing_of_pythons_to_its_program(project):
    """With SIGPIPE ignored, `tool | head` would never end."""
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    program = executable(project.build / "tool", TELLS_WHAT_IT_INHERITS, foo)
    wheel = project.wheel({"demo-1.0.data/scripts/tool": program})
    launcher = project.install(repair(wheel, "-l", project.libs).output).directory / "bin/tool"
    assert sh(launcher, env={}) == "42 0 unset"
    for locale in ("C", "C.UTF-8"):
        assert sh(launcher, env={"LC_CTYPE": locale}) == f"42 0 {locale}"


@pytest.mark.parametrize("holder", ["a data file", "compiled Python", "a computed name"])
def test_a_renamed_library_is_still_at_a_path_that_wheelfix_cannot_see(project, holder):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = returns("value", "foo()", "foo")
    files = {"demo/lib/libfoo.so.1": foo}
    if holder == "a data file":
        files["demo/plugins.json"] = '["lib/libfoo.so.1"]'
    elif holder == "compiled Python":
        source += 'void *ctypes(void) { return PyImport_ImportModule("ctypes"); }'
    else:
        source += "#include <dlfcn.h>\nvoid *load(char *path) { return dlopen(path, RTLD_NOW); }"
    result = repair(project.wheel({"demo/core.so": project.module(source, foo)} | files)).output
    assert any(name.startswith("demo/lib/libfoo-") for name in wheels.names(result))
    assert HOST.call(project.unpack(result) / "demo/lib/libfoo.so.1", function="foo") == 42


@pytest.mark.parametrize("checksum", [".libfoo.so.1.hmac", "libfoo.chk"])
def test_a_checksum_is_not_voided_for_a_leftover_path_and_never_in_silence(project, checksum):
    def wheel(*links):
        foo = library(project.libs / "libfoo.so.1", returns("foo", 42), *links, rpath="/build/lib")
        core = project.user_of(foo, rpath="$ORIGIN:/build/lib")
        files = {"demo/core.so": core, "demo/libfoo.so.1": foo, f"demo/{checksum}": "0"}
        return foo, project.wheel(files)

    foo, healthy = wheel()
    outcome = repair(healthy)
    assert wheels.read(outcome.output, "/libfoo.so.1") == foo.read_bytes()
    assert dynamic(project.unpack(outcome.output) / "demo/core.so")["rpath"] == "$ORIGIN"
    (left,) = (finding for finding in outcome.found(severity="warning") if not finding["fixed"])
    assert left["file"] == "demo/libfoo.so.1" and checksum in left["remedy"]

    _, broken = wheel(library(project.libs / "libbar.so", returns("bar", 1)))
    assert checksum in repair(broken, "-l", project.libs).says("host-library", "warning")


def test_an_installed_conda_package_keeps_a_search_path_that_leads_somewhere(project):
    vendor = library(project.root / "vendor/libplug.so", returns("plug", 42)).parent
    prefix = project.root / "env"
    user = library(prefix / "lib/libuser.so", OPENS_A_COMPUTED_NAME, rpath=f"{vendor}:/build/gone")
    record_conda_package(prefix, "user", [user])
    assert HOST.call(user) == 42
    in_place(prefix)
    assert HOST.call(user) == 42
    assert dynamic(user)["rpath"] == str(vendor)


def test_two_wheels_whose_copies_open_different_siblings_are_a_clash(project):
    def repaired(name, value):
        library(project.libs / "libfoo_extra.so.1", returns("extra", value))
        foo = library(project.libs / "libfoo.so.1", opens("foo", "libfoo_extra.so.1", "extra"))
        wheel = wheels.pack(
            project.root / name, {f"{name}/core.so": project.user_of(foo)}, name=name
        )
        return repair(wheel, "-l", project.libs).output

    one, twin, other = repaired("one", 1), repaired("twin", 1), repaired("other", 2)
    check(one, "--with", twin, "--strict")
    assert "libfoo_extra.so.1" in check(one, "--with", other).says("soname-clash", "warning")


def test_a_wheel_for_any_platform_gets_what_the_library_that_it_opens_needs(project):
    """setuptools gives that tag to a ctypes wrapper whose library is package data."""
    bar = library(project.libs / "libbar.so.1", returns("bar", 42))
    foo = library(project.build / "libfoo.so", returns("foo", "bar()", "bar"), bar)
    source = "import ctypes\nfoo = ctypes.CDLL(__path__[0] + '/libfoo.so').foo\n"
    files = {"demo/__init__.py": source, "demo/libfoo.so": foo}
    wheel = project.wheel(files, platform="any", python="py3-none", purelib=True)
    assert "libbar.so.1" in project.install(wheel).run("import demo").stderr
    assert check(wheel, expect=1).found("missing-library", "error")
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert "manylinux" in result.name
    assert project.install(result).prints("import demo; print(demo.foo())") == "42"


@pytest.mark.parametrize("source", ["", "try:\n    CDLL('libfoo.so')\nexcept OSError:\n    pass"])
def test_a_pure_wheel_that_does_without_its_library_stays_pure(project, source):
    bar = library(project.libs / "libbar.so.1", returns("bar", 42))
    foo = library(project.build / "libfoo.so", returns("foo", "bar()", "bar"), bar)
    files = {"demo/__init__.py": f"from ctypes import CDLL\n{source}\n", "demo/libfoo.so": foo}
    assert check(project.wheel(files, platform="any", python="py3-none")).status == "ok"


def test_a_pure_wheel_with_a_module_for_each_cpu_is_repaired_and_keeps_its_tag(project):
    def pure(files):
        return project.wheel(files, platform="any", python="py3-none")

    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    here = {"demo/core.so": project.module(returns("value", "foo()", "foo"), foo)}
    other = AARCH64.extension(project.build / "arm/core.so", returns("value", 42))
    both = pure(here | {"demo/core.cpython-311-aarch64-linux-gnu.so": other})
    assert check(both, expect=1).rules("error") == {"missing-library"}
    result = repair(both, "-l", project.libs, env={"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"})
    assert result.output.name.endswith("-none-any.whl")
    assert project.value(result.output) == "42"

    asked = repair(both, "-l", project.libs, "--plat", "manylinux_2_28_x86_64")
    assert "x86_64" in asked.output.name
    with_a_sample = check(pure(here | {"demo/tests/core.so": other}), expect=1)
    assert "platform-tag" in with_a_sample.rules("error")


def test_hidden_files_beside_a_librarys_data_are_not_published_unasked(project):
    """PROJ's grids are often a git clone, whose settings may hold a token."""
    data = data_folder(project.build / "share/foo")
    (data / ".git").mkdir()
    for secret in (data / ".git/config", data / ".env"):
        secret.write_text("token")
    policy = project.root / "policy.toml"
    policy.write_text(
        '[libraries.foo]\nmatch = ["libfoo.so*"]\nplaces = ["*/share/foo"]\n'
        'variables = ["FOO_DATA"]\nneeded = true\n'
    )
    wheel = wheel_using(project, reader(project, data))
    asked = repair(wheel, "--ship", f"FOO_DATA={data}").output
    assert wheels.read(asked, "/.env") == b"token"
    result = repair(wheel, "--policy", policy).output
    assert not [name for name in wheels.names(result) if "/." in name]
    project.delete_build()
    assert project.value(result) == "42"


def test_a_work_folder_that_is_named_like_a_librarys_data_is_not_published(project):
    """A library's strings often hold its install prefix, which may well be called proj."""
    prefix = project.root / "proj"
    (data := prefix / "share/proj").mkdir(parents=True)
    (data / "proj.db").write_text("")
    (prefix / "notes.txt").write_text("private")
    source = '#include <stdlib.h>\nchar *place(void) { return getenv("PROJ_DATA"); }'
    proj = naming(project, prefix, data, source=source)
    sh(tool("patchelf"), "--set-soname", "libproj.so.25", proj)
    result = repair(wheel_using(project, proj.rename(proj.with_name("libproj.so.25")))).output
    assert [n for n in wheels.names(result) if "/proj_data/" in n] == [
        "demo.libs/proj_data/proj.db"
    ]
