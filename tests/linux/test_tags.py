"""Which tag a wheel earns, and which claims are untrue."""

import pytest

from tests.support import macho, pe, wheels
from tests.support.cli import check, refused, repair, report, run
from tests.support.linux import AARCH64, ARMV7L, MUSL, executable, library, returns

# getrandom came with glibc 2.25.
NEEDS_2_25 = "#include <sys/random.h>\nint value(void) { char c; return 41 + getrandom(&c, 1, 0); }"
OLDEST = "manylinux1_x86_64.manylinux_2_5_x86_64"


def platforms(wheel):
    tags = wheel.stem.rpartition("-")[2]
    listed = [line for line in wheels.read(wheel, "/WHEEL").decode().splitlines() if "Tag" in line]
    assert [line.rpartition("-")[2] for line in listed] == tags.split(".")
    return tags


def wheel_of(project, source=returns("value", 42), *links, flags=(), **options):  # noqa: B008
    return project.wheel({"demo/core.so": project.module(source, *links, flags=flags)}, **options)


@pytest.mark.parametrize(
    ("arguments", "tags"),
    [
        ([], OLDEST),
        (["--plat", "auto"], OLDEST),
        (
            ["--plat", "manylinux_2_28_x86_64"],
            "manylinux1_x86_64.manylinux_2_28_x86_64.manylinux_2_5_x86_64",
        ),
        (
            ["--plat", "manylinux2014_x86_64", "--only-plat"],
            "manylinux2014_x86_64.manylinux_2_17_x86_64",
        ),
        (["--plat", "manylinux_2_30", "--only-plat"], "manylinux_2_30_x86_64"),
        (["--plat", "linux_x86_64"], "linux_x86_64"),
        (["--no-update-tags"], "linux_x86_64"),
    ],
)
def test_the_tags_follow_the_flags(project, arguments, tags):
    result = repair(project.simple(), "-l", project.libs, *arguments, again=arguments).output
    project.delete_build()
    assert platforms(result) == tags
    assert project.value(result) == "42"


