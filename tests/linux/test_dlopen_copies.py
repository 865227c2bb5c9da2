"""Which of the libraries that a copy names are shipped with it, and under which names."""

import json

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import HOST, MUSL, library, opens, returns


def test_a_library_that_is_linked_and_named_does_not_meet_a_namesake(project):
    """As aws-c-cal names libcrypto.so.3, of which Python may have loaded another."""
    crypto = library(
        project.libs / "libcrypt0.so.3", "static int n; int f(void) { return 20 + n++; }"
    )
    source = opens("again", "libcrypt0.so.3", "f") + returns("foo", "f() + again() + 1", "f")
    foo = library(project.libs / "libfoo.so.1", source + returns("linked", "f()"), crypto)
    outcome = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    project.delete_build()

    assert project.value(outcome.output) == "42"
    pythons = library(project.root / "system/libcrypt0.so.3", returns("f", 7))
    (copy,) = project.unpack(outcome.output).glob("demo.libs/libfoo-*")
    assert HOST.call(pythons, copy, function="linked") == 20


def test_a_copy_of_openssl_is_not_what_python_gets_later(project):
    crypto = library(project.libs / "libcrypto.so.3", returns("f", 42))
    foo = library(project.libs / "libfoo.so.1", opens("foo", crypto.name, "f"), crypto)
    source = returns("value", "f()", "f")
    result = repair(
        project.wheel({"demo/core.so": project.module(source, foo, crypto)}), "-l", project.libs
    ).output
    assert project.install(result).prints("import demo.core as c, _ssl; print(c.value())") == "42"


def test_a_library_that_is_looked_up_only_if_it_is_loaded(project):
    """As NSS's freebl looks up libnspr4.so."""
    bar = library(project.libs / "libbar.so", returns("bar", 42))
    source = opens("foo", "libbar.so", "bar").replace("RTLD_NOW", "RTLD_NOW | RTLD_NOLOAD")
    foo = library(project.libs / "libfoo.so.1", source)
    result = repair(
        project.wheel({"demo/core.so": project.user_of(foo, bar)}), "-l", project.libs
    ).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_name_that_a_forwarder_covers_is_not_reported(project):
    bar = library(project.libs / "libbar.so.1", returns("bar", 42))
    (project.libs / "libbar.so").symlink_to(bar.name)
    foo = library(
        project.libs / "libfoo.so.1", opens("foo", "libbar.so", "bar"), bar, rpath="$ORIGIN"
    )
    outcome = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    project.delete_build()
    assert project.value(outcome.output) == "42"
    assert not outcome.found("dlopen-library", "warning")


def test_a_back_end_from_another_package_stays_on_the_machine(project):
    """As libGLX_%s.so.0 is the driver of whichever GPU the user has."""
    source = 'const char *pattern = "libfoo_%s.so.0";' + opens("foo", "", "f")
    foo = library(project.libs / "libfoo.so.0", source)
    owners = {"foo": ["libfoo.so.0", "libfoo_own.so.0"], "mesa": ["libfoo_mesa.so.0"]}
    (project.build / "conda-meta").mkdir()
    for name, files in owners.items():
        library(project.libs / files[-1], returns("f", 1))
        record = {"name": name, "version": "1", "files": [f"lib/{file}" for file in files]}
        (project.build / f"conda-meta/{name}.json").write_text(json.dumps(record))
    result = repair(
        project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs
    ).output
    assert [n for n in wheels.names(result) if "libfoo_" in n] == ["demo.libs/libfoo_own.so.0"]


@pytest.mark.parametrize(("below", "severity"), [("plugins/", "warning"), ("", "error")])
def test_a_whole_path_to_a_sibling_can_be_excluded(project, below, severity):
    """As libvdpau has one to its tracer."""
    tracer = library(project.libs / f"{below}libfoo_trace.so", returns("trace", 1))
    foo = library(
        project.libs / "libfoo.so.1", opens("trace", tracer, "trace") + returns("foo", 42)
    )
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    outcome = (repair if below else refused)(wheel, "-l", project.libs)
    assert "--exclude libfoo_trace.so" in outcome.says("dlopen-library", severity)
    outcome = repair(wheel, "-l", project.libs, "--exclude", "libfoo_trace.so")
    assert not outcome.rules("warning")


