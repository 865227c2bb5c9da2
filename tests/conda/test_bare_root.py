"""--test on conda packages and prefixes."""

import pytest

from tests.support import conda
from tests.support.cli import check, refused, repair, report
from tests.support.linux import executable, library, returns
from tests.support.trials import BACKWARDS, constructor

RULE = "load-test"
ANSWERS = "--test-command", "tool; test $? = 42"
LIB = "$ORIGIN/../lib"


def package(project, name, files, **options):
    return conda.build(project.root / "built", name, files, **options)


@pytest.mark.parametrize("suffix", conda.FORMATS)
def test_a_package_is_installed_over_its_dependencies(project, suffix):
    foo = library(project.libs / "libfoo.so.1.2", returns("foo", 42), soname="libfoo.so.1")
    links = {"lib/libfoo.so.1": foo.name}
    needed = package(project, "foo", {f"lib/{foo.name}": foo}, symlinks=links)
    prefix = "--prefix", conda.install(project.root / "env", needed)
    tool = executable(project.build / "tool", returns("main", "foo()", "foo"), foo)
    archive = package(project, "demo", {"bin/tool": tool}, depends=["foo"], suffix=suffix)

    assert "with --prefix" in check(archive, "--test", expect=2).error
    assert "libfoo.so.1 => not found" in check(archive, *prefix, "--test", expect=1).says(RULE)
    refused(archive, *prefix, "--test-command", "tool; test $? = 41")
    assert "the command passed" in repair(archive, *prefix, *ANSWERS).says(RULE)
    assert not (prefix[1] / "bin").exists()


def test_a_package_that_is_not_required_is_not_there(project):
    plugin = library(project.libs / "libplug.so", returns("plug", 42))
    other = package(project, "plug", {"lib/libplug.so": plugin})
    prefix = "--prefix", conda.install(project.root / "env", other)
    opens = "int main(void) { return dlopen(name(), RTLD_NOW) ? 42 : 1; }"
    source = BACKWARDS % "libplug.so"[::-1] + opens
    files = {"bin/tool": executable(project.build / "tool", source, rpath=LIB)}

    message = check(package(project, "demo", files), *prefix, *ANSWERS, expect=1).says(RULE)
    assert "libplug.so" in message and "to the run requirements" in message
    check(package(project, "demo", files, depends=["plug"]), *prefix, *ANSWERS)


def test_placeholders_lead_to_the_tests_prefix(project):
    reads = f'int main(void) {{ return fopen("{conda.PLACEHOLDER}/share/n", "r") ? 42 : 1; }}'
    files = {
        "bin/real": executable(project.build / "real", f"#include <stdio.h>\n{reads}"),
        "bin/tool.sh": f"{conda.PLACEHOLDER}/bin/real".encode(),
        "share/n": b"42",
    }
    command = "--test-command", ". tool.sh; test $? = 42"
    check(package(project, "demo", files), *command, expect=1)
    check(package(project, "demo", files, placeholders=["bin/real", "bin/tool.sh"]), *command)


def test_a_prefix_is_tested_where_it_is(project):
    files = {"lib/libfoo.so": library(project.libs / "libfoo.so", constructor("abort();"))}
    prefix = conda.install(project.root / "env", package(project, "demo", files))
    check(prefix)
    assert "crashed with SIGABRT" in report("check", prefix, "--test", expect=1).says(RULE)
