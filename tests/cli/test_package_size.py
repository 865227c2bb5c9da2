"""Wheels that are too large to upload. A policy lowers the limit, so the wheels here are small."""

import random

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, report
from tests.support.linux import library, returns

RULE = "package-size"


def limited(project, limit, more=""):
    """The options for a repair under a policy with this upload limit."""
    (policy := project.root / "policy.toml").write_text(f"[limits]\nupload-bytes = {limit}\n{more}")
    return "--policy", policy, "--lib-path", project.libs


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.fixture
def wheel(project):
    """A wheel of a few kilobytes, whose repair copies in 100 kB that do not compress."""
    (blob := project.root / "blob").write_bytes(noise(100_000))
    bar = library(project.libs / "libbar.so.2", returns("bar", 41))
    ballast = f'__asm__(".section .rodata\\n.incbin \\"{blob}\\"\\n.text");'
    foo = library(project.libs / "libfoo.so.1", returns("foo", "bar() + 1", "bar") + ballast, bar)
    return project.wheel({"demo/core.so": project.user_of(foo)})


def test_the_warning_names_the_largest_copies(project, wheel):
    options = limited(project, 80_000)
    outcome = repair(wheel, *options)
    (warning,) = outcome.found(RULE, "warning")
    foo, bar = (
        next(entry["after"] for entry in outcome.sizes if f".libs/{name}" in entry["file"]) / 1000
        for name in ("libfoo", "libbar")
    )
    assert f"{outcome.output.stat().st_size / 1000:.1f} kB, which is" in warning["message"]
    assert f"libfoo.so.1 ({foo:.1f} kB) and libbar.so.2 ({bar:.1f} kB)" in warning["message"]
    assert dry_run(wheel, *options).found(RULE) == [warning]


def test_the_project_that_it_offers_makes_the_copy_needless(project):
    cublas, provider = project.cublas()
    wheel, options = project.wheel({"demo/core.so": project.user_of(cublas)}), limited(project, 999)
    assert "pass --add-requirement nvidia-cublas-cu12. " in dry_run(wheel, *options).says(RULE)
    result = repair(wheel, *options, "--add-requirement", "nvidia-cublas-cu12").output
    assert not any("libcublas" in name for name in wheels.names(result))
    project.delete_build()
    assert project.value(result, provider) == "42"


def test_the_limit_is_on_the_bytes_of_the_file(project, wheel):
    size = dry_run(wheel, "--lib-path", project.libs).output_size
    for limit, subject in (size - 1, "limit"), (size, "growth"):
        (warning,) = dry_run(wheel, *limited(project, limit)).found(RULE)
        assert warning["subject"] == subject


@pytest.mark.parametrize("more", [[], ["--dry-run"], ["--in-place"]], ids=str)
def test_strict_refuses_it_and_leaves_nothing(project, wheel, more):
    options = *limited(project, 80_000), "--strict", "--debug-dir", "debug", *more
    before = wheel.read_bytes()
    outcome = report("repair", wheel, *options, expect=1)
    assert outcome.found(RULE, "error")
    assert not any(finding["fixed"] for finding in outcome.findings)
    assert (list(wheel.parent.iterdir()), wheel.read_bytes()) == ([wheel], before)
    assert not [*project.root.glob("wheelhouse/*"), *project.root.glob("debug")]


def test_a_policy_or_ignore_decides_its_weight(project, wheel):
    assert refused(wheel, *limited(project, 80_000, f'[rules]\n{RULE} = "error"')).found(RULE)
    assert not dry_run(wheel, *limited(project, 80_000, f'[rules]\n{RULE} = "off"')).found(RULE)
    ignored = dry_run(wheel, *limited(project, 80_000), "--strict", "--ignore", RULE)
    assert not ignored.found(RULE) + ignored.found("unused-option")


def test_a_project_can_have_a_limit_of_its_own(project, wheel):
    granted = "[projects.demo.limits]\nupload-bytes = 1_000_000"
    assert not dry_run(wheel, *limited(project, 80_000, granted), "--strict").found(RULE)


def test_growth_can_be_accepted_without_lifting_the_limit(project, wheel):
    (warning,) = dry_run(wheel, *limited(project, 150_000)).found(RULE, "warning")
    accept = "--ignore", f"{RULE}:growth"
    assert " ".join(accept) in warning["remedy"]
    assert not dry_run(wheel, *limited(project, 150_000), *accept).found(RULE)
    assert dry_run(wheel, *limited(project, 80_000), *accept).found(RULE, "warning")


def test_a_wheel_that_only_doubles_has_not_grown_manyfold(project, wheel):
    files = {"demo/core.so": project.build / "core.so", "demo/data": noise(50_000)}
    assert not dry_run(project.wheel(files), *limited(project, 180_000)).found(RULE)


def test_an_input_over_the_limit_gets_a_note_unless_it_grows_much(project, wheel):
    large = project.wheel({"demo/core.so": project.build / "core.so", "demo/data": noise(400_000)})
    options = limited(project, 300_000)
    outcome = repair(large, *options, "--strict")
    assert outcome.found(RULE, "note")
    assert not check(outcome.output, *options[:2], "--strict").found(RULE)
    assert dry_run(large, *limited(project, 150_000)).found(RULE, "warning")


def test_a_wheel_for_one_site_has_no_limit(project, wheel):
    options = limited(project, 1000)
    assert not report("unmanylinuxize", wheel, *options, expect=0).found(RULE)
    options[1].write_text('extends = "local"\n' + options[1].read_text())
    assert not dry_run(wheel, *options).found(RULE)
