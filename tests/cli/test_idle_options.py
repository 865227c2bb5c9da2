"""An option that does not apply to a package's system or kind is said."""

import pytest

import wheelfix
from tests.support import conda, macho, wheels
from tests.support.cli import refused, report
from tests.support.linux import extension, returns
from tests.support.pe import Build
from wheelfix.settings.options import SPECS

MANY = "manylinux_2_28_x86_64"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    top = tmp_path_factory.mktemp("idle")
    core = extension(top / "directory/core.so", returns("value", 42))
    build = Build(top / "windows")
    build.module(source="int f(void) { return 42; }")
    mac = {"demo/core.so": macho.bundle(top / "mac/core.so")}
    linux = wheels.pack(top, {"demo/core.so": core}, platform=MANY)
    return {
        "Linux": linux,
        "macOS": wheels.pack(top, mac, platform="macosx_11_0_arm64"),
        "Windows": build.wheel(),
        "pure": wheels.pack(top, {"demo/__init__.py": ""}, platform="any", python="py3-none"),
        "conda": conda.build(top, files={"lib/core.so": core}),
        "directory": core.parent,
        "environment": wheels.Environment(top / "venv", linux).directory,
    }


def said(path, **options):
    (result,) = wheelfix.check(path, **options).packages
    assert not result.error
    findings = (finding for finding in result.findings if finding.rule == "unused-option")
    return {finding.subject: finding.severity for finding in findings}


@pytest.mark.parametrize(
    ("option", "value", "idle_for"),
    [
        ("plat", MANY, {"macOS", "Windows", "conda"}),
        ("plat", "auto", set()),
        ("strip", True, {"macOS", "Windows"}),
        ("interpreter", "/lib/ld.so", {"macOS", "Windows"}),
        ("require_archs", "arm64", {"Linux", "Windows", "conda", "directory", "environment"}),
        ("no_mangle_all", True, {"Linux", "macOS", "conda", "directory", "environment"}),
        ("link_duplicates", True, {"Linux", "macOS", "Windows", "pure"}),
        ("lib_sdir", "x", {"conda", "directory", "environment"}),
        ("together", True, {"conda", "directory"}),
        ("dylibs_only", True, set()),
        ("with_wheels", "pure", {"conda", "directory"}),
    ],
)
def test_each_against_each_kind(packages, option, value, idle_for):
    flag, given = SPECS[option].flags[0], {option: packages.get(value, value)}
    warned = {kind for kind, path in packages.items() if said(path, **given).get(flag) == "warning"}
    assert warned == idle_for


def test_with_no_option_nothing_is_said(packages):
    assert not any(map(said, packages.values()))


def test_options_for_an_environment_or_a_test(packages, tmp_path):
    options = {"package": "demo", "prefix": tmp_path, "test_root": tmp_path}
    warnings = dict.fromkeys(("--package", "--prefix", "--test-root"), "warning")
    assert said(packages["Linux"], **options) == warnings
    assert not said(packages["environment"], package="demo")
    assert said(packages["macOS"], patcher="none") == {"--patcher": "note"}


def test_a_file_or_a_variable_that_serves_every_system_fails_nothing(packages, tmp_path):
    command = ["repair", packages["macOS"], "--strict"]
    assert MANY in refused(*command[1:], "--plat", MANY).says("unused-option", "error")
    assert not report(*command, env={"AUDITWHEEL_PLAT": MANY}, expect=0).found("unused-option")
    (tmp_path / "pyproject.toml").write_text(f'[tool.wheelfix]\nplat = "{MANY}"\n')
    assert MANY in report(*command, expect=0).says("unused-option", "note")
