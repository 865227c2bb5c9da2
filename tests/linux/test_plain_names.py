"""A copy that is opened by its plain name is not taken for another package's, nor that for it."""

import shutil
from pathlib import Path

import _cffi_backend
import cffi
import pycparser
import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, run
from tests.support.linux import (
    AARCH64,
    HOST,
    OPENS_A_COMPUTED_NAME,
    dynamic,
    library,
    opens,
    returns,
)
from tests.support.resources import data_folder, reader

RULE = "dlopen-library"
FIRST_HOOK = Path(__file__).parents[1] / "interface/stored/hook.txt"
CTYPES = "import ctypes\nlib = ctypes.CDLL('libfoo.so.1')\n"
CFFI = "import cffi\nffi = cffi.FFI()\nffi.cdef('int foo();')\nlib = ffi.dlopen('libfoo.so.1')\n"


def pure(project, files, name="demo"):
    return wheels.pack(project.root / name, files, name=name, platform="any", python="py3-none")


def including(project, files, value=42, name="demo"):
    """The repaired wheel of a project with a libfoo of its own."""
    foo = library(project.libs / name / "libfoo.so.1", returns("foo", value))
    options = ["--include", foo.name, "-l", foo.parent]
    return repair(pure(project, files, name), *options, again=options)


def with_cffi(environment):
    for package in (cffi, pycparser):
        (environment.site_packages / package.__name__).symlink_to(package.__path__[0])
    shutil.copy(_cffi_backend.__file__, environment.site_packages)
    return environment


def neighbour(project, value=7):
    """Code that prints what a module gets which links this machine's libfoo."""
    foo = library(project.root / "system/libfoo.so.1", returns("foo", value))
    source = returns("value", "foo()", "foo")
    user = library(project.root / "system/user.so", source, foo, runpath=foo.parent)
    return f"import ctypes; print(ctypes.CDLL({str(user)!r}).value())\n"


@pytest.mark.parametrize(
    "source",
    [
        CTYPES,
        CFFI,
        "import ctypes\nlib = ctypes.PyDLL(name=b'lib%s.so.1' % b'foo', mode=0)",
        CTYPES + "class Mine(ctypes.CDLL): pass\nlib = ctypes.LibraryLoader(Mine)['libfoo.so.1']",
    ],
    ids=["ctypes", "cffi", "computed", "subclass"],
)
def test_two_wheels_and_a_neighbour_each_get_their_own(project, source):
    first = including(project, {"demo/__init__.py": source}).output
    second = including(project, {"other.py": source}, 43, "other").output
    assert run("check", "--strict", "--together", first, second).returncode == 0
    environment = with_cffi(project.install(first, second))
    steps = {
        "import demo; print(demo.lib.foo())\n": "42",
        "import other; print(other.lib.foo())\n": "43",
        neighbour(project): "7",
    }
    for order in (list(steps), list(steps)[::-1]):
        assert environment.prints("".join(order)).split() == [steps[step] for step in order]


def test_the_data_of_an_opened_library_reach_only_it(project):
    folder = data_folder(project.build / "share/foo")
    foo = reader(project, folder)
    options = ["--include", foo, "--ship", f"FOO_DATA={folder}"]
    result = repair(pure(project, {"demo/__init__.py": CTYPES}), *options).output
    (folder / "number").write_text("7")
    user = library(project.root / "user.so", returns("v", "foo()", "foo"), foo, rpath=foo.parent)
    code = f"import ctypes, demo; print(demo.lib.foo(), ctypes.CDLL({str(user)!r}).v())"
    assert project.install(result).prints(code) == "42 7"


