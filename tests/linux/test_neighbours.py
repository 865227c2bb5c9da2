"""A wheel that works alone must not break the other packages in its process."""

import shutil
import sys

import pytest

from tests.support import editing, elf_bytes
from tests.support.cli import check, dry_run, refused, repair, sh, tool
from tests.support.linux import AARCH64, ARMV7L, CROSS, HOST, I686, MUSL, Toolchain, returns
from wheelfix.formats.elf.binding import binding_difference, rebind
from wheelfix.formats.elf.image import Rebinding
from wheelfix.formats.elf.layout import Layout
from wheelfix.formats.elf.runtime_copy import load_hook
from wheelfix.formats.elf.symbols import Tables
from wheelfix.host.source import open_source

CXX, CLANG = Toolchain("x86_64", "g++"), Toolchain("x86_64", "clang")
STATIC, OWN_CALLS = "-static-libstdc++", "-Wl,-Bsymbolic-functions"
# It gives 42 only if its facets are found under the numbers that they were installed with.
STREAMS = """
#include <sstream>
#include <locale>
namespace {
struct Comma : std::numpunct<char> { char do_decimal_point() const override { return ','; } };
struct Own : std::locale::facet { static inline std::locale::id id; };
}
inline int &singleton() { static int count; return count; }
extern "C" int count() { return ++singleton(); }
extern "C" int value() {
    std::locale own(std::locale::classic(), new Own);
    std::ostringstream text; text.imbue(std::locale(own, new Comma));
    std::wostringstream wide; text << 1.5; wide << 7;
    return text.str() == "1,5" && wide.str() == L"7" ? 42 : -1;
}
"""
EMPTY_STRINGS = """
#include <string>
extern "C" std::string *make() { return new std::string; }
extern "C" int discard(std::string *text) { delete text; return 42; }
"""
MAKES_A_STREAM = """
#include <sstream>
extern "C" int lend(int (*use)(std::istream &)) { std::istringstream text("42"); return use(text); }
"""
# It builds no locale of its own, so it knows a facet's number only if that is shared or set up.
TAKES_A_STREAM = """
#include <iomanip>
#include <istream>
extern "C" int use(std::istream &text) {
    std::tm time{}; text >> std::get_time(&time, "%S");
    return time.tm_sec + std::use_facet<std::numpunct<char>>(text.getloc()).decimal_point() - '.';
}
"""
# <iostream> has the runtime build its locale at load, and std::cout is part of its state.
PRINTS = """
#include <iostream>
extern "C" int print() { std::cout << 42 << std::endl; return 42; }
"""
# Each function takes what another binary's made, threw or caught.
EXCHANGES = """
#include <mutex>
#include <sstream>
#include <system_error>
struct Mine : std::runtime_error { using runtime_error::runtime_error; };
extern "C" void fail() { throw Mine(std::string(40, 'x')); }
extern "C" void rethrow() { throw; }
extern "C" void fill(std::ostream &out, std::string &text, std::error_code &code) {
    for (int n = 0; n < 4; n++) out.imbue(std::locale::classic());
    out << 4.5; text += std::string(40, 'y'); code = make_error_code(std::errc::io_error);
}
extern "C" int exchange(void (*fail)(), void (*rethrow)(), decltype(fill) *fill) {
    int sum = 0; std::once_flag once; std::call_once(once, [&] { sum = 2; });
    try { try { fail(); } catch (...) { rethrow(); } }
    catch (std::exception &error) { sum += std::string(dynamic_cast<Mine &>(error).what()).size(); }
    for (int n = 0; n < 4; n++) {
        std::ostringstream out; std::string text(40, 'x'); std::error_code code;
        fill(out, text, code);
        if (out.str() != "4.5" || text.size() != 80 || code != std::errc::io_error) return -1;
    }
    return sum + std::uncaught_exceptions();
}
"""
EXCHANGED = "{a.exchange(b.fail, b.rethrow, b.fill) for a in loaded for b in loaded}"
LENT = "loaded[0].lend(loaded[1].use)"
SUBNORMAL = returns("value", "tiny / 2 == 0 ? 0 : 42").replace(
    "int", "static volatile double tiny = 0x1p-1022; int", 1
)
CONSTRUCTOR = "__attribute__((constructor)) static void start(void) { %s }\n"
SSE = "#include <pmmintrin.h>\n"
FPCR = """static inline unsigned long get(void) {
    unsigned long mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
#define SET(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode))
"""


