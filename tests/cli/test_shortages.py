"""A machine that lacks something: the true cause is given, and the other inputs are still done."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, environment, refused, report, run
from tests.support.faults import (
    KINDS,
    bound_by_permissions,
    broken,
    destination,
    limited,
    litter,
    tree,
)
from tests.support.linux import HOST, library, returns

UNMEASURED = {"COVERAGE_PROCESS_CONFIG": ""}  # coverage would be the one to run short


def test_many_jobs_under_a_limit_on_address_space_give_the_same_bytes(project):
    first = library(project.libs / "lib0.so", returns("foo", 42), soname=None)
    for number in range(1, 40):
        shutil.copy(first, project.libs / f"lib{number}.so")
    links = [f"-L{project.libs}", *(f"-l{number}" for number in range(40))]
    arguments = [project.wheel({"demo/core.so": project.user_of(*links)}), "-l", project.libs]
    free = report("repair", *arguments, "-w", "free", expect=0)
    limit = limited(AS=400 << 20)
    tight = report("repair", *arguments, "-j", 64, preexec_fn=limit, env=UNMEASURED, expect=0)
    assert tight.output.read_bytes() == free.output.read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_where_no_thread_can_start(project, kind):
    """Each would need a stack that is larger than the address space."""
    limit = limited(STACK=4 << 30, AS=2 << 30)
    package = broken(project, kind)
    outcome = report("repair", package, *destination(kind), preexec_fn=limit, env=UNMEASURED)
    if kind == ".conda":  # zstd gives other bytes without a thread of its own
        assert "no more processes or threads can be started" in outcome.error
    else:
        assert outcome.status == "repaired"
        assert report("check", outcome.output, expect=0).status == "ok"
    assert not litter(project.root)


@pytest.mark.parametrize("kind", KINDS)
def test_at_every_limit_on_open_files(project, kind):
    where = destination(kind)
    wanted = report("repair", broken(project, kind), *where, expect=0).output
    bytes_of = tree if kind == "directory" else Path.read_bytes
    result, statuses = bytes_of(wanted), []
    for most in range(5, 18):
        package = broken(project, kind)
        done = run(
            "repair", package, *where, "-j8", preexec_fn=limited(NOFILE=most), env=UNMEASURED
        )
        statuses.append(done.returncode)
        if done.returncode:
            assert "too many files are open. Raise `ulimit -n`." in done.stderr, most
        else:
            assert bytes_of(wanted) == result
        assert not litter(project.root), most
        if statuses[-3:] == [0, 0, 0]:
            break  # the limit no longer binds
    assert set(statuses) == {0, 2}


def with_streams(*arguments, **streams):
    command = [*COMMAND, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, env=environment(), text=True, **pipes | streams)


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_closed_streams(project, closed, form):
    def close():
        for descriptor in closed:
            os.close(descriptor)

    packages = [broken(project, "wheel"), broken(project, ".conda")]
    assert with_streams("repair", *packages, *form, preexec_fn=close).returncode == 0
    assert len(os.listdir("wheelhouse")) == 2
    assert with_streams("check", *packages, "absent", *form, preexec_fn=close).returncode == 2


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_full_standard_output(project, form):
    packages = [broken(project, "wheel"), broken(project, ".conda")]
    with open("/dev/full", "w") as full:
        done = with_streams("repair", *packages, *form, "--report", "r.json", stdout=full)
    assert done.returncode == 2 and len(os.listdir("wheelhouse")) == 2
    assert done.stderr.startswith("error: standard output could not be written: No space left")
    assert len(json.loads(Path("r.json").read_text())["packages"]) == 2


@pytest.mark.parametrize("words", [["--version"], ["--help"], ["rules"]])
def test_short_answers_to_a_full_standard_output(words):
    with open("/dev/full", "w") as full:
        done = with_streams(*words, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "No space left" in done.stderr


def test_a_full_standard_error(project):
    with open("/dev/full", "w") as full:
        done = with_streams("repair", "absent.whl", broken(project, "wheel"), stderr=full)
    assert done.returncode == 2 and "repaired" in done.stdout


@pytest.mark.parametrize("barred", ["libfoo.so.1", "."])
def test_an_unreadable_library_is_named(project, barred):
    wheel = project.simple()
    (project.libs / barred).chmod(0)
    outcome = refused(wheel, "-l", project.libs, preexec_fn=bound_by_permissions)
    said = outcome.says("missing-library", "error")
    assert f"{project.libs}/libfoo.so.1 cannot be read: permission denied" in said
    assert "nowhere" not in said


def test_an_unreadable_library_to_include_is_named(project):
    plugin = library(project.root / "plugins/libplug.so", returns("plug", 1))
    plugin.chmod(0)
    options = ["-l", project.libs, "-l", plugin.parent, "--include", plugin.name]
    outcome = refused(project.simple(), *options, preexec_fn=bound_by_permissions)
    assert f"{plugin} cannot be read" in outcome.says("missing-library")


def test_another_build_is_not_taken_in_silence_for_an_unreadable_one(project):
    wheel = project.simple()
    intended = library(project.root / "meant/libbar.so.2", returns("bar", 0))
    intended.chmod(0)
    options = ["-l", intended.parent, "-l", project.libs]
    outcome = report("repair", wheel, *options, preexec_fn=bound_by_permissions, expect=0)
    assert f"since {intended} cannot be read" in outcome.says("external-library", "warning")


def test_a_search_path_into_a_closed_home_is_not_blamed(project):
    (home := project.root / "home").mkdir(mode=0)
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    wheel = project.wheel({"demo/core.so": project.user_of(foo, rpath=home / "lib")})
    as_a_user = {"preexec_fn": bound_by_permissions}
    assert "nowhere to be found" in refused(wheel, **as_a_user).says("missing-library")
    outcome = report("repair", wheel, "--ldpaths", project.libs, expect=0, **as_a_user)
    assert "cannot be read" not in outcome.says(None)


def test_an_unreadable_folder_of_data_is_not_left_out(project):
    (hidden := project.root / "data/hidden").mkdir(parents=True)
    (project.root / "data/file").write_text("x")
    hidden.chmod(0)
    options = ["-l", project.libs, "--ship", f"FOO_DATA={hidden.parent}"]
    outcome = refused(project.simple(), *options, preexec_fn=bound_by_permissions, expect=2)
    assert f"{hidden}: Permission denied" in outcome.error


@pytest.mark.parametrize("kind", KINDS)
def test_an_unreadable_input_does_not_stop_the_next(project, kind):
    first, second = broken(project, kind), broken(project, "directory", "second")
    first.chmod(0)
    done = run("repair", "--in-place", first, second, preexec_fn=bound_by_permissions)
    assert done.returncode == 2 and "Permission denied" in done.stderr and str(first) in done.stderr
    assert HOST.call(second / "lib/core.so") == 42


def test_an_unreadable_folder_among_packages_is_not_passed_over(project):
    project.wheel({}, name="pure", platform="any", python="py3-none")
    (project.root / "dist/more").mkdir(mode=0)
    outcome = report("check", "dist", preexec_fn=bound_by_permissions, expect=2)
    assert "more/ cannot be read: Permission denied" in outcome.error


def test_a_working_directory_that_is_gone(project):
    (gone := project.root / "gone").mkdir()
    done = run("check", broken(project, "wheel"), cwd=gone, preexec_fn=gone.rmdir)
    assert done.returncode == 2 and "the working directory cannot be used" in done.stderr
