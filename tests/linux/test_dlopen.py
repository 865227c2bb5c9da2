"""The cuDNN trap: a front library opens a sibling by name, which needs another."""

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, report
from tests.support.linux import HOST, MUSL, OPENS_A_COMPUTED_NAME, library, opens, returns

USES_FRONT = returns("value", "front()", "front")
APPENDS_VERSION = """
    #include <dlfcn.h>
    #include <stdio.h>
    const char *volatile stem = "libfront_adv.so";
    int front(void) {
        char name[64];
        snprintf(name, sizeof name, "%s.%d", stem, 9);
        void *handle = dlopen(name, RTLD_NOW);
        return handle ? ((int (*)(void))dlsym(handle, "adv"))() : -1;
    }
"""


def vendor(project, source=None, toolchain=HOST, **front_options):
    ops = toolchain.library(project.libs / "libfront_ops.so.9", returns("ops", 41))
    adv = toolchain.library(
        project.libs / "libfront_adv.so.9", returns("adv", "ops() + 1", "ops"), ops
    )
    source = source or opens("front", "libfront_adv.so.9", "adv")
    return toolchain.library(project.libs / "libfront.so.9", source, **front_options), adv, ops


@pytest.mark.parametrize(
    "source",
    [None, APPENDS_VERSION, APPENDS_VERSION.replace('"%s.%d", stem', '"libfront_%s.so.%d", "adv"')],
    ids=["literal", "version appended", "format string"],
)
def test_siblings_are_shipped_under_their_own_names(project, source):
    front, *_ = vendor(project, source)
    wheel = project.wheel({"demo/core.so": project.module(USES_FRONT, front)})
    assert "libfront_adv.so.9" in check(wheel, "-l", project.libs, expect=1).says(
        "external-library"
    )
    assert "dlopen-library" in dry_run(wheel, "-l", project.libs).rules("error")

    result = repair(wheel, "-l", project.libs).output
    project.delete_build()

    assert project.value(result) == "42"
    assert "demo.libs/libfront_adv.so.9" in wheels.names(result)


@pytest.mark.parametrize("source", [APPENDS_VERSION, opens("front", "libfront_adv.so", "adv")])
def test_each_name_of_a_symlinked_sibling_works_with_one_copy(project, source):
    front, adv, _ = vendor(project, source)
    adv.with_name("libfront_adv.so").symlink_to(adv.name)
    wheel = project.wheel({"demo/core.so": project.module(USES_FRONT, front)})
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"
    assert len(wheels.read(result, "libfront_adv.so")) < 2000


@pytest.mark.parametrize("kind", ["rpath", "runpath"])
def test_a_search_path_is_never_inherited_across_dlopen(project, kind):
    libraries = vendor(project, **{kind: "$ORIGIN"})
    core = project.module(USES_FRONT, libraries[0], rpath="$ORIGIN/lib")
    files = {f"demo/lib/{path.name}": path for path in libraries} | {"demo/core.so": core}
    wheel = project.wheel(files, platform="manylinux_2_36_x86_64")
    assert project.value(wheel) == "-1"
    assert "libfront_adv.so.9 needs libfront_ops.so.9" in check(wheel, expect=1).says(None, "error")
    assert project.value(repair(wheel).output) == "42"


def test_a_wheel_that_holds_only_the_front_library_is_caught_and_completed(project):
    """As auditwheel leaves it."""
    front, *_ = vendor(project, soname="libfront-0123abcd.so.9")
    core = project.module(USES_FRONT, front, rpath="$ORIGIN/../demo.libs")
    files = {"demo/core.so": core, "demo.libs/libfront-0123abcd.so.9": front}
    wheel = project.wheel(files, platform="manylinux_2_36_x86_64")
    assert project.value(wheel) == "-1"
    assert "libfront_adv.so.9" in check(wheel).says("dlopen-library", "warning")

    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"


