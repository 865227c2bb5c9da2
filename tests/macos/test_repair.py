"""macOS wheels, from a real linker. On a Mac, require_loads also runs them under dyld."""

import pytest

from tests.support import macho, macho_bytes, wheels
from tests.support.cli import check, refused, repair, report, run, unwrapped
from tests.support.dyld import delocate_listdeps, loaded_by, require_loads
from tests.support.linux import returns
from tests.support.magma import ARM, installed, magma, module, wheel_of


@pytest.fixture
def torch(project):
    """The module loads libtorch, which needs @rpath/libmagma.so, which needs libblas."""
    blas = macho.dylib(
        project.libs / "libblas.dylib",
        returns("gemm", 40),
        install_name=project.libs / "libblas.dylib",
    )
    library = macho.dylib(
        project.libs / "libmagma.so", returns("magma", "gemm()", "gemm"), links=[blas]
    )
    source = returns("torch", "magma() + 1", "magma")
    libtorch = macho.dylib(
        project.build / "libtorch.dylib", source, links=[library], rpaths=["/build/torch/lib"]
    )
    core = module(project, libtorch, uses="torch", rpaths=["@loader_path/lib"])
    return project.wheel({"demo/core.so": core, "demo/lib/libtorch.dylib": libtorch}, platform=ARM)


def test_with_neither_answer_the_message_offers_both(project, torch):
    assert loaded_by(installed(project, torch)) == "Library not loaded: @rpath/libmagma.so"
    message = refused(torch).says("missing-library")
    assert "demo/lib/libtorch.dylib needs @rpath/libmagma.so" in message
    assert "--add-rpath" in message and "--lib-path" in message


@pytest.mark.parametrize("exists_here", [True, False])
def test_add_rpath_goes_to_just_the_binaries_that_need_it(project, torch, exists_here):
    place = project.libs if exists_here else project.root / "magma/lib"
    outcome = repair(torch, "--add-rpath", place)
    if not exists_here:
        place.parent.mkdir()
        place.symlink_to(project.libs)

    core = installed(project, outcome.output)
    assert macho.describe(core.parent / "lib/libtorch.dylib").rpaths == (str(place),)
    assert core.read_bytes() == wheels.read(torch, "core.so")
    assert f"depends on the directory {place}" in outcome.says("external-library", "warning")
    require_loads(core, 42)


@pytest.mark.parametrize("how", ["--lib-path", "DYLD_LIBRARY_PATH"])
def test_otherwise_the_library_and_its_dependencies_are_copied(project, torch, how):
    assert "libmagma.so" in delocate_listdeps(torch)[1]
    options = {"env": {how: project.libs}} if how.isupper() else {}
    result = repair(torch, *[how, project.libs] * (not options), **options).output
    project.delete_build()

    core = installed(project, result)
    require_loads(core, 42)
    libtorch = macho.describe(core.parent / "lib/libtorch.dylib")
    assert (libtorch.needed[0], libtorch.rpaths) == ("@loader_path/../.dylibs/libmagma.so", ())
    assert (
        macho.describe(core.parent / ".dylibs/libmagma.so").needed[0]
        == "@loader_path/libblas.dylib"
    )
    listed, complaints = delocate_listdeps(result)
    assert not complaints
    assert [name for name in listed if name.startswith("/")] == [macho.LIBSYSTEM]


def test_an_inherited_rpath_is_no_error(project):
    library = magma(project)
    middle = macho.dylib(
        project.libs / "libmid.dylib", returns("mid", "magma()", "magma"), links=[library]
    )
    core = module(project, middle, uses="mid", rpaths=["@loader_path/lib"])
    wheel = project.wheel(
        {"demo/core.so": core, "demo/lib/libmid.dylib": middle, "demo/lib/libmagma.so": library},
        platform=ARM,
    )
    require_loads(installed(project, wheel), 42)
    assert check(wheel).rules("warning") == {"unreachable-library"}
    result = installed(project, repair(wheel).output)
    assert macho.describe(result.parent / "lib/libmid.dylib").rpaths == ("@loader_path",)


