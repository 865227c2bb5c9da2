"""What the exit statuses, the names of rules and policies, and the environment variables mean."""

import os
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

import wheelfix
from tests.interface.samples import library, module, only, severities, wheel_needing_foo
from tests.support.cli import COMMAND, environment, run
from tests.support.macho_bytes import old_dylib


def test_the_exit_statuses(project):
    wheel = wheel_needing_foo(project)
    assert run("-v", "repair", wheel, "-l", project.libs).returncode == 0
    assert run("check", wheel).returncode == 1
    assert run("show", wheel).returncode == 0
    assert run("check", "absent.whl", wheel).returncode == 2
    assert run("check", wheel, "--no-such-flag").returncode == 2


def test_a_signal_gives_128_more_than_its_number():
    os.mkfifo("pyproject.toml")  # holds wheelfix at a known point, until it is written to
    with subprocess.Popen([*COMMAND, "check", "."], env=environment()) as process:
        # Opening waits for wheelfix to read. The timeout ends the wait if it never does.
        writer = ["sh", "-c", f"exec 3>pyproject.toml; kill -TERM {process.pid}"]
        subprocess.run(writer, check=True, timeout=60)
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("words", ["-V", "--version", "repair --version", "-h", "check --help"])
def test_the_flags_that_only_print(words):
    done = run(*words.split())
    assert done.returncode == 0 and "wheelfix " in done.stdout


def test_python_raises_for_a_bad_option_and_reports_a_bad_input():
    with pytest.raises(wheelfix.UsageError):
        wheelfix.check("absent.whl", no_such_option=True)
    report = wheelfix.repair(["absent.whl"])
    assert (report.packages[0].status, report.exit_status) == ("error", 2)


def test_each_fault_keeps_its_rule(project):
    """The faults that gcc alone can make. The other rules are held only by their names."""
    outside = library(project.libs / "liboutside.so")
    missing = library(project.root / "nowhere/libmissing.so")
    inside = library(project.build / "libinside.so", flags=["-Wl,-z,execstack"])
    core = module(project, outside, missing, inside, rpath="relative")
    files = {
        "demo/core.so": core,
        "demo/lib/libinside.so": inside,
        "demo/libcuda.so.1": library(project.build / "libcuda.so.1"),
    }
    package = only(wheelfix.check(project.wheel(files), lib_path=project.libs))
    assert {(finding.rule, finding.subject or finding.file) for finding in package.findings} >= {
        ("external-library", "liboutside.so"),
        ("missing-library", "libmissing.so"),
        ("unreachable-library", "libinside.so"),
        ("unsafe-search-path", "relative"),
        ("executable-stack", "demo/lib/libinside.so"),
        ("driver-library", "demo/libcuda.so.1"),
    }


def mac_wheel(project, needed):
    files = {"demo/core.dylib": old_dylib(7, "<", needed)}
    return project.wheel(files, platform="macosx_10_5_i386")


@pytest.mark.parametrize("policy", ["manylinux", "musllinux", "macos", "conda", "local"])
def test_a_built_in_policy_can_be_named_and_extended(project, policy):
    if policy == "macos":
        wheel = mac_wheel(project, "/usr/lib/libSystem.B.dylib")
    else:
        wheel = project.wheel({"demo/core.so": module(project)})
    Path("mine.toml").write_text(f'extends = "{policy}"')
    named = only(wheelfix.check(wheel, policy=policy))
    assert named.policy == policy
    assert only(wheelfix.check(wheel, policy="mine.toml")).findings == named.findings


@pytest.mark.parametrize(
    ("variable", "directory", "policy"),
    [
        ("LD_LIBRARY_PATH", "build/lib", "manylinux"),
        ("AUDITWHEEL_LD_LIBRARY_PATH", "build/lib", "manylinux"),
        ("EBROOTFOO", "build", "local"),
        ("CONDA_PREFIX", "build", "local"),
    ],
)
def test_a_variable_supplies_linux_libraries(project, monkeypatch, variable, directory, policy):
    wheel = wheel_needing_foo(project)
    assert severities(only(wheelfix.check(wheel, policy=policy)), "missing-library")
    monkeypatch.setenv(variable, str(project.root / directory))
    assert not severities(only(wheelfix.check(wheel, policy=policy)), "missing-library")


@pytest.mark.parametrize(
    "variable", ["DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH", "DYLD_FALLBACK_LIBRARY_PATH"]
)
def test_a_variable_supplies_macos_libraries(project, monkeypatch, variable):
    wheel = mac_wheel(project, "/nowhere/libfoo.dylib")
    Path("libfoo.dylib").write_bytes(old_dylib(7, "<", "/usr/lib/libSystem.B.dylib"))
    assert severities(only(wheelfix.check(wheel)), "missing-library")
    monkeypatch.setenv(variable, str(project.root))
    assert not severities(only(wheelfix.check(wheel)), "missing-library")


def test_the_deployment_target_variable(project, monkeypatch):
    wheel = mac_wheel(project, "/usr/lib/libSystem.B.dylib")
    assert not severities(only(wheelfix.check(wheel)), "deployment-target")
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "10.4")
    assert severities(only(wheelfix.check(wheel)), "deployment-target") == {"error"}


def test_the_variables_that_shape_the_result(project, monkeypatch):
    strip = project.root / "my-strip"
    strip.write_text(f'#!/bin/sh\ntouch {project.root}/stripped\nexec strip "$@"\n')
    strip.chmod(0o755)
    monkeypatch.setenv("STRIP", str(strip))
    monkeypatch.setenv("AUDITWHEEL_PLAT", "manylinux_2_28_x86_64")
    monkeypatch.setenv("AUDITWHEEL_ZIP_COMPRESSION_LEVEL", "0")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    wheel = wheel_needing_foo(project)

    package = only(wheelfix.repair(wheel, lib_path=project.libs, strip=True))

    assert (project.root / "stripped").exists()
    assert "manylinux_2_28_x86_64" in package.output_tags
    with zipfile.ZipFile(package.output) as archive:
        core = archive.getinfo("demo/core.so")
    assert core.compress_size >= core.file_size
    assert core.date_time == (2023, 11, 14, 22, 13, 20)


def test_the_patcher_variable(project, monkeypatch):
    monkeypatch.setenv("AUDITWHEEL_PATCHER", "none")
    report = wheelfix.repair(wheel_needing_foo(project), lib_path=project.libs)
    assert report.exit_status == 1


def test_the_variables_that_shape_the_output(project):
    variables = {"FORCE_COLOR": "1", "GITHUB_ACTIONS": "true"}
    printed = run("check", wheel_needing_foo(project), env=variables).stdout
    assert "\x1b[" in printed
    assert "\n::error " in printed


def test_no_color_on_a_terminal():
    def colours(**variables):
        ours, its = os.openpty()
        subprocess.run([*COMMAND, "check", "absent.whl"], stderr=its, env=environment(**variables))
        printed = os.read(ours, 4096)
        os.close(ours)
        os.close(its)
        return re.findall(rb"\x1b\[[\d;]*m", printed)

    assert colours(TERM="xterm")
    assert not colours(TERM="xterm", NO_COLOR="1")
