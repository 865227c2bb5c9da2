"""Shipped files reach the wheel's own copy of a library, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import wheels
from tests.support.cli import check, refused, repair, sh
from tests.support.linux import AARCH64, HOST, executable, library, returns
from tests.support.resources import data_folder, reader, reading, wheel_using

RULE = "outside-resource"
FIRST_HOOK = Path(__file__).parents[1] / "interface/stored/hook.txt"
VALUE = "from demo import core; print(core.value())"
PRINTS = '#include <stdio.h>\nint foo(void); int main(void) { printf("%d", foo()); }'
KNOWN = """
[libraries.foo]
match = "libfoo.so*"
places = ["*/share/foo"]
variables = ["FOO_DATA"]
needed = true
"""


def policy(project, more=""):
    (project.root / "policy.toml").write_text(KNOWN + more)
    return "--policy", project.root / "policy.toml"


def setting(name, value):
    return f"import os; os.environ[{name!r}] = {str(value)!r}; "


def as_another_project(project, wheel_name="other"):
    files = {f"{wheel_name}/__init__.py": "", f"{wheel_name}/core.so": project.build / "core.so"}
    return wheels.pack(project.root / wheel_name, files, name=wheel_name)


def test_other_copies_and_children_go_on_reading_their_own_files(project, folder, ship):
    foo = reader(project, folder)
    tool = executable(project.root / "tool", PRINTS, foo, rpath=project.libs)
    wheel = wheel_using(project, foo)
    public = repair(wheel, *ship, "--public-variable", "FOO_DATA")
    assert "for the whole process, as --public-variable asked" in public.says(RULE, "note")
    leaking = project.install(public.output)
    private = project.install(repair(wheel, *ship, "--strict", again=ship).output)
    (folder / "number").write_text("7")
    code = f"""import ctypes, subprocess; from demo import core
print(core.value(), ctypes.CDLL({str(foo)!r}).foo(), subprocess.getoutput({str(tool)!r}))"""
    assert leaking.prints(code) == "42 42 42"
    assert private.prints(code) == "42 7 7"


@pytest.mark.parametrize(
    ("bundled", "value"),
    [
        ("other/libfoo.so.1", "42"),
        ("other.libs/libfoo-1a2b3c4d.so.1", "42"),
        ("other/libx.so", "7"),
    ],
)
def test_what_a_package_sets_for_its_own_copy_is_not_the_users(
    project, folder, ship, bundled, value
):
    result = repair(wheel_using(project, reader(project, folder)), *ship).output
    init = "import os\nos.environ['FOO_DATA'] = os.path.join(os.path.dirname(__file__), 'data')\n"
    files = {"other/__init__.py": init, "other/data/number": "7", bundled: ""}
    environment = project.install(result, wheels.pack(project.root / "other", files, name="other"))
    for order in ("demo, other", "other, demo"):
        assert environment.prints(f"import {order}; {VALUE}") == value


def test_two_wheels_with_one_build_of_a_library_and_data_of_their_own(project, folder, ship):
    foo = reader(project, folder)
    above = library(project.libs / "libup.so.1", returns("up", "foo()", "foo"), foo)
    core = project.module(returns("value", "up()", "up"), above)
    first = repair(project.wheel({"demo/core.so": core}), *ship, "-l", project.libs).output
    (folder / "number").write_text("43")
    second = repair(as_another_project(project), *ship, "-l", project.libs).output
    project.delete_build()
    environment = project.install(first, second)
    for order in ("demo.core, other.core", "other.core, demo.core"):
        code = f"import {order}; print(demo.core.value(), other.core.value())"
        assert environment.prints(code) == "42 43"
    assert not check(first, "--with", second).found(RULE)


def test_the_copy_follows_what_the_user_sets_after_the_import(project, folder, ship):
    environment = project.install(
        repair(wheel_using(project, reader(project, folder)), *ship).output
    )
    project.delete_build()
    mine = data_folder(project.root / "mine", 7)
    code = f"""import os; from unittest.mock import patch; from demo.core import value