def compiled(tmp_path_factory, source):
    """An object file, since to compile it is slow."""
    path = tmp_path_factory.mktemp("streams") / "streams.o"
    sh(tool("g++"), "-c", "-fPIC", "-x", "c++", "-", "-o", path, input=source)
    return path


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    return compiled(tmp_path_factory, STREAMS)


@pytest.fixture(scope="module")
def lender_and_borrower(tmp_path_factory):
    return [compiled(tmp_path_factory, source) for source in (MAKES_A_STREAM, TAKES_A_STREAM)]


@pytest.fixture(scope="module")
def prints(tmp_path_factory):
    return compiled(tmp_path_factory, PRINTS)


@pytest.fixture(scope="module")
def neighbour(tmp_path_factory, streams, prints):
    """Another package's module, which uses the system's runtime."""
    return linked(tmp_path_factory.mktemp("neighbour") / "other.so", streams, prints)


def linked(path, *inputs, **options):
    return CXX.library(path, "", *inputs, soname=None, **options)


def in_one_process(paths, expression="[each.value() for each in loaded]", mode="RTLD_LOCAL"):
    """The first is loaded in that mode. Gives what is printed, or nothing after a crash."""
    code = f"""if 1:
        import ctypes, os, sys
        first, *others = sys.argv[1:]
        loaded = [ctypes.CDLL(first, os.{mode}), *map(ctypes.CDLL, others)]
        print({expression})"""
    return HOST.run(sys.executable, "-S", "-c", code, *paths).stdout.strip()


def get_on(one, other):
    orders = ([one, other], [other, one])
    modes = ("RTLD_LOCAL", "RTLD_GLOBAL")
    return {in_one_process(paths, mode=mode) for paths in orders for mode in modes} == {"[42, 42]"}


def systems_runtime():
    return sh(tool("g++"), "-print-file-name=libstdc++.so.6").strip()


@pytest.mark.parametrize("options", [[], ["--ignore=runtime-clash", "--patcher=patchelf"]])
def test_an_included_runtime_gets_on_with_the_systems(project, streams, options):
    other = linked(project.root / "other.so", streams)
    project.libs.mkdir(parents=True)
    shutil.copyfile(systems_runtime(), project.libs / "libstdc++.so.6")
    wheel = project.wheel({"demo/core.so": other})
    outcome = repair(wheel, "-l", project.libs, "--include", "libstdc++.so.6", *options)
    project.delete_build()
    root = project.unpack(outcome.output)
    assert list(root.glob("demo.libs/libstdc++-*"))
    assert get_on(root / "demo/core.so", other)


def test_a_runtime_that_another_tool_vendored_is_reported_and_cured(project, streams):
    other, name = linked(project.root / "other.so", streams), "libstdc++-01234567.so.6"
    core, copy = project.root / "core.so", project.root / name
    sh(tool("patchelf"), "--set-soname", name, "--output", copy, systems_runtime())
    words = ["--replace-needed", "libstdc++.so.6", name, "--set-rpath", "$ORIGIN"]
    sh(tool("patchelf"), *words, "--output", core, other)
    assert not get_on(core, other)
    wheel = project.wheel({"demo/core.so": core, f"demo/{name}": copy}, platform=HOST.tag)
    assert f"demo/{name} holds a second libstdc++" in check(wheel).says("runtime-clash", "warning")
    assert get_on(project.unpack(repair(wheel).output) / "demo/core.so", other)