def test_the_command_line_wins_over_auditwheel_plat(project):
    wheel, env = wheel_of(project), {"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}
    assert platforms(repair(wheel, "--only-plat", env=env).output) == "manylinux_2_28_x86_64"
    outcome = repair(wheel, "--only-plat", "--plat", "manylinux_2_24_x86_64", env=env)
    assert platforms(outcome.output) == "manylinux_2_24_x86_64"


def test_a_too_new_symbol_is_named_with_its_file_and_version(project):
    outcome = refused(wheel_of(project, NEEDS_2_25), "--plat", "manylinux2014_x86_64")
    message = outcome.says("symbol-version")
    assert "demo/core.so needs getrandom@GLIBC_2.25" in message
    assert "--plat manylinux_2_26_x86_64" in message


def test_a_copied_library_counts_toward_the_tag(project):
    foo = library(project.libs / "libfoo.so", NEEDS_2_25.replace("value", "foo"))
    wheel = wheel_of(project, returns("value", "foo()", "foo"), foo)
    assert platforms(repair(wheel, "-l", project.libs).output) == "manylinux_2_26_x86_64"
    outcome = refused(wheel, "-l", project.libs, "--plat", "manylinux2014_x86_64")
    assert "libfoo.so needs getrandom@GLIBC_2.25" in outcome.says("symbol-version")


def test_an_untrue_tag_fails_the_check_and_is_corrected(project):
    wheel = wheel_of(project, NEEDS_2_25, platform="manylinux2014_x86_64.manylinux_2_17_x86_64")
    assert check(wheel, expect=1).rules("error") == {"symbol-version", "platform-tag"}
    assert platforms(repair(wheel).output) == "manylinux_2_26_x86_64"
    refused(wheel, "--no-update-tags")


def test_a_tag_without_a_definition_is_judged_by_its_number(project):
    check(wheel_of(project, NEEDS_2_25, platform="manylinux_2_25_x86_64"))
    check(wheel_of(project, NEEDS_2_25, platform="manylinux_2_23_x86_64"), expect=1)


def test_a_true_tag_is_kept_byte_for_byte(project):
    wheel = wheel_of(project, platform="manylinux_2_28_x86_64")
    outcome = report("repair", wheel, expect=0)
    assert (outcome.status, outcome.best_tag) == ("ok", "manylinux_2_5_x86_64")
    assert outcome.output.read_bytes() == wheel.read_bytes()


def test_what_is_copied_depends_on_the_tag(project):
    """libexpat is the system's from manylinux_2_12 on."""
    expat = library(project.libs / "libexpat.so.1", returns("XML_x", 42))
    wheel = wheel_of(project, returns("value", "XML_x()", "XML_x"), expat)
    newer = repair(wheel, "-l", project.libs).output
    assert platforms(newer) == "manylinux2010_x86_64.manylinux_2_12_x86_64"
    assert not any("expat" in name for name in wheels.names(newer))
    older = repair(wheel, "-l", project.libs, "--plat", "manylinux1_x86_64").output
    project.delete_build()
    assert project.value(older) == "42"


def test_a_forbidden_symbol_rules_out_every_tag(project):
    zlib = library(project.libs / "libz.so.1", returns("inflate_fast", 0))
    wheel = wheel_of(project, returns("value", "inflate_fast()", "inflate_fast"), zlib)
    assert "inflate_fast from libz.so.1" in refused(wheel).says("symbol-version")


def test_a_module_for_another_cpu_is_an_error_and_a_helper_is_not(project):
    foreign = project.module(returns("value", 1), name="other", toolchain=AARCH64)
    helper = AARCH64.executable(project.build / "helper", returns("main", 0))
    core = {"demo/core.so": project.module(returns("value", 42))}
    message = refused(project.wheel(core | {"demo/other.so": foreign})).says("wrong-architecture")
    assert "demo/other.so is built for aarch64" in message
    assert repair(project.wheel(core | {"demo/helper": helper})).found("wrong-architecture", "note")


def test_a_library_for_another_cpu_is_passed_over_or_named(project):
    wheel = project.simple()
    wrong = AARCH64.library(project.build / "arm/libfoo.so.1", returns("foo", 0))
    assert str(wrong) in refused(wheel, "-l", wrong.parent).says("wrong-architecture")
    assert project.value(repair(wheel, "-l", wrong.parent, "-l", project.libs).output) == "42"


@pytest.mark.parametrize(
    ("plat", "rule"),
    [("manylinux_2_28_aarch64", "wrong-architecture"), ("musllinux_1_2_x86_64", "platform-tag")],
)
def test_a_plat_for_another_machine_is_refused(project, plat, rule):
    assert refused(wheel_of(project), "--plat", plat).rules("error") == {rule}


def test_the_libc_decides_between_manylinux_and_musllinux(project):
    wheel = project.simple(MUSL, platform="manylinux_2_17_x86_64")
    outcome = repair(wheel, "-l", project.libs)
    assert (outcome.policy, platforms(outcome.output)) == ("musllinux", "musllinux_1_2_x86_64")


def test_a_static_program_may_claim_both_libcs(project):
    program = executable(project.build / "tool", returns("main", 0), flags=["-static"])
    tags = "manylinux_2_17_x86_64.musllinux_1_1_x86_64"
    assert not check(project.wheel({"demo-1.0.data/scripts/tool": program}, platform=tags)).findings


def test_a_platform_wheel_without_a_binary_needs_permission(project):
    wheel = project.wheel({})
    assert "holds no binary" in refused(wheel).says("platform-tag")
    assert report("repair", wheel, "--allow-pure-python-wheel", expect=0).status == "ok"


@pytest.mark.parametrize("platform", ["any", "freebsd_14_0_amd64"])
def test_pure_and_unknown_wheels_pass_through(project, platform):
    wheel = project.wheel({"demo/x.dll": b"MZ"}, platform=platform, python="py3-none")
    outcome = report("repair", wheel, expect=0, env={"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"})
    assert outcome.output.read_bytes() == wheel.read_bytes()
    assert ("binaries were not examined" in repr(outcome)) == (platform != "any")


def test_a_pure_tag_on_an_extension_module_is_untrue(project):
    wheel = project.simple(platform="any", python="py3-none", purelib=True)
    result = repair(wheel, "-l", project.libs).output
    assert platforms(result) == OLDEST
    assert project.value(result) == "42"


@pytest.mark.parametrize("glob", ["libc*", "*"])
def test_an_exclude_that_matches_libc_does_not_falsify_the_tag(project, glob):
    lib, _ = project.cublas()
    source = "#include <dlfcn.h>\nint foo(void); int value(void) { return foo() + !dlopen(0, 2); }"
    wheel = project.wheel({"demo/core.so": project.module(source, lib)})
    assert repair(wheel, "--exclude", glob).output.name.endswith("-manylinux_2_34_x86_64.whl")


def needing_version(project, soname, version):
    options = {"versions": f"{version} {{ global: foo; }};", "flags": ["-nostdlib"]}
    newer = library(project.libs / soname, returns("foo", 42), **options)
    return project.wheel({"demo/libx.so": library(
        project.build / "libx.so", returns("x", "foo()", "foo"), newer, flags=["-nostdlib"]
    )})  # fmt: skip


@pytest.mark.parametrize(
    ("soname", "version", "untrue", "true"),
    [
        ("libstdc++.so.6", "GLIBCXX_3.4.28", "2_29", "2_31"),
        ("libc.so.6", "GLIBC_2.29", "2_28", "2_29"),
        ("libc.so.6", "GLIBC_2.30", "2_29", "2_30"),
        ("libc.so.6", "GLIBC_ABI_GNU2_TLS", "2_41", "2_43"),
        ("libc.so.6", "GLIBC_2.60", "2_59", "2_60"),
    ],
)
def test_a_tag_with_no_definition_adds_only_its_glibc(project, soname, version, untrue, true):
    wheel = needing_version(project, soname, version)
    assert version in refused(wheel, "--plat", f"manylinux_{untrue}").says("symbol-version")
    assert f"manylinux_{true}_x86_64" in repair(wheel, "--plat", f"manylinux_{true}").output.name


def test_a_glibc_beyond_the_newest_definition_has_a_tag(project):
    result = repair(needing_version(project, "libc.so.6", "GLIBC_2.60")).output
    assert result.name.endswith("-manylinux_2_60_x86_64.whl")


@pytest.mark.parametrize(("toolchain", "is_refused"), [(ARMV7L, False), (AARCH64, True)])
def test_pypi_takes_a_plain_tag_only_for_32_bit_arm(project, toolchain, is_refused):
    files = {"demo/libx.so": toolchain.library(project.libs / "libx.so", returns("x", 1))}
    outcome = report("check", project.wheel(files, platform=f"linux_{toolchain.arch}"))
    assert ("PyPI refuses" in repr(outcome)) == is_refused


def test_definitions_of_another_shape_get_advice_on_auditwheels_version(project):
    folder = project.root / "newer/auditwheel/policy"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "manylinux-policy.json").write_text('[{"name": "manylinux_2_17", "aliases": []}]')
    result = run("check", wheel_of(project), env={"PYTHONPATH": project.root / "newer"})
    assert result.returncode and "auditwheel" in result.stderr