def test_whose_call_it_is(project):
    """A helper acts for its caller. A module that is imported, or has its own library, does not."""
    load = "import ctypes\ndef load(): return ctypes.CDLL('libfoo.so.1').foo()\n"
    source = CTYPES + "import helper, other\nvalues = helper.load(), helper.found, other.load()\n"
    first = including(project, {"demo/__init__.py": source}).output
    second = including(project, {"other/__init__.py": load}, 43, "other").output
    environment = project.install(first, second)
    (environment.site_packages / "helper.py").write_text(load + "found = load()\n")
    code = "import demo, helper; print(*demo.values, helper.load())"
    assert environment.prints(neighbour(project) + code).split() == ["7", "42", "7", "43", "7"]
    # With no other libfoo on the machine, such a call would fail.
    assert environment.prints(code) == "42 42 43 42"


def test_each_package_of_the_wheel_gets_the_real_file_by_any_of_its_names(project):
    foo = library(project.libs / "libfoo.so.1.2", returns("foo", 42), soname="libfoo.so.1")
    files = {
        "demo/__init__.py": "import ctypes\nlib = ctypes.CDLL('libfoo.so')\n",
        "second.py": "import demo\nlib = demo.ctypes.cdll['libfoo.so.%d' % 1]\n",
    }
    environment = project.install(repair(pure(project, files), "--include", foo).output)
    code = "ctypes.cdll['libfoo.so.1']; import second; print(second.lib.foo(), second.lib._name)"
    _, value, path = environment.prints(neighbour(project) + code).split()
    assert value == "42" and dynamic(path)["soname"].startswith("libfoo-")


def test_the_hook_copes_with_what_others_have_done(project):
    source = (
        "import ctypes\ndef dlopen(name): return ctypes.CDLL(name)\nlib = dlopen('libfoo.so.1')"
    )
    outcome = including(project, {"demo.py": source})
    assert not outcome.found(RULE, "warning")
    environment = project.install(outcome.output)
    code = """import ctypes, pathlib
real = ctypes.CDLL
ctypes.CDLL = lambda name: real(name)
import demo
__file__ = pathlib.Path("main.py")
print(demo.lib.foo(), real("libfoo.so.1").foo())"""
    assert environment.prints(neighbour(project) + code).split() == ["7", "42", "7"]


def test_a_loader_keeps_what_it_opened_and_may_be_mocked_or_reloaded(project):
    source = CTYPES + "def get(): return getattr(ctypes.cdll, 'libfoo.so.1')\n"
    environment = project.install(including(project, {"demo.py": source}).output)
    code = """import ctypes, importlib, unittest.mock
with unittest.mock.patch("ctypes.cdll"):
    import demo
print(demo.get() is demo.get())
importlib.reload(ctypes)
print(importlib.reload(demo).lib.foo())"""
    assert environment.prints(code).split() == ["True", "42"]


def test_a_module_that_works_the_name_out_finds_what_python_opened(project):
    plug = library(project.libs / "libplug.so", returns("plug", 42))
    source = OPENS_A_COMPUTED_NAME.replace("RTLD_NOW", "RTLD_NOW | RTLD_NOLOAD")
    init = CTYPES.replace("libfoo.so.1", plug.name)
    wheel = project.wheel({"demo/__init__.py": init, "demo/core.so": project.module(source)})
    assert project.value(repair(wheel, "--include", plug).output) == "42"


def test_the_sites_library_can_take_the_place_of_an_opened_one(project):
    portable = including(project, {"demo.py": CTYPES}, 1).output
    site = library(project.root / "site/libfoo.so.1", returns("foo", 42)).parent
    result = repair(portable, "-l", site, "--use-system=libfoo*", command="unmanylinuxize")
    assert project.install(result.output).prints("import demo; print(demo.lib.foo())") == "42"


def test_a_library_that_python_opens_and_a_module_links_is_loaded_once(project):
    foo = library(project.libs / "libfoo.so.1", "static int n; int foo(void) { return 40 + n++; }")
    source = returns("value", "foo() + again()", "foo") + opens("again", foo.name, "foo")
    wheel = project.wheel({"demo/__init__.py": CTYPES, "demo/core.so": project.module(source, foo)})
    environment = project.install(repair(wheel, "--include", foo.name, "-l", project.libs).output)
    project.delete_build()
    code = "import demo.core; print(demo.lib.foo())\n"
    assert environment.prints(code + "print(demo.core.value())").split() == ["40", "83"]
    assert environment.prints(code + neighbour(project)).split() == ["40", "7"]