def test_a_static_runtime_is_cured_and_the_projects_singleton_stays_one(project, streams):
    other = linked(project.root / "other.so", streams)
    core = linked(project.build / "core.so", streams, STATIC)
    assert not get_on(core, other)
    wheel = project.wheel({"demo/a.so": core, "demo/b.so": core}, platform=HOST.tag)
    assert len(check(wheel).found("runtime-clash", "warning")) == 2
    outcome = repair(wheel)
    a, b = (project.unpack(outcome.output) / f"demo/{name}.so" for name in "ab")
    assert get_on(a, other) and get_on(a, b)
    assert in_one_process([a, b], "[each.count() for each in loaded]") == "[1, 2]"


def test_a_lone_copy_changes_by_one_byte_for_each_symbol(project, streams):
    """A module that uses the system's runtime, but no stream, cannot be handed one."""
    core = linked(project.build / "core.so", streams, STATIC)
    plain = CXX.library(project.build / "plain.so", EMPTY_STRINGS, language="c++")
    outcome = repair(project.wheel({"demo/a.so": core, "demo/b.so": plain}, platform=HOST.tag))
    a = project.unpack(outcome.output) / "demo/a.so"
    changed = [
        pair for pair in zip(core.read_bytes(), a.read_bytes(), strict=True) if len({*pair}) > 1
    ]
    assert set(changed) == {(0xA1, 0x21)}
    assert {each["old"] for each in outcome.changes if each["kind"] == "binding"} == {
        f"{len(changed)} unique"
    }


APART, JOINED = "weak, and set up at load", "imported"
SHAPES = {
    "both": ([STATIC], [STATIC], {APART}),
    "other linkers": ([STATIC, "-fuse-ld=gold"], [STATIC, "-fuse-ld=lld", "-Wl,-z,now"], {APART}),
    "the lender": ([STATIC], [], {JOINED}),
    "the borrower": ([], [STATIC, "-fuse-ld=lld", "-Wl,--hash-style=sysv"], {JOINED}),
    "no start-up code": ([STATIC], [STATIC, "-nostartfiles"], {JOINED}),
    "its own calls": ([STATIC, OWN_CALLS], [], {APART, "protected", "set up at load"}),
}


@pytest.mark.parametrize(("lender", "borrower", "cure"), SHAPES.values(), ids=SHAPES)
def test_modules_still_pass_a_stream(
    project, streams, neighbour, lender_and_borrower, lender, borrower, cure
):
    makes, takes = lender_and_borrower
    handle = 'extern "C" { void *__dso_handle; }' if "-nostartfiles" in borrower else ""
    files = {
        "demo/a.so": linked(project.build / "a.so", makes, streams, *lender),
        "demo/b.so": CXX.library(project.build / "b.so", handle, takes, *borrower, language="c++"),
    }
    assert in_one_process(files.values(), LENT) == "42"
    assert not lender or not get_on(files["demo/a.so"], neighbour)
    outcome = repair(project.wheel(files))
    a, b = (project.unpack(outcome.output) / name for name in files)
    assert {each["new"] for each in outcome.changes if each["kind"] == "binding"} == cure
    assert {each["fixed"] for each in outcome.found("runtime-clash")} == {True}
    assert in_one_process([a, b], LENT) == in_one_process([a, b, neighbour], LENT) == "42"
    assert in_one_process([b, a], "loaded[1].lend(loaded[0].use)") == "42"
    assert in_one_process([neighbour, a, b], "loaded[1].lend(loaded[2].use)") == "42"
    assert get_on(a, neighbour)


def test_a_copy_is_kept_apart_from_a_module_that_sets_the_systems_runtime_up(
    project, streams, prints, neighbour, lender_and_borrower
):
    """That asks for no newer system, as to join them could."""
    a = linked(project.build / "a.so", *lender_and_borrower, streams, STATIC)
    b = linked(project.build / "b.so", *lender_and_borrower, prints)
    both_ways = "{a.lend(b.use) for a in loaded for b in loaded}"
    assert in_one_process([b, a], both_ways) != "{42}"
    outcome = repair(project.wheel({"demo/a.so": a, "demo/b.so": b}))
    assert [each["new"] for each in outcome.changes if each["kind"] == "binding"] == [APART]
    a, b = (project.unpack(outcome.output) / f"demo/{name}.so" for name in "ab")
    assert in_one_process([a, b], both_ways) == in_one_process([b, a], both_ways) == "{42}"
    assert get_on(a, neighbour)