def test_loader_path_in_an_inherited_rpath_belongs_to_its_holder(project):
    library = magma(project)
    middle = macho.dylib(
        project.libs / "libmid.dylib", returns("mid", "magma()", "magma"), links=[library]
    )
    core = module(project, middle, uses="mid", rpaths=["@loader_path/lib"])
    files = {
        "demo/core.so": core,
        "demo/lib/libmid.dylib": middle,
        "demo/lib/lib/libmagma.so": library,
    }
    wheel = project.wheel(files, platform=ARM)
    assert loaded_by(installed(project, wheel)) == "Library not loaded: @rpath/libmagma.so"
    assert check(wheel, expect=1).rules("error") == {"unreachable-library"}
    require_loads(installed(project, repair(wheel).output), 42)


def test_an_image_already_loaded_under_its_install_name_wins(project):
    library = magma(project)
    user = macho.dylib(
        project.libs / "libuser.dylib", returns("user", "magma()", "magma"), links=[library]
    )
    inner = macho.dylib(
        project.libs / "libinner.dylib", links=[library], rpaths=["@loader_path/deep"]
    )
    core = module(project, inner, user, uses="user", rpaths=["@loader_path"])
    files = {
        "core.so": core,
        "libinner.dylib": inner,
        "libuser.dylib": user,
        "deep/libmagma.so": library,
    }
    outcome = check(project.wheel({f"demo/{k}": v for k, v in files.items()}, platform=ARM))
    assert "something else loads it first" in outcome.says("unreachable-library", "warning")


def test_a_weak_dependency_may_be_absent_and_is_copied_if_at_hand(project):
    optional = macho.dylib(project.libs / "liboptional.dylib")
    core = macho.bundle(project.build / "core.so", returns("value", 42), weak=[optional])
    wheel = wheel_of(project, core)
    assert not check(wheel).findings
    result = installed(project, repair(wheel, "-l", project.libs).output)
    (command,) = macho.describe(result).all("LC_LOAD_WEAK_DYLIB")
    assert command["name"] == "@loader_path/.dylibs/liboptional.dylib"


def test_system_libraries_are_judged_by_name(project):
    names = (
        "/usr/lib/libz.1.dylib",
        "/System/Library/Frameworks/Accelerate.framework/Versions/A/Accelerate",
    )
    links = [
        macho.dylib(project.libs / f"lib{n}.dylib", install_name=name)
        for n, name in enumerate(names)
    ]
    core = macho.bundle(project.build / "core.so", links=links)
    assert not check(wheel_of(project, core), "-l", project.libs).findings


def test_reexports_upward_links_and_frameworks_are_dependencies_and_keep_their_order(project):
    name = "Magma.framework/Versions/A/Magma"
    framework = macho.dylib(
        project.libs / name, returns("magma", 41), install_name=f"@rpath/{name}"
    )
    above = macho.dylib(project.libs / "libabove.dylib")
    extra = macho.dylib(
        project.libs / "libextra.dylib", install_name=project.libs / "libextra.dylib"
    )
    umbrella = macho.dylib(project.libs / "libumbrella.dylib", reexports=[extra], upward=[above])
    core = module(project, umbrella, framework)
    kinds = [command["cmd"] for command in macho.describe(umbrella).all(*macho.DEPENDENCY_COMMANDS)]

    result = installed(project, repair(wheel_of(project, core), "-l", project.libs).output)
    project.delete_build()

    require_loads(result, 42)
    assert {path.name for path in loaded_by(result)} > {"Magma", "libabove.dylib", "libextra.dylib"}
    after = macho.describe(result.parent / ".dylibs/libumbrella.dylib")
    assert [command["cmd"] for command in after.all(*macho.DEPENDENCY_COMMANDS)] == kinds


def test_a_framework_in_the_wheel_keeps_its_name(project):
    name = "Magma.framework/Versions/A/Magma"
    framework = macho.dylib(
        project.libs / name, returns("magma", 41), install_name=f"@rpath/{name}"
    )
    wheel = project.wheel(
        {"demo/core.so": module(project, framework), f"demo/lib/{name}": framework}, platform=ARM
    )
    result = installed(project, repair(wheel).output)
    assert macho.describe(result).needed[0] == f"@loader_path/lib/{name}"
    require_loads(result, 42)


