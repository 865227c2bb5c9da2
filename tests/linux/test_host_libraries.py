"""Libraries that cannot work as copies."""

import json

import pytest

from tests.support import wheels
from tests.support.cli import check, repair, sh
from tests.support.linux import library, returns
from tests.support.resources import wheel_using

RULE = "host-library"
MPI = """
int MPI_Init(void *, void *), MPI_Finalize(void);
int value(void) { return MPI_Init(0, 0) || MPI_Finalize() ? -1 : 42; }
"""


def copies(wheel):
    return sorted(name.partition(".libs/")[2] for name in wheels.names(wheel) if ".libs/" in name)


def test_real_mpi_stays_outside_and_starts(project):
    wheel = project.wheel({"demo/core.so": project.module(MPI, "-l:libmpi.so.40")})
    outcome = repair(wheel)
    assert "Tell users to install the MPI that it was built with" in outcome.says(RULE, "warning")
    assert copies(outcome.output) == []
    assert json.loads(wheels.read(outcome.output, "wheelfix.json"))["excluded"] == ["libmpi.so.40"]
    assert "libmpi.so.40" in check(outcome.output, "--strict").says("external-library", "note")
    python = project.install(outcome.output).python
    alone = {"PATH": "/usr/bin", "OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "self"}
    assert sh(python, "-c", "from demo import core; print(core.value())", env=alone) == "42\n"


@pytest.fixture
def graphics(project):
    """A module that sets the context through libEGL and reads it through libGL."""
    source = "static int now; void set(int v) { now = v; } int get(void) { return now; }"
    state = library(project.libs / "libGLdispatch.so.0", source)
    setter = "void set(int); int set_context(void) { set(42); return 0; }"
    egl = library(project.libs / "libEGL.so.1", setter, state, runpath="$ORIGIN")
    gl = library(project.libs / "libGL.so.1", returns("current", "get()", "get"), state)
    value = (
        "int set_context(void), current(void); int value(void) { set_context(); return current(); }"
    )
    return project.wheel({"demo/core.so": project.module(value, egl, gl)})


def test_the_dispatch_table_is_not_split(project, graphics):
    outcome = repair(graphics, "--lib-path", project.libs)
    assert "libglvnd" in outcome.says(RULE, "warning")
    command = [
        project.install(outcome.output).python,
        "-c",
        "import demo.core as c; print(c.value())",
    ]
    assert sh(*command, env={"LD_LIBRARY_PATH": project.libs}) == "42\n"


def test_exclude_accepts_it_and_include_overrides_it(project, graphics):
    assert repair(graphics, "--strict", "--exclude", "libEGL.*").found(RULE) == []
    both = ["--include", "libEGL.so.1", "--include", "libGLdispatch.so.0"]
    outcome = repair(graphics, "--lib-path", project.libs, *both, "--strict")
    assert copies(outcome.output) == ["libEGL.so.1", "libGLdispatch.so.0"]


def test_one_that_the_wheel_holds_is_used(project):
    mpi = library(project.libs / "libmpi.so.12", returns("foo", 42))
    outcome = repair(wheel_using(project, mpi, {"demo/lib/libmpi.so.12": mpi}), "--strict")
    project.delete_build()
    assert project.value(outcome.output) == "42"


@pytest.mark.parametrize(
    "checksum", [".libfoo.so.1.hmac", "fipscheck/libfoo.so.1.0.hmac", "libfoo.chk"]
)
def test_a_library_that_checks_itself(project, checksum):
    foo = library(project.libs / "libfoo.so.1.0", returns("foo", 42), soname="libfoo.so.1")
    (project.libs / "libfoo.so.1").symlink_to(foo.name)
    wheel = wheel_using(project, foo)
    assert repair(wheel).found(RULE) == []
    (project.libs / checksum).parent.mkdir(exist_ok=True)
    (project.libs / checksum).write_text("0" * 64)
    assert "FIPS mode. If users run in that mode" in repair(wheel).says(RULE, "warning")
    assert repair(wheel, "--exclude", "libfoo.so.1").found(RULE) == []


@pytest.mark.parametrize("symbol", ["FIPS_module_installed", "FIPS_mode"])
def test_an_earlier_repairs_copy_of_a_build_that_checks_itself(project, symbol):
    copy = library(project.build / "libcrypto-0123abcd.so.10", returns(symbol, 1))
    wheel = project.wheel({f"demo.libs/{copy.name}": copy}, platform="manylinux_2_34_x86_64")
    assert ("aborts in FIPS mode" in check(wheel).says(RULE)) == (symbol != "FIPS_mode")