LOOKS_UP = """#include <%s>
extern "C" int use(std::istream &text) {
    std::use_facet<std::%s<char>>(text.getloc()); int number; text >> number; return number;
}"""
# With these and without libc on the link line, a static runtime fits manylinux2014.
FROM_A_NEW_LIBC = """extern "C" {
    char __libc_single_threaded;
    unsigned arc4random() { return 0; }
    int getentropy(void *, unsigned long) { return -1; }
}"""


def test_the_cure_suits_the_oldest_runtime_of_the_tag(
    project, streams, neighbour, lender_and_borrower
):
    """One before GCC 5 cannot be joined. One before GCC 9 has other numbers for the old ABI."""
    archive = sh(tool("g++"), "-print-file-name=libstdc++.a").strip()
    without_libc = ["-nodefaultlibs", "-Wl,--no-as-needed", "-lgcc_s"]
    parts = (lender_and_borrower[0], streams, archive, *without_libc)
    a = CXX.library(project.build / "a.so", FROM_A_NEW_LIBC, *parts, language="c++")

    def wheel(header, facet):
        flags = ["-D_GLIBCXX_USE_CXX11_ABI=0", *without_libc, "-lstdc++"]
        b = CXX.library(project.build / "b.so", LOOKS_UP % (header, facet), *flags, language="c++")
        return project.wheel({"demo/a.so": a, "demo/b.so": b})

    def cure(wheel, *options):
        outcome = repair(wheel, *options, again=options)
        a, b = (project.unpack(outcome.output) / f"demo/{name}.so" for name in "ab")
        assert in_one_process([a, b], LENT) == "42" and get_on(a, neighbour)
        return {each["new"] for each in outcome.changes if each["kind"] == "binding"}

    old, renumbered = "--plat=manylinux2014_x86_64", wheel("iostream", "numpunct")
    assert "--plat manylinux_2_24_x86_64" in refused(renumbered, old).says("runtime-clash", "error")
    assert cure(renumbered) == {JOINED}
    assert cure(wheel("istream", "ctype"), old) == {APART, "set up at load"}


def test_a_copy_that_calls_itself_keeps_its_variables_too(project, streams, neighbour):
    """Weak symbols alone leave it to take those of whichever runtime is in the global scope."""
    uncured = linked(project.root / "uncured.so", streams, STATIC)
    core = linked(project.build / "core.so", streams, STATIC, OWN_CALLS)
    rebind(core, Rebinding(weak=frozenset(editing.image_of(core).unique_state)))
    for first in (uncured, neighbour):
        assert in_one_process([first, core], mode="RTLD_GLOBAL") != "[42, 42]"
    outcome = repair(project.wheel({"demo/core.so": core}))
    assert "RTLD_GLOBAL" in outcome.says("runtime-clash", "warning")
    core = project.unpack(outcome.output) / "demo/core.so"
    assert get_on(core, uncured) and get_on(core, neighbour)


def test_a_program_keeps_the_variables_that_it_has_copied(project, streams, prints, neighbour):
    core = CXX.library(project.build / "libcore.so", "", streams, prints, flags=[STATIC, OWN_CALLS])
    source = """#include <iostream>
        extern "C" int print();
        int main() { std::cout << std::hex; return print(); }"""
    program = CXX.executable(project.build / "tool", source, core, rpath="$ORIGIN", language="c++")
    assert "_ZSt4cout" in editing.image_of(program).exports
    opens = "import ctypes\nctypes.CDLL('libcore.so')\n"
    files = {"demo/libcore.so": core, "demo/tool": program, "demo/__init__.py": opens}
    root = project.unpack(repair(project.wheel(files)).output)
    assert HOST.run(root / "demo/tool").stdout == HOST.run(program).stdout == "2a\n"
    assert in_one_process([root / "demo/libcore.so", neighbour]) == "[42, 42]"