def test_the_users_own_libraries_are_noted_and_not_shipped(project):
    library(project.libs / "libsound.so.2", returns("play", 42))
    sdl = library(project.libs / "libSDL2.so", opens("front", "libsound.so.2", "play"))
    wheel = project.wheel({"demo/core.so": project.module(USES_FRONT, sdl)})
    outcome = repair(wheel, "-l", project.libs)
    assert "libsound.so.2" in outcome.says("dlopen-library", "note")
    assert project.value(outcome.output) == "-1"
    assert (
        project.value(repair(wheel, "-l", project.libs, "--include", "libsound.so.2").output)
        == "42"
    )


def test_include_covers_a_name_that_is_computed(project):
    dependency = library(project.libs / "libdep.so", returns("dep", 42))
    library(project.libs / "libplugin.so", returns("plugin", "dep()", "dep"), dependency)
    source = opens("value", "", "plugin").replace('dlopen(""', "dlopen(name")
    wheel = project.wheel(
        {"demo/core.so": project.module('char name[] = "libplugin.so";\n' + source)}
    )
    assert refused(wheel, "--include", "libplugin.so").found("missing-library")

    result = repair(wheel, "-l", project.libs, "--include", "libplugin.so").output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_linked_library_that_another_binary_opens_keeps_its_name(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    files = {
        "demo/core.so": project.module(opens("value", "libfoo.so.1", "foo")),
        "demo/other.so": project.module(returns("value", "foo()", "foo"), foo, name="other"),
    }
    result = repair(project.wheel(files), "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_plugin_in_the_wheel_is_reached(project):
    plugin = library(project.libs / "libplugin.so", returns("plugin", 42))
    core = project.module(opens("value", "libplugin.so", "plugin"))
    wheel = project.wheel({"demo/core.so": core, "demo/plugins/libplugin.so": plugin})
    assert project.value(wheel) == "-1"
    assert "dlopen-library" in check(wheel, expect=1).rules("error")
    assert project.value(repair(wheel).output) == "42"


def test_on_musl_the_cure_is_add_needed(project):
    front, *_ = vendor(project, toolchain=MUSL, rpath="$ORIGIN")
    core = project.module(USES_FRONT, front, toolchain=MUSL, rpath=project.libs)
    assert MUSL.call(core) == -1
    wheel = project.wheel({"demo/core.so": core})
    assert "--add-needed libfront_adv.so.9" in refused(wheel).says("dlopen-library")

    result = repair(wheel, "--add-needed", "libfront_adv.so.9").output
    project.delete_build()
    assert MUSL.call(project.unpack(result) / "demo/core.so") == 42


@pytest.mark.parametrize("declared", [False, True])
def test_with_reaches_another_wheel_and_copies_nothing(project, declared):
    front, adv, ops = vendor(project, runpath="$ORIGIN")
    library(adv, returns("adv", "ops() + 1", "ops"), ops, runpath="$ORIGIN")
    files = {f"gpu/front/lib/{path.name}": path for path in (front, adv, ops)}
    other = wheels.pack(project.root, files, name="gpu_front", platform="manylinux_2_36_x86_64")
    core = project.module(USES_FRONT, front)
    wheel = project.wheel({"demo/core.so": core}, requires=["GPU.Front>=1"] * declared)

    outcome = repair(wheel, "--with", other, "-l", project.libs)
    project.delete_build()

    assert project.value(outcome.output, other) == "42"
    assert not any(".libs" in name for name in wheels.names(outcome.output))
    assert bool(outcome.found("undeclared-dependency", "warning")) != declared
    assert "libraries from gpu_front" in check(outcome.output).says("external-library", "note")


def test_with_does_not_vouch_for_a_broken_companion(project):
    libraries = vendor(project, runpath="$ORIGIN")
    files = {f"gpu/{path.name}": path for path in libraries}
    other = wheels.pack(project.root, files, name="gpu", platform="manylinux_2_36_x86_64")
    wheel = project.wheel({"demo/core.so": project.module(USES_FRONT, libraries[0])})
    assert "gpu/libfront_adv.so.9 needs libfront_ops.so.9" in repr(refused(wheel, "--with", other))


def test_the_record_does_not_overrule_a_companion_that_is_at_hand(project):
    lib, other = project.cublas()
    wheel = project.wheel({"demo/core.so": project.user_of(lib)}, requires=["nvidia-cublas-cu12"])
    portable = repair(wheel, "--with", other).output
    files = {"nvidia/cu13/lib/libcublas.so.12": lib}
    newer = wheels.pack(project.root / "other", files, name="nvidia_cublas_cu12", version="2.0")
    assert "ImportError" in project.value(portable, newer)
    check(portable, "--with", newer, expect=1)


@pytest.mark.parametrize("how", ["absolute", "itself", "writable"])
def test_a_copy_still_opens_what_it_opened(project, how):
    name = {"absolute": project.libs / "libfoo_adv.so", "itself": "libfoo.so.1"}.get(how)
    source = opens("foo", name, "adv") + returns("adv", 42) * (how == "itself")
    if how == "writable":
        source = 'char name[] = "libfoo_adv.so";' + source.replace('"None"', "name")
    library(project.libs / "libfoo_adv.so", returns("adv", 42))
    foo = library(project.libs / "libfoo.so.1", source, runpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": project.user_of(foo, rpath=project.libs)})
    assert project.value(wheel) == "42"
    if how == "absolute":
        assert "by that very path" in refused(wheel).says("dlopen-library", "error")
        return
    outcome = repair(wheel)
    project.delete_build()
    assert project.value(outcome.output) == "42"


def test_include_works_where_it_is_the_only_copy(project):
    library(project.libs / "libplug.so", returns("plug", 42))
    wheel = project.wheel({"demo/core.so": project.module(OPENS_A_COMPUTED_NAME)})
    assert (
        project.value(repair(wheel, "-l", project.libs, "--include", "libplug.so").output) == "42"
    )


def test_a_sibling_in_another_lib_path_is_shipped_in_a_second_round(project):
    other = library(project.root / "other/libfoo_adv.so", returns("adv", 42)).parent
    foo = library(project.libs / "libfoo.so.1", opens("foo", "libfoo_adv.so", "adv"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    assert project.value(repair(wheel, "-l", project.libs, "-l", other).output) == "42"


def test_include_is_found_in_an_added_path(project):
    library(project.libs / "libplug.so", returns("plug", 42))
    wheel = project.wheel({"demo/core.so": project.module(OPENS_A_COMPUTED_NAME)})
    result = repair(wheel, "--include", "libplug.so", "--add-rpath", project.libs).output
    assert project.value(result) == "42"


def test_include_is_not_ignored_in_a_wheel_without_binaries(project):
    library(project.libs / "libplug.so", returns("plug", 42))
    wheel = project.wheel({}, platform="any", python="py3-none")
    outcome = report("repair", wheel, "-l", project.libs, "--include", "libplug.so")
    assert "has no effect" in outcome.says("unused-option", "warning")
    result = repair(project.wheel({}), "-l", project.libs, "--include", "libplug.so").output
    assert "demo.libs/libplug.so" in wheels.names(result)


def test_on_musl_an_included_library_works_with_add_needed(project):
    MUSL.library(project.libs / "libplug.so", returns("plug", 42))
    other = MUSL.library(project.libs / "liba.so", returns("a", 0))
    wheel = project.wheel(
        {"demo/core.so": project.module(OPENS_A_COMPUTED_NAME, other, toolchain=MUSL)}
    )
    outcome = repair(
        wheel, "-l", project.libs, "--include", "libplug.so", "--add-needed", "libplug.so"
    )
    assert MUSL.call(project.unpack(outcome.output) / "demo/core.so") == 42


def test_no_search_path_is_promised_where_a_repair_adds_none(project):
    """No relative path leads from .data/data to site-packages in every installation."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    user = library(project.libs / "libuser.so", opens("value", "libfoo.so.1", "foo"))
    wheel = project.wheel({"demo-1.0.data/data/lib/libuser.so": user, "demo/libfoo.so.1": foo})
    (finding,) = check(wheel, expect=1).found("dlopen-library")
    assert finding["remedy"] == "Install both in the package, or both as data files."