with patch.dict(os.environ, FOO_DATA={str(mine)!r}): print(value())
print(value()); os.environ["FOO_DATA"] = {str(mine)!r}; print(value())
del os.environ["FOO_DATA"]; print(value(), os.getenv("FOO_DATA"))"""
    assert environment.prints(code).split() == ["7", "42", "7", "42", "None"]


def test_only_the_name_changes_among_the_constants(project, folder, ship):
    foo = reader(project, folder)
    outcome = repair(wheel_using(project, foo), *ship)
    (change,) = (change for change in outcome.changes if change["kind"] == "variable")
    assert (change["old"], change["new"][4:]) == ("FOO_DATA", "DATA")
    constants = []
    for path in (foo, project.unpack(outcome.output) / change["file"]):
        sh("objcopy", "-O", "binary", "-j", ".rodata", path, project.root / "rodata")
        constants.append((project.root / "rodata").read_bytes())
    assert constants[0].replace(b"FOO_DATA", change["new"].encode()) == constants[1] != constants[0]


def test_a_variable_that_adds_and_places_of_the_users(project, folder):
    source = f"""#include <stdlib.h>
    const char *places(void) {{ return getenv("FOO_DATA") ?: "{folder}"; }} int foo(void) {{}}"""
    wheel = wheel_using(project, library(project.libs / "libfoo.so.1", source))
    options = policy(project, 'adds = true\nusers-places = ["~/.foo", "~/absent"]')
    environment = project.install(repair(wheel, *options).output)
    data_folder(project.root / ".foo")
    code = """import ctypes, os, demo.core
places = ctypes.CDLL(demo.core.__file__).places; places.restype = ctypes.c_char_p
print(*[os.path.basename(place) for place in places().decode().split(":")])"""
    assert environment.prints(setting("HOME", project.root) + code) == ".foo foo_data"
    assert environment.prints(setting("FOO_DATA", "mine") + code) == "mine foo_data"


SHARES_ITS_END = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
%s
int value(void) {
    char path[4096]; int number = -1;
    snprintf(path, sizeof path, "%%s/number", getenv("ATLAS_DATA") ?: "/nowhere");
    FILE *file = fopen(path, "r");
    if (file) fscanf(file, "%%d", &number);
    return number + other()[0];
}
"""
IN_CODE = '__attribute__((noipa)) const char *other(void) { return "%s"; }'
IN_DATA = 'const char *volatile text = "%s"; const char *other(void) { return text; }'


@pytest.mark.parametrize(
    ("toolchain", "form", "end"),
    [
        (HOST, IN_CODE, "DATA"),
        (HOST, IN_CODE, "LAS_DATA"),
        (HOST, IN_DATA, "AS_DATA"),
        (AARCH64, IN_DATA, "LAS_DATA"),
    ],
)
def test_a_string_that_is_the_end_of_the_name_stays_as_it_is(project, folder, toolchain, form, end):
    source = SHARES_ITS_END % (form % end)
    core = project.module(source, toolchain=toolchain, flags=["-Os"])
    assert core.read_bytes().count(f"{end}\0".encode()) == 1
    wheel = project.wheel({"demo/core.so": core}, platform=f"linux_{toolchain.arch}")
    outcome = repair(wheel, "--ship", f"ATLAS_DATA={folder}")
    (name,) = (change["new"] for change in outcome.changes if change["kind"] == "variable")
    assert name.endswith(end) and name != "ATLAS_DATA"
    if toolchain is HOST:
        project.delete_build()
        assert project.value(outcome.output) == str(42 + ord(end[0]))


NO_STRING_OF_ITS_OWN = {
    "end": 'const char *volatile longer = "MY_FOO_DATA";\n#define NAME "FOO_DATA"',
    "start": 'const char *volatile shorter = "OO_DATA";\n#define NAME "FOO_DATA"',
    "code": 'const char *volatile shown = "FOO_DATA";\n#define NAME (char[]){"FOO_DATA"}',
}


@pytest.mark.parametrize("form", NO_STRING_OF_ITS_OWN)
def test_a_name_that_cannot_be_renamed_is_not_set_unasked(project, folder, ship, form):
    source = NO_STRING_OF_ITS_OWN[form] + reading(folder, "NAME")
    wheel = wheel_using(project, library(project.libs / "libfoo.so.1", source, flags=["-Os"]))
    assert "--public-variable FOO_DATA" in refused(wheel, *ship).says(RULE, "error")
    by_default = repair(wheel, *policy(project))
    assert "--public-variable FOO_DATA" in by_default.says(RULE, "warning")
    assert wheels.read(by_default.output, "demo/__init__.py") == b""
    asked = repair(wheel, *policy(project), "--public-variable", "FOO_DATA").output
    project.delete_build()
    assert project.value(asked) == "42"


