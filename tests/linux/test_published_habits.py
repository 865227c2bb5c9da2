"""What published wheels that build on other wheels do, and that must draw no false error."""

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, repair
from tests.support.linux import library, opens, returns

PORTABLE = "manylinux_2_36_x86_64"
OPEN = "ctypes.CDLL(os.path.join(__path__[0], 'lib', name + '.so'))"
LOAD = f"import ctypes, os\ndef load(name): {OPEN}\n"


@pytest.mark.parametrize(
    ("source", "soname", "works"),
    [
        (LOAD + "load('libfoo')\nfrom . import core", True, True),
        (LOAD + "from . import core\nload('libfoo')", True, False),
        (LOAD + "load('libfoo')\nfrom . import core", None, False),
        ("name = 'libfoo'\nfrom . import core", True, False),
    ],
    ids=["first", "too late", "no SONAME", "only named"],
)
def test_python_code_may_open_the_wheels_library_first(project, source, soname, works):
    foo = library(project.libs / "libfoo.so", returns("foo", 42), soname=soname)
    core = project.user_of(f"-L{project.libs}", "-lfoo")
    files = {"demo/__init__.py": source, "demo/core.so": core, "demo/lib/libfoo.so": foo}
    wheel = project.wheel(files, platform=PORTABLE)
    assert (project.value(wheel) == "42") == works
    outcome = check(wheel, expect=0 if works else 1)
    assert outcome.found("unreachable-library", "warning" if works else "error")
    assert project.value(repair(wheel).output) == "42"


@pytest.mark.parametrize(("requirement", "status"), [("stack-foo", 0), ("numpy", 1)])
def test_projects_may_share_a_prefix_below_site_packages(project, requirement, status):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    other = wheels.pack(project.root, {"stack.prefix/lib/libfoo.so.1": foo}, name="stack_foo")
    files = {"demo/core.so": project.user_of(foo, rpath="$ORIGIN/../stack.prefix/lib")}
    wheel = project.wheel(files, requires=[requirement], platform=PORTABLE)
    assert project.value(wheel, other) == "42"
    (finding,) = check(wheel, expect=status).found("missing-library")
    assert finding["unverified"] == (status == 0)


@pytest.mark.parametrize(
    ("platform", "requires", "severity"),
    [
        (PORTABLE, ["nvidia-cublas-cu12"], "warning"),
        (PORTABLE, [], "error"),
        ("linux_x86_64", ["nvidia-cublas-cu12"], "error"),
    ],
)
def test_a_plugin_may_need_what_its_users_install(project, platform, requires, severity):
    cublas, _ = project.cublas()
    engine = library(project.libs / "libengine.so.1", returns("engine", 1))
    source = returns("plug", "engine()", "engine")
    rpath = "$ORIGIN/../nvidia/cublas/lib"
    plugin = library(project.build / "libplug.so", source, engine, rpath="$ORIGIN")
    gpu = library(project.build / "libgpu.so", returns("gpu", "foo()", "foo"), cublas, rpath=rpath)
    core = project.module(opens("value", "libplug.so", "plug"), rpath="$ORIGIN")
    files = {"demo/core.so": core, "demo/libplug.so": plugin, "demo/libgpu.so": gpu}
    wheel = project.wheel(files, requires=requires, platform=platform)
    found = dry_run(wheel, expect=int(severity == "error")).found("missing-library", severity)
    assert "libengine.so.1" in [finding["subject"] for finding in found]
