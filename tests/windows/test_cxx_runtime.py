"""Microsoft's real msvcp140.dll, from before and after std::mutex changed."""

import shutil

import pytest

from tests.support import cli, pe, wine

# As toolset 14.40 and later lay one out, with no call to the runtime.
LOCKS_A_MUTEX = """
int _Mtx_lock(void *);
static struct { int type; void *storage[8]; long thread; int count; } mutex = {2, {0}, -1};
int f(void) { return 42 + _Mtx_lock(&mutex); }
"""


@pytest.fixture
def new():
    return wine.python_home() / "redist"


@pytest.fixture
def old():
    return wine.old_redistributable()


def locking_wheel(build, minor):
    pe.with_linker(
        build.module(build.stub("MSVCP140.dll", "_Mtx_lock"), source=LOCKS_A_MUTEX), 14, minor
    )
    return build.wheel()


def test_nobody_is_sure_to_have_it(build):
    wheel = locking_wheel(build, 44)
    assert "DLL load failed" in build.fails(wheel)
    assert cli.check(wheel, expect=1).rules("error") == {"missing-library"}


def test_an_old_one_on_path_gives_way_to_a_new_one(build, old, new):
    result = cli.repair(locking_wheel(build, 44), env={"PATH": f"{old}:{new}"}).output
    assert (new / "msvcp140.dll").read_bytes() in pe.images(result).values()
    assert build.prints(result) == "42"


def test_an_old_one_alone_is_refused(build, old):
    said = cli.refused(locking_wheel(build, 44), "-l", old).says("symbol-version", "error")
    assert "toolset 14.44" in said
    assert "from 14.29" in said
    shutil.copy(old / "msvcp140.dll", build.tree / "demo")
    assert "DLL load failed" not in build.fails(build.wheel())
    assert cli.check(build.wheel(), expect=1).rules("error") == {"symbol-version"}


def test_only_crossing_that_toolset_counts(build, old, new):
    assert not cli.repair(locking_wheel(build, 39), "-l", old).found("symbol-version")
    outcome = cli.repair(locking_wheel(build, 99), "-l", new)
    assert not outcome.found("symbol-version")
    assert build.prints(outcome.output) == "42"


def test_with_no_mutex_it_is_a_warning(build, old):
    source = """long long _Query_perf_frequency(void);
    int f(void) { return 42 * !!_Query_perf_frequency(); }"""
    stub = build.stub("msvcp140.dll", "_Query_perf_frequency")
    pe.with_linker(build.module(stub, source=source), 14, 44)
    outcome = cli.repair(build.wheel(), "-l", old)
    assert outcome.rules("warning") == {"symbol-version"}
    assert build.prints(outcome.output) == "42"


def test_a_mutex_is_named_where_the_runtime_is_left_to_the_user(build):
    excluding = "--exclude", "msvcp140.dll"
    said = cli.check(locking_wheel(build, 44), *excluding).says("symbol-version", "warning")
    assert "calls _Mtx_lock, which crashes if the user's msvcp140.dll is from before 14.40" in said
    assert not cli.check(locking_wheel(build, 39), *excluding).found("symbol-version")


def test_a_mutex_that_the_runtime_initialises_suits_an_old_one(build, old):
    source = """void _Mtx_init_in_situ(void *, int); int _Mtx_lock(void *); static void *mutex[10];
    int f(void) { _Mtx_init_in_situ(mutex, 2); return 42 + _Mtx_lock(mutex); }"""
    stub = build.stub("MSVCP140.dll", "_Mtx_lock", "_Mtx_init_in_situ")
    pe.with_linker(build.module(stub, source=source), 14, 44)
    assert not cli.check(build.wheel(), "--exclude", "msvcp140.dll").found("symbol-version")
    assert build.prints(cli.repair(build.wheel(), "-l", old).output) == "42"
