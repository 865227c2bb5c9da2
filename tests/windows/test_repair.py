"""Each wheel fails under the real loader, and gives the right value once it is repaired."""

import re
import shutil

import pytest

from tests.support import cli, pe, wheels, wine
from tests.support.pe import CALLS_G, DELAY_HELPER, Build, images, imported

HASH = "-[0-9a-f]{8}"


def test_a_chain_by_ordinal_and_in_another_case(build):
    build.link(build.libs / "LEAF.DLL", "int h(void) { return 42; }", "/export:h,@7,NONAME")
    build.module(build.dll("dep.dll", 0, "g", "h", build.stub("leaf.dll", "h @7 NONAME")))
    wheel = build.wheel()
    assert "DLL load failed" in build.fails(wheel)
    assert cli.check(wheel, expect=1).rules("error") == {"missing-library"}
    assert cli.check(wheel, "-l", build.libs, expect=1).rules("error") == {"external-library"}
    assert "dep.dll" in cli.refused(wheel).says("missing-library")

    result = build.repair(wheel).output
    core, leaf, dep = images(result)
    assert core == "demo/core.pyd"
    assert re.fullmatch(rf"demo\.libs/LEAF{HASH}\.DLL demo\.libs/dep{HASH}\.dll", f"{leaf} {dep}")
    assert build.prints(result) == "42"


def test_what_windows_and_python_have_is_never_copied(build):
    names = ["KERNEL32.dll", "api-ms-win-crt-utility-l1-1-0.dll", "ext-ms-win-gdi-draw-l1-1-0.dll"]
    names += ["ucrtbase.dll", "d3d12.dll", "shcore.dll", "VCRUNTIME140.dll", "vcruntime140_1.dll"]
    names += ["python3.dll", "api-client.dll"]
    for number, name in enumerate(names):
        build.dll(name, function=f"x{number}")
    stubs = [build.stub(name, f"x{number}") for number, name in enumerate(names)]
    build.module(build.dll(), *stubs, *(f"/include:x{n}" for n in range(len(names))))
    outcome = build.repair(build.wheel())
    copies = [re.sub(HASH, "", name) for name in images(outcome.output)][1:]
    assert copies == ["demo.libs/api-client.dll", "demo.libs/dep.dll"]
    warned = {finding["subject"] for finding in outcome.found("external-library", "warning")}
    assert warned == {"d3d12.dll"}


@pytest.mark.parametrize(
    ("python", "platform", "is_copied"),
    [
        ("cp38-cp38", "amd64", True),
        ("cp39-cp39", "amd64", False),
        ("cp311-cp311", "x86", True),
        ("pp311-pypy311_pp73", "amd64", True),
        ("cp38-abi3", "arm64", True),
        ("cp312-abi3", "arm64", False),
    ],
)
def test_only_some_pythons_have_the_second_c_runtime(tmp_path, python, platform, is_copied):
    build = Build(tmp_path, platform)
    build.module(build.dll("vcruntime140_1.dll"), python="python3")
    outcome = cli.dry_run(build.wheel(python=python), "-l", build.libs)
    assert any(change["kind"] == "copy" for change in outcome.changes) == is_copied


def test_a_dll_with_a_name_of_windows_own_is_shipped_on_request(build):
    build.module(build.dll("query.dll"))
    wheel = build.wheel()
    assert "--include query.dll" in cli.check(wheel, "-l", build.libs).says("external-library")
    result = build.repair(wheel, "--include", "query.dll").output
    assert len(images(result)) == 2
    assert build.prints(result) == "42"


def test_two_wheels_keep_their_own_dll_of_one_name(tmp_path):
    first, second = Build(tmp_path / "first"), Build(tmp_path / "second")
    first.module(first.dll(value=1))
    second.module(second.dll(value=2), path="solo-1.0.data/platlib/solo.pyd", init=None)
    made = first.wheel(), second.wheel(name="solo")
    both = "import {}; print(demo.core.f(), solo.f())".format

    def site_with(*arguments):
        return first.install(
            *(b.repair(w, *arguments).output for b, w in zip(builds, made, strict=True))
        )

    builds = first, second
    assert wine.prints(both("demo.core, solo"), site_with("--no-mangle-all")) == "1 1"
    site = site_with()
    assert wine.prints(both("demo.core, solo"), site) == "1 2"
    assert wine.prints(both("solo, demo.core"), site) == "1 2"