def test_a_plain_word_is_not_renamed_on_a_guess(project, folder):
    foo = reader(project, "/nowhere", "DATA")
    source = '#include <stdlib.h>\nchar *command(void) { return getenv("MAIL") ?: "DATA"; }'
    mail = library(project.libs / "libmail.so.1", source)
    ship = "--ship", f"DATA={folder}"
    both = project.wheel({"demo/core.so": project.user_of(foo, mail, rpath=project.libs)})
    assert "--public-variable DATA" in refused(both, *ship).says(RULE, "error")
    assert project.value(repair(wheel_using(project, foo), *ship).output) == "42"


AS_A_STD_STRING = """
#include <cstdio>
#include <cstdlib>
#include <string>
__attribute__((noinline)) const char *read(const std::string &n) { return getenv(n.c_str()); }
extern "C" int foo() { return read("NAME") ? 42 : printf("set %s\\n", "NAME"); }
"""


@pytest.mark.parametrize("name", ["ATLAS", "AT_DATA", "ATLAS_DATA", "ATLAS_DATA_DIRECTORY"])
def test_a_name_that_the_compiler_copied_in_pieces_is_not_half_renamed(project, folder, name):
    source = AS_A_STD_STRING.replace("NAME", name)
    foo = library(project.libs / "libfoo.so.1", source, "-lstdc++", flags=["-O2"], language="c++")
    outcome = refused(wheel_using(project, foo), "--ship", f"{name}={folder}")
    assert f"--public-variable {name}" in outcome.says(RULE, "error")


def test_so_on_aarch64(project, folder):
    source = """char *getenv(const char *); int puts(const char *);
    int foo(void) {
        char name[9]; __builtin_memcpy(name, "FOO_DATA", 8); name[8] = 0;
        return getenv(name) ? 42 : puts("FOO_DATA");
    }"""
    code, target = project.root / "foo.o", "--target=aarch64-linux-gnu"
    sh("clang", target, "-O2", "-fPIC", "-c", "-xc", "-", "-o", code, input=source)
    foo = AARCH64.library(project.libs / "libfoo.so.1", "", code)
    core = project.user_of(foo, rpath=project.libs, toolchain=AARCH64)
    wheel = project.wheel({"demo/core.so": core}, platform="linux_aarch64")
    assert "FOO_DATA" in refused(wheel, "--ship", f"FOO_DATA={folder}").says(RULE, "error")


def test_a_modules_attribute_of_the_same_name_stays(project, folder, ship):
    source = '#include <stdlib.h>\nconst char *attribute = "FOO_DATA"; int foo(void);'
    source += 'int value(void) { return foo() + !!getenv("VERBOSE"); }'
    core = project.module(source, reader(project, folder), rpath=project.libs)
    outcome = repair(project.wheel({"demo/core.so": core}), *ship)
    assert outcome.says(RULE, "warning").startswith("demo/core.so may use FOO_DATA")
    assert b"FOO_DATA" in wheels.read(outcome.output, "core.so")
    project.delete_build()
    assert project.value(outcome.output) == "42"


def test_two_wheels_with_a_library_of_their_own_under_one_name(project, folder, ship):
    foo = reader(project, "/nowhere")
    core, results = project.user_of(foo, rpath="$ORIGIN"), []
    for name, number in (("demo", "42"), ("other", "43")):
        (folder / "number").write_text(number)
        files = {f"{name}/__init__.py": "", f"{name}/core.so": core, f"{name}/{foo.name}": foo}
        results.append(repair(wheels.pack(project.root / name, files, name=name), *ship).output)
    code = "import demo.core, other.core; print(demo.core.value(), other.core.value())"
    assert project.install(*results).prints(code) == "42 43"


def test_later_options_leave_a_repaired_wheel_working(project, folder, ship):
    wheel = wheel_using(project, reader(project, folder))
    first = repair(wheel, *ship, "--lib-sdir", "/.libs").output
    (folder / "number").write_text("43")
    second = repair(first, *ship, "--public-variable", "FOO_DATA")
    assert "Repair the original wheel" in second.says("unused-option", "warning")
    assert wheels.names(second.output) == wheels.names(first)
    assert b"['demo/.libs']" in wheels.read(second.output, "hook-_demo_pyinstaller.collect.py")
    assert project.value(second.output) == "43"


