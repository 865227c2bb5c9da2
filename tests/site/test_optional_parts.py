"""A portable wheel's optional parts do not stop a site, and its essential ones do."""

import json
import marshal
import subprocess
import sys

import pytest

import wheelfix
from tests.support import wheels
from tests.support.cli import check, refused, repair
from tests.support.linux import executable, extension, library, returns

SITE = {"command": "unmanylinuxize"}
PORTABLE = {"platform": "manylinux_2_34_x86_64"}
USES_RARE = returns("value", "rare()", "rare")
PLUGIN = "demo/plugins/libplug.so"
TRIES_FAST = (
    "try:\n    from . import _fast as best\nexcept ImportError:\n    from . import core as best\n"
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """All but `core` need librare, which the site has only where a test names its directory."""
    top = tmp_path_factory.mktemp("parts")
    rare = library(top / "module/librare.so.1", returns("rare", 42))
    return {
        "module": rare.parent,
        "core": extension(top / "core.so", returns("value", 1)),
        "_fast": extension(top / "_fast.so", USES_RARE, rare),
        "rare_core": extension(top / "rare/core.so", USES_RARE, rare),
        "plugin": library(top / "libplug.so", USES_RARE, rare),
        "program": executable(top / "tool", returns("main", "rare()", "rare"), rare),
    }


def recorded(wheel):
    return json.loads(wheels.read(wheel, "wheelfix.json")).get("optional")


def test_a_plugin_is_kept_named_once_recorded_and_served_when_the_site_can(project, built):
    wheel = project.wheel({"demo/core.so": built["core"], PLUGIN: built["plugin"]}, **PORTABLE)
    assert refused(wheel, "--strict", **SITE).found("missing-library", "error")

    outcome = repair(wheel, **SITE)

    (warning,) = outcome.found(severity="warning")
    assert (warning["file"], warning["subject"]) == (PLUGIN, "librare.so.1")
    assert recorded(outcome.output) == [{"path": PLUGIN, "lacks": ["librare.so.1"]}]
    assert project.value(outcome.output) == "1"
    tested = check(outcome.output, "--strict", "--test")
    assert "librare.so.1" in tested.says("missing-library", "note")
    assert f"without {PLUGIN}, for lack of librare.so.1" in tested.says("load-test")

    call = f"import ctypes, demo; print(ctypes.CDLL(demo.__path__[0] + '/../{PLUGIN}').value())"
    assert "librare.so.1: cannot open" in project.install(outcome.output).run(call).stderr
    check(outcome.output, env={"LD_LIBRARY_PATH": built["module"]})
    served = repair(outcome.output, "-l", built["module"]).output
    assert project.install(served).prints(call) == "42"
    assert recorded(served) is None


def test_a_back_end_that_python_can_do_without_is_used_only_where_the_site_serves_it(
    project, built
):
    files = {"demo/__init__.py": TRIES_FAST, "demo/core.so": built["core"]}
    wheel = project.wheel(files | {"demo/_fast.so": built["_fast"]}, **PORTABLE)
    assert project.value(repair(wheel, **SITE).output, modules="best") == "1"
    served = repair(wheel, "-l", built["module"], "--local-version", "fast", **SITE)
    assert project.value(served.output, modules="best") == "42"
    assert not served.found("missing-library")


def is_spared(project, files, **options):
    (report,) = wheelfix.check(project.wheel(files, **PORTABLE | options), policy="local").packages
    severities = {f.severity for f in report.findings if f.rule == "missing-library"} - {"note"}
    assert severities in ({"warning"}, {"error"})
    return severities == {"warning"}


REWORDS = "try:\n    from . import _fast\nexcept ImportError:\n    raise ImportError('Reinstall')"
SOURCES = {
    "plainly": {"__init__": "from . import _fast"},
    "by way of others": {"__init__": "import demo.api", "api": "from ._fast import value"},
    "rewording the error": {"__init__": REWORDS},
    "catching another error": {
        "__init__": "try:\n    import demo._fast\nexcept KeyError:\n    pass"
    },
    "on a platform": {"__init__": "import os\nif os.name == 'posix':\n    from . import _fast"},
    "in a called function": {"__init__": "def load():\n    from . import _fast\nload()"},
    "by its name": {"__init__": "import importlib\nimportlib.import_module('._fast', __name__)"},
    "by a computed name": {"__init__": "__import__(__name__ + '._f' + 'ast')"},
    "as the last resort": {
        "__init__": "try:\n    import absent\nexcept ImportError:\n    import demo._fast"
    },
    "guarded only once": {
        "__init__": TRIES_FAST + "from . import api",
        "api": "from . import _fast",
    },
    "suppressed": {
        "__init__": "from contextlib import suppress\nwith suppress(ImportError): import demo._fast"
    },
    "on demand": {"__init__": "def fast():\n    from . import _fast"},
    "behind a guarded wrapper": {
        "__init__": TRIES_FAST.replace("_fast", "api"),
        "api": "from . import _fast",
    },
    "as a needless fallback": {
        "__init__": "try:\n    from . import core\nexcept ImportError:\n    from . import _fast"
    },
    "plainly only in tests": {"__init__": TRIES_FAST, "tests/test_it": "from demo import _fast"},
}


@pytest.mark.parametrize("how", SOURCES)
def test_a_module_is_optional_just_where_python_really_imports_the_package_without_it(
    project, built, how
):
    files = {f"demo/{name}.py": text for name, text in SOURCES[how].items()}
    files |= {"demo/core.so": built["core"], "demo/_fast.so": built["_fast"]}
    installed = project.unpack(project.wheel(files))
    command = [sys.executable, "-S", "-c", "import demo"]
    imports = subprocess.run(command, cwd=installed, env={}, capture_output=True).returncode == 0
    assert is_spared(project, files) == imports


@pytest.mark.parametrize("text", ["from . import _fast", "from . import _fast; a newer syntax"])
def test_source_that_users_import_themselves_keeps_its_module_essential(project, built, text):
    files = {"demo/__init__.py": TRIES_FAST, "demo/api.py": text, "demo/core.so": built["core"]}
    assert not is_spared(project, files | {"demo/_fast.so": built["_fast"]})


def test_one_of_a_modules_builds_must_load(project, built):
    good, bad = built["core"], built["rare_core"]
    assert is_spared(project, {"demo/core.a.abi3.so": good, "demo/core.b.abi3.so": bad})
    neither = {"demo/core.a.abi3.so": bad, "demo/core.b.abi3.so": bad}
    assert not is_spared(project, neither | {f"demo/{n}/core.so": good for n in "xyz"})


def test_modules_that_no_source_imports_are_optional_only_while_most_others_load(project, built):
    good, bad = built["core"], built["rare_core"]
    assert not is_spared(project, {"demo/core.so": bad})
    files = {"demo/a/core.so": good, "demo/b/core.so": bad}
    assert is_spared(project, files)
    assert not is_spared(project, files | {"demo/c/core.so": bad})


def test_a_library_that_python_opens_and_a_command_are_no_plugins(project, built):
    core = {"demo/core.so": built["core"]}
    opener = (
        "import ctypes\ndef load():\n    return ctypes.CDLL(__path__[0] + '/plugins/libplug.so')"
    )
    assert not is_spared(project, core | {PLUGIN: built["plugin"], "demo/__init__.py": opener})
    assert not is_spared(project, {PLUGIN: built["plugin"]})
    assert not is_spared(project, core | {"demo-1.0.data/scripts/tool": built["program"]})
    assert is_spared(project, core | {"demo/bin/tool": built["program"]})


def test_a_wheel_that_was_built_here_is_given_no_such_benefit(project, built):
    files = {"demo/core.so": built["core"], PLUGIN: built["plugin"]}
    assert not is_spared(project, files, platform="linux_x86_64")


def test_the_record_does_not_excuse_a_library_that_the_site_has_since_lost(project, built):
    lost = library(project.libs / "liblost.so.1", returns("lost", 0))
    plugin = library(
        project.build / "libplug.so", USES_RARE, built["module"] / "librare.so.1", lost
    )
    wheel = project.wheel({"demo/core.so": built["core"], PLUGIN: plugin}, **PORTABLE)
    result = repair(wheel, "-l", project.libs, **SITE).output
    lost.unlink()
    assert "liblost.so.1" in check(result, expect=1).says("missing-library", "error")


def test_a_package_that_is_split_over_wheels_is_judged_once_the_other_is_at_hand(project, built):
    base = library(project.libs / "libbase.so.1", returns("foo", 7))
    rare = built["module"] / "librare.so.1"
    plugin = library(project.build / "libplug.so", USES_RARE, rare, rpath="$ORIGIN")
    files = {"demo/core.so": project.user_of(base, rpath="$ORIGIN"), PLUGIN: plugin}
    more = project.wheel(files, name="demo_more", requires=["demo_base==1.0"], **PORTABLE)
    other = wheels.pack(project.root, {"demo/libbase.so.1": base}, name="demo_base", **PORTABLE)

    result = repair(more, **SITE).output

    assert project.value(other, result) == "7"
    assert "optional part" in check(result, "--with", other).says("missing-library", "warning")


IMPORTS_RARE = """void *import_module(const char *) __asm__("PyImport_ImportModule");
int value(void) { return import_module("demo.b.core") != 0; }
"""


def test_a_module_stays_essential_where_no_import_statement_names_it(project, built):
    files = {"demo/a/core.so": built["core"], "demo/b/core.so": built["rare_core"]}
    plain = {"demo/__init__.py": "from .a import core"}
    assert is_spared(project, files | plain)

    importer = extension(project.build / "importer/core.so", IMPORTS_RARE)
    assert not is_spared(project, files | plain | {"demo/a/core.so": importer})

    rare = extension(project.build / "rare.so", USES_RARE, built["module"] / "librare.so.1")
    files = {"demo/core.so": built["core"], "demo/rare.so": rare}
    assert is_spared(project, files)
    computed = "import importlib\nimportlib.import_module(f'{__name__}.rare')"
    assert not is_spared(project, files | {"demo/__init__.py": computed})


LOADS = "load('plugins/libplug.so')\n"
TRIES = f"try:\n    {LOADS}except OSError:\n    pass\n"
PREAMBLES = {
    "a long comment": "#" * (17 << 20) + "\n",
    "a table": "TABLE = [\n" + "    (1, 2, 3, 4, 5, 6, 7, 8),\n" * 20_000 + "]\n",
    "a newer syntax": "type Pair[T] = tuple[T, T]\n",
    "deep nesting": f"x = {'-' * 9000}1\n",
}


@pytest.mark.parametrize("preamble", PREAMBLES)
@pytest.mark.parametrize("ending", [LOADS, TRIES])
def test_source_that_cannot_be_parsed_whole_is_judged_all_the_same(
    project, built, preamble, ending
):
    files = {"demo/core.so": built["core"], PLUGIN: built["plugin"]}
    source = PREAMBLES[preamble] + ending
    assert is_spared(project, files | {"demo/__init__.py": source}) == (ending is TRIES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("demo/api.py", lambda: TRIES.replace("load(", "load(a newer syntax, ")),
        ("demo/api.pyc", lambda: marshal.dumps(compile(LOADS, "api", "exec"))),
        ("demo/api.py", lambda: b"#" * (129 << 20)),
    ],
    ids=["unparsable", "bytecode", "too large"],
)
def test_source_that_cannot_be_judged_spares_nothing_and_is_named(project, built, name, content):
    files = {"demo/core.so": built["core"], PLUGIN: built["plugin"], name: content()}
    outcome = refused(project.wheel(files, **PORTABLE), **SITE)
    assert "librare.so.1" in outcome.says("missing-library", "error")
    assert f"{name} could not be parsed" in outcome.says("missing-library", "note")
    assert ("128 MiB" in outcome.says("dlopen-library")) == (len(files[name]) > 1 << 20)


def test_a_library_that_large_source_opens_is_seen(project):
    source = PREAMBLES["a long comment"] + "import ctypes\nctypes.CDLL('libabsent.so.1')\n"
    wheel = project.wheel({"demo/__init__.py": source}, platform="any", python="py3-none")
    assert "libabsent.so.1" in check(wheel).says("dlopen-library", "warning")
