"""A DLL that the hook cannot load first is found later on PATH, which stays the user's."""

import pytest

from tests.support import pe, wine


def failing_to_load_first(build):
    """A repaired wheel whose module opens plugin.dll, which needs x.dll from elsewhere."""
    x = build.dll("x.dll", function="h", into=build.home / "theirs")
    build.dll("plugin.dll", 0, "g", "h", x)
    build.module(build.kernel32, source=pe.opens("plugin.dll"))
    return build.repair(build.wheel(), "--include", "plugin.dll", "--exclude", "x.dll").output


@pytest.mark.parametrize(
    "later", ["ctypes.CDLL(theirs + '/x.dll')", "os.environ['Path'] = theirs"], ids=["load", "path"]
)
def test_what_it_needs_may_come_after_the_import_and_a_child(build, later):
    code = (
        "import ctypes, os, subprocess, sys; from demo import core\n"
        "subprocess.run([sys.executable, '-I', '-S', '-c', ''], check=True)\n"
        f"theirs = {wine.spelt(build.home / 'theirs')!r}; {later}; print(core.f())"
    )
    assert build.prints(failing_to_load_first(build), code) == "42"


def test_a_failure_to_load_first_leads_no_neighbour_or_child_to_the_copy(build):
    wheel, other = failing_to_load_first(build), build.home / "other"
    build.link(other / "plugin.dll", "API int g(void) { return 7; }")
    code = f"""
import ctypes, os, subprocess, sys
before = os.environ["PATH"]
import demo.core
child = [sys.executable, "-I", "-S", "-c", "import os; print(os.environ['PATH'])"]
print(os.environ["PATH"] == before, subprocess.check_output(child, text=True).strip() == before)
os.environ["PATH"] += ";" + {wine.spelt(other)!r} + ";" + {wine.spelt(build.home / "theirs")!r}
ctypes.windll.kernel32.LoadLibraryW("plugin.dll")
print(ctypes.CDLL("plugin.dll").g())
"""
    assert build.prints(wheel, code).split() == ["True", "True", "7"]