@pytest.mark.parametrize("has_a_static_copy", [False, True])
def test_users_of_an_included_runtime_still_pass_a_stream(
    project, streams, lender_and_borrower, has_a_static_copy
):
    makes, takes = lender_and_borrower
    files = {
        "demo/a.so": linked(project.build / "a.so", makes, streams, *[STATIC] * has_a_static_copy),
        "demo/b.so": linked(project.build / "b.so", takes),
    }
    project.libs.mkdir(parents=True)
    shutil.copyfile(systems_runtime(), project.libs / "libstdc++.so.6")
    outcome = repair(project.wheel(files), "-l", project.libs, "--include", "libstdc++.so.6")
    a, b = (project.unpack(outcome.output) / name for name in files)
    assert in_one_process([a, b], LENT) == "42"
    assert get_on(a, linked(project.root / "other.so", streams))


@pytest.mark.parametrize(
    ("argument", "is_opened"),
    [
        ('os.path.join(os.path.dirname(__file__), "libcore.so")', True),
        ('path_of("core")', True),
        ('ctypes.util.find_library("m")', False),
        ('"libm.so.6"', False),
    ],
)
def test_a_programs_library_that_python_opens_too(project, streams, argument, is_opened):
    below = HOST.library(project.build / "libbelow.so", returns("below", 0), flags=["-Ofast"])
    flags = [STATIC, "-Wl,--no-as-needed"]
    core = CXX.library(
        project.build / "libcore.so", "", streams, below, flags=flags, rpath="$ORIGIN"
    )
    source = returns("main", "value()", "value")
    program = HOST.executable(project.build / "tool", source, core, rpath="$ORIGIN")
    files = {f"demo/{path.name}": path for path in (below, core, program)}
    files["demo/__init__.py"] = f"import ctypes.util, os\ncore = ctypes.CDLL({argument})\n"
    outcome = repair(project.wheel(files))
    assert len(outcome.found("process-wide")) == len(outcome.found("runtime-clash")) == is_opened
    root = project.unpack(outcome.output)
    assert get_on(root / "demo/libcore.so", linked(project.root / "other.so", streams)) == is_opened
    assert HOST.run(root / "demo/tool").returncode == 42


@pytest.fixture(scope="module")
def exchanges(tmp_path_factory):
    return compiled(tmp_path_factory, EXCHANGES)


def test_a_copy_ahead_of_the_systems_runtime_is_joined_to_it(
    project, streams, prints, exchanges, neighbour
):
    """Its library and it have had one runtime between them, and must go on having one."""
    foo = CXX.library(project.libs / "libfoo.so", "", exchanges)
    parts = (streams, prints, exchanges, STATIC, "-Wl,--no-as-needed", foo)
    core = CXX.library(project.build / "libcore.so", "", *parts, rpath=str(project.libs))
    # It takes the runtime's symbols from the copy, and does not name the system's.
    user = linked(project.build / "user.so", streams, core, STATIC, rpath="$ORIGIN")
    assert "_ZNSt6locale7classicEv" in editing.image_of(user).import_names
    assert in_one_process([core, foo], EXCHANGED) == "{42}"
    assert in_one_process([core, neighbour], "loaded[1].print()") != "42\n42"
    files = {"demo/libcore.so": core, "demo/user.so": user}
    outcome = repair(project.wheel(files), "-l", project.libs, "--patcher=patchelf")
    assert {each["fixed"] for each in outcome.found("runtime-clash")} == {True}
    project.delete_build()
    root = project.unpack(outcome.output)
    core, user, (foo,) = *(root / name for name in files), root.glob("demo.libs/libfoo*")
    assert in_one_process([core, foo], EXCHANGED) == "{42}"
    assert in_one_process([foo, core], EXCHANGED) == "{42}"
    assert in_one_process([core, neighbour], "loaded[1].print()") == "42\n42"
    assert get_on(core, neighbour) and get_on(user, neighbour)
    for linker in ("bfd", "lld"):
        later = linked(project.root / "later.so", streams, core, f"-fuse-ld={linker}")
        assert in_one_process([core, later]) == "[42, 42]"