def test_the_wheels_own_python_code_uses_the_private_name(project, folder, ship):
    source = '''"""Set os.environ["FOO_DATA"]."""\nimport os
def number(): return open(os.environ.get( 'FOO_DATA', "") + "/number").read()
def use(folder): os.environ["FOO_DATA"] = folder\n'''
    files = {"demo/data.py": source, "demo/odd.py": "import os\nN = 'FOO_DATA'\nos.getenv(N)"}
    wheel = wheel_using(project, reader(project, folder), files)
    outcome = repair(wheel, *ship, again=ship)
    assert outcome.says(RULE, "warning").startswith("demo/odd.py may use FOO_DATA")
    project.delete_build()
    environment = project.install(outcome.output)
    code = "from demo import data; print(data.number(), data.__doc__)"
    assert environment.prints(code) == '42 Set os.environ["FOO_DATA"].'
    mine = data_folder(project.root / "mine", 7)
    assert environment.prints(setting("FOO_DATA", mine) + code).startswith("7 ")
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {VALUE!r}])"
    code = f"from demo import data; data.use({str(mine)!r}); {VALUE}; {child}"
    assert environment.prints(code).split() == ["7", "7"]


def test_the_wheels_commands_find_the_files(project, folder, ship):
    linked = executable(project.build / "a", PRINTS, reader(project, folder), rpath=project.libs)
    alone = executable(project.build / "b", PRINTS + reading(folder))
    files = {"demo-1.0.data/scripts/linked": linked, "demo-1.0.data/scripts/alone": alone}
    result = repair(project.wheel(files), *ship, "--strict", again=ship).output
    project.delete_build()
    commands = project.install(result).directory / "bin"
    mine = {"FOO_DATA": str(data_folder(project.root / "mine", 7))}
    for name in ("linked", "alone"):
        assert (sh(commands / name, env={}), sh(commands / name, env=mine)) == ("42", "7")


def test_a_program_that_no_hook_serves_keeps_the_users_variable(project, folder, ship):
    tool = executable(project.build / "tool", PRINTS, reader(project, folder), rpath=project.libs)
    outcome = repair(project.wheel({"demo-1.0.data/data/bin/tool": tool}), *ship)
    assert "no import hook sets FOO_DATA" in outcome.says(RULE, "warning")
    project.delete_build()
    mine = {"FOO_DATA": str(data_folder(project.root / "mine", 7))}
    assert sh(project.install(outcome.output).directory / "bin/tool", env=mine) == "7"


def test_a_frozen_application_has_the_files(project, folder, ship):
    """The project has a hook of its own, and another wheel is served by a .pth file."""
    own_hook = {
        "demo/hooks/__init__.py": "def folders(): return __path__",
        "demo/hooks/hook-demo.py": "hiddenimports = ['demo.hidden']",
        "demo/hidden.py": "",
        "demo-1.0.dist-info/entry_points.txt": "[pyinstaller40]\r\nhook-dirs=demo.hooks:folders",
    }
    foo = reader(project, folder)
    first = repair(wheel_using(project, foo, own_hook), *ship, again=ship).output
    (folder / "number").write_text("43")
    top = {"top.so": project.user_of(foo, rpath=project.libs, name="top")}
    second = repair(wheels.pack(project.root / "top", top, name="top"), *ship).output
    project.delete_build()
    site = project.install(first, second).site_packages
    (project.root / "app.py").write_text(
        "import top, demo.core; __import__('demo.' + 'hidden'.lower())\n"
        "print(demo.core.value(), top.value())"
    )
    variables = {"PATH": os.defpath, "PYTHONPATH": str(site), "HOME": str(project.root)}
    sh(sys.executable, "-m", "PyInstaller", "app.py", env=variables, cwd=project.root)
    site.rename(project.root / "gone")
    assert sh(project.root / "dist/app/app", env={}) == "42 43\n"


def test_a_module_at_the_top_sees_what_the_user_set_before_its_import(project, folder, ship):
    core = project.user_of(reader(project, folder), rpath=project.libs)
    result = repair(wheels.pack(project.root / "dist", {"core.so": core}), *ship).output
    mine = setting("FOO_DATA", data_folder(project.root / "mine", 7))
    assert project.install(result).prints(mine + "import core; print(core.value())") == "7"


