"""What works in a conda environment draws no alarm, and its broken twin does."""

import pytest

from tests.support import conda, wheels
from tests.support.cli import check
from tests.support.environments import USES_FOO, foo, in_place, record_conda_package
from tests.support.linux import HOST, executable, library, returns

RUNS_A_PLUGIN = """#include <dlfcn.h>
int main(int n, char **v) {
    void *plugin = dlopen(v[1], RTLD_NOW);
    return plugin ? ((int (*)(void))dlsym(plugin, "value"))() : 1;
}
"""
FRONT = """#include <dlfcn.h>
int value(void) {
    dlopen("libruntime.so.5", RTLD_NOW | RTLD_GLOBAL);
    void *layer = dlopen("libkern_thread.so.3", RTLD_NOW);
    return layer ? ((int (*)(void))dlsym(layer, "work"))() : -1;
}
"""
GLIBC = "__glibc >=2.36"


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "env"


@pytest.mark.parametrize("in_a_library", [False, True])
@pytest.mark.parametrize("owner", ["server", "addon"])
def test_a_plugin_is_judged_against_its_program(prefix, in_a_library, owner):
    """PostgreSQL's program has the symbols itself, and Perl's has them in a library."""
    if in_a_library:
        files = [library(prefix / "lib/libserver.so", returns("foo", 42))]
        files.append(
            executable(prefix / "bin/server", RUNS_A_PLUGIN, files[0], rpath="$ORIGIN/../lib")
        )
    else:
        source = RUNS_A_PLUGIN + returns("foo", 42)
        files = [executable(prefix / "bin/server", source, flags=["-rdynamic"])]
    plugin = library(prefix / "lib/plugin.so", USES_FOO, soname=None)
    record_conda_package(
        prefix, "server", [*files, plugin] if owner == "server" else files, [GLIBC]
    )
    record_conda_package(prefix, "addon", [plugin] if owner == "addon" else [], [GLIBC, "server"])
    assert HOST.run(files[-1], plugin).returncode == 42
    check(prefix, "--strict", "--test")
    check(prefix, "--strict", "--package", owner)

    library(plugin, returns("value", "foo() + newer()", "foo", "newer"), soname=None)
    assert HOST.run(files[-1], plugin).returncode == 1
    (finding,) = check(prefix, "--strict", expect=1).found(severity="error")
    assert finding["package"] == owner
    assert finding["message"].startswith("uses newer, which neither bin/server nor")


def test_a_library_that_lacks_a_link_is_not_taken_for_a_plugin(prefix):
    shared = library(prefix / "lib/libfoo.so.1", returns("foo", 42))
    program = executable(prefix / "bin/server", RUNS_A_PLUGIN, shared, rpath="$ORIGIN/../lib")
    underlinked = library(prefix / "lib/libuser.so.1", USES_FOO)
    record_conda_package(prefix, "server", [shared, program, underlinked])
    assert "undefined symbol: foo" in HOST.call(underlinked)
    assert "It is in lib/libfoo.so.1" in check(prefix).says("undefined-symbol", "warning")


@pytest.mark.parametrize("runtime_defines", ["foo", "other"])
def test_a_layer_whose_runtime_is_loaded_first_is_unverified(prefix, tmp_path, runtime_defines):
    runtime = library(prefix / "lib/libruntime.so.5", returns(runtime_defines, 42))
    layer = library(prefix / "lib/libkern_thread.so.3", returns("work", "foo()", "foo"))
    front = library(prefix / "lib/libkern_rt.so.3", FRONT, rpath="$ORIGIN")
    record_conda_package(prefix, "runtime", [runtime])
    record_conda_package(prefix, "kern", [layer, front], ["runtime"])
    works = HOST.call(front) == 42
    assert works == (runtime_defines == "foo")

    (finding,) = check(prefix, expect=0 if works else 1).found("undefined-symbol")
    assert finding["unverified"] == works
    files = {f"lib/{path.name}": path.read_bytes() for path in (layer, front)}
    archive = conda.build(tmp_path, "kern", files, depends=["runtime"] if works else [])
    check(archive, expect=0 if works else 1)


def test_a_hint_names_only_what_its_library_defines(prefix):
    source = 'int load(void) __asm__("__atomic_load");' + returns(
        "f", "one() + two() + load()", "one", "two"
    )
    record_conda_package(prefix, "vendor", [library(prefix / "lib/libthread.so.3", source)])
    said = check(prefix, expect=1).says("undefined-symbol")
    assert "Of these, the system's libatomic.so.1 defines only __atomic_load:" in said


@pytest.mark.parametrize("folder", ["src/debug/testdata", "x86_64-conda-linux-gnu/sysroot/lib"])
def test_a_sample_is_no_entry_point_until_something_needs_it(prefix, tmp_path, folder):
    sample = library(
        prefix / folder / "libsample.so",
        returns("sample", "foo()", "foo"),
        foo(tmp_path, "gone", 1),
    )
    record_conda_package(prefix, "compiler", [sample])
    assert f"{folder}/libsample.so" in check(prefix, "--strict").says("platform-tag", "note")

    source = returns("main", "sample()", "sample")
    program = executable(prefix / "bin/tool", source, sample, rpath=f"$ORIGIN/../{folder}")
    record_conda_package(prefix, "compiler", [sample, program])
    assert "libfoo.so.1" in HOST.run(program).stderr
    assert check(prefix, expect=1).rules("error") == {"missing-library"}


