"""In a published wheel, an error is what importing the package or running a command would hit."""

import subprocess
import sys

import pytest

from tests.support import macho, pe
from tests.support.cli import check, refused, repair
from tests.support.linux import executable, extension, library, opens, returns

PORTABLE = {"platform": "manylinux_2_34_x86_64"}
USES_RARE = returns("value", "rare()", "rare")
PLUGIN = "demo/solvers/libplug.so"
SCRIPTS = "demo-1.0.dist-info/entry_points.txt"
CORE = "from . import core\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """All but `core`, `good` and `hello` need librare, which most of the wheels lack."""
    top = tmp_path_factory.mktemp("faults")
    rare = library(top / "site/librare.so.1", returns("rare", 42))
    return {
        "rare": rare,
        "core": extension(top / "core.so", returns("value", 1)),
        "good": library(top / "libgood.so", returns("value", 1)),
        "hello": executable(top / "hello", returns("main", 0)),
        "_fast": extension(top / "_fast.so", USES_RARE, rare),
        "gpu": extension(top / "gpu.so", USES_RARE, rare),
        "plugin": library(top / "libplug.so", USES_RARE, rare),
        "program": executable(top / "tool", returns("main", "rare()", "rare"), rare),
    }


@pytest.fixture
def wheel(project, built):
    """Pack a wheel whose import loads a sound module, with more files."""
    files = {"demo/__init__.py": CORE, "demo/core.so": built["core"]}
    return lambda more, **options: project.wheel(files | more, **PORTABLE | options)


def imports(project, wheel, module="demo"):
    command = [sys.executable, "-S", "-c", f"import {module}"]
    done = subprocess.run(command, cwd=project.unpack(wheel), env={}, capture_output=True)
    return done.returncode == 0


def is_a_warning(wheel, rule="missing-library"):
    outcome = check(wheel, expect=None)
    (found,) = {(f["severity"], f["optional"]) for f in outcome.found(rule) if f["file"]}
    assert (*found, outcome.exit) in (("warning", True, 0), ("error", False, 1)), outcome
    return outcome.exit == 0


def test_a_plugin_draws_one_warning_for_each_library_and_still_stops_a_repair(
    project, built, wheel
):
    other = library(project.build / "libother.so.2", returns("other", 1))
    source = returns("value", "rare() + other()", "rare", "other")
    plugin = library(project.build / "libplug.so", source, built["rare"], other)
    packed = wheel({PLUGIN: plugin})
    assert imports(project, packed)

    warnings = check(packed).found(severity="warning")

    assert [f["subject"] for f in warnings] == ["librare.so.1", "libother.so.2"]
    assert "Tell its users to install librare.so.1" in warnings[0]["message"]
    assert "--exclude librare.so.1" in warnings[0]["message"]
    assert refused(packed).found("missing-library", "error")
    repair(packed, "--exclude", "librare.so.1", "--exclude", "libother.so.2")


def test_the_verdict_is_the_same_where_this_machine_has_the_library(built, wheel):
    (warning,) = check(wheel({PLUGIN: built["plugin"]}), "-l", built["rare"].parent).found(
        severity="warning"
    )
    assert (warning["file"], warning["subject"]) == (PLUGIN, "librare.so.1")
    assert warning["fixable"]


def test_the_settings_and_a_wheel_that_is_yet_to_be_repaired_keep_the_error(project, built, wheel):
    files = {PLUGIN: built["plugin"]}
    assert check(wheel(files), "--strict", expect=1).found("missing-library", "error")
    policy = project.build / "policy.toml"
    policy.parent.mkdir(exist_ok=True)
    policy.write_text('extends = "manylinux"\n[rules]\nmissing-library = "error"\n')
    assert check(wheel(files), "--policy", policy, expect=1).found("missing-library", "error")
    assert not is_a_warning(wheel(files, platform="linux_x86_64"))


def test_the_real_loader_does_not_fail_a_wheel_for_an_optional_part(built, wheel):
    outcome = check(wheel({PLUGIN: built["plugin"]}), "--test")
    assert "librare.so.1: cannot open" in outcome.says("load-test", "warning")


SOURCES = {
    "plainly": {"__init__": "from . import _fast"},
    "by way of others": {"__init__": "import demo.api", "api": "from ._fast import value"},
    "guarded": {"__init__": "try:\n    from . import _fast\nexcept ImportError:\n    pass"},
    "on demand": {"__init__": "def fast():\n    from . import _fast"},
    "by a computed name": {"__init__": "__import__(__name__ + '._f' + 'ast')"},
    "in a loop": {"__init__": "for name in ['_fast']: __import__(f'{__name__}.{name}')"},
    "in another's function": {
        "__init__": "from .api import load\nload()",
        "api": "def load():\n    from . import _fast",
    },
    "with a flag that is fatal": {
        "__init__": "error = None\ntry: from . import _fast\nexcept ImportError as e: error = e\n"
        "if error: raise error"
    },
    "with a handler that is fatal": {
        "__init__": "def die(): raise OSError\ntry: from . import _fast\nexcept ImportError: die()"
    },
    "by way of an example": {"__init__": "from . import examples", "examples": "import demo._fast"},
    "by one submodule": {"__init__": "", "api": "from . import _fast"},
    "by a subpackage": {"__init__": "", "gpu/__init__": "from .. import _fast"},
}


@pytest.mark.parametrize("how", SOURCES)
def test_a_module_gets_an_error_just_where_importing_the_package_fails(project, built, wheel, how):
    files = {f"demo/{name}.py": CORE * (name == "__init__") + t for name, t in SOURCES[how].items()}
    packed = wheel(files | {"demo/_fast.so": built["_fast"]})
    assert is_a_warning(packed) == imports(project, packed)


def test_a_module_that_compiled_code_imports_is_no_optional_part(project, built, wheel):
    assert is_a_warning(wheel({"demo/gpu.so": built["gpu"]}))
    source = 'const char *const name = "demo.gpu";' + returns("value", "name[0]")
    importer = extension(project.build / "core.so", source)
    assert not is_a_warning(wheel({"demo/gpu.so": built["gpu"], "demo/core.so": importer}))


def test_cython_may_hide_the_import_of_a_module(project, built, wheel):
    source = 'const char *const name = "cython_runtime";' + returns("value", "name[0]")
    files = {
        "demo/gpu.so": built["gpu"],
        "demo/core.so": extension(project.build / "core.so", source),
    }
    assert not is_a_warning(wheel(files))
    assert is_a_warning(wheel(files | {"demo/api.py": "def run(): from . import gpu"}))


def test_a_spare_build_for_another_python_is_loaded_by_nobody(project, built, wheel):
    spare = extension(project.build / "core.so", USES_RARE, built["rare"])
    packed = wheel({"demo/core.cpython-39-x86_64-linux-gnu.so": spare})
    assert imports(project, packed)
    assert is_a_warning(packed)


def test_a_fault_that_breaks_a_quarter_of_the_submodules_is_an_error(built, wheel):
    files = {"demo/_fast.so": built["_fast"], "demo/a.py": "from . import _fast"}
    files |= {"demo/b.py": "from . import a"} | {f"demo/{name}.py": "" for name in "cdefg"}
    assert not is_a_warning(wheel(files))
    assert is_a_warning(wheel(files | {"demo/h.py": ""}))


def test_the_only_module_is_what_the_wheel_is_for(project, built):
    assert not is_a_warning(project.wheel({"demo/gpu.so": built["gpu"]}, **PORTABLE))


OPENS = "import ctypes, glob, os\nhere = os.path.dirname(__file__)\n"
OPENINGS = {
    "by its name": "ctypes.CDLL(os.path.join(here, 'solvers', 'libplug.so'))",
    "by its stem": "ctypes.CDLL(f'{here}/solvers/lib' + 'plug' + '.so')",
    "with its folder": "for p in glob.glob(os.path.join(here, 'solvers', '*.so')): ctypes.CDLL(p)",
    "with another folder": "for p in glob.glob(os.path.join(here, 'lib', '*.so')): ctypes.CDLL(p)",
    "by a pattern": "ctypes.CDLL(here + '/solvers/libplug%s' % '.so')",
    "guarded": "try: ctypes.CDLL(here + '/solvers/libplug.so')\nexcept OSError: pass",
}


@pytest.mark.parametrize("how", OPENINGS)
def test_a_library_gets_an_error_just_where_the_import_opens_it(project, built, wheel, how):
    packed = wheel({"demo/__init__.py": CORE + OPENS + OPENINGS[how], PLUGIN: built["plugin"]})
    assert is_a_warning(packed) == imports(project, packed)


def test_a_library_that_python_opens_counts_though_a_plugin_links_it_too(project, built, wheel):
    above = library(project.build / "libabove.so", "", built["plugin"], runpath="$ORIGIN")
    files = {PLUGIN: built["plugin"], "demo/solvers/libabove.so": above}
    assert is_a_warning(wheel(files))
    assert not is_a_warning(wheel(files | {"demo/__init__.py": OPENS + OPENINGS["by its name"]}))


def test_a_wheel_with_no_module_is_all_entry_points_but_for_its_plugins_and_tests(project, built):
    def with_plugin(path, **others):
        return project.wheel({path: built["plugin"], **others}, **PORTABLE)

    good = {"demo/lib/libgood.so": built["good"]}
    assert not is_a_warning(with_plugin("demo/lib/deeper/libplug.so", **good))
    assert is_a_warning(with_plugin("demo/plugins/libplug.so", **good))
    assert is_a_warning(with_plugin("demo/lib/libplug_test.so", **good))
    assert not is_a_warning(with_plugin("demo/plugins/libplug.so"))


def test_a_program_is_optional_unless_it_is_a_command(built, wheel):
    tool = {"demo/bin/tool": built["program"]}
    assert is_a_warning(wheel(tool))
    assert not is_a_warning(wheel({"demo-1.0.data/scripts/tool": built["program"]}))
    by_name = {SCRIPTS: "[console_scripts]\r\ntool = demo.cli:main\r\n", "demo/cli.py": ""}
    assert not is_a_warning(wheel(tool | by_name))
    by_source = {
        SCRIPTS: "[gui_scripts]\ndemo = demo.cli:main\n",
        "demo/cli.py": "def main(): run('tool')",
    }
    assert not is_a_warning(wheel(tool | by_source))
    helper = {
        "demo/cli.py": "from .run import go\ndef main(): go()",
        "demo/run.py": "def go(): 'x' + 'tool'",
    }
    assert not is_a_warning(wheel(tool | by_source | helper))


def test_one_command_among_many_is_an_optional_part(built, wheel):
    names = ["tool", "a", "b", "c", "d"]
    files = {f"demo/bin/{name}": built["hello"] for name in names}
    files[SCRIPTS] = "[console_scripts]\n" + "".join(f"{n} = demo:{n}\n" for n in names)
    assert is_a_warning(wheel(files | {"demo/bin/tool": built["program"]}))


def test_a_module_that_a_command_imports_is_no_optional_part(built, wheel):
    files = {"demo/gpu.so": built["gpu"], "demo/cli.py": "def main():\n    from . import gpu"}
    assert is_a_warning(wheel(files))
    assert not is_a_warning(wheel(files | {SCRIPTS: "[console_scripts]\ndemo=demo.cli:main"}))
    script = {"demo-1.0.data/scripts/demo": "#!python\nfrom demo import gpu"}
    assert not is_a_warning(wheel(files | script))


def test_a_wrapper_that_sets_the_search_path_spares_its_program_and_no_module(project, built):
    wrapper = '#!/bin/sh\ncd "${0%/*}" && LD_LIBRARY_PATH=lib exec bin/tool\n'
    files = {"demo/bin/tool": built["program"], "demo/lib/librare.so.1": built["rare"]}
    assert not is_a_warning(project.wheel(files, **PORTABLE), "unreachable-library")

    wrapped = project.wheel(files | {"demo/run": wrapper}, **PORTABLE)
    assert subprocess.run(["sh", project.unpack(wrapped) / "demo/run"]).returncode == 42
    assert "unless demo/run gives it one" in check(wrapped).says("unreachable-library", "warning")
    with_module = files | {"demo/run": wrapper, "demo/gpu.so": built["gpu"]}
    outcome = check(project.wheel(with_module, **PORTABLE), expect=1)
    assert [f["file"] for f in outcome.found(severity="error")] == ["demo/gpu.so"]


def test_a_part_that_works_for_nobody_is_an_error_unless_nothing_loads_it(project, built, wheel):
    beside = {"demo/lib/librare.so.1": built["rare"]}
    assert not is_a_warning(wheel(beside | {"demo/gpu.so": built["gpu"]}), "unreachable-library")
    assert is_a_warning(wheel(beside | {"demo/bin/tool": built["program"]}), "unreachable-library")
    lost = library(project.build / "librare-0123abcd.so.1", returns("rare", 42))
    gpu = extension(project.build / "gpu.so", USES_RARE, lost)
    assert not is_a_warning(wheel({"demo/gpu.so": gpu}))


def test_a_sibling_that_is_out_of_reach_stays_an_error(project, built, wheel):
    sibling = library(project.build / "libfront_ops.so.9", returns("ops", 42))
    front = library(project.build / "libfront.so.9", opens("front", sibling.name, "ops"))
    files = {f"demo/lib/{each.name}": each for each in (front, sibling)}
    assert not is_a_warning(wheel(files), "dlopen-library")


def test_a_tag_that_only_an_optional_part_belies_is_a_warning(project, built):
    old = library(project.build / "libold.so", returns("value", 1))
    source = "void *dlopen(const char *, int); void *value(void) { return dlopen(0, 1); }"
    new = library(project.build / "libnew.so", source)  # dlopen has a new version in glibc 2.34
    files = {"demo/libold.so": old, "demo/plugins/libnew.so": new}
    packed = project.wheel(files, platform="manylinux_2_28_x86_64")
    assert check(packed).rules("warning") == {"symbol-version", "platform-tag"}
    check(packed, "--plat", "manylinux_2_28_x86_64", expect=1)
    files = {"demo/plugins/libold.so": old, "demo/libnew.so": new}
    outcome = check(project.wheel(files, platform="manylinux_2_28_x86_64"), expect=1)
    assert outcome.rules("error") == {"symbol-version", "platform-tag"}


def test_macos_and_windows_wheels_have_optional_parts_too(project, tmp_path):
    rare = macho.dylib(tmp_path / "librare.dylib", install_name="/opt/rare/librare.dylib")
    source = "int answer(void); int value(void) { return answer(); }"
    plugin = macho.dylib(tmp_path / "libplug.dylib", source, links=[rare])
    files = {"demo/core.so": macho.bundle(tmp_path / "core.so"), "demo/libplug.dylib": plugin}
    assert is_a_warning(project.wheel(files, platform="macosx_11_0_arm64"))

    build = pe.Build(tmp_path / "windows")
    build.module(source="int f(void) { return 1; }")
    build.dll("plug.dll", 1, "h", "g", build.dll("rare.dll"), into=build.tree / "demo")
    assert is_a_warning(build.wheel())


def test_a_library_that_is_named_after_a_required_project_may_come_with_it(project, built):
    def user_of(name, source, requires):
        theirs = library(project.build / name, returns("rare", 42))
        core = extension(project.build / "core.so", USES_RARE, theirs)
        files = {"demo/__init__.py": source, "demo/core.so": core}
        return project.wheel(files, requires=requires, **PORTABLE)

    first = "import rare_ffi\n" + CORE
    packed = user_of("librare_ffi.so", first, ["the-rare-ffi"])
    assert "only if the-rare-ffi brings that" in check(packed).says("missing-library", "warning")
    refused(packed)
    assert not is_a_warning(user_of("librare_ffi.so", first, ["other"]))
    assert not is_a_warning(user_of("librare_ffi.so", CORE + "import rare_ffi", ["the-rare-ffi"]))
    assert not is_a_warning(user_of("librare_ffi.so.1", first, ["the-rare-ffi"]))
    assert is_a_warning(user_of("librare.so.1", CORE, ["demo-libs==1.0"]))
    assert not is_a_warning(user_of("librare.so.1", CORE, ["demo-libs"]))
    assert not is_a_warning(user_of("libtbb.so.99", CORE, ["demo-libs==1.0"]))
    assert not is_a_warning(user_of("librare.so.1", CORE, ["other-libs==1.0"]))
    assert not is_a_warning(user_of("librare.so.1", CORE, ["demo-data==1.0", "demolish==1.0"]))