def test_executable_path_is_the_programs_and_for_a_module_must_be_given(project):
    library = magma(project, install_name="@executable_path/../lib/libmagma.so")
    program = macho.executable(
        project.build / "tool", returns("main", "magma()", "magma"), links=[library]
    )
    files = {"demo/bin/tool": program, "demo/lib/libmagma.so": library}
    assert not check(project.wheel(files, platform=ARM)).findings

    wheel = wheel_of(project, module(project, library))
    assert refused(wheel).found("missing-library")
    (project.build / "bin").mkdir()
    require_loads(
        installed(project, repair(wheel, "--executable-path", project.build / "bin").output), 42
    )


def test_two_libraries_of_one_name_both_get_copied(project):
    files = {}
    for name, number in (("a", 1), ("b", 2)):
        path = project.build / name / "libmagma.so"
        library = macho.dylib(path, returns("magma", number), install_name=path)
        files[f"demo/{name}.so"] = module(project, library, name=name)
    root = project.unpack(repair(project.wheel(files, platform=ARM)).output)
    project.delete_build()
    assert loaded_by(root / "demo/a.so")[1] != loaded_by(root / "demo/b.so")[1]
    require_loads(root / "demo/b.so", 3)


def test_a_duplicate_rpath_is_removed(project):
    core = macho.bundle(
        project.build / "core.so", returns("value", 42), rpaths=["@loader_path/a", "@loader_path/b"]
    )
    core.write_bytes(
        macho_bytes.rehashed(bytearray(core.read_bytes().replace(b"_path/b", b"_path/a")))
    )
    wheel = wheel_of(project, core)
    assert check(wheel, expect=1).rules("error") == {"duplicate-rpath"}
    result = installed(project, repair(wheel).output)
    assert macho.describe(result).rpaths == ("@loader_path/a",)
    require_loads(result, 42)


@pytest.mark.parametrize("fault", ["missing", "stale"])
def test_arm64_code_gets_a_valid_signature(project, fault):
    source = returns("value", 42) + 'const char text[] = "before";'
    core = macho.bundle(project.build / "core.so", source, signed=fault == "stale")
    core.write_bytes(core.read_bytes().replace(b"before", b"edited"))
    assert macho.verdicts(core)["arm64"] != "valid"
    wheel = wheel_of(project, core)
    assert check(wheel, expect=1).rules("error") == {"code-signature"}
    require_loads(installed(project, repair(wheel).output), 42)


def test_unsigned_x86_64_stays_unsigned(project):
    core = module(project, magma(project, arch="x86_64"), arch="x86_64")
    result = repair(wheel_of(project, core, "macosx_11_0_x86_64"), "-l", project.libs).output
    assert macho.verdicts(installed(project, result)) == {"x86_64": "unsigned"}


def test_replacing_a_developer_id_signature_is_a_warning(project):
    core = module(project, magma(project))
    core.write_bytes(macho_bytes.with_certificate(core.read_bytes()))
    outcome = repair(wheel_of(project, core), "-l", project.libs)
    assert "Developer ID" in outcome.says("code-signature", "warning")


@pytest.mark.parametrize(
    ("arch", "minos", "tagged", "earned"),
    [
        ("arm64", "13.4", "11_0_arm64", "13_0_arm64"),
        ("arm64", "11.0", "10_9_arm64", "11_0_arm64"),
        ("x86_64", "10.15", "10_9_x86_64", "10_15_x86_64"),
        (macho.UNIVERSAL, "12.0", "10_9_universal2", "12_0_universal2"),
        ("arm64", "11.0", "10_9_universal2", "11_0_arm64"),
    ],
)
def test_the_tag_follows_the_binaries(project, arch, minos, tagged, earned):
    core = module(
        project,
        magma(project, arch=arch, minos=minos),
        arch=arch,
        minos="10.9" if arch == "x86_64" else "11.0",
    )
    result = repair(wheel_of(project, core, f"macosx_{tagged}"), "-l", project.libs).output
    assert result.name.endswith(f"-macosx_{earned}.whl")
    assert f"macosx_{earned}".encode() in wheels.read(result, "/WHEEL")


def test_an_arm64_slice_does_not_hold_a_universal_tag_back(project):
    halves = [
        macho.bundle(project.build / arch / "core.so", arch=arch, minos=minos)
        for arch, minos in (("x86_64", "10.9"), ("arm64", "11.0"))
    ]
    core = macho.fat(project.build / "core.so", *halves)
    assert not check(wheel_of(project, core, "macosx_10_9_universal2")).findings