def test_an_absent_sibling_weighs_the_same_before_and_after_the_copy(project):
    foo = library(project.libs / "libfoo.so.1", opens("foo", "libfoo_hw.so", "f"))
    outcome = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    assert outcome.rules("warning") == check(outcome.output).rules("warning") == {"dlopen-library"}


def test_a_name_that_goes_to_a_wrapper_of_dlopen_is_reported(project):
    library(project.libs / "libtoken.so", returns("token", 42))
    source = "#include <dlfcn.h>\nvoid *PR_LoadLibrary(char *n) { return dlopen(n, RTLD_NOW); }"
    wrapper = library(project.libs / "libnspr.so", source)
    source = opens("foo", "libtoken.so", "token").replace("dlopen(", "PR_LoadLibrary(")
    foo = library(project.libs / "libfoo.so", f"void *PR_LoadLibrary(); {source}", wrapper)
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    assert "libtoken.so" in repair(wheel, "-l", project.libs).says("dlopen-library", "note")
    result = repair(wheel, "-l", project.libs, "--include", "libtoken.so").output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_sibling_in_a_plugin_directory_may_be_opened_by_a_built_path(project):
    """As OpenVINO's are."""
    source = r"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        static int anchor;
        int foo(void) {
            Dl_info me; char path[4096];
            dladdr(&anchor, &me);
            int n = strrchr(me.dli_fname, '/') - me.dli_fname;
            snprintf(path, sizeof path, "%.*s/plugins/%s", n, me.dli_fname, "libfoo_cpu.so");
            return ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "plug"))();
        }"""
    foo = library(project.libs / "libfoo.so", source)
    library(project.libs / "plugins/libfoo_cpu.so", returns("plug", 42))
    assert HOST.call(foo, function="foo") == 42
    check(project.libs)


def test_a_library_that_pins_itself(project):
    source = opens("foo", "libfoo.so.1", "f").replace("RTLD_NOW", "RTLD_NOW | RTLD_NOLOAD")
    foo = library(project.libs / "libfoo.so.1", source + returns("f", 42))
    result = repair(project.wheel({"demo/core.so": project.user_of(foo)}), "-l", project.libs)
    assert project.value(result.output) == "42"


@pytest.mark.parametrize("name", ["libbar.so.1", "libssl.so.3"])
def test_on_musl_a_copy_finds_what_it_links_and_opens_or_that_is_unverified(project, name):
    bar = MUSL.library(project.libs / name, returns("bar", 42))
    foo = MUSL.library(project.libs / "libfoo.so.1", opens("foo", name, "bar"), bar)
    wheel = project.wheel({"demo/core.so": project.user_of(foo, toolchain=MUSL)})
    outcome = repair(wheel, "-l", project.libs)
    if name == "libssl.so.3":
        assert f"--include {name}" in outcome.says("dlopen-library", "note")
        outcome = repair(wheel, "-l", project.libs, "--include", name)
    assert MUSL.call(project.unpack(outcome.output) / "demo/core.so") == 42


def test_a_copy_with_a_forwarder_can_be_swapped_for_the_sites(project):
    bar = library(project.libs / "libbar.so.1", returns("bar", 1))
    source = opens("again", bar.name, "bar") + returns("value", "bar() + again()", "bar")
    portable = repair(
        project.wheel({"demo/core.so": project.module(source, bar)}), "-l", project.libs
    )
    site = library(project.root / "site/libbar.so.1", returns("bar", 21)).parent
    result = repair(portable.output, "-l", site, "--use-system=libbar*", command="unmanylinuxize")
    assert project.value(result.output) == "42"


def test_sound_comes_from_the_users_machine_even_where_a_copy_is_linked(project):
    """SDL opens libasound, which pygame's portmidi links. A copy knows no sound cards."""
    sound = library(project.libs / "libasound.so.2", returns("play", 7))
    sdl = library(project.libs / "libSDL2.so", opens("foo", sound.name, "play"))
    wheel = project.wheel({"demo/core.so": project.user_of(sdl, sound)})
    outcome = repair(wheel, "-l", project.libs)
    users = library(project.root / "system/libasound.so.2", returns("play", 42))
    sdl, sound = sorted(project.unpack(outcome.output).glob("demo.libs/*"))
    assert HOST.call(sound, users, sdl, function="foo") == 42
    assert "demo.libs/libasound.so.2" not in wheels.names(outcome.output)
    assert "libasound.so.2" in outcome.says("dlopen-library", "note")
