"""What a person reads first: what blocks a repair, or what it did, in plain words."""

import random
import re
from pathlib import Path

import pytest

from tests.support import macho, magma, wheels
from tests.support.cli import check, report, run, unwrapped
from tests.support.faults import KINDS, broken, destination, holding
from tests.support.linux import HOST, library, opens, returns

NEW_GLIBC = "#include <sys/random.h>\nint recent(void) { return getrandom(0, 0, 0); }\n"
GITHUB = {"GITHUB_ACTIONS": "true"}


def chained(project, count, source=""):
    """A wheel whose module needs a chain of libraries."""
    below = []
    for number in range(count):
        text = source.replace("getrandom(0, ", "getentropy(") if number % 2 else source
        below = [library(project.libs / f"lib{number}x.so", text + returns("foo", 42), *below)]
    return project.wheel({"demo/core.so": project.user_of(*below, rpath="/gone")})


def test_a_failed_repair_shows_its_one_cause_and_counts_the_rest(project):
    arguments = [
        chained(project, 12, NEW_GLIBC),
        "-l",
        project.libs,
        "--plat",
        "manylinux_2_17_x86_64",
    ]
    done = run("repair", *arguments, "--report", "r.md", env=GITHUB)
    terminal, _, annotation = done.stdout.partition("\n::")
    text = unwrapped(terminal)

    assert done.returncode == 1 and "failed: 1 error blocks the repair" in text
    assert "Each of 12 files" in text and "than manylinux_2_17_x86_64, up to get" in text
    assert text.count("->") == 1 and "pass --plat manylinux_2_26_x86_64." in text
    assert "Not shown: 13 faults that the repair would fix (-v lists them)" in text
    assert annotation.startswith("error title=symbol-version") and annotation.count("\n") == 1
    assert "copies it" not in done.stdout + Path("r.md").read_text()
    assert unwrapped(run("repair", *arguments, "-v").stdout).count(".so needs get") == 12
    assert len(report("repair", *arguments).found("symbol-version")) == 12


def test_a_failed_repair_states_the_few_faults_that_it_would_fix(project):
    arguments = [chained(project, 1, NEW_GLIBC), "-l", project.libs, "--report", "r.md"]
    done = run("repair", *arguments, "--plat", "manylinux_2_17_x86_64", env=GITHUB)
    terminal, _, annotation = done.stdout.partition("\n::")

    assert "1 error blocks the repair" in terminal and annotation.count("\n") == 1
    for text in unwrapped(terminal), Path("r.md").read_text():
        _, rest = text.split("Once nothing blocks it, the repair would fix:")
        assert "lib0x.so" in rest and "/gone" in rest
        assert "->" not in rest and "→" not in rest and "faults that the repair" not in rest


@pytest.mark.parametrize("kind", KINDS)
def test_one_library_that_many_binaries_lack_is_one_error(project, kind):
    gone = library(project.libs / "libgone.so", returns("foo", 1), soname="/gone/libgone.so")
    users = {f"lib/m{n}.so": project.user_of(gone, name=f"m{n}") for n in range(5)}
    text = unwrapped(run("repair", holding(project, kind, users), *destination(kind)).stdout)
    assert "failed: 1 error blocks the repair 5 binaries examined" in text
    assert "Each of 5 files (lib/m0.so, lib/m1.so and 3 more) needs /gone/libgone.so" in text


def test_libraries_for_a_newer_macos_are_one_error_with_advice_that_is_enough(project):
    dylibs = [
        macho.dylib(project.libs / f"lib{n}.dylib", returns("magma", n), minos=f"{n}.0")
        for n in (13, 14)
    ]
    wheel = magma.wheel_of(project, magma.module(project, *dylibs))
    arguments = ["repair", wheel, "-l", project.libs, "--require-target-macos-version"]
    text = unwrapped(run(*arguments, "11.0").stdout)
    assert "1 error blocks" in text and "up to 14.0" in text and "or require 14.0." in text
    assert run(*arguments, "14.0").returncode == 0


def test_a_successful_repair_tells_what_it_did(project):
    noise = project.root / "noise"
    noise.write_bytes(random.Random(0).randbytes(300_000))
    source = returns("big", 1) + f'__asm__(".section .rodata\\n.incbin \\"{noise}\\"\\n.text");'
    big = library(project.root / "vendor/libbig.so", source)
    small = [library(project.libs / f"lib{name}.so", returns("foo", 42)) for name in "pqrs"]
    wheel = project.wheel({"demo/core.so": project.user_of(big, *small, rpath="/gone")})

    text = unwrapped(run("repair", wheel, "-l", project.libs, "-l", big.parent).stdout)

    assert "repaired: 7 fixed 1 binary examined" in text
    assert f"copied 1 file from {big.parent}: libbig.so" in text
    assert f"copied 4 files from {project.libs}: libp.so, libq.so, libr.so and libs.so" in text
    assert "removed the search path /gone" in text
    assert "fixed 5 [external-library], 1 [platform-tag], 1 [unsafe-search-path]" in text
    assert re.search(r"9\d% of what was added is libbig.so \(30\d.\d kB\) wrote", text)
    assert "is not in the wheel" not in text and "PyPI refuses" not in text