def test_a_name_covers_all_that_a_dll_reaches_also_in_a_cycle(tmp_path):
    names = []
    for value in (42, 43):
        build = Build(tmp_path / str(value))
        ping = "API int back(void) { return 0; } API int g(void) { return pong(); }"
        pong = f"int back(void); API int pong(void) {{ return back() + {value}; }}"
        other = build.link(build.libs / "pong.dll", pong, build.stub("dep.dll", "back"))
        build.module(build.link(build.libs / "dep.dll", f"int pong(void); {ping}", other))
        result = build.repair(build.wheel()).output
        assert build.prints(result) == str(value)
        names.append(next(name for name in images(result) if "/dep-" in name))
    assert len({(tmp_path / n / "libs/dep.dll").read_bytes() for n in ("42", "43")}) == 1
    assert names[0] != names[1]


def test_a_dll_for_another_cpu_is_passed_over_and_named(build, tmp_path):
    other = Build(tmp_path / "arm", "arm64")
    other.dll()
    wheel = build.simple()
    said = cli.refused(wheel, "-l", other.libs).says("wrong-architecture")
    assert "for Windows amd64" in said
    assert "built for Windows arm64" in said
    assert build.prints(cli.repair(wheel, "-l", other.libs, "-l", build.libs).output) == "42"
    wrongly_tagged = cli.check(build.wheel(platform="win_arm64"), "-l", other.libs, expect=1)
    assert wrongly_tagged.rules("error") == {"wrong-architecture"}


def test_a_32_bit_program_may_be_in_a_64_bit_wheel(tmp_path):
    build = Build(tmp_path, "x86")
    build.program("demo-1.0.data/scripts/tool.exe", source="int f(void) { return 0; }")
    (finding,) = cli.check(build.wheel(platform="win_amd64")).findings
    assert finding["unverified"]


@pytest.mark.parametrize("arch", ["x86", "arm64"])
def test_other_cpus_are_repaired_too(tmp_path, arch):
    """Nothing here can run them, so pefile judges."""
    build = Build(tmp_path, arch)
    leaf = build.dll("leaf.dll", function="h")
    dep = build.dll(
        "dep.dll", 0, "g", "h", leaf, build.kernel32, "/delayload:leaf.dll", more=DELAY_HELPER
    )
    build.module(dep)
    files = images(build.repair(build.wheel()).output)
    core, dep, leaf = files
    assert dep.removeprefix("demo.libs/") in imported(files[core])
    assert leaf.removeprefix("demo.libs/") in imported(files[dep])


@pytest.mark.parametrize("export", ["newer", "newer @9 NONAME"])
def test_a_symbol_that_the_dll_lacks(build, export):
    build.module(
        build.stub("dep.dll", export), source="int newer(void); int f(void) { return newer(); }"
    )
    build.dll()
    label = "#9" if "@" in export else "newer"
    assert f"uses {label}" in cli.refused(build.wheel(), "-l", build.libs).says("undefined-symbol")
    shutil.copy(build.libs / "dep.dll", build.tree / "demo")
    build.fails(build.wheel())
    assert cli.check(build.wheel(), expect=1).rules("error") == {"undefined-symbol"}


@pytest.mark.parametrize(
    ("target", "forward"),
    [("real.dll", "real.h"), ("real.dll", "real.#7"), ("real.1.dll", "real.1.dll.h")],
)
def test_a_forwarded_export(build, target, forward):
    build.link(build.libs / target, "int h(void) { return 42; }", "/export:h,@7")
    build.module(build.link(build.libs / "dep.dll", "", f"/export:g={forward}"))
    result = build.repair(build.wheel()).output
    assert f"demo.libs/{target}" in images(result)
    assert build.prints(result) == "42"


