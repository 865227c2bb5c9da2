"""The ways that a name reaches dlopen, and the strings that only look like one."""

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import library, opens, returns


@pytest.mark.parametrize(
    "name",
    ["libfoo_adv.so", "libfoo_adv.so.1", "libfoo_advanced.so.1", "libfoo_engines_precompiled.so.9"],
)
def test_a_sibling_named_in_an_optimised_std_string(project, name):
    library(project.libs / name, returns("plug", 42))
    source = f"""#include <string>
        #include <dlfcn.h>
        extern "C" int foo() {{
            std::string name = "{name}";
            void *handle = dlopen(name.c_str(), RTLD_NOW);
            return handle ? ((int (*)())dlsym(handle, "plug"))() : -1;
        }}"""
    foo = library(
        project.libs / "libfoo.so.1",
        source,
        "-lstdc++",
        language="c++",
        flags=["-O2"],
        runpath="$ORIGIN",
    )
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    library(project.libs / "libfoo_unrelated.so.1", returns("other", 0))
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"
    assert not any("unrelated" in name for name in wheels.names(result))


def test_a_linked_library_that_is_also_opened_by_its_unversioned_name(project):
    foo = library(project.libs / "libfoo.so.1", "static int n; int foo(void) { return 20 + n++; }")
    (project.libs / "libfoo.so").symlink_to("libfoo.so.1")
    source = opens("again", "libfoo.so", "foo") + returns("value", "foo() + again()", "foo")
    core = project.module(source, foo, runpath=project.libs)
    result = repair(project.wheel({"demo/core.so": core})).output
    project.delete_build()
    assert project.value(result) == "41"


def test_a_library_opened_through_the_search_path_that_is_removed(project):
    library(project.libs / "libplug.so", returns("plug", 42))
    core = project.module(opens("value", "libplug.so", "plug"), runpath=project.libs)
    outcome = repair(project.wheel({"demo/core.so": core}))
    assert "--include libplug.so" in outcome.says("dlopen-library", "warning")


def test_a_copied_library_opens_a_sibling_below_its_origin(project):
    library(project.libs / "plugins/libfoo_adv.so", returns("plug", 42))
    source = opens("foo", "$ORIGIN/plugins/libfoo_adv.so", "plug")
    foo = library(project.libs / "libfoo.so.1", source)
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    assert "by that very path" in refused(wheel, "-l", project.libs).says("dlopen-library", "error")


@pytest.mark.parametrize("directory", ["{libs}", "$ORIGIN"])
def test_opened_by_a_path_that_does_not_lead_to_the_packaged_library(project, directory):
    plug = library(project.libs / "libplug.so", returns("plug", 42))
    path = directory.format(libs=project.libs) + "/libplug.so"
    core = project.module(opens("value", path, "plug"))
    outcome = repair(project.wheel({"demo/core.so": core, "demo/plugins/libplug.so": plug}))
    assert f"may open {path} by that very path" in outcome.says("dlopen-library", "warning")


def test_a_path_built_at_run_time_is_no_error(project):
    plug = library(project.libs / "libplug.so", returns("plug", 42))
    source = r"""
        #include <dlfcn.h>
        int value(void) {
            Dl_info me; char path[4096];
            dladdr((void *)PyInit_core, &me);
            int n = strrchr(me.dli_fname, '/') - me.dli_fname;
            snprintf(path, sizeof path, "%.*s/plugins/%s", n, me.dli_fname, "libplug.so");
            void *handle = dlopen(path, RTLD_NOW);
            return handle ? ((int (*)(void))dlsym(handle, "plug"))() : -1;
        }"""
    files = {"demo/core.so": project.module(source), "demo/plugins/libplug.so": plug}
    wheel = project.wheel(files, platform="manylinux_2_34_x86_64")
    assert project.value(wheel) == "42"
    check(wheel)


def test_a_name_in_a_message_is_no_error(project):
    source = 'const char *help = "see also other.so";' + opens("gl", "libGL.so.1", "f")
    core = project.module(source + returns("value", 42))
    other = project.module(returns("value", 1), name="other")
    files = {"demo/core.so": core, "demo/sub/other.so": other}
    wheel = project.wheel(files, platform="manylinux_2_34_x86_64")
    assert project.value(wheel) == "42"
    check(wheel)


@pytest.mark.parametrize("stem", ["mylib", "pylibfoo"])
def test_a_name_with_lib_in_its_middle_is_not_taken_for_stray_bytes(project, stem):
    library(project.libs / f"{stem}_adv.so", returns("plug", 42))
    front = library(project.libs / f"{stem}.so.1", opens("foo", f"{stem}_adv.so", "plug"))
    wheel = project.wheel({"demo/core.so": project.user_of(front)})
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_name_that_follows_other_data(project):
    library(project.libs / "libfoo_adv.so", returns("plug", 42))
    source = 'const char table[] = "\\1x7libfoo_adv.so";' + opens("foo", "", "plug")
    front = library(project.libs / "libfoo.so.1", source.replace('dlopen(""', "dlopen(table + 3"))
    outcome = repair(project.wheel({"demo/core.so": project.user_of(front)}), "-l", project.libs)
    project.delete_build()
    assert project.value(outcome.output) == "42"
    assert "x7" not in outcome.says("dlopen-library")