def test_a_wheel_for_any_platform_whose_command_is_a_program(project):
    tool = executable(project.build / "tool", returns("main", 0))
    scripts = {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = demo:main\n"}

    def packed(more):
        return project.wheel({"demo/bin/tool": tool} | more, platform="any", python="py3-none")

    check(packed({}))
    assert "binaries for Linux x86_64" in check(packed(scripts), expect=1).says("platform-tag")
    assert "manylinux" in repair(packed(scripts)).output.name

    windows = pe.Build(project.root / "windows")
    windows.program("tool.exe", source="int f(void) { return 0; }")
    both = packed(scripts | {"demo/bin/tool.exe": windows.tree / "tool.exe"})
    assert "have builds only for" in refused(both).says("platform-tag", "error")


def test_a_file_for_another_system_in_a_series_of_builds(project):
    native = library(project.build / "ops.so.2.0", returns("value", 1))
    foreign = macho.dylib(project.build / "ops.dylib")
    files = {"demo/ops.so.2.0": native, "demo/ops.so.2.1": foreign, "demo/ops.dylib": foreign}
    outcome = check(project.wheel(files, platform="manylinux_2_34_x86_64"))
    assert [f["file"] for f in outcome.found("wrong-architecture", "warning")] == [
        "demo/ops.so.2.1"
    ]