def test_a_joined_copy_loads_the_runtime_that_the_package_holds(project, streams):
    """The system's would take its name, and may be too old for the binary that it is there for."""
    foo = CXX.library(project.build / "libfoo.so", "", streams, runpath="$ORIGIN/lib")
    parts = (streams, STATIC, "-Wl,--no-as-needed", foo)
    files = {
        "demo/core.so": linked(project.build / "core.so", *parts, runpath="$ORIGIN"),
        "demo/libfoo.so": foo,
        "demo/lib/libstdc++.so.6": shutil.copyfile(systems_runtime(), project.build / "runtime"),
    }
    root = project.unpack(repair(project.wheel(files)).output)
    mapped = "{line.split()[-1] for line in open('/proc/self/maps') if 'libstdc++' in line}"
    assert (
        in_one_process([root / "demo/core.so"], mapped) == f"{{'{root}/demo/lib/libstdc++.so.6'}}"
    )
    assert in_one_process([root / "demo/core.so", root / "demo/libfoo.so"]) == "[42, 42]"


def test_a_copy_with_no_safe_cure_is_an_error(project, streams, prints, neighbour):
    foo = CXX.library(project.build / "libfoo.so", "", streams)
    parts = (streams, prints, STATIC, OWN_CALLS, "-Wl,--no-as-needed", foo)
    core = linked(project.build / "core.so", *parts, rpath="$ORIGIN")
    assert in_one_process([core, neighbour], "loaded[1].print()") != "42\n42"
    wheel = project.wheel({"demo/core.so": core, "demo/libfoo.so": foo})
    assert "--ignore" in refused(wheel).says("runtime-clash", "error")
    accept = ["--ignore=runtime-clash"]
    root = project.unpack(repair(wheel, *accept, again=accept).output)
    assert (root / "demo/core.so").read_bytes() == core.read_bytes()


def test_two_copies_can_still_hand_each_other_an_empty_string(project, streams):
    flags = ["-D_GLIBCXX_USE_CXX11_ABI=0", STATIC]
    core = CXX.library(
        project.build / "core.so", EMPTY_STRINGS, streams, flags=flags, language="c++"
    )
    root = project.unpack(repair(project.wheel({"demo/a.so": core, "demo/b.so": core})).output)
    made = "ctypes.c_void_p(ctypes.CFUNCTYPE(ctypes.c_void_p)(('make', loaded[0]))())"
    assert (
        in_one_process([root / "demo/a.so", root / "demo/b.so"], f"loaded[1].discard({made})")
        == "42"
    )


def test_what_shares_no_state_with_another_copy_draws_no_finding(project, streams):
    other = linked(project.root / "other.so", streams)
    own_facet = "#include <locale>\ntemplate std::locale::id std::numpunct<char>::id;\n"
    own_facet += "void *facet() { return &std::numpunct<char>::id; }"
    libraries = {
        "demo/hidden.so": linked(
            project.build / "hidden.so", streams, STATIC, "-Wl,--exclude-libs,ALL"
        ),
        "demo/bound.so": linked(
            project.build / "bound.so", streams, STATIC, "-fuse-ld=lld", "-Wl,-Bsymbolic"
        ),
        "demo/user.so": CXX.library(project.build / "user.so", own_facet, streams, language="c++"),
    }
    assert editing.image_of(libraries["demo/user.so"]).unique_state
    for path in libraries.values():
        assert in_one_process([path, other]) == in_one_process([other, path]) == "[42, 42]"
    files = {
        "demo/tool": CXX.executable(
            project.build / "tool", "int main() {}", streams, STATIC, "-rdynamic"
        ),
        # Under its own name, it is either the process's one runtime or not loaded at all.
        "demo/lib/libstdc++.so.6": shutil.copyfile(systems_runtime(), project.build / "runtime"),
        "demo/plain.so": linked(project.build / "plain.so", streams, rpath="$ORIGIN/lib"),
    }
    assert not dry_run(project.wheel(libraries | files)).found("runtime-clash")


