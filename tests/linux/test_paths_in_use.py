"""A search path that leads out of the wheel: a repair keeps what the binary got by it."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cache import CACHE
from tests.support.cli import repair
from tests.support.linux import OPENS_A_COMPUTED_NAME, dynamic, library, opens, returns

OPENS = opens("value", "libplug.so", "plug")


def is_shared(folder):
    return any(each.stat().st_mode & stat.S_IWOTH for each in (folder, *folder.parents))


@pytest.fixture
def plug():
    """A library in a folder that only this user could have made."""
    homes = (Path.home(), CACHE.parent, Path("/opt"))
    home = next(each for each in homes if os.access(each, os.W_OK) and not is_shared(each))
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield library(Path(folder, "libplug.so"), returns("plug", 42))


@pytest.mark.parametrize(
    ("source", "kind"),
    [(OPENS, "runpath"), (OPENS_A_COMPUTED_NAME, "rpath")],
    ids=["named", "computed"],
)
def test_the_path_that_serves_a_dlopen_stays(project, plug, source, kind):
    vendor = plug.parent
    core = project.module(source, **{kind: f"{project.build}:{vendor}:/gone"})
    outcome = repair(project.wheel({"demo/core.so": core}))
    assert project.value(outcome.output) == "42"
    assert dynamic(project.unpack(outcome.output) / "demo/core.so")[kind] == str(vendor)
    assert "may open libplug.so" in outcome.says("unsafe-search-path", "warning")


def test_it_stays_for_a_library_that_inherits_it(project, plug):
    vendor = plug.parent
    foo = library(project.libs / "libfoo.so.1", opens("foo", "libplug.so", "plug"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo, rpath=f"{project.libs}:{vendor}")})
    assert project.value(wheel) == "42"
    result = repair(wheel).output
    project.delete_build()
    assert project.value(result) == "42"


@pytest.mark.parametrize("source", [OPENS, OPENS_A_COMPUTED_NAME], ids=["named", "computed"])
def test_it_goes_once_the_library_is_shipped(project, plug, source):
    wheel = project.wheel({"demo/core.so": project.module(source, rpath=plug.parent)})
    result = repair(wheel, "--include", plug).output
    plug.unlink()
    assert project.value(result) == "42"
    assert dynamic(project.unpack(result) / "demo/core.so")["rpath"] == "$ORIGIN/../demo.libs"


def test_a_directory_that_anyone_could_make_goes(project, plug):
    plug.parent.chmod(0o1777)
    vendor = library(plug.parent / "vendor/libplug.so", returns("plug", 42)).parent
    outcome = repair(project.wheel({"demo/core.so": project.module(OPENS, rpath=vendor)}))
    assert dynamic(project.unpack(outcome.output) / "demo/core.so")["rpath"] is None
    assert "libplug.so" in outcome.says("dlopen-library", "warning")


def test_a_directory_that_was_there_for_the_linker_goes(project, plug):
    foo = library(plug.parent / "libfoo.so.1", returns("foo", 42))
    files = {
        "demo/core.so": project.module(OPENS_A_COMPUTED_NAME, foo, rpath=plug.parent),
        "demo/plain.so": project.module(returns("value", 1), name="plain", rpath=plug.parent),
    }
    root = project.unpack(repair(project.wheel(files)).output)
    assert [dynamic(root / name)["rpath"] for name in files] == ["$ORIGIN/../demo.libs", None]


def test_a_dlopen_of_a_named_library_keeps_no_other_folder(project, plug):
    """auditwheel removes the path from a binary that gets a copy, so it would be a new leak."""
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    sources = {"named": opens("value", "libcuda.so.1", "cuInit"), "computed": OPENS_A_COMPUTED_NAME}
    links, paths = ("-Wl,--no-as-needed", foo), f"{plug.parent}:{project.libs}"
    files = {
        f"demo/{name}.so": project.module(source, *links, name=name, rpath=paths)
        for name, source in sources.items()
    }
    root = project.unpack(repair(project.wheel(files)).output)
    named, computed = (dynamic(root / name)["rpath"] for name in files)
    assert (named, computed) == ("$ORIGIN/../demo.libs", f"{plug.parent}:$ORIGIN/../demo.libs")


def two_builds(project, sources, flags=()):
    """The wheel's build gives 1, and `other` finds it. The search path of `core` leads to 42."""
    own = library(project.root / "own/libfoo.so.1", returns("foo", 1), flags=flags)
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42), flags=flags)
    files = {
        "demo/libfoo.so.1": own,
        "demo/core.so": project.user_of(foo, runpath=project.libs),
        "demo/other.so": project.user_of(own, name="other", runpath="$ORIGIN"),
    }
    return files | sources


PRELOADS = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libfoo.so.1')"
ORDERS = {
    "alone": ({}, "42"),
    "first": ({"demo/__init__.py": "from . import core, other"}, "42"),
    "on-demand": ({"demo/__init__.py": "def later():\n    from . import other"}, "42"),
    "deep": ({"demo/__init__.py": "import demo.a", "demo/a.py": "from .other import value"}, "1"),
    "preloaded": ({"demo/__init__.py": PRELOADS}, "1"),
}


@pytest.mark.parametrize(("sources", "value"), ORDERS.values(), ids=ORDERS)
def test_a_module_keeps_the_build_that_its_import_gave_it(project, sources, value):
    wheel = project.wheel(two_builds(project, sources))
    assert project.value(wheel) == value
    result = repair(wheel).output
    project.delete_build()
    assert project.value(result, modules="core, other") == f"{value} 1"


def test_a_build_that_only_python_loads_counts_too(project):
    files = two_builds(project, {"demo/__init__.py": PRELOADS})
    del files["demo/other.so"]
    assert project.value(repair(project.wheel(files)).output) == "1"


def test_so_does_the_order_in_a_source_that_imports_both(project):
    files = two_builds(project, {"demo/api.py": "from . import other\nfrom .core import value"})
    assert project.value(repair(project.wheel(files)).output, modules="api") == "1"


@pytest.mark.parametrize("is_shared", [False, True], ids=["own-process", "shared"])
def test_a_library_in_between_keeps_its_build_too(project, is_shared):
    files = two_builds(project, {})
    foo, own = project.libs / "libfoo.so.1", files["demo/libfoo.so.1"]
    source = returns("bar", "foo()", "foo")
    bar = library(project.root / "own/libbar.so", source, foo, runpath=project.libs)
    links = [own, bar] if is_shared else [bar]
    core = project.module(returns("value", "bar()", "bar"), *links, runpath="$ORIGIN")
    wheel = project.wheel(files | {"demo/libbar.so": bar, "demo/core.so": core})
    assert project.value(repair(wheel).output) == project.value(wheel) == ("42", "1")[is_shared]


def test_builds_with_no_id_are_told_apart_by_their_code(project):
    flags = ["-Wl,--build-id=none"]
    files = two_builds(project, {}, flags)
    outcome = repair(project.wheel(files))
    assert project.value(outcome.output, modules="core, other") == "42 1"
    assert "is a different build" in outcome.says("soname-clash", "warning")

    stripped = project.root / "stripped/libfoo.so.1"
    files["demo/libfoo.so.1"] = library(stripped, returns("foo", 42), flags=[*flags, "-s"])
    result = repair(project.wheel(files)).output
    assert not any(".libs" in name for name in wheels.names(result))