def test_a_forward_counts_only_where_it_is_used(build):
    def wheel_with(*exports):
        source = "API int own(void) { return 42; }"
        build.module(build.link(build.tree / "demo/dep.dll", source, *exports))
        return build.wheel()

    unused = wheel_with("/export:g=own", "/export:spare=real.h")
    assert build.prints(unused) == "42"
    assert not cli.check(unused).findings

    used = wheel_with("/export:g=real.h")
    build.fails(used)
    assert "forwards to real.dll" in cli.check(used, expect=1).says("missing-library")
    build.dll("real.dll", function="other")
    assert "by way of dep.dll" in cli.refused(used, "-l", build.libs).says("undefined-symbol")


def test_programs_get_their_dlls_beside_them(build):
    dep = build.dll("dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h"))
    build.module(dep)
    build.program("demo/bin/tool.exe", dep)
    build.program("demo-1.0.data/scripts/tool.exe", dep)
    wheel = build.wheel()
    assert wine.run(build.install(wheel) / "demo/bin/tool.exe").returncode != 42

    result = build.repair(wheel, "--strict", again=["--strict"]).output
    site = build.install(result)
    assert wine.prints(pe.IMPORTS, site) == "42"
    assert wine.run(site / "demo/bin/tool.exe").returncode == 42
    assert wine.run(site / "bin/tool.exe").returncode == 42


def test_a_dll_beside_its_module_stays_and_what_it_needs_is_fetched(build):
    leaf = build.dll("leaf.dll", function="h")
    build.module(build.dll("Dep.DLL", 0, "g", "h", leaf, into=build.tree / "demo"))
    result = build.repair(build.wheel()).output
    assert [re.sub(HASH, "", name) for name in images(result)] == [
        *("demo/Dep.DLL", "demo/core.pyd", "demo.libs/leaf.dll")
    ]
    assert build.prints(result) == "42"


def test_a_dll_elsewhere_in_the_wheel_is_reached_and_a_program_gets_a_copy(build):
    folder = build.tree / "demo/lib"
    dep = build.dll(
        "dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h", into=folder), into=folder
    )
    build.module(dep)
    build.program("demo/bin/tool.exe", dep)
    wheel = build.wheel()
    assert "DLL load failed" in build.fails(wheel)
    assert cli.check(wheel, expect=1).rules("error") == {"unreachable-library"}

    outcome = build.repair(wheel)
    copies = {change["file"] for change in outcome.changes if change["kind"] == "copy"}
    assert copies == {"demo/bin/dep.dll", "demo/bin/leaf.dll"}
    assert images(outcome.output).items() >= images(wheel).items()
    site = build.install(outcome.output)
    assert wine.prints(pe.IMPORTS, site) == "42"
    assert wine.run(site / "demo/bin/tool.exe").returncode == 42


@pytest.mark.parametrize(
    "code",
    [
        "os.add_dll_directory(os.path.join(os.path.dirname(__file__), 'lib'))",
        "ctypes.WinDLL(os.path.join(os.path.dirname(__file__), 'lib', 'dep.dll'))",
    ],
)
def test_a_package_may_lead_the_loader_itself(build, code):
    dep = build.dll(into=build.tree / "demo/lib")
    build.module(dep, init=f"import ctypes, os\n{code}\n".encode())
    wheel = build.wheel()
    assert build.prints(wheel) == "42"
    outcome = cli.report("repair", wheel, "-w", "out", expect=0)
    assert outcome.output.read_bytes() == wheel.read_bytes()
    assert [f["unverified"] for f in outcome.found("unreachable-library")] == [True]


def test_setting_path_does_not_help_an_import(build):
    code = b"import os\nos.environ['PATH'] += ';' + os.path.join(__path__[0], 'lib')\n"
    build.module(build.dll(into=build.tree / "demo/lib"), init=code)
    assert "DLL load failed" in build.fails(build.wheel())
    assert build.prints(build.repair(build.wheel()).output) == "42"


def test_a_dll_that_an_earlier_import_loads_is_only_a_warning(build):
    dep = build.dll(into=build.tree / "demo")
    build.module(dep, init=b"from . import core\n")
    build.module(dep, path="demo/sub/other.pyd")
    wheel = build.wheel()
    assert build.prints(wheel, "import demo.sub.other as m; print(m.f())") == "42"
    assert cli.check(wheel).rules("warning") == {"unreachable-library"}


