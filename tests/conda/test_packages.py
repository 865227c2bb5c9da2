"""conda archives: repaired, installed by the real micromamba, and loaded."""

import re

import pytest

import wheelfix
from tests.support import conda, conda_forms, macho, misaligned
from tests.support.cli import check, refused, repair, report, sh
from tests.support.dyld import require_loads
from tests.support.linux import AARCH64, HOST, PPC64LE, dynamic, executable, library, opens, returns

USES_FOO = returns("value", "foo()", "foo")


@pytest.fixture
def trap(project):
    """A vendor's libraries with no search paths: the front opens a sibling, which needs another."""
    ops = library(project.libs / "libfront_ops.so.9", returns("ops", 42))
    adv = library(project.libs / "libfront_adv.so.9", returns("adv", "ops()", "ops"), ops)
    front = library(project.libs / "libfront.so.9", opens("value", adv.name, "adv"))
    return {f"lib/{path.name}": path for path in (ops, adv, front)}


def package(project, files, name="demo", **options):
    return conda.build(project.root / "built", name, files, **options)


def unpacked(project, archive):
    return conda.extract(archive, project.root / f"unpacked-{archive.parent.name}")


@pytest.mark.parametrize("builder", ["conda-build", "rattler-build"])
@pytest.mark.parametrize("suffix", conda.FORMATS)
def test_vendor_binaries_load_once_repaired_and_installed(project, trap, suffix, builder):
    links = {"lib/libfront.so": "libfront.so.9"}
    archive = package(project, trap, suffix=suffix, builder=builder, symlinks=links)
    assert HOST.call(conda.install(project.root / "before", archive) / "lib/libfront.so") == -1
    assert check(archive, expect=1).rules("error") == {"dlopen-library", "unreachable-library"}

    result = repair(archive).output
    project.delete_build()

    assert result.name == archive.name
    assert HOST.call(conda.install(project.root / "after", result) / "lib/libfront.so") == 42
    assert not conda.untrue_paths(unpacked(project, result))
    assert (
        report("repair", archive, "-j", "1", "-w", "again").output.read_bytes()
        == result.read_bytes()
    )


def test_a_placeholder_in_an_edited_binary_still_relocates(project):
    foo = library(project.libs / "libfoo.so", returns("foo", 0))
    source = f"#include <stdio.h>\n{returns('main', 'puts(home) < foo()', 'foo')}"
    source = f'const char *volatile home = "{conda.PLACEHOLDER}/share";\n{source}'
    program = executable(
        project.build / "tool", source, foo, rpath=f"/build/env/lib:{conda.PLACEHOLDER}/lib64"
    )
    archive = package(
        project, {"bin/tool": program, "lib/libfoo.so": foo}, placeholders=["bin/tool"]
    )

    prefix = conda.install(project.root / "env", repair(archive).output)

    assert sh(prefix / "bin/tool", env={}) == f"{prefix}/share\n"
    assert dynamic(prefix / "bin/tool")["rpath"] == f"{prefix}/lib64:$ORIGIN/../lib"


def test_a_ppc64le_package_with_patchelf_damage_is_healed(project):
    damaged = misaligned.damaged(project.libs / "libx.so", PPC64LE, "offset and shared page")
    archive = package(project, {"lib/libx.so": damaged}, subdir="linux-ppc64le")
    assert "not page-aligned" in PPC64LE.call(damaged)
    assert check(archive, expect=1).rules("error") == {"page-alignment"}
    assert PPC64LE.call(unpacked(project, repair(archive).output) / "lib/libx.so") == 42


def test_an_osx_package_gets_its_rpath_a_signature_and_true_metadata(project):
    magma = macho.dylib(project.libs / "libmagma.so", returns("foo", 42))
    torch = macho.dylib(project.libs / "libtorch.dylib", USES_FOO, links=[magma])
    files = {"lib/libmagma.so": magma, "lib/torch/libtorch.dylib": torch}
    root = unpacked(project, repair(package(project, files, subdir="osx-arm64")).output)
    assert macho.describe(root / "lib/torch/libtorch.dylib").rpaths == ("@loader_path/..",)
    require_loads(root / "lib/torch/libtorch.dylib", 42)
    assert not conda.untrue_paths(root)


