"""Copying libraries in, and the inputs that trip repair tools. The real loader is the judge."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, report, sh, tool
from tests.support.linux import HOST, dynamic, executable, library, returns

USES_FOO = returns("value", "foo() + 1", "foo")
PRINTS_FOO = '#include <stdio.h>\nint foo(void); int main(int n) { printf("%d %d", foo(), n); }'


def copies(wheel):
    return sorted(name.partition("/")[2] for name in wheels.names(wheel) if ".libs/" in name)


def test_a_wheel_that_fails_to_import_works_after_repair(project):
    wheel = project.simple()
    assert "libfoo.so.1: cannot open shared object file" in project.value(wheel)

    outcome = repair(wheel, env={"LD_LIBRARY_PATH": project.libs}, cold=True)
    project.delete_build()

    assert project.value(outcome.output, installer="pip") == "42"
    bar, foo = copies(outcome.output)
    assert re.fullmatch(r"libbar-[0-9a-f]{8}\.so\.2", bar)
    root = project.unpack(outcome.output)
    assert dynamic(root / "demo/core.so")["rpath"] == "$ORIGIN/../demo.libs"
    assert dynamic(root / "demo.libs" / foo)["rpath"] == "$ORIGIN"
    assert dynamic(root / "demo.libs" / foo)["soname"] == foo
    (left,) = (finding for finding in outcome.findings if not finding["fixed"])
    assert (left["severity"], "no licence text" in left["message"]) == ("note", True)
    edit = {"file": "demo/core.so", "kind": "needed", "old": "libfoo.so.1", "new": foo}
    assert any(edit.items() <= change.items() for change in outcome.changes)


@pytest.mark.parametrize("offered", [False, True])
def test_a_place_to_take_libraries_from_never_hides_a_finding(project, offered):
    wheel = project.simple(platform="manylinux_2_17_x86_64")
    outcome = check(wheel, *["-l", project.libs] * offered, expect=1)
    assert outcome.rules("error") == {"external-library" if offered else "missing-library"}


def test_a_missing_library_is_named_with_its_remedies(project):
    wheel = project.simple()
    (project.libs / "libbar.so.2").unlink()
    message = refused(wheel, "-l", project.libs).says("missing-library")
    assert "libfoo.so.1 needs libbar.so.2" in message
    assert all(remedy in message for remedy in ("--lib-path", "--add-rpath", "--exclude"))


def test_a_library_in_the_wheel_is_reached_and_not_copied_again(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 41))
    wheel = project.wheel(
        {"demo/core.so": project.module(USES_FOO, foo), "demo/lib/libfoo.so.1": foo}
    )
    assert "cannot open shared object file" in project.value(wheel)
    assert "unreachable-library" in check(wheel, expect=1).rules("error")

    result = repair(wheel, "-l", project.libs).output
    project.delete_build()

    assert project.value(result) == "42"
    assert copies(result) == []


def test_a_symlink_that_became_text_is_bypassed(project):
    foo = library(project.libs / "libfoo.so.1.2", returns("foo", 41), soname="libfoo.so.1")
    core = project.module(USES_FOO, foo, rpath="$ORIGIN")
    wheel = project.wheel(
        {"demo/core.so": core, "demo/libfoo.so.1.2": foo, "demo/libfoo.so.1": "libfoo.so.1.2"}
    )
    assert "file too short" in project.value(wheel)
    assert project.value(repair(wheel).output) == "42"


def test_an_inner_library_gets_a_path_of_its_own(project):
    bar = library(project.libs / "libbar.so", returns("bar", 41))
    foo = library(project.libs / "libfoo.so", returns("foo", "bar()", "bar"), bar)
    core = project.module(USES_FOO, foo, rpath="$ORIGIN/lib")
    files = {"demo/core.so": core, "demo/lib/libfoo.so": foo, "demo/lib/libbar.so": bar}
    wheel = project.wheel(files, platform="manylinux_2_17_x86_64")
    assert project.value(wheel) == "42"
    assert check(wheel).rules("warning") == {"unreachable-library"}
    check(wheel, "--strict", expect=1)

    root = project.unpack(repair(wheel).output)
    assert dynamic(root / "demo/lib/libfoo.so")["rpath"] == "$ORIGIN"


def test_runpath_is_not_inherited(project):
    bar = library(project.libs / "libbar.so", returns("bar", 41))
    foo = library(project.libs / "libfoo.so", returns("foo", "bar()", "bar"), bar)
    core = project.module(USES_FOO, foo, runpath="$ORIGIN/lib")
    files = {"demo/core.so": core, "demo/lib/libfoo.so": foo, "demo/lib/libbar.so": bar}
    wheel = project.wheel(files, platform="manylinux_2_17_x86_64")
    assert "libbar.so: cannot open" in project.value(wheel)
    assert check(wheel, expect=1).rules("error") == {"unreachable-library"}

    result = repair(wheel).output
    assert project.value(result) == "42"
    assert wheels.read(result, "core.so") == core.read_bytes()


def test_deliberate_origin_entries_are_kept_even_outside_the_wheel(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 41), runpath="$ORIGIN/../cuda/lib")
    core = project.module(USES_FOO, foo, rpath=f"$ORIGIN/../other/lib:{project.libs}")
    result = repair(project.wheel({"demo/core.so": core})).output
    root = project.unpack(result)
    assert dynamic(root / "demo/core.so")["rpath"] == "$ORIGIN/../other/lib:$ORIGIN/../demo.libs"
    assert dynamic(root / "demo.libs" / copies(result)[0])["runpath"] == "$ORIGIN/../cuda/lib"


@pytest.mark.parametrize(
    ("entries", "severity", "left"),
    [
        ("/build/lib", "warning", None),
        ("$ORIGIN:", "error", "$ORIGIN"),
        ("$ORIGIN::/opt/x", "error", "$ORIGIN"),
        ("lib:${ORIGIN}/x", "error", "${ORIGIN}/x"),
    ],
)
def test_unsafe_search_paths_go_and_the_tag_keeps_its_kind(project, entries, severity, left):
    core = project.module(returns("value", 42), runpath=entries)
    wheel = project.wheel({"demo/core.so": core}, platform="manylinux_2_17_x86_64")
    assert "unsafe-search-path" in check(wheel, expect=int(severity == "error")).rules(severity)

    result = repair(wheel).output
    after = dynamic(project.unpack(result) / "demo/core.so")
    assert (after["runpath"], after["rpath"]) == (left, None)
    assert project.value(result) == "42"


def test_lib_variable_is_not_trusted_to_mean_one_directory(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 41))
    core = project.module(USES_FOO, foo, rpath="$ORIGIN/$LIB")
    wheel = project.wheel({"demo/core.so": core, "demo/lib64/libfoo.so": foo})
    assert "cannot open" in project.value(wheel)  # Debian's $LIB is not lib64
    assert project.value(repair(wheel).output) == "42"


@pytest.mark.parametrize("top", ["demo-1.0.data/platlib/", "demo-1.0.data/purelib/", ""])
def test_extensions_import_wherever_the_wheel_keeps_them(project, top):
    foo = library(project.libs / "libfoo.so", returns("foo", 41))
    files = {f"{top}demo/__init__.py": "", f"{top}demo/core.so": project.module(USES_FOO, foo)}
    wheel = wheels.pack(project.root / "dist", files, purelib=True)
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result, installer="pip") == "42"
    assert b"Root-Is-Purelib: false" in wheels.read(result, "/WHEEL")
    assert not any("purelib" in name for name in wheels.names(result))


def test_two_libraries_with_one_soname_each_go_to_their_own_user(project):
    files = {}
    for name, number in (("a", 1), ("b", 2)):
        # The two libfoo are the same file. Only what they load differs.
        bar = library(project.build / name / "libbar.so.1", returns("bar", number))
        source = returns("foo", "bar() * 10", "bar")
        foo = library(project.build / name / "libfoo.so.1", source, bar, rpath="$ORIGIN")
        files[f"demo/{name}.so"] = project.module(USES_FOO, foo, name=name, rpath=foo.parent)
    wheel = project.wheel(files)
    assert project.value(wheel, modules="a, b") == "11 11"

    result = repair(wheel).output
    project.delete_build()
    assert project.value(result, modules="a, b") == "11 21"


def test_a_library_without_its_soname_link_is_found_by_soname(project):
    foo = library(project.libs / "libfoo.so.1.2.3", returns("foo", 41), soname="libfoo.so.1")
    wheel = project.wheel({"demo/core.so": project.module(USES_FOO, foo)})
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_library_linked_by_its_absolute_path_is_copied(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 41), soname=None)
    core = project.module(USES_FOO, foo)
    assert str(foo) in dynamic(core)["needed"]
    result = repair(project.wheel({"demo/core.so": core})).output
    project.delete_build()
    assert project.value(result) == "42"


def test_bazel_symlink_farms_are_followed_and_then_removed(project):
    farm = project.build / "bazel-bin" / "_solib_local"
    bar = library(project.build / "cache/libbar.so", returns("bar", 41))
    source = returns("foo", "bar()", "bar")
    foo = library(
        project.build / "cache/libfoo.so", source, bar, runpath="$ORIGIN/../../_solib_local/_Ubar"
    )
    for folder, target in (("_Ufoo", foo), ("_Ubar", bar)):
        (farm / folder).mkdir(parents=True)
        (farm / folder / target.name).symlink_to(target)
    core = project.module(USES_FOO, foo, runpath="$ORIGIN/../../_solib_local/_Ufoo")

    result = repair(project.wheel({"demo/core.so": core}), "-l", farm.parent).output
    project.delete_build()

    assert project.value(result) == "42"
    assert not any("_solib" in str(dynamic(path)) for path in project.unpack(result).rglob("*.so"))


def test_libpython_is_unlinked_and_never_copied(project):
    name = f"libpython{sysconfig.get_python_version()}.so.9"
    libpython = library(project.libs / name, returns("unused", 0))
    wheel = project.wheel({"demo/core.so": project.module(returns("value", 42), libpython)})
    assert f"{name}: cannot open" in project.value(wheel)
    result = repair(wheel, "-l", project.libs).output
    assert project.value(result) == "42"
    assert copies(result) == []


def test_a_program_that_embeds_python_does_not_lose_libpython(project):
    libpython = library(project.libs / "libpython3.11.so.1.0", returns("Py_Main", 0))
    program = executable(project.build / "run", returns("main", "Py_Main()", "Py_Main"), libpython)
    outcome = refused(project.wheel({"demo/run": program}), "-l", project.libs)
    assert "libpython is never copied" in outcome.says("external-library")


def test_a_script_moves_and_a_launcher_takes_its_place(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    bar = library(project.libs / "libbar.so", returns("bar", 0))
    program = executable(project.build / "tool", PRINTS_FOO, foo, bar, rpath="$ORIGIN/../lib")
    wheel = project.wheel(
        {"demo-1.0.data/scripts/tool": program, "demo-1.0.data/data/lib/libbar.so": bar}
    )
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    installed = project.install(result, installer="pip")
    assert sh(installed.directory / "bin/tool", "a", "b", env={}) == "42 3"
    assert "demo.scripts/tool" in wheels.names(result)


@pytest.mark.parametrize("name", ["demo-1.0.data/scripts/tool/.", "demo-1.0.data/./scripts/tool"])
def test_a_script_is_known_by_where_it_is_installed(project, name):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    wheel = project.wheel({name: executable(project.build / "tool", PRINTS_FOO, foo)})
    assert "demo.scripts/tool" in wheels.names(repair(wheel, "-l", project.libs).output)


def test_a_module_in_a_folder_that_is_named_like_the_scripts_stays(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 42))
    wheel = project.wheel({"demo/x.data/scripts/core.so": project.user_of(foo)})
    result = repair(wheel, "-l", project.libs).output
    project.delete_build()
    code = "import demo, sys; sys.path.append(demo.__path__[0] + '/x.data/scripts'); import core"
    assert project.install(result).prints(f"{code}; print(core.value())") == "42"


def test_a_data_file_gets_copies_that_it_can_reach_in_any_python(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 41))
    files = {
        "demo-1.0.data/data/libexec/tool": executable(project.build / "tool", PRINTS_FOO, foo),
        "demo/core.so": project.module(USES_FOO, foo),
    }
    result = repair(project.wheel(files), "-l", project.libs).output
    project.delete_build()
    program = project.install(result, installer="pip").directory / "libexec/tool"
    assert sh(program, env={}) == "41 1"
    assert "python" not in dynamic(program)["rpath"]
    assert project.value(result) == "42"


def test_the_gpu_driver_is_never_copied(project):
    driver = library(project.libs / "libcuda.so.1", returns("cuInit", 0))
    wheel = project.wheel(
        {"demo/core.so": project.module(returns("value", "cuInit()", "cuInit"), driver)}
    )
    outcome = repair(wheel, "-l", project.libs)
    assert copies(outcome.output) == []
    assert "libcuda.so.1" in outcome.says("driver-library", "note")


def test_the_sbom_and_the_report_name_the_owner_of_a_copy(project):
    source = "int yaml_get_version_string(void);" + returns("value", "!!yaml_get_version_string()")
    outcome = repair(project.wheel({"demo/core.so": project.module(source, "-lyaml")}))
    (component,) = json.loads(wheels.read(outcome.output, "sboms/wheelfix.cdx.json"))["components"]
    assert component["name"] == "libyaml-0-2"
    assert component["purl"].startswith("pkg:deb/")
    assert any((change["owner"] or "").startswith("libyaml-0-2 ") for change in outcome.changes)


def test_strip_comes_before_the_edits(project):
    wheel = project.simple()
    result = repair(wheel, "-l", project.libs, "--strip", again=["--strip"]).output
    project.delete_build()
    assert project.value(result) == "42"
    for path in project.unpack(result).rglob("*.so*"):
        assert ".symtab" not in sh(tool("readelf"), "-S", path)


def test_the_result_does_not_depend_on_time_paths_or_threads(project, tmp_path):
    wheel = project.simple()
    first = repair(wheel, "-l", project.libs, "-j", "1").output
    moved = shutil.copytree(project.libs, tmp_path / "else where", copy_function=shutil.copy)
    copy = shutil.copy(wheel, tmp_path)
    second = report("repair", copy, "-l", moved, "-j", "7", expect=0, env={"TZ": "Asia/Tokyo"})
    assert second.output.read_bytes() == first.read_bytes()


def test_source_date_epoch_dates_every_member(project):
    result = repair(project.simple(), "-l", project.libs, env={"SOURCE_DATE_EPOCH": 1700000000})
    with zipfile.ZipFile(result.output) as archive:
        assert {entry.date_time for entry in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}


def test_auditwheels_flags_and_variables_keep_their_meaning(project):
    wheel = project.simple()
    env = {"AUDITWHEEL_LD_LIBRARY_PATH": project.libs, "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": 0}
    result = repair(wheel, "-L", "/vendor", env=env).output
    assert project.value(result) == "42"
    with zipfile.ZipFile(result) as archive:
        (foo,) = (e for e in archive.infolist() if e.filename.startswith("demo/vendor/libfoo"))
        assert foo.compress_size >= foo.file_size

    assert refused(wheel, "--ldpaths", "", env={"LD_LIBRARY_PATH": project.libs}).found(
        "missing-library"
    )
    assert repair(wheel, "--ldpaths", f"/nowhere:{project.libs}").output
    outcome = refused(wheel, "-l", project.libs, env={"AUDITWHEEL_PATCHER": "none"})
    assert "--patcher is none" in repr(outcome)


def test_an_excluded_library_is_left_alone_and_remembered(project):
    wheel = project.simple()
    outcome = repair(wheel, "-l", project.libs, "--exclude", "libbar.so.*", "-e", "libtypo*")
    assert [name[:6] for name in copies(outcome.output)] == ["libfoo"]
    assert "no library that matches --exclude 'libtypo*'" in outcome.says(
        "unused-option", "warning"
    )
    assert "--exclude libbar.so.2" in check(outcome.output).says("external-library", "note")
    installed = project.install(outcome.output)
    command = [installed.python, "-c", "import demo.core as c; print(c.value())"]
    assert sh(*command, env={"LD_LIBRARY_PATH": str(project.libs)}) == "42\n"


def test_add_rpath_leaves_libraries_where_they_are(project):
    wheel = project.simple()
    outcome = repair(wheel, "--add-rpath", project.libs)
    assert copies(outcome.output) == []
    assert f"depends on the directory {project.libs}" in outcome.says("external-library", "warning")
    assert project.value(outcome.output) == "42"
    project.delete_build()
    assert any(finding["unverified"] for finding in check(outcome.output).findings)


def test_add_rpath_may_name_a_directory_that_only_the_target_has(project):
    wheel, later = project.simple(), project.root / "target"
    result = repair(wheel, "--add-rpath", later).output
    assert "cannot open" in project.value(result)
    project.libs.rename(later)
    assert project.value(result) == "42"


def test_a_binary_without_sections_is_read_and_not_mangled(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 41))
    core = project.module(USES_FOO, foo)
    sh(tool("llvm-objcopy"), "--strip-sections", core)
    outcome = refused(project.wheel({"demo/core.so": core}), "-l", project.libs)
    assert "needs libfoo.so" in outcome.says("external-library")
    assert "no section headers" in outcome.says("external-library")


def test_a_new_search_path_that_would_find_a_namesake_is_refused(project):
    """libbar is meant to come from near/, but the path that finds libfoo finds another first."""
    foo = library(project.build / "far/libfoo.so", returns("foo", 1))
    decoy = library(project.build / "far/libbar.so", returns("bar", 1000))
    bar = library(project.build / "near/libbar.so", returns("bar", 41))
    core = project.module(returns("value", "foo() + bar()", "foo", "bar"), foo, bar)
    files = {"far/libfoo.so": foo, "far/libbar.so": decoy, "demo/near/libbar.so": bar}
    assert project.value(repair(project.wheel(files | {"demo/core.so": core})).output) == "42"
    wheel = project.wheel(files | {"demo/core.so": core})
    for options in ((), ("--ignore", "soname-clash")):
        outcome = refused(wheel, "--policy", "local", *options)  # which renames nothing
        assert "namesake instead of demo/near/libbar.so" in outcome.says("soname-clash", "error")


def test_auditwheel_agrees_with_the_tag(project):
    result = repair(project.simple(), "-l", project.libs).output
    shown = subprocess.run(
        [sys.executable, "-m", "auditwheel", "show", result], capture_output=True, text=True
    )
    (tag,) = re.findall(r'following platform tag: "(\w+)"', " ".join(shown.stdout.split()))
    assert tag in result.stem.rpartition("-")[2].split(".")


def test_a_library_in_the_wheel_with_a_system_name_gets_a_name_of_its_own(project):
    libz = library(project.libs / "libz.so.1", returns("foo", 42))
    core = project.user_of(libz, rpath=project.libs)
    wheel = project.wheel({"demo/core.so": core, "demo/lib/libz.so.1": libz})
    after_zlib = (
        "import ctypes; ctypes.CDLL('libz.so.1'); import demo.core; print(demo.core.value())"
    )
    assert "undefined symbol: foo" in project.install(wheel).run(after_zlib).stderr
    result = repair(wheel).output
    project.delete_build()
    assert project.install(result).prints(after_zlib) == "42"


def test_a_copy_may_need_the_wheels_own_libz(project):
    libz = library(project.root / "z/libz.so.1", returns("z", 42))
    foo = library(project.libs / "libfoo.so.1", returns("foo", "z()", "z"), libz)
    core = project.user_of(foo, libz, rpath="$ORIGIN/lib")
    wheel = project.wheel({"demo/core.so": core, "demo/lib/libz.so.1": libz})
    assert project.value(repair(wheel, "-l", project.libs).output) == "42"


@pytest.mark.parametrize("kind", ["filter", "auxiliary"])
def test_a_filtee_is_a_dependency(project, kind):
    library(project.libs / "libimpl.so.1", returns("foo", 42))
    flags = [f"-Wl,--{kind}=libimpl.so.1"]
    foo = library(project.libs / "libfoo.so.1", returns("foo", 0), flags=flags, runpath="$ORIGIN")
    wheel = project.wheel({"demo/core.so": project.user_of(foo, rpath=project.libs)})
    assert project.value(wheel) == "42"
    result = repair(wheel).output
    project.delete_build()
    assert project.value(result) == "42"


def test_a_library_shared_with_one_that_stays_outside_is_a_warning(project):
    base = library(
        project.libs / "libbase.so.1",
        "int n; int bump(void) { return ++n; }",
        flags=["-Wl,--default-symver"],
    )
    vendor = library(
        project.root / "v/libv.so.1", returns("v", "bump()", "bump"), base, runpath=project.libs
    )
    core = project.module(returns("value", "bump() + v()", "bump", "v"), vendor, base)
    outcome = repair(
        project.wheel({"demo/core.so": core}), "-l", project.libs, "--add-rpath", vendor.parent
    )
    assert "libv.so.1 needs libbase.so.1" in outcome.says("soname-clash", "warning")


def test_a_copy_gets_an_origin_relative_added_path(project):
    options = ["-l", project.libs, "--exclude", "libbar*", "--add-rpath", "$ORIGIN/../ext"]
    installed = project.install(repair(project.simple(), *options).output)
    project.libs.rename(installed.site_packages / "ext")
    assert installed.prints("import demo.core as c; print(c.value())") == "42"


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("placement", ["-pie", "-no-pie"])
def test_a_program_from_each_linker_runs_after_repair(project, linker, placement):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = "volatile int zeroes[999];" + returns("main", "foo() + zeroes[998]", "foo")
    program = HOST.executable(
        project.build / "tool", source, foo, flags=[f"-fuse-ld={linker}", placement]
    )
    result = repair(project.wheel({"demo/tool": program}), "-l", project.libs).output
    project.delete_build()
    assert HOST.run(project.unpack(result) / "demo/tool").returncode == 42