@pytest.mark.parametrize("folder", ["", "lib"])
def test_two_different_dlls_of_one_name_in_one_wheel(build, folder):
    for value, package in enumerate("ab", 1):
        dep = build.dll(value=value, into=build.tree / "demo" / package / folder)
        build.module(dep, path=f"demo/{package}/core.pyd")
    build.write("demo/__init__.py", "HERE = __file__\n")
    code = "import demo.a.core as a, demo.b.core as b; print(a.f(), b.f())"
    wheel = build.wheel()
    assert folder or build.prints(wheel, code) == "1 1"
    assert "soname-clash" in cli.check(wheel, expect=1).rules("error")
    assert build.prints(build.repair(wheel).output, code) == "1 2"


def test_a_library_that_ctypes_opens_by_its_path(build):
    build.dll("inner.dll", 0, "f", "g", build.dll(), into=build.tree / "demo/native")
    build.write(
        "demo/__init__.py", "import ctypes\nf = ctypes.CDLL(__path__[0] + '/native/inner.dll').f\n"
    )
    code = "import demo; print(demo.f())"
    wheel = build.wheel(python="py3-none")
    assert "Could not find module" in build.fails(wheel, code)
    assert build.prints(build.repair(wheel).output, code) == "42"


def test_a_plugin_of_a_program_gets_its_dlls_beside_the_program(build):
    build.dll("x.dll", 0, "g", "h", build.dll(function="h"), into=build.tree / "demo/plugins")
    build.program("demo/tool.exe", source=pe.opens(r"plugins\\x"))
    build.write("demo/__init__.py", "")
    wheel = build.wheel(python="py3-none")
    assert wine.run(build.install(wheel) / "demo/tool.exe").returncode != 42
    assert wine.run(build.install(build.repair(wheel).output) / "demo/tool.exe").returncode == 42


def test_the_dll_of_another_wheel_is_reached_and_not_copied(tmp_path):
    base, build = Build(tmp_path / "base"), Build(tmp_path / "user")
    build.module(base.dll(into=base.tree / "base/lib"))
    other, wheel = base.wheel(name="base", python="py3-none"), build.wheel(requires=["base"])
    assert cli.check(wheel, expect=1).rules("error") == {"missing-library"}
    result = build.repair(wheel, "--with", other).output
    assert list(images(result)) == ["demo/core.pyd"]
    assert wine.prints(pe.IMPORTS, build.install(result, other)) == "42"


@pytest.mark.parametrize(
    ("name", "requirement", "is_expected"),
    [("c10.dll", "torch>=2", True), ("base_rt.dll", "base", True), ("basement.dll", "base", False)],
)
def test_a_dll_that_a_required_project_holds(build, name, requirement, is_expected):
    build.module(build.stub(name, "g"))
    unrequired = "undeclared-dependency" if name == "c10.dll" else "missing-library"
    assert cli.check(build.wheel(), expect=1).rules("error") == {unrequired}
    outcome = cli.check(build.wheel(requires=[requirement]), expect=0 if is_expected else 1)
    assert [f["unverified"] for f in outcome.found("missing-library")] == [is_expected]


def test_a_program_that_a_plugin_imports_from_is_not_copied(build):
    start = "API int g(void) { return 1; } void start(void) {}"
    build.dll(
        "x.dll", 0, "f", "g", build.link(build.libs / "host.exe", start), into=build.tree / "demo"
    )
    outcome = cli.dry_run(build.wheel(), "-l", build.libs)
    assert (outcome.status, [f["unverified"] for f in outcome.findings]) == ("ok", [True])


@pytest.mark.parametrize("is_in_the_wheel", [False, True])
def test_dependent_load_flags_are_cleared(build, is_in_the_wheel):
    """wine ignores them, so llvm-readobj judges."""
    dep = build.dll(into=build.tree / "demo" if is_in_the_wheel else None)
    core = build.module(dep, source=CALLS_G + pe.load_config(0x800))
    assert "DependentLoadFlags: 0x800" in cli.sh(
        cli.tool("llvm-readobj"), "--coff-load-config", core
    )
    wheel = build.wheel()
    if is_in_the_wheel:
        assert "DependentLoadFlags, 0x800" in cli.check(wheel, expect=1).says("unreachable-library")
    result = build.repair(wheel).output
    core.write_bytes(wheels.read(result, "core.pyd"))
    assert "DependentLoadFlags: 0x0" in cli.sh(cli.tool("llvm-readobj"), "--coff-load-config", core)
    assert build.prints(result) == "42"