def with_the_first_hook(project, wheel, ship):
    """The wheel as the first format left it: the library reads the public name."""
    public = repair(wheel, *ship, "--public-variable", "FOO_DATA").output
    kept = [name for name in wheels.names(public) if "-info/" not in name and "_pyi" not in name]
    files = {name: wheels.read(public, name) for name in kept}
    files["demo/__init__.py"] = FIRST_HOOK.read_text() + "VERSION = 7\n"
    return wheels.pack(project.root / "first", files, platform=public.stem.rpartition("-")[2])


def test_a_hook_of_the_first_format_is_read_and_brought_up_to_date(project, folder, ship):
    foo = reader(project, folder)
    above = library(
        project.libs / "libup.so.1", returns("up", "foo()", "foo"), foo, runpath=project.libs
    )
    core = project.module(returns("value", "up()", "up"), above, rpath=project.libs)
    old = with_the_first_hook(project, project.wheel({"demo/core.so": core}), ship)
    (folder / "number").write_text("43")
    plain = repair(as_another_project(project)).output
    assert "sets FOO_DATA for the whole process" in check(old).says(RULE, "warning")
    new = repair(old, "--strict").output
    assert not check(new).found(RULE)
    for order in ("demo.core, other.core", "other.core, demo.core"):
        code = f"import {order}; print(demo.core.value(), other.core.value(), demo.VERSION)"
        assert project.install(old, plain).prints(code) == "42 42 7"
        assert project.install(new, plain).prints(code) == "42 43 7"


def test_what_a_hook_of_the_first_format_has_set_is_not_the_users(project, folder, ship):
    old = with_the_first_hook(project, wheel_using(project, reader(project, folder)), ship)
    (folder / "number").write_text("43")
    new = repair(as_another_project(project), *ship).output
    environment = project.install(old, new)
    for order in ("demo.core, other.core", "other.core, demo.core"):
        code = f"import {order}; print(demo.core.value(), other.core.value())"
        assert environment.prints(code) == "42 43"


def test_a_child_with_another_installation_gets_its_own_files(project, folder, ship):
    result = repair(wheel_using(project, reader(project, folder)), *ship).output
    parent, child = project.install(result), project.install(result)
    (child.site_packages / "demo.libs/foo_data/number").write_text("7")
    command = [str(child.python), "-c", VALUE]
    code = f"import demo, subprocess; subprocess.run({command})"
    assert parent.prints(code) == "7"


def test_a_file_that_left_the_folder_leaves_the_wheel(project, folder, ship):
    (folder / "withdrawn").write_text("old")
    first = repair(wheel_using(project, reader(project, folder)), *ship).output
    (folder / "withdrawn").unlink()
    second = repair(first, *ship, again=ship)
    assert [c["file"] for c in second.changes if c["kind"] == "remove"] == [
        "demo.libs/foo_data/withdrawn"
    ]
    assert project.value(second.output) == "42"


def test_another_place_that_the_build_read_is_named(project, folder):
    grids = data_folder(project.root / "grids")
    wheel = wheel_using(project, reader(project, folder))
    outcome = repair(wheel, *policy(project), env={"FOO_DATA": f"{folder}:{grids}"})
    assert f"reads {grids}" in outcome.says(RULE, "warning")


GEOID = """
typedef struct { double v[4]; } Point;
void *proj_create_crs_to_crs(void *, char *, char *, void *); Point proj_trans(void *, int, Point);
int value(void) {
    void *to_sea_level = proj_create_crs_to_crs(0, "EPSG:4979", "EPSG:4326+5773", 0);
    return proj_trans(to_sea_level, 1, (Point){{40.7, -74, 0, 0}}).v[2];
}
"""


def test_real_proj_gives_the_height_that_it_gave_here(project):
    wheel = project.wheel({"demo/core.so": project.module(GEOID, "-l:libproj.so.25")})
    assert project.value(wheel) == "32"
    python = project.install(repair(wheel, "-z", "1").output).python
    command = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/usr/share/proj", python, "-c"]
    code = f"import os; {VALUE}; print([name for name in os.environ if 'PROJ' in name])"
    assert subprocess.run([*command, code], capture_output=True, env={}).stdout == b"32\n[]\n"