def test_the_proof_of_a_weakening_sees_any_other_change(tmp_path, streams):
    old = linked(tmp_path / "old.so", streams, STATIC)
    names = editing.image_of(old).unique_state

    def difference(weakened, spoil=None, **more):
        new = shutil.copyfile(old, tmp_path / "new.so")
        rebind(new, Rebinding(frozenset(weakened), **more))
        if spoil:
            elf_bytes.poke(new, elf_bytes.section_offset(new, spoil), "B", 1)
        return binding_difference(old, new, Rebinding(frozenset(names)), is_the_only_edit=True)

    assert difference(names) is None
    assert "bindings that were asked for" in difference(names[1:])
    assert "bindings that were asked for" in difference([*names, "_ZZ9singletonvE5count"])
    assert "bindings that were asked for" in difference(names, protected={"value"})
    assert "bindings that were asked for" in difference(names, imported={"value"})
    assert "more changed" in difference(names, ".comment")


@pytest.mark.parametrize("toolchain", [HOST, *CROSS], ids=lambda each: each.arch)
def test_an_initializer_is_called_at_load_on_each_cpu_that_has_the_hook(tmp_path, toolchain):
    source = "static int state; void set_up(void) { state = 42; }" + returns("value", "state")
    old = toolchain.library(tmp_path / "old.so", source)
    set_up = Rebinding(initializer="set_up")
    rebind(new := shutil.copyfile(old, tmp_path / "new.so"), set_up)
    with open_source(old) as file:
        layout = Layout(file)
        has_hook = load_hook(layout, Tables(layout)) is not None
    assert has_hook == (toolchain.arch not in ("ppc64", "riscv64"))
    assert (toolchain.call(old), toolchain.call(new)) == (0, 42 if has_hook else 0)
    assert (binding_difference(old, new, set_up, is_the_only_edit=True) is None) == has_hook
    assert "would not set" in binding_difference(old, old, set_up, is_the_only_edit=True)


@pytest.mark.parametrize("toolchain", [HOST, *CROSS], ids=lambda each: each.arch)
def test_symbols_are_imported_and_protected_on_each_cpu(tmp_path, toolchain):
    source = "int given = %d, kept = %d; __thread int local = %d; int taken(void) { return %d; }"
    below = toolchain.library(tmp_path / "libbelow.so", source % (10, 0, 10, 10))
    source = source % (0, 12, 0, 0) + returns("value", "given + kept + local + taken()")
    flags = ["-O0", "-Wl,--no-as-needed"]
    old = toolchain.library(tmp_path / "old.so", source, below, flags=flags, rpath="$ORIGIN")
    rebinding = Rebinding(protected={"kept"}, imported={"given", "local", "taken"})
    rebind(new := shutil.copyfile(old, tmp_path / "new.so"), rebinding)
    assert (toolchain.call(old), toolchain.call(new)) == (12, 42)
    assert binding_difference(old, new, rebinding, is_the_only_edit=True) is None
    before, after = (editing.image_of(path).import_names for path in (old, new))
    assert after - before == rebinding.imported


def test_fast_math_is_reported_in_modules_and_copies_but_not_in_programs(project):
    foo = HOST.library(project.libs / "libfoo.so", returns("foo", 42), flags=["-Ofast", "-s"])
    core = project.user_of(foo, flags=["-ffast-math"])
    helper = HOST.library(project.build / "libhelper.so", returns("helper", 0), flags=["-Ofast"])
    source = returns("main", "helper()", "helper")
    program = HOST.executable(project.build / "tool", source, helper, "-Ofast", rpath="$ORIGIN")
    assert in_one_process([foo], "sys.float_info.min / 2") == "0.0"
    files = {"demo/core.so": core, "demo/tool": program, "demo/libhelper.so": helper}
    outcome = repair(project.wheel(files), "-l", project.libs)
    found = outcome.found("process-wide", "warning")
    assert sorted(each["file"].rpartition("/")[2][:6] for each in found) == ["core.s", "libfoo"]
    assert all("-ffast-math" in each["message"] and not each["fixed"] for each in found)