def test_a_library_of_this_machine_fails_only_the_packager(prefix):
    user = library(prefix / "lib/libuser.so.1", returns("value", 42), "-lyaml")
    record_conda_package(prefix, "user", [user], [GLIBC])
    assert HOST.call(user) == 42
    assert check(prefix).rules("warning") == {"external-library"}
    assert check(prefix, "--package", "user", expect=1).rules("error") == {"external-library"}


def test_pips_projects_stand_beside_condas(prefix, tmp_path):
    site = prefix / "lib/python3.11/site-packages"
    for name, links in (("by_pip", ["-lyaml"]), ("by_conda", [foo(tmp_path, "gone", 1)])):
        core = library(tmp_path / "core.so", returns("value", 42), *links, soname=None)
        wheels.unpack(wheels.pack(tmp_path, {f"{name}/core.so": core}, name=name), site)
    record_conda_package(prefix, "py-conda", site.glob("by_conda*/*"))
    outcome = check(prefix, expect=1)
    assert {f["package"] for f in outcome.findings if f["severity"] != "note"} == {"py-conda"}
    assert check(prefix, "--package", "by-pip", "--strict").binaries_examined == 1


def test_neither_an_unrelated_program_nor_a_front_excuses_what_nothing_loads(prefix):
    source = RUNS_A_PLUGIN + returns("foo", 42)
    record_conda_package(
        prefix, "server", [executable(prefix / "bin/server", source, flags=["-rdynamic"])]
    )
    record_conda_package(prefix, "user", [library(prefix / "lib/libuser.so.1", USES_FOO)], [GLIBC])
    check(prefix, "--package", "user", expect=1)

    runtime = library(prefix / "lib/libruntime.so.5", returns("bar", 42))
    work = returns(
        "work", "bar() + omp_get_num_procs() + lost()", "bar", "omp_get_num_procs", "lost"
    )
    layer = library(prefix / "lib/libkern_thread.so.3", work)
    front = library(prefix / "lib/libkern_rt.so.3", FRONT, rpath="$ORIGIN")
    record_conda_package(prefix, "kern", [runtime, layer, front], [GLIBC])
    said = check(prefix, "--package", "kern", expect=1).says("undefined-symbol", "error")
    assert "uses lost, which nothing" in said


def test_a_command_is_no_sample_wherever_it_lies(prefix, tmp_path):
    source = returns("main", "foo()", "foo")
    program = executable(prefix / "opt/sysroot/tool", source, foo(tmp_path, "gone", 1))
    command = prefix / "bin/tool"
    command.parent.mkdir()
    command.symlink_to("../opt/sysroot/tool")
    record_conda_package(prefix, "tool", [program, command])
    assert "libfoo.so.1" in HOST.run(command).stderr
    assert check(prefix, expect=1).rules("error") == {"missing-library"}


OPENS = """#include <dlfcn.h>
void *open_it(const char *name) {{ return dlopen(name, RTLD_LAZY | RTLD_GLOBAL); }}
int {function}(void) {{
    open_it("{first}");
    return ((int (*)(void))dlsym(open_it("{second}"), "{call}"))();
}}
"""


def test_a_layer_may_draw_on_two_fronts_and_on_a_layer_that_its_user_links(prefix):
    """As in MKL, whose core is opened by the front, and opens kernels in its turn."""
    cpu, thread, core = (f"libkern_{name}.so.3" for name in ("cpu", "thread", "core"))
    inner = OPENS.format(function="start", first=cpu, second=thread, call="work")
    outer = OPENS.format(function="value", first=thread, second=core, call="start")
    sources = {
        "core": inner + returns("base", 40),
        "cpu": returns("fast", 2),
        "thread": returns("work", "base() + fast()", "base", "fast"),
        "comm": returns("send_all", 0),
        "cluster": returns("solve", "base() + send_all()", "base", "send_all"),
        "rt": outer,
    }
    files = [
        library(prefix / f"lib/libkern_{name}.so.3", source, rpath="$ORIGIN")
        for name, source in sources.items()
    ]
    record_conda_package(prefix, "kern", files, [GLIBC])
    assert HOST.call(files[-1]) == 42
    found = check(prefix, "--strict").found("undefined-symbol")
    assert {f["file"] for f in found if f["unverified"]} == {
        "lib/libkern_thread.so.3",
        "lib/libkern_cluster.so.3",
    }


def test_two_packages_cannot_both_have_their_own_soname_link(tmp_path):
    env, main = tmp_path / "env", returns("main", "foo()", "foo")
    for value, name in enumerate(("one", "two"), 1):
        own = library(env / f"lib/libfoo.so.1.{value}", returns("foo", value), soname="libfoo.so.1")
        program = executable(env / "bin" / name, main, own, rpath="$ORIGIN/../lib")
        record_conda_package(env, name, [own, program], [GLIBC])
    assert "lib/libfoo.so.1 would have to be a different file" in repr(in_place(env, expect=1))
    assert not (env / "lib/libfoo.so.1").is_symlink()

    in_place(env, "--package", "one")
    assert HOST.run(env / "bin/one").returncode == 1
