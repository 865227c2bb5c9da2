"""One wheel in every form that real wheels take, and in the ways that they break."""

import multiprocessing
import zipfile
from concurrent.futures import ProcessPoolExecutor

import pytest
from pip._internal.cli.main import main as pip_main

from tests.support import wheel_forms, wheels
from tests.support.cli import repair, report, run, unwrapped
from tests.support.linux import Project

MANY = "members-70000"
CAUSES = {
    "empty-file": "empty file",
    "truncated-zip": "truncated",
    "html-page": "web page",
    "bad-crc": "core.so is damaged: it has a bad CRC",
    "encrypted-flag": "core.so is encrypted",
    "no-wheel-file": "no my_demo-1.0.dist-info/WHEEL",
    "no-record": "no my_demo-1.0.dist-info/RECORD",
    "two-dist-infos": "more than one .dist-info",
    "duplicate-member": "twice.txt is a duplicate",
    "path-dotdot": "outside the installation",
    "path-absolute": "outside the installation",
    "truncated-elf": "core.so is a damaged binary: it is truncated",
    "bad-file-name": "not a valid wheel name",
}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("good"))
    return built.simple(name="my_demo"), built.libs


def pip(*arguments):
    """Run pip in a fork of a process that has imported it, which is most of a small install."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pip._internal.cli.main", "pip._internal.commands.install"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(pip_main, [*map(str, arguments)]).result()


def in_form(good, make, directory):
    wheel = wheel_forms.Wheel(good[0])
    data = make(wheel)
    (directory / wheel.filename).write_bytes(data)
    return directory / wheel.filename


@pytest.mark.parametrize("form", [form for form in wheel_forms.ORDINARY if form != MANY])
def test_an_ordinary_form_repairs_installs_and_loads(project, good, form):
    outcome = repair(in_form(good, wheel_forms.ORDINARY[form], project.root), "-l", good[1])

    warned = form in ("record-jws", "record-stale", "record-lists-deleted") or "omits" in form
    warned = warned or form == "data-descriptors"
    assert outcome.rules("warning") == ({"stale-metadata"} if warned else set())
    assert not any(name.endswith(".jws") for name in wheels.names(outcome.output))
    installed = wheels.Environment(project.root / "env")
    options = ("--no-index", "--no-deps", "--no-compile", "--ignore-installed")
    assert pip("install", *options, "--prefix", installed.directory, outcome.output) == 0
    assert installed.prints("import demo.core as c; print(c.value())") == "42"


def test_more_members_than_a_plain_zip_can_count(project, good):
    """It is read as pip would read it. To write so many files would take pip half a minute."""
    wheel = in_form(good, wheel_forms.ORDINARY[MANY], project.root)
    result = report("repair", wheel, "-l", good[1], expect=0).output
    wheels.require_true_record(result)
    installed = wheels.Environment(project.root / "env")
    with zipfile.ZipFile(result) as archive:
        others = [name for name in archive.namelist() if "/many/" not in name]
        assert len(archive.namelist()) - len(others) == 70_000
        archive.extractall(installed.site_packages, others)
    assert installed.prints("import demo.core as c; print(c.value())") == "42"


@pytest.mark.parametrize("form", wheel_forms.BROKEN)
def test_a_broken_form_is_refused_by_cause_and_the_next_input_is_still_repaired(
    project, good, form
):
    broken = in_form(good, wheel_forms.BROKEN[form], project.root)
    before = broken.read_bytes()
    result = run("repair", broken, "-l", good[1], "-w", "nothing")
    assert result.returncode == 2
    assert f"{broken}: " in result.stderr and CAUSES[form] in unwrapped(result.stderr)
    assert not (project.root / "nothing").exists()
    assert broken.read_bytes() == before

    assert run("repair", broken, good[0], "-l", good[1]).returncode == 2
    assert len(list((project.root / "wheelhouse").iterdir())) == 1


@pytest.mark.parametrize("name", ["notes.txt", "demo-1.0.tar.gz", "absent.whl", "dist/*.whl"])
def test_what_is_no_package_is_refused_with_a_remedy(project, name):
    if "." in name[-4:] and "whl" not in name:
        (project.root / name).write_text("hello")
    error = report("repair", name, expect=2).error
    assert error.startswith(f"{name}: ") and error.endswith(".")
    assert ("no wheel, conda package or binary" in error) == ("whl" not in name)