def test_a_signature_goes_only_where_an_edit_voids_it(build):
    build.module(build.dll("dep.dll", 0, "g", "h", build.dll("leaf.dll", function="h")))
    for path in build.libs.iterdir():
        pe.with_signature(path)
    outcome = build.repair(build.wheel())
    (warning,) = outcome.found("code-signature", "warning")
    assert warning["file"].startswith("demo.libs/dep-")
    assert (build.libs / "leaf.dll").read_bytes() in images(outcome.output).values()
    assert build.prints(outcome.output) == "42"


def test_a_hybrid_file_is_not_edited_so_its_dlls_keep_their_names(tmp_path):
    build = Build(tmp_path, "arm64")
    leaf = build.dll("leaf.dll", function="h")
    build.module(build.dll("dep.dll", 0, "g", "h", leaf, more=pe.load_config(0x800, hybrid=True)))
    result = build.repair(build.wheel()).output
    files = images(result)
    assert (build.libs / "dep.dll").read_bytes() in files.values()
    assert "demo.libs/leaf.dll" in files
    assert b"['../demo.libs/leaf.dll']" in wheels.read(result, "__init__.py")


def test_an_arm64ec_dll_is_no_use_on_an_x64_machine(build):
    build.module(build.dll(more=pe.load_config(hybrid=True)))
    assert "Windows arm64ec" in cli.refused(build.wheel(), "-l", build.libs).says(
        "wrong-architecture"
    )


def test_a_module_for_another_python(build):
    build.module(source="int f(void) { return 42; }", python="python312")
    assert "DLL load failed" in build.fails(build.wheel())
    assert cli.check(build.wheel(), expect=1).rules("error") == {"python-abi"}
    assert cli.check(build.wheel(python="cp312-abi3"), expect=1).rules("error") == {"python-abi"}
    assert not cli.check(build.wheel(python="cp312-cp312")).findings


def test_a_symbol_that_joined_the_stable_abi_later(build):
    source = "int PyLong_AsInt(void *); int f(void) { return PyLong_AsInt(0); }"
    build.module(build.stub("python3.dll", "PyLong_AsInt"), source=source, python="python3")
    assert "PyLong_AsInt" in cli.check(build.wheel(python="cp311-abi3"), expect=1).says(
        "python-abi"
    )
    assert not cli.check(build.wheel(python="cp313-abi3")).findings


def test_a_pure_tag_gives_way_to_the_true_one(build):
    build.module(build.dll(), python="python3")
    result = build.repair(build.wheel(platform="any", python="py3-none", purelib=True)).output
    assert result.name == "demo-1.0-py3-none-win_amd64.whl"
    assert build.prints(result) == "42"
    assert cli.check(result, "--plat", "win32", expect=1).rules("error") == {"platform-tag"}


def test_the_same_input_gives_the_same_bytes(build):
    wheel = build.simple()
    moved = shutil.copytree(build.libs, build.home / "moved")
    results = [
        cli.report("repair", wheel, "-l", libs, "-j", jobs, "-w", f"out{jobs}", expect=0).output
        for jobs, libs in ((1, build.libs), (4, moved))
    ]
    assert results[0].read_bytes() == results[1].read_bytes()


def test_show_and_why(build):
    wheel = build.simple()
    shown = cli.run("show", wheel, "-l", build.libs)
    assert (shown.returncode, "win_amd64" in shown.stdout, "dep.dll" in shown.stdout) == (
        0,
        True,
        True,
    )
    (search,) = cli.report("why", "DEP", build.repair(wheel).output).searches
    assert [(step["source"], step["outcome"]) for step in search["steps"]] == [
        ("the folder of demo/core.pyd", "not there"),
        ("a folder that is added on import", "found"),
    ]


def test_the_load_test_says_that_it_cannot_be_run(build):
    outcome = cli.refused(build.simple(), "-l", build.libs, "--test", expect=2)
    assert "--test cannot load a package for win_amd64" in outcome.error
