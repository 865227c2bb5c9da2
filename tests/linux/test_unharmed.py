"""What worked before a repair still works after it, in the package and beside it."""

import io
import zipfile

import pytest

from tests.support import wheels
from tests.support.cli import repair, sh
from tests.support.linux import HOST, executable, library, returns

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
    tool = project.install(repair(wheel, "-l", project.libs).output).directory / "bin/tool"
    assert sh(tool, env={}) == "42 0 unset"
    for locale in ("C", "C.UTF-8"):
        assert sh(tool, env={"LC_CTYPE": locale}) == f"42 0 {locale}"