FAST = ["-ffast-math", "-s"]
BUILDS = {
    "gcc": (HOST, "", FAST),
    "gcc, lld": (HOST, "", [*FAST, "-fuse-ld=lld"]),
    "gcc, gold, LTO": (HOST, "", [*FAST, "-fuse-ld=gold", "-flto"]),
    "gcc, mold": (HOST, "", [*FAST, "-fuse-ld=mold"]),
    "gcc, packed relocations": (HOST, "", [*FAST, "-Wl,-z,pack-relative-relocs"]),
    "clang": (CLANG, CONSTRUCTOR % "", FAST),
    "i686": (I686, "", FAST),
    "aarch64": (AARCH64, "", FAST),
    "armv7l": (ARMV7L, "", FAST),
}
for level in ("-O0", "-O2"):
    for name, toolchain, flags in (
        ("gcc", HOST, []),
        ("gcc, canary", HOST, ["-fstack-protector-all", "-mavx"]),
        ("clang", CLANG, []),
    ):
        own = SSE + CONSTRUCTOR % "_MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);"
        BUILDS[f"its own, {name} {level}"] = toolchain, own, [level, *flags]
BUILDS["its own, exported"] = MUSL, own.replace("static void start", "void start"), ["-O2"]
BUILDS["its own, by -init"] = (
    HOST,
    SSE + "void on(void) { _mm_setcsr(0x9fc0); }",
    ["-O2", "-Wl,-init,on"],
)
BUILDS["its own, aarch64"] = AARCH64, FPCR + CONSTRUCTOR % "SET(get() | 1 << 24);", ["-O2"]
RESTORES = "unsigned old = _mm_getcsr(); _mm_setcsr(old | 0x8040); _mm_setcsr(old);"
HEALTHY = {
    "restored": (HOST, SSE + CONSTRUCTOR % RESTORES, ["-O2"]),
    "restored, -O0": (HOST, SSE + CONSTRUCTOR % RESTORES, ["-O0"]),
    "rounding": (HOST, SSE + CONSTRUCTOR % "_mm_setcsr(_mm_getcsr() | 0x2000);", ["-O2"]),
    "turned off": (HOST, SSE + CONSTRUCTOR % "_mm_setcsr(_mm_getcsr() & ~0x8040);", ["-O2"]),
    "in a function": (
        HOST,
        SSE + CONSTRUCTOR % "" + "void fast(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }",
        ["-O0"],
    ),
    "restored, aarch64": (
        AARCH64,
        FPCR + CONSTRUCTOR % "unsigned long old = get(); SET(old | 1 << 24); SET(old);",
        ["-O2"],
    ),
    "i686": (I686, CONSTRUCTOR % "__builtin_cpu_init();", ["-O2"]),
}


@pytest.mark.parametrize(
    ("toolchain", "source", "flags", "flushes"),
    [(*build, True) for build in BUILDS.values()] + [(*build, False) for build in HEALTHY.values()],
    ids=[*BUILDS, *(f"healthy: {name}" for name in HEALTHY)],
)
def test_flush_to_zero_is_found_where_a_real_load_shows_it(
    tmp_path, toolchain, source, flags, flushes
):
    path = toolchain.library(tmp_path / "libx.so", source + returns("x", 1), flags=flags)
    sse = ["-msse2", "-mfpmath=sse"] if toolchain is I686 else []
    witness = toolchain.library(tmp_path / "witness.so", SUBNORMAL, flags=sse)
    assert toolchain.call(path, witness) == (0 if flushes else 42)
    assert editing.image_of(path).flushes_to_zero == flushes
