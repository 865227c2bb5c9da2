"""--add-rpath serves the libraries that a wheel opens at run time."""

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, repair, report
from tests.support.linux import library, opens, returns

SITE = {"command": "unmanylinuxize"}
PORTABLE = {"platform": "manylinux_2_34_x86_64"}
OPENS_JIT = opens("value", "libjit.so.13", "jit")
COMPLETES_THE_NAME = r"""
#include <dlfcn.h>
#include <stdio.h>
int value(void) {
    char name[40]; const char *volatile start = "START"; volatile int major = 13;
    BUILD;
    void *handle = dlopen(name, RTLD_NOW);
    return handle ? ((int (*)(void))dlsym(handle, "jit"))() : -1;
}
"""
CALLERS = {
    "pattern": COMPLETES_THE_NAME.replace("START", "libjit.so.%d").replace(
        "BUILD", "sprintf(name, start, major)"
    ),
    "unversioned": COMPLETES_THE_NAME.replace("START", "libjit.so").replace(
        "BUILD", 'sprintf(name, "%s.%d", start, major)'
    ),
}
WITH_CTYPES = "import ctypes\ndef value():\n    return ctypes.CDLL('libjit.so.13').jit()\n"


@pytest.fixture
def module(project):
    return library(project.root / "module/lib/libjit.so.13", returns("jit", 42)).parent


@pytest.mark.parametrize("spelling", CALLERS)
def test_a_module_finds_what_it_opens(project, module, spelling):
    wheel = project.wheel({"demo/core.so": project.module(CALLERS[spelling])}, **PORTABLE)
    assert project.value(wheel) == "-1"
    outcome = repair(wheel, "--add-rpath", module, **SITE)
    assert project.value(outcome.output) == "42"
    assert not outcome.found("unused-option")
    assert not check(outcome.output, "--strict").found("dlopen-library")


@pytest.mark.parametrize("is_bundled", [True, False])
def test_a_bundled_or_copied_library_finds_what_it_opens(project, module, is_bundled):
    foo = library(project.libs / "libfoo.so.1", opens("foo", "libjit.so.13", "jit"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    if is_bundled:
        wheel = repair(wheel, "-l", project.libs).output
        assert project.value(wheel) == "-1"
    options = SITE if is_bundled else {}
    result = repair(wheel, "-l", project.libs, "--add-rpath", module, **options).output
    project.delete_build()
    assert project.value(result) == "42"
    assert not any("libjit" in name for name in wheels.names(result))
    again = report("repair", result, "--add-rpath", module, "-w", "again", expect=0)
    assert again.output.read_bytes() == result.read_bytes()


def test_an_excluded_library_may_be_in_a_directory_that_only_the_target_has(project, module):
    wheel = project.wheel({"demo/core.so": project.module(OPENS_JIT)})
    later = project.root / "later"
    result = repair(wheel, "--add-rpath", later, "--exclude", "libjit*").output
    module.rename(later)
    assert project.value(result) == "42"


def test_python_source_finds_what_it_opens(project, module):
    files = {"demo/core.so": project.module(returns("value", 1)), "demo/api.py": WITH_CTYPES}
    wheel = project.wheel(files, **PORTABLE)
    assert "libjit.so.13: cannot open" in project.value(wheel, modules="api")
    outcome = repair(wheel, "--add-rpath", module)
    assert project.value(outcome.output, modules="api") == "42"
    assert not outcome.found("unused-option")
    check(outcome.output, "--strict")
    again = report("repair", outcome.output, "--add-rpath", module, "-w", "again", expect=0)
    assert again.output.read_bytes() == outcome.output.read_bytes()


def test_a_pure_wheel_is_told_how_to_be_served(project, module):
    wheel = project.wheel({"demo/api.py": WITH_CTYPES}, platform="any", python="py3-none")
    options = ["--add-rpath", module]
    warned = report("unmanylinuxize", wheel, *options, expect=0).says("dlopen-library", "warning")
    assert "--include libjit.so.13" in warned
    result = repair(wheel, *options, "--include", "libjit.so.13", **SITE).output
    assert result.name.endswith("linux_x86_64.whl")
    assert project.value(result, modules="api") == "42"


def test_include_names_what_python_source_works_out(project, module):
    source = WITH_CTYPES.replace("'libjit.so.13'", "f'libjit.so.{13}'")
    wheel = project.wheel({"demo/api.py": source}, **PORTABLE)
    result = repair(wheel, "--add-rpath", module, "--include", "libjit.so.13", **SITE).output
    assert project.value(result, modules="api") == "42"


def test_a_wrapper_of_dlopen_is_served_by_include(project, module):
    source = """#include <dlfcn.h>
        int uv_dlopen(const char *name) {
            void *handle = dlopen(name, RTLD_NOW);
            return handle ? ((int (*)(void))dlsym(handle, "jit"))() : -1;
        }"""
    wrapper = library(project.libs / "libwrapper.so.1", source)
    asks = 'int uv_dlopen(const char *); int value(void) { return uv_dlopen("libjit.so.13"); }'
    wheel = project.wheel({"demo/core.so": project.module(asks, wrapper)})
    options = ["-l", project.libs, "--add-rpath", module]
    assert "--include libjit.so.13" in dry_run(wheel, *options).says("dlopen-library", "warning")
    assert project.value(repair(wheel, *options, "--include", "libjit.so.13").output) == "42"


def test_what_cannot_be_served_is_a_warning(project, module):
    driver = library(project.libs / "libcuda.so.1", returns("init", 0))
    library(module / "libgpu.so.1", returns("gpu", "init()", "init"), driver)
    source = "import ctypes.util as u\ndef f():\n    u.find_library('jit') or CDLL('libgpu.so.1')"
    files = {"demo/core.so": project.module(returns("value", 1)), "demo/api.py": source}
    outcome = repair(project.wheel(files, **PORTABLE), "--add-rpath", module, **SITE)
    warned = outcome.says("dlopen-library", "warning")
    assert "find_library does not look there" in warned
    assert "libgpu.so.1" in warned
    assert project.value(outcome.output) == "1"