def test_a_library_that_the_wheel_holds(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    wheel = project.wheel({"demo/__init__.py": CTYPES, "demo/lib/libfoo.so.1": foo})
    environment = project.install(repair(wheel, "--include", foo.name).output)
    ours = "import demo; print(demo.lib.foo())\n"
    assert environment.prints(ours + neighbour(project)).split() == ["42", "7"]
    assert environment.prints(neighbour(project) + ours).split() == ["7", "42"]


@pytest.mark.parametrize("argument", ["'libfoo.so.1'", "'libfoo.so'", "'lib%s.so.1' % 'foo'"])
def test_a_wheel_of_the_first_hook_gives_up_the_plain_name(project, argument):
    name = eval(argument)
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    files = {"demo.libs/libfoo.so.1": foo}
    if name != foo.name:
        files[f"demo.libs/{name}"] = library(project.libs / name, "", foo, rpath="$ORIGIN")
    preloader = project.libs / f"load-{name}"
    library(preloader, "", project.libs / name, rpath="$ORIGIN", soname=None)
    loads = "    for path in libraries: __import__('ctypes').CDLL(os.path.join(here, path))\n"
    start = FIRST_HOOK.read_text().partition("    for names")[0]
    call = f"_wheelfix_hook([], ['../demo.libs/load-{name}'])\ndel _wheelfix_hook\n"
    files["demo/__init__.py"] = f"{start}{loads}{call}# wheelfix: end\n" + CTYPES.replace(
        repr(foo.name), argument
    )
    old = project.wheel(files | {f"demo.libs/load-{name}": preloader}, platform=HOST.tag)
    code = "import demo; print(demo.lib.foo())\n" + neighbour(project)
    assert project.install(old).prints(code).split() == ["42", "42"]
    assert "shares with every other package" in check(old).says(RULE, "warning")
    assert project.install(repair(old, "--strict").output).prints(code).split() == ["42", "7"]


def with_a_generated_ffi(project, c_source=None):
    builder = cffi.FFI()
    builder.set_source("_ffi", c_source)
    builder.cdef("" if c_source else "int foo();")
    module = Path(builder.compile(tmpdir=str(project.root)))
    return {
        module.name: module,
        "demo.py": "from _ffi import ffi\nlib = ffi.dlopen('libfoo.so.1')\n",
    }


def test_a_module_that_cffi_generated_gets_the_wheels_own(project):
    outcome = including(project, with_a_generated_ffi(project))
    assert not outcome.found(RULE, "warning")
    environment = with_cffi(project.install(outcome.output))
    ours = "import _ffi, demo; print(demo.lib.foo())\n"
    assert environment.prints(ours + neighbour(project)).split() == ["42", "7"]
    assert environment.prints(neighbour(project) + ours).split() == ["7", "42"]
    code = "import _cffi_backend as b; theirs = b.FFI(); import demo\n"
    assert (
        environment.prints(code + "print(isinstance(theirs, b.FFI), isinstance(1, b.FFI))")
        == "True False"
    )


def test_a_compiled_ffi_still_gets_the_library_by_its_plain_name(project):
    outcome = including(project, with_a_generated_ffi(project, "/* C */"))
    assert "compiled cffi module" in outcome.says(RULE, "warning")
    environment = with_cffi(project.install(outcome.output))
    assert "libfoo.so.1" in environment.prints("import demo; print(demo.lib)")


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        (HOST, ["-O0"]),
        (HOST, ["-O2", "-fno-plt"]),
        (HOST, ["-O2", "-fcf-protection", "-Wl,-z,now,-z,ibtplt"]),
        (AARCH64, ["-O0"]),
        (AARCH64, ["-O2", "-mbranch-protection=standard"]),
    ],
)
def test_a_name_that_only_goes_to_dlopen_becomes_private(project, toolchain, flags):
    calls = {
        "direct": "return dlopen(NAME, RTLD_LAZY | RTLD_NOLOAD);",
        "joined": 'char path[99]; sprintf(path, "%s%s", start, NAME); return dlopen(path, 2);',
        "kept": "shown = NAME; return dlopen(NAME, 2);",
        "stored": "return dlopen(NAME, 2); } char *names[] = {NAME}; void g() {",
        "passed": "return dlopen(NAME, 2); } void *g(char *name) { return dlopen(name, 2);",
    }
    sonames = []
    for name, call in calls.items():
        copy = toolchain.library(project.libs / f"lib{name}.so.1", returns("f", 42))
        source = f"""#include <dlfcn.h>
            #include <stdio.h>
            char *start = "", *shown;
            void *get(void) {{ {call.replace("NAME", f'"{copy.name}"')} }}
            int value(void) {{ return ((int (*)(void))dlsym(get(), "f"))(); }}"""
        user = toolchain.library(project.build / name, source, copy, flags=flags)
        wheel = project.wheel({"demo/user.so": user}, platform=f"linux_{toolchain.arch}")
        top = project.unpack(repair(wheel, "-l", project.libs).output)
        copy.unlink()
        sonames += [dynamic(path)["soname"] for path in top.glob(f"demo.libs/lib{name}-*")]
        assert toolchain.call(top / "demo/user.so") == 42
    assert sonames[0].startswith("lib0")
    assert sonames[1:] == [f"lib{name}.so.1" for name in list(calls)[1:]]


