"""Two thin wheels into one universal2 wheel."""

import pytest

from tests.support import macho, wheels
from tests.support.cli import check, repair, report
from tests.support.dyld import require_loads
from tests.support.linux import returns

TAGS = {"x86_64": ("10.13", "macosx_10_13_x86_64"), "arm64": ("11.0", "macosx_11_0_arm64")}


def half(project, arch, version="1.0", **more):
    (minos, tag), home = TAGS[arch], project.root / arch
    options = {"arch": arch, "minos": minos}
    library = macho.dylib(home / "lib/libmagma.so", returns("magma", 42), **options)
    core = macho.bundle(
        home / "core.so", returns("value", "magma()", "magma"), links=[library], **options
    )
    archive = macho.static_archive(home / "libx.a", macho.object_file(home / "x.o", **options))
    files = {"demo/__init__.py": "", "demo/core.so": core, "demo/libx.a": archive}
    files |= {f"demo/{name}": text for name, text in more.items()}
    return repair(
        wheels.pack(home, files, platform=tag, version=version), "-l", library.parent
    ).output


def test_the_slices_are_joined_in_either_order(project):
    intel, arm = half(project, "x86_64"), half(project, "arm64", only_here="arm")
    result = report("merge", intel, arm, expect=0).output

    assert result.name.endswith("-macosx_10_13_universal2.whl")
    root = project.unpack(result)
    require_loads(root / "demo/core.so", 42, macho.UNIVERSAL)
    assert set(macho.archs(root / "demo/libx.a")) == set(macho.UNIVERSAL)
    assert (root / "demo/only_here").read_text() == "arm"
    assert not check(result, "--require-archs", "universal2").findings
    assert (
        report("merge", arm, intel, "-w", "other", expect=0).output.read_bytes()
        == result.read_bytes()
    )


def test_files_that_differ_are_refused_by_name(project):
    halves = [half(project, arch, config=arch, same="text") for arch in TAGS]
    outcome = report("merge", *halves, "-w", "merged", expect=1)
    assert [finding["file"] for finding in outcome.findings] == ["demo/config"]
    assert not list((project.root / "merged").glob("*"))


@pytest.mark.parametrize(
    ("arch", "version", "cause"), [("x86_64", "1.0", "one for arm64"), ("arm64", "2.0", "version")]
)
def test_wheels_that_are_not_two_halves_are_refused(project, arch, version, cause):
    outcome = report("merge", half(project, "x86_64"), half(project, arch, version), expect=2)
    assert cause in outcome.error


def test_a_name_that_is_a_file_in_one_and_a_folder_in_the_other_is_refused(project):
    halves = half(project, "x86_64", a="file"), half(project, "arm64", **{"a/b": "in a folder"})
    assert "demo/a is a file in one" in repr(report("merge", *halves, expect=1))


def test_plat_sets_the_tag(project):
    halves = [half(project, arch) for arch in TAGS]
    outcome = report("merge", *halves, "--plat", "macosx_12_0_universal2", expect=0)
    assert outcome.output.name.endswith("-macosx_12_0_universal2.whl")


def test_halves_that_each_copied_one_universal_library(project):
    inner = macho.dylib(project.libs / "libblas.dylib", returns("gemm", 42), arch=macho.UNIVERSAL)
    source, options = (
        returns("magma", "gemm()", "gemm"),
        {"links": [inner], "arch": macho.UNIVERSAL},
    )
    library, halves = macho.dylib(project.libs / "libmagma.so", source, **options), []
    for arch in TAGS:
        source = returns("value", "magma()", "magma")
        core = macho.bundle(project.root / arch / "core.so", source, links=[library], arch=arch)
        wheel = project.wheel({"demo/core.so": core}, platform=f"macosx_11_0_{arch}")
        halves.append(repair(wheel, "-l", project.libs).output)
    project.delete_build()
    result = report("merge", *halves, expect=0).output
    require_loads(project.unpack(result) / "demo/core.so", 42, macho.UNIVERSAL)


def test_a_merge_may_pass_the_upload_limit_that_each_half_keeps(project):
    halves = [half(project, arch) for arch in TAGS]
    limit = max(wheel.stat().st_size for wheel in halves)
    (policy := project.root / "policy.toml").write_text(f"[limits]\nupload-bytes = {limit}")
    options = "--policy", policy, "-w", "merged"
    (error,) = report("merge", *halves, *options, "--strict", expect=1).found("package-size")
    assert "without merging" in error["remedy"]
    assert not list((project.root / "merged").iterdir())
    assert report("merge", *halves, *options, expect=0).found("package-size", "warning")