def test_the_tags_libraries_that_a_slim_image_lacks_are_named(project):
    names = ("libX11.so.6", "libGL.so.1", "libglib-2.0.so.0", "libz.so.1")
    links = [library(project.libs / name, returns("foo", 42)) for name in names]
    wheel = project.wheel({"demo/core.so": project.user_of(*links)})
    text = unwrapped(run("repair", wheel, "--strict").stdout)
    assert "takes libGL.so.1, libX11.so.6 and libglib-2.0.so.0 from the user's machine" in text
    assert "slim container image may lack them" in text and "repaired" in text
    assert "uses foo, which may come from libX11.so.6" in text and " read" not in text


@pytest.mark.parametrize("kind", KINDS)
def test_every_report_counts_the_binaries(project, kind):
    package = broken(project, kind)
    for words in (["check"], ["show"], ["why", "libfoo"], ["repair", *destination(kind)]):
        files = ["--report", "r.md", "--report", "r.html", "--report", "r.json"]
        assert "2 binaries examined" in run(*words, package, *files).stdout
        assert "**Examined:** 2 binaries" in Path("r.md").read_text()
        assert "2 binaries" in Path("r.html").read_text()
        assert '"binaries_examined": 2' in Path("r.json").read_text()
    assert "0 binaries examined" in run("check", holding(project, kind, {"x": b""}, "none")).stdout


def test_strings_that_are_no_libraries_are_not_called_so(project):
    texts = ("libc.so.", "pytorch_fuserXXXXXX.so", "gov.so", "linux-vdso.so.1", "libreal.so.")
    source = "".join(opens(f"f{number}", text, "f") for number, text in enumerate(texts))
    wheel = project.wheel(
        {"demo/core.so": project.module(source + returns("value", 1))}, platform=HOST.tag
    )
    assert "may open libreal.so from the user's" in check(wheel).says("dlopen-library")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (
            ["--ignore", "external-library:nope*"],
            "no finding that matches --ignore 'external-library:nope*'",
        ),
        (["--ignore", "static-tls"], "no finding that matches --ignore static-tls"),
        (["--lib-path", "biuld"], "--lib-path biuld, which is no directory"),
        (
            ["--only-from", "build", "--only-from", "biuld"],
            "--only-from biuld, which is no directory",
        ),
        (["--with", "other-1.0-py3-none-any.whl"], "no library of other, so --with has no effect"),
    ],
)
def test_an_option_that_matched_nothing_says_so_and_fails_nothing(project, words, said):
    wheels.pack(".", {}, name="other", python="py3-none", platform="any")
    done = run("repair", project.simple(), "-l", project.libs, "--strict", *words)
    assert done.returncode == 0 and said in unwrapped(done.stdout)


def test_a_requirement_to_drop_that_is_not_there(project):
    wheel = project.wheel({}, platform="any", python="py3-none", requires=["Some_Thing>=1"])
    options = ["--drop-requirement", "some-th*", "--drop-requirement", "other"]
    (finding,) = report("unmanylinuxize", wheel, *options, expect=0).found("unused-option")
    assert finding["subject"] == "other"


def test_an_ignore_that_matters_only_to_the_plan_is_in_use(project):
    options = ["--add-rpath", project.libs, "--ignore", f"external-library:{project.libs}"]
    assert not report("repair", project.simple(), *options).found("unused-option")


@pytest.mark.parametrize("asked", ["gomp", "GOMP", "libgmop", "libgomp.so.2"])
def test_why_offers_the_name_that_was_meant(project, asked):
    gomp = library(project.libs / "libgomp.so.1", returns("foo", 1))
    wheel = project.wheel({"demo/core.so": project.user_of(gomp)})
    assert "Did you mean libgomp.so.1?" in unwrapped(run("why", asked, wheel).stdout)
    assert "Did you mean" not in run("why", "libother", wheel).stdout


def test_show_starts_with_a_summary_and_keeps_a_long_tree_for_verbose(project):
    arguments = ["show", chained(project, 25).relative_to(project.root), "-l", project.libs]
    summary, _, rest = run(*arguments).stdout.partition("\n\n")
    assert summary.count("\n") < 12 and rest.count("\n") < 20
    assert "check failed: 2 errors, 1 warning" in unwrapped(summary)
    assert "25 libraries, only on this machine: lib24x.so, lib23x.so" in unwrapped(summary)
    assert "-v also draws the tree" in rest
    assert "needs lib0x.so =>" in unwrapped(run(*arguments, "-v").stdout)


@pytest.mark.parametrize(("count", "shows_notes"), [(1, True), (10, False)])
def test_a_check_that_would_fill_the_screen_leaves_out_its_notes(project, count, shows_notes):
    names = [f"lib{'long' * 18}{letter}.so" for letter in "abcdefghij"[:count]]
    needed = [library(project.libs / name, returns("foo", 42)) for name in ("libcuda.so.1", *names)]
    wheel = project.wheel({"demo/core.so": project.user_of(*needed, rpath="/gone")})
    text = run("check", wheel).stdout
    assert all(name in text for name in names)
    assert ("note [driver-library]" in text) == shows_notes
    assert bool(re.search(r"Not shown: \d notes? \(-v lists them\)", text)) != shows_notes
    assert "note [driver-library]" in run("check", wheel, "-v").stdout