def with_two_namesakes(project, more=""):
    files = {}
    for value in (42, 7):
        foo = library(project.libs / f"{value}/libfoo.so.1", returns("foo", value))
        source = opens("value", foo.name, "foo") + returns("f", "foo()", "foo") + more
        path = project.build / f"{value}.so"
        files[f"demo/{value}.so"] = library(path, source, foo, rpath=foo.parent)
    return project.wheel(files)


def test_each_of_two_namesakes_is_opened_by_the_binary_that_links_it(project):
    top = project.unpack(repair(with_two_namesakes(project)).output)
    project.delete_build()
    assert [HOST.call(top / f"demo/{value}.so") for value in (42, 7)] == [42, 7]


def test_two_namesakes_that_must_keep_their_name_are_refused(project):
    wheel = with_two_namesakes(project, 'char *names[] = {"libfoo.so.1"};')
    assert "is loaded first under that name" in refused(wheel).says("soname-clash", "error")


def test_a_freezers_own_choice_of_library_does_not_come_first(project):
    """PyInstaller collects the machine's library too, and its CDLL prefers that."""
    environment = project.install(including(project, {"demo.py": CTYPES}).output)
    collected = library(project.root / "frozen/libfoo.so.1", returns("foo", 7))
    code = f"""import ctypes, os
class Frozen(ctypes.CDLL):
    def __init__(self, name):
        super().__init__(os.path.join({str(collected.parent)!r}, name))
ctypes.CDLL, ctypes.cdll = Frozen, ctypes.LibraryLoader(Frozen)
del ctypes.pythonapi  # which PyPy lacks
import demo
print(demo.lib.foo())"""
    assert environment.prints(code) == "42"