def test_what_healthy_packages_do_is_no_fault(project):
    other = library(project.libs / "libother.so.1", returns("foo", 42))
    files = {
        "lib/liba.so": library(
            project.libs / "liba.so", USES_FOO, other, rpath=f"{conda.PLACEHOLDER}/lib"
        ),
        "libexec/b/libb.so": library(
            project.libs / "libb.so", USES_FOO, other, rpath="$ORIGIN/../../lib:$ORIGIN/.././../lib"
        ),
        "lib/libgomp.so.1.0.0": library(
            project.libs / "g", returns("omp", 0), soname="libgomp.so.1"
        ),
        "lib/start.o": library(
            project.libs / "start.o", returns("start", 0), soname=None, flags=["-c"]
        ),
        "share/launcher-for-mac": macho.executable(project.build / "launcher"),
        "share/helper-for-arm": AARCH64.executable(project.build / "helper", returns("main", 0)),
    }
    archive = package(
        project, files, placeholders=["lib/liba.so"], symlinks={"lib/libo.so": "libother.so.1"}
    )
    outcome = report("repair", archive, "--strict", expect=0)
    assert outcome.output.read_bytes() == archive.read_bytes()
    assert "libother.so.1" in outcome.says("missing-library", "note")
    assert not check(
        package(project, {"lib/liba.so": files["lib/liba.so"]}, subdir="noarch"), "--strict"
    ).rules("error")


@pytest.fixture
def user(project):
    """A library that needs libfoo, and an environment where `middle` depends on `foo`."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    providers = [
        package(project, {"lib/libfoo.so.1": foo}, "foo"),
        package(project, {"share/middle": b"x"}, "middle", depends=["foo"]),
    ]
    conda.install(project.root / "env", *providers)
    return lambda **options: {
        "lib/libuser.so": library(project.libs / "libuser.so", USES_FOO, foo, **options)
    }


@pytest.mark.parametrize(
    ("depends", "severity"), [(["foo >=1"], None), (["middle"], "warning"), ([], "error")]
)
def test_a_library_must_come_from_a_declared_package(project, user, depends, severity):
    archive = package(project, user(rpath="$ORIGIN"), depends=depends)
    outcome = check(archive, "--prefix", project.root / "env", expect=int(severity == "error"))
    assert [f["severity"] for f in outcome.found("undeclared-dependency")] == [severity] * bool(
        severity
    )


@pytest.mark.parametrize("with_prefix", [True, False])
def test_a_dependencys_library_is_reached_and_never_copied(project, user, with_prefix):
    archive = package(project, user(), depends=["foo"])
    result = repair(
        archive, "-l", project.libs, *["--prefix", project.root / "env"] * with_prefix
    ).output
    project.delete_build()
    prefix = conda.install(project.root / "both", result, project.root / "built/foo-1.0-0.conda")
    assert HOST.call(prefix / "lib/libuser.so") == 42
    assert [path.name for path in unpacked(project, result).glob("lib/*")] == ["libuser.so"]


def test_only_glibc_comes_from_the_system(project, user):
    files = {
        "lib/libx.so": library(
            project.libs / "libx.so", returns("x", 0), "-lstdc++", "-lm", rpath="$ORIGIN"
        )
    }
    outcome = refused(package(project, files), "--prefix", project.root / "env")
    assert [finding["subject"] for finding in outcome.found(severity="error")] == ["libstdc++.so.6"]


@pytest.mark.parametrize("builder", ["conda-build", "rattler-build"])
def test_the_recipes_allow_lists_are_honoured(project, user, builder):
    vendor = library(project.libs / "libvendor.so.3", returns("foo", 1))
    files = {
        "lib/libx.so": library(project.libs / "libx.so", USES_FOO, vendor, rpath="/opt/vendor/lib")
    }
    gate = ["--prefix", project.root / "env", "--strict"]
    assert check(package(project, files, builder=builder), *gate, expect=1).rules("error") == {
        "missing-library",
        "unsafe-search-path",
    }
    lists = {
        "allowed_missing": ["$RPATH/libvendor.so.*"],
        "allowed_search_paths": ["/opt/vendor/**"],
    }
    check(package(project, files, builder=builder, **lists), *gate)


def test_an_undefined_symbol_is_found_once_the_dependencies_can_be_read(project, user):
    foo = project.libs / "libfoo.so.1"
    user()
    tensor = library(
        project.libs / "libtensor.so",
        returns("value", "foo() + lt()", "foo", "lt"),
        foo,
        rpath="$ORIGIN",
    )
    archive = package(project, {"lib/libtensor.so": tensor}, depends=["foo"])
    assert check(archive).found("undefined-symbol")[0]["unverified"]
    assert "uses lt," in check(archive, "--prefix", project.root / "env", expect=1).says(
        "undefined-symbol"
    )


def test_a_plugin_may_use_the_symbols_of_a_program_in_another_package(project):
    plugin = library(
        project.libs / "libplugin.so", returns("init", "palloc()", "palloc"), soname=None
    )
    assert check(package(project, {"lib/libplugin.so": plugin})).rules("warning") == {
        "undefined-symbol"
    }


def test_virtual_packages_must_cover_what_the_binaries_need(project):
    files = {"bin/tool": executable(project.build / "tool", returns("main", 0))}
    outcome = check(package(project, files, depends=["__glibc >=2.17,<3.0.a0"]), expect=1)
    assert "__libc_start_main@GLIBC_2.34" in outcome.says("symbol-version")
    assert not check(package(project, files, depends=["__glibc >=2.34"])).findings

    files = {"lib/libx.dylib": macho.dylib(project.libs / "libx.dylib", minos="13.3")}
    outcome = check(package(project, files, subdir="osx-arm64", depends=["__osx >=11.0"]), expect=1)
    assert "__osx >=13.3" in outcome.says("deployment-target")


def test_the_symbols_of_a_macos_module_are_judged(project):
    source = returns("PyInit_core", "mkfifoat() + magma()", "mkfifoat", "magma")
    core = macho.bundle(project.build / "core.so", source)
    files = {"lib/python3.11/site-packages/core.so": core}
    outcome = check(package(project, files, subdir="osx-arm64", depends=["__osx >=11.0"]), expect=1)
    assert "13.0 for _mkfifoat" in outcome.says("deployment-target", "error")
    assert "uses _magma," in outcome.says("undefined-symbol", "error")


@pytest.mark.parametrize("suffix", conda.FORMATS)
def test_every_form_is_repaired_or_refused(project, trap, suffix, subtests):

    good = package(project, trap, suffix=suffix)
    for form in conda_forms.forms(conda_forms.ORDINARY, suffix):
        with subtests.test(form):
            archive = conda_forms.write(form, good, project.root / form)
            (result,) = wheelfix.repair(archive, wheel_dir=archive.parent / "out").packages
            assert result.status == "repaired", result
            canonical = result.output.rename(result.output.with_name(good.name))
            prefix = conda.extract(canonical, archive.parent / "unpacked")
            assert HOST.call(prefix / "lib/libfront.so.9") == 42
    for form in conda_forms.forms(conda_forms.BROKEN, suffix):
        with subtests.test(form):
            archive = conda_forms.write(form, good, project.root / form)
            (result,) = wheelfix.repair(archive, wheel_dir=archive.parent / "out").packages
            assert result.exit_status == 2
            assert re.search(conda_forms.PATTERNS[form], result.error)
            assert not (archive.parent / "out").exists()


def test_a_library_loads_by_its_symlink_in_lib(project):
    """The layout of conda-forge's CUDA packages."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    user = library(project.build / "libv.so.1", USES_FOO, foo)
    dep = conda.build(project.root / "dist", "dep", {"lib/libfoo.so.1": foo})
    real = "targets/x86_64-linux/lib/libv.so.1"
    package = conda.build(
        project.root / "dist",
        files={real: user},
        symlinks={"lib/libv.so.1": f"../{real}"},
        depends=["dep"],
    )
    host = conda.install(project.root / "host", dep)
    output = report("repair", package, "--prefix", host, expect=0).output
    assert HOST.call(conda.install(project.root / "env", dep, output) / "lib/libv.so.1") == 42