def test_a_required_target_is_never_exceeded(project):
    wheel = wheel_of(project, module(project, magma(project, minos="14.0")))
    for outcome in (
        refused(wheel, "-l", project.libs, "--require-target-macos-version", "12"),
        refused(wheel, "-l", project.libs, env={"MACOSX_DEPLOYMENT_TARGET": "12.0"}),
    ):
        assert "libmagma.so needs macOS 14.0" in outcome.says("deployment-target")


def test_each_slice_of_a_universal_wheel_is_repaired(project):
    core = module(project, magma(project, arch=macho.UNIVERSAL), arch=macho.UNIVERSAL)
    wheel = wheel_of(project, core, "macosx_11_0_universal2")
    result = repair(wheel, "-l", project.libs, "--require-archs", "x86_64,arm64", "-k").output
    magma(project, arch="arm64")
    assert "for x86_64" in refused(wheel, "-l", project.libs).says("wrong-architecture")
    project.delete_build()
    require_loads(installed(project, result), 42, macho.UNIVERSAL)


def test_a_library_for_the_wrong_cpu_is_refused(project):
    wheel = wheel_of(project, module(project, magma(project)))
    magma(project, arch="x86_64")
    message = refused(wheel, "-l", project.libs).says("wrong-architecture")
    assert "for macOS arm64" in message and "x86_64" in message and str(project.libs) in message


def test_require_archs_names_the_missing_slice(project):
    wheel = wheel_of(project, macho.bundle(project.build / "core.so"))
    assert "no x86_64 slice" in refused(wheel, "--require-archs", "universal2").says(
        "wrong-architecture"
    )


def test_a_truncated_file_is_refused(project):
    core = macho.bundle(project.build / "core.so")
    outcome = refused(wheel_of(project, core.read_bytes()[:2000]), expect=2)
    assert "demo/core.so is a damaged binary" in outcome.error


def tight(project, *links, **options):
    return filled(module(project, *links, headerpad=0, **options))


