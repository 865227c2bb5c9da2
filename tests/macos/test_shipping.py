"""Plugins and data of a library that is copied into a macOS wheel."""

from tests.support import macho, wheels
from tests.support.cli import repair
from tests.support.magma import ARM, installed, module

HOST = """
char *getenv(const char *);
const char *volatile place;
int foo(void) { place = getenv("FOO_PLUGINS") ?: "%s"; return 42; }
"""


def test_the_warning_has_the_line_that_ships_and_repairs_a_plugin(project):
    folder, name = project.libs / "foo-plugins", project.libs / "libfoo.dylib"
    lookup = ["-undefined", "dynamic_lookup"]
    foo = macho.link(name, HOST % folder, ["-dylib", "-install_name", name, *lookup])
    macho.bundle(folder / "auth.so", "int foo(void); int plug(void) { return foo(); }", links=[foo])
    wheel = project.wheel({"demo/core.so": module(project, foo, uses="foo")}, platform=ARM)
    line = f"--ship FOO_PLUGINS={folder}"
    assert line in repair(wheel).says("outside-resource", "warning")

    outcome = repair(wheel, *line.split())
    assert not outcome.found("outside-resource", "warning")
    assert b"FOO_PLUGINS" in wheels.read(outcome.output, "__init__.py")
    plugin = installed(project, outcome.output).parent / ".dylibs/foo_plugins/auth.so"
    assert macho.describe(plugin).needed[0] == "@loader_path/../libfoo.dylib"
