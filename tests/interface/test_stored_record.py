"""Each field of a stored .dist-info/wheelfix.json still takes effect, and survives a repair."""

import json

import pytest

import wheelfix
from tests.interface.samples import STORED, library, module, only, routes, severities
from tests.support import linux, wheels

MEMBER = "demo-1.0.dist-info/wheelfix.json"


@pytest.fixture
def record(project):
    """A sysroot counts only where it exists, so that one value is replaced."""
    stored = json.loads((STORED / "wheelfix.json").read_text())
    (project.root / "sysroot").mkdir()
    return stored | {"sysroot": str(project.root / "sysroot")}


def recorded_wheel(project, record, files):
    """For the Python version that is in the record's paths."""
    members = files | {MEMBER: json.dumps(record)}
    return project.wheel(members, requires=["other"], python="cp311-cp311")


def with_and_without(field, record, project, files):
    """The reports on a wheel that has the whole record, and on one whose record lacks a field."""
    lacking = {name: value for name, value in record.items() if name != field}
    for version in (record, lacking):
        wheel = recorded_wheel(project, version, files)
        yield only(wheelfix.check(wheel))


def test_excluded(project, record):
    core = module(project, library(project.libs / "libexcluded.so"))
    whole, lacking = with_and_without("excluded", record, project, {"demo/core.so": core})
    assert routes(whole) == {"libexcluded.so": "excluded"}
    assert routes(lacking) == {"libexcluded.so": "missing"}


def test_libraries(project, record):
    links = [library(project.libs / name) for name in ("libsite.so", "libother.so")]
    core = module(project, *links, rpath="/site/lib:$ORIGIN/../other")
    whole, lacking = with_and_without("libraries", record, project, {"demo/core.so": core})
    assert routes(whole) == {"libsite.so": "own-path", "libother.so": "own-path"}
    assert "own-path" not in routes(lacking).values()


def test_search_paths(project, record):
    core = module(project, rpath="/site/lib")
    whole, lacking = with_and_without("search_paths", record, project, {"demo/core.so": core})
    assert not severities(whole, "unsafe-search-path")
    assert severities(lacking, "unsafe-search-path")


def test_policy(project, record):
    whole, lacking = with_and_without("policy", record, project, {"demo/core.so": module(project)})
    assert (whole.policy, lacking.policy) == ("local", "manylinux")


def test_sysroot(project, record):
    core = module(project, library(project.root / "sysroot/usr/lib/librooted.so"))
    whole, lacking = with_and_without("sysroot", record, project, {"demo/core.so": core})
    assert not severities(whole, "missing-library")
    assert severities(lacking, "missing-library") == {"error"}


def test_interpreter(project, record):
    flags = ["-nostdlib", "-pie", "-Wl,--dynamic-linker=/site/ld.so"]
    program = linux.executable(project.build / "tool", "void _start(void) {}", flags=flags)
    whole, lacking = with_and_without("interpreter", record, project, {"demo/tool": program})
    assert (whole.status, lacking.status) == ("ok", "failed")


def test_a_repair_that_adds_to_the_record_keeps_the_rest(project, record):
    core = module(project, library(project.libs / "libnew.so"))
    wheel = recorded_wheel(project, record, {"demo/core.so": core})

    package = only(wheelfix.repair(wheel, exclude="libnew.so"))

    written = json.loads(wheels.read(package.output, MEMBER))
    record["excluded"].append("libnew.so")
    assert {field: written[field] for field in record} == record
