"""`check` judges the package, whichever libraries this machine has."""

import pytest

from tests.support.cli import check, refused
from tests.support.linux import AARCH64, library, returns

MANY = "manylinux_2_17_x86_64"


def weighty(outcome):
    found = (finding for finding in outcome.findings if finding["severity"] != "note")
    return sorted((finding["severity"], finding["file"], finding["subject"]) for finding in found)


@pytest.mark.parametrize("soname", ["libproj.so.25", "libpq.so.5", "libtiff.so.6"])
def test_one_need_is_one_finding_with_or_without_the_library(project, soname):
    core = project.module(returns("value", 42), f"-l:{soname}")
    wheel = project.wheel({"demo/core.so": core}, platform=MANY)
    here, elsewhere = check(wheel, expect=1), check(wheel, "--ldpaths", "", expect=1)
    assert weighty(here) == weighty(elsewhere) == [("error", "demo/core.so", soname)]
    assert "With it come lib" in here.says("external-library")


def test_it_says_that_the_repair_would_fail(project):
    wheel = project.simple(platform=MANY)
    (project.libs / "libbar.so.2").unlink()
    outcome = check(wheel, "-l", project.libs, expect=1)
    assert weighty(outcome) == [("error", "demo/core.so", "libfoo.so.1")]
    (finding,) = outcome.found(severity="error")
    assert "would fail" in finding["message"] and "libbar.so.2" in finding["message"]
    assert not finding["fixable"]


def test_this_machines_build_for_its_own_cpu_is_no_concern_of_another_cpus_wheel(project):
    core = project.user_of(
        AARCH64.library(project.libs / "libpq.so.5", returns("foo", 42)), toolchain=AARCH64
    )
    wheel = project.wheel({"demo/core.so": core}, platform="manylinux_2_17_aarch64")
    assert check(wheel, expect=1).rules("error") == {"missing-library"}
    assert refused(wheel).says("wrong-architecture").count("is built for x86_64") == 1


def test_a_library_for_another_cpu_is_refused_by_that_cpus_name(project):
    core = project.user_of(library(project.libs / "libfoo.so.1", returns("foo", 42)))
    AARCH64.library(project.libs / "libfoo.so.1", returns("foo", 42))
    outcome = refused(project.wheel({"demo/core.so": core}), "-l", project.libs)
    assert "aarch64" in outcome.says("wrong-architecture", "error")
