"""A file that changes during a run is noticed. Nothing is written, and the newer file stays."""

import os
from pathlib import Path

import pytest

from tests.support import conda
from tests.support.cli import report, run
from tests.support.faults import KINDS, broken, destination, litter, patchelf_that, saved_as, tree
from tests.support.linux import library, returns

CHANGES = {
    "overwritten": "cat newer > {file}",
    "copied with -p": "touch -r {file} time; cat newer > {file}; touch -r time {file}",
    "truncated": "truncate -s 100 newer {file}; cat newer > {file}",
    "replaced": "cp newer next; mv next {file}",
}


def with_a_newer_build(project, kind):
    """The input, and the file in it that `newer` is to take the place of."""
    if kind == "directory":
        package = broken(project, kind)
        saved_as(library(project.build / "libfoo.so.1", returns("foo", 43)), "newer")
        return package, package / "lib/sub/libfoo.so.1"
    saved_as(broken(project, kind, data=b"new!"), "newer")
    package = broken(project, kind, data=b"old!")
    return package, package


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_input_that_changes_during_the_edit(project, kind, change, in_place):
    package, file = with_a_newer_build(project, kind)
    if kind == "directory" and not in_place:
        file = package / "lib/core.so"  # the one that is edited, this time
    before = tree(project.root / "dist")
    where = ["--in-place"] if in_place else destination(kind)
    meddler = patchelf_that(CHANGES[change].format(file=file))

    outcome = report("repair", package, *where, *meddler, expect=2)

    assert f"{file} changed after it was read" in outcome.error
    assert tree(project.root / "dist") == before | {file: Path("newer").read_bytes()}
    assert not tree("out") and not litter(project.root)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_link_to_an_input_is_no_change(project, kind):
    package, file = with_a_newer_build(project, kind)
    meddler = patchelf_that(f"ln {file} twin")
    assert report("repair", package, *destination(kind), *meddler, expect=0).status == "repaired"
    assert os.path.exists("twin")


def test_a_library_that_is_rebuilt_while_it_is_copied(project):
    wheel, bar = project.simple(), project.libs / "libbar.so.2"
    saved_as(library(project.build / "libbar.so.2", returns("bar", 0)), "newer")
    meddler = patchelf_that(f"cat newer > {bar}")
    outcome = report("repair", wheel, "-l", project.libs, "-w", "out", "-j1", *meddler, expect=2)
    assert f"{bar} changed after it was read" in outcome.error
    assert not tree("out")


def test_a_list_of_files_that_is_rewritten_meanwhile_is_kept(project):
    extracted = project.root / "extracted"
    conda.extract(broken(project, ".conda"), extracted)
    paths = extracted / "info/paths.json"
    newer = paths.read_bytes() + b"\n"
    outcome = report(
        "repair", "--in-place", extracted, *patchelf_that(f"echo >> {paths}"), expect=2
    )
    assert "paths.json changed" in outcome.error
    assert paths.read_bytes() == newer


def after_a_call(project, function, arguments, script):
    """An environment in which a script runs after the first call of a C function."""
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdlib.h>
        __attribute__((constructor)) static void only_here(void) {{ unsetenv("LD_PRELOAD"); }}
        int {function}({", ".join(f"long {name}" for name in arguments)}) {{
            static int done;
            int result = ((int (*)())dlsym(RTLD_NEXT, "{function}"))({", ".join(arguments)});
            if (!done && system("{script}") == 0) done = 1;
            return result;
        }}
    """
    return {"LD_PRELOAD": library(project.root / "meddler.so", source)}


def test_a_newer_build_that_comes_while_the_result_is_flushed(project):
    package, _ = with_a_newer_build(project, ".conda")
    newer = Path("newer").read_bytes()
    env = after_a_call(project, "fsync", ["file"], f"mv newer {package}")
    assert "changed after" in report("repair", package, "--in-place", env=env, expect=2).error
    assert tree(package.parent) == {package: newer}


def test_a_newer_build_that_comes_just_after_the_result_is_not_deleted(project):
    package, _ = with_a_newer_build(project, "wheel")
    newer = Path("newer").read_bytes()
    script = f"ls dist | grep -q manylinux && mv newer {package}"
    env = after_a_call(project, "rename", ["old", "new"], script)
    outcome = report("repair", package, "--in-place", env=env, expect=0)
    assert outcome.output.exists() and package.read_bytes() == newer


def test_check_does_not_vouch_for_a_file_that_is_no_longer_there(project):
    wheel = project.wheel({}, name="pure", platform="any", python="py3-none")
    script = f"ls -l /proc/$PPID/fd | grep -q {wheel.name} && touch {wheel}"
    assert run("check", wheel).returncode == 0
    env = after_a_call(project, "pread64", ["file", "buffer", "size", "at"], script)
    assert "changed after it was read" in report("check", wheel, env=env, expect=2).error