def test_include_is_not_ignored_in_silence_for_conda(project):
    library(project.libs / "libfoo.so.1", returns("foo", 42))
    own = library(project.build / "libv.so", returns("value", 1))
    package = conda.build(project.root / "dist", files={"lib/libv.so": own})
    outcome = report("repair", package, "--include", "libfoo.so.1", "-l", project.libs)
    assert "copies nothing in" in outcome.says("dlopen-library", "error")


def test_a_symlink_into_another_package_beats_a_file_with_that_soname(project):
    """As gsl's libgslcblas.so.0 leads to whichever BLAS is installed."""
    slow = library(project.libs / "libfoo.so.0.0", returns("foo", 1), soname="libfoo.so.0")
    user = library(project.libs / "libuser.so", USES_FOO, slow, rpath="$ORIGIN")
    files = {f"lib/{path.name}": path for path in (slow, user)}
    archive = package(project, files, symlinks={"lib/libfoo.so.0": "libblas.so.3"})
    assert report("repair", archive, expect=0).output.read_bytes() == archive.read_bytes()


def test_the_libraries_of_java_and_of_a_debugger_are_no_errors(project):
    jvm = library(project.libs / "libjvm.so", returns("foo", 1))
    files = {
        "lib/server/libjvm.so": jvm,
        "lib/libjava.so": library(project.libs / "libjava.so", USES_FOO, jvm),
        "lib/libthread_db.so.1": library(
            project.libs / "libthread_db.so.1", returns("f", "ps_getpid()", "ps_getpid")
        ),
    }
    assert check(package(project, files)).rules("warning") == {"unreachable-library"}


def test_in_an_environment_an_allow_list_is_for_its_own_package(project):
    vendor = library(project.libs / "libvendor.so.3", returns("foo", 1))
    archives = [
        package(
            project,
            {f"lib/lib{name}.so": library(project.libs / f"lib{name}.so", USES_FOO, vendor)},
            name,
            allowed_missing=globs,
        )
        for name, globs in (("lenient", ["*libvendor.so*"]), ("careless", []))
    ]
    outcome = check(conda.install(project.root / "env", *archives), expect=1)
    assert [finding["file"] for finding in outcome.found(severity="error")] == [
        "lib/libcareless.so"
    ]