def filled(core):
    """Linkers leave a little room in a header even when told not to, so that is taken up."""
    if (spare := macho.describe(core).padding // 8 * 8) >= 8:
        filler = (0x7F).to_bytes(4, "little") + spare.to_bytes(4, "little") + bytes(spare - 8)
        core.write_bytes(
            macho_bytes.rehashed(bytearray(macho_bytes.with_command(core.read_bytes(), filler)))
        )
    return core


def raw_loads(path):
    """otool gives up at the filler, so the header is searched as bytes."""
    return path.read_bytes()[:4096]


def test_no_room_is_refused_with_the_bytes_missing(project):
    wheel = wheel_of(project, tight(project, magma(project)))
    message = repr(refused(wheel, "--add-rpath", project.libs))
    assert "more bytes are needed" in message and "-headerpad_max_install_names" in message


def test_a_dead_search_path_makes_room(project):
    core = tight(project, magma(project), rpaths=["@loader_path/nothing/is/here"])
    result = installed(project, repair(wheel_of(project, core), "-l", project.libs).output)
    assert b"@loader_path/.dylibs/libmagma.so\0" in raw_loads(result)
    assert b"nothing/is/here" not in raw_loads(result)


def test_a_copy_moves_beside_its_user_under_a_shorter_name(project):
    result = repair(wheel_of(project, tight(project, magma(project))), "-l", project.libs).output
    (copy,) = (n for n in wheels.names(result) if n.startswith("demo/") and n.endswith(".dylib"))
    assert f"@loader_path/{copy.removeprefix('demo/')}\0".encode() in raw_loads(
        installed(project, result)
    )
    assert macho.verdicts(installed(project, result)) == {"arm64": "valid"}


def test_delocates_flags_keep_their_meaning(project, torch):
    outcome = repair(torch, "-e", "magma", "--no-sanitize-rpaths", again=["--no-sanitize-rpaths"])
    assert wheels.read(outcome.output, "libtorch.dylib") == wheels.read(torch, "libtorch.dylib")
    lenient = report("repair", torch, "--ignore-missing-dependencies", expect=0)
    assert lenient.found("missing-library", "warning")
    assert "demo/vendored/libmagma.so" in wheels.names(
        repair(torch, "-l", project.libs, "-L", "vendored").output
    )

    program = macho.executable(project.build / "tool", links=[project.libs / "libmagma.so"])
    wheel = wheel_of(project, macho.bundle(project.build / "core.so"), tool=program)
    assert check(wheel).found("missing-library", "warning")
    assert not check(wheel, "-d").found("missing-library")


def test_show_and_why_work_as_on_linux(project, torch):
    assert "needs @rpath/libmagma.so (not found)" in unwrapped(run("show", torch).stdout)
    told = unwrapped(run("why", "libmagma", torch).stdout)
    assert told.index("LC_RPATH /build/torch/lib of demo/lib/libtorch.dylib") < told.index(
        "LC_RPATH @loader_path/lib of demo/core.so"
    )


def test_a_namesake_in_the_wheel_does_not_replace_the_library_that_was_linked(project):
    path = project.root / "opt/libutil.dylib"
    linked = macho.dylib(path, returns("magma", 41), install_name=path)
    unrelated = macho.dylib(project.root / "own/libutil.dylib", returns("other", 1))
    wheel = wheel_of(project, module(project, linked), **{"x__libutil.dylib": unrelated})
    output = report("repair", wheel, expect=0).output
    _, loaded = loaded_by(installed(project, output))
    assert b"magma" in loaded.read_bytes()


def test_a_search_path_that_leads_to_plugins_is_not_given_up_for_room(project):
    needed = magma(project, install_name="/x/libmagma.so")
    plugin = macho.dylib(project.build / "libplug.dylib")
    source = """void *dlopen(const char *, int); int magma(void);
        void *PyInit_core(void) { magma(); return dlopen("@rpath/libplug.dylib", 2); }"""
    entry = "@loader_path/plugins/some/where"
    core = filled(
        macho.bundle(project.build / "core.so", source, links=[needed], rpaths=[entry], headerpad=0)
    )
    wheel = wheel_of(project, core, **{"plugins__some__where__libplug.dylib": plugin})
    assert "no room in its header" in repr(refused(wheel, "-l", project.libs))


def test_copies_do_not_differ_only_in_case(project):
    one, other = project.root / "a/libFoo.dylib", project.root / "b/libfoo.dylib"
    macho.dylib(one, returns("a", 1), install_name=one)
    macho.dylib(other, returns("magma", 1), install_name=other)
    output = report("repair", wheel_of(project, module(project, one, other)), expect=0).output
    names = wheels.names(output)
    assert len({name.casefold() for name in names}) == len(names)


def test_a_bundle_is_no_library_to_link_against(project):
    wheel = wheel_of(project, module(project, magma(project)))
    macho.bundle(project.root / "other/libmagma.so", returns("magma", 1))
    report("repair", wheel, "-l", project.root / "other", expect=1)


def test_a_macos_library_without_the_symbols_is_refused(project):
    wheel = wheel_of(project, module(project, magma(project)))
    macho.dylib(project.root / "other/libmagma.so")
    assert "_magma" in refused(wheel, "-l", project.root / "other").says("undefined-symbol")


def test_a_universal_tag_is_untrue_if_an_entry_point_lacks_a_slice(project):
    core = macho.bundle(project.build / "core.so", arch=macho.UNIVERSAL)
    thin = {"tool": macho.executable(project.build / "tool"), "libmagma.so": magma(project)}
    wheel = wheel_of(project, core, "macosx_11_0_universal2", **thin)
    assert len(check(wheel).found("wrong-architecture", "warning")) == 2
    assert len(refused(wheel).found("wrong-architecture", "error")) == 2


def test_a_required_target_raises_the_tag_as_in_delocate(project):
    wheel = wheel_of(project, macho.bundle(project.build / "core.so"))
    output = report("repair", wheel, "--require-target-macos-version", "13.0", expect=0).output
    assert output.name.endswith("macosx_13_0_arm64.whl")


def test_include_ships_a_library(project):
    magma(project)
    wheel = wheel_of(project, macho.bundle(project.build / "core.so"))
    result = repair(wheel, "-l", project.libs, "--include", "libmagma.so").output
    assert "demo/.dylibs/libmagma.so" in wheels.names(result)


def test_wheel_dir_on_the_command_line_wins_over_in_place_in_pyproject(project):
    wheel = wheel_of(project, module(project, magma(project)))
    before = wheel.read_bytes()
    (project.root / "pyproject.toml").write_text("[tool.wheelfix]\nin-place = true\n")
    report("repair", wheel, "-l", project.libs, "-w", "elsewhere", expect=0)
    assert wheel.read_bytes() == before