def test_whatever_else_opens_a_linked_copy_still_finds_it(project):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    core = project.module(opens("value", foo.name, "foo") + returns("f", "foo()", "foo"), foo)
    source = "#include <dlfcn.h>\nint has(char *name) { return !!dlopen(name, RTLD_NOW); }"
    other = library(project.build / "other.so", source, soname=None)
    by_python = "import ctypes, demo.core\nfound = ctypes.CDLL('libfoo.so.%d' % 1).foo() // 42"
    by_a_binary = (
        "import ctypes, os, demo.core\n"
        "found = ctypes.CDLL(os.path.dirname(__file__) + '/other.so').has(b'libfoo.so.1')"
    )
    for late, more in ((by_python, {}), (by_a_binary, {"demo/other.so": other})):
        wheel = project.wheel({"demo/core.so": core, "demo/late.py": late} | more)
        environment = project.install(repair(wheel, "-l", project.libs).output)
        assert environment.prints("from demo.late import found; print(found)") == "1"


@pytest.mark.parametrize("toolchain", [HOST, AARCH64], ids=["host", "aarch64"])
def test_a_tail_call_keeps_the_name_of_a_copy_that_may_not_be_loaded(project, toolchain):
    """dlopen then uses its caller's caller's search paths, so only the machine's can serve it."""
    foo = toolchain.library(project.libs / "libfoo.so.1", returns("foo", 42))
    source = '#include <dlfcn.h>\nvoid *get(void) { return dlopen("libfoo.so.1", 2); }'
    files = {
        "demo/opener.so": toolchain.library(project.build / "opener", source, flags=["-O2"]),
        "demo/user.so": toolchain.library(
            project.build / "user", returns("f", "foo()", "foo"), foo
        ),
    }
    wheel = project.wheel(files, platform=f"linux_{toolchain.arch}")
    top = project.unpack(repair(wheel, "-l", project.libs).output)
    assert b"libfoo.so.1" in (top / "demo/opener.so").read_bytes()
    assert [dynamic(path)["soname"] for path in top.glob("demo.libs/libfoo-*")] == [foo.name]


@pytest.mark.parametrize(
    "holder",
    [
        ".globl NAMES; NAMES: .long 0; name: .asciz LIB; .size NAMES, . - NAMES",
        # clang makes such a table of a switch that returns strings.
        "one: .zero 1; name: .asciz LIB; .p2align 2; table: .long one - table, name - table",
    ],
    ids=["exported", "table"],
)
def test_a_name_that_can_be_read_in_another_way_stays(project, holder):
    foo = library(project.libs / "libfoo.so.1", returns("foo", 42))
    holder = holder.replace("LIB", '\\"libfoo.so.1\\"')
    source = f"""#include <dlfcn.h>
        __asm__(".section .rodata; .zero 8; {holder}; .text");
        #pragma GCC visibility push(hidden)
        extern const char name[], table[];
        #pragma GCC visibility pop
        void *get(void) {{ return dlopen(name, 2); }}"""
    source += "const char *start(void) { return table; }" if "table" in holder else ""
    user = library(project.build / "user.so", source + returns("f", "foo()", "foo"), foo)
    top = project.unpack(repair(project.wheel({"demo/user.so": user}), "-l", project.libs).output)
    assert b"lib0" not in (top / "demo/user.so").read_bytes()


@pytest.mark.parametrize("namer", ["libbar.so.1", "libfoo_front.so.1"])
def test_a_copy_that_is_linked_and_opened_never_meets_a_neighbours(project, namer):
    flags = ["-Wl,--build-id=none"]
    foo = library(project.libs / "libfoo.so.1", returns("foo", 21))
    opener = library(project.libs / namer, opens("later", foo.name, "foo"), flags=flags)
    core = project.module(returns("value", "foo() + later()", "foo", "later"), foo, opener)
    options = ["-l", project.libs]
    outcome = repair(project.wheel({"demo/core.so": core}), *options)
    assert not dry_run(outcome.output, *options).rules("warning")
    environment = project.install(outcome.output)
    ours, theirs = "from demo import core; print(core.value())\n", neighbour(project)
    assert environment.prints(ours + theirs + ours).split() == ["42", "7", "42"]
    assert environment.prints(theirs + ours).split() == ["7", "42"]
