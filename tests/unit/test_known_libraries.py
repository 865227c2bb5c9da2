"""Each kind of entry in policies/libraries.toml takes effect, and a policy can add to them."""

import tomllib

import pytest

from tests.support.made_up import elf, findings, link_to, linkages, macho, wheel
from wheelfix.data import POLICY_DIRECTORY
from wheelfix.errors import UsageError
from wheelfix.formats.elf import reader
from wheelfix.formats.elf.tiny import tiny_library
from wheelfix.host.source import BytesSource
from wheelfix.model.binary import Import, Linkage
from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.report import Route
from wheelfix.settings.libraries import Family, LibraryRole, known_libraries

CORE = "demo/core.so"
TABLES = tomllib.loads((POLICY_DIRECTORY / "libraries.toml").read_text())


def test_the_file_and_the_code_know_the_same_roles():
    assert {table["role"] for table in TABLES.values() if "role" in table} == set(LibraryRole)


def test_the_file_and_the_code_know_the_same_keys():
    keys = {key.replace("-", "_") for table in TABLES.values() for key in table}
    assert keys == set(Family._fields)


def test_what_is_said_of_a_familys_files_comes_with_their_names():
    about_files = {"role", "loaded-by", "symbols-from-host", "stub-below-bytes"}
    nameless = [name for name, table in TABLES.items() if not table.keys() & {"match", "regex"}]
    assert [name for name in nameless if TABLES[name].keys() & about_files] == []


def route_of(machine, name, **options):
    """For a library that is at hand to be copied."""
    lib = machine.install("lib", elf(name))
    return link_to(machine.judge(wheel(elf(CORE, [name])), lib_path=lib, **options), name).route


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("libcuda.so.1", Route.DRIVER),
        ("libnvidia-ml.so.1", Route.DRIVER),
        ("libcudart.so.12", Route.EXTERNAL),
        ("libpython3.13t.so.1.0", Route.PYTHON),
        ("libpython3_helpers.so", Route.EXTERNAL),
    ],
)
def test_drivers_and_python_are_never_copied(machine, name, route):
    assert route_of(machine, name) is route


def test_no_glob_excludes_the_libc(machine):
    assert route_of(machine, "libm.so.6", exclude="libm*") is Route.SYSTEM
    assert route_of(machine, "libmagma.so.2", exclude="libm*") is Route.EXCLUDED


def linked_and_opened(machine, name, **options):
    """The plan for a library that one module links and another opens."""
    package = wheel(elf(CORE, [name]), elf("demo/opener.so", opens=[name]))
    return machine.plan(package, lib_path=machine.install("lib", elf(name)), **options)


@pytest.mark.parametrize(("name", "forwarders"), [("libasound.so.2", 0), ("libsound.so.2", 1)])
def test_dlopen_gets_the_users_desktop_library_and_not_the_copy(machine, name, forwarders):
    assert len(linked_and_opened(machine, name).files) == forwarders


@pytest.mark.parametrize(("name", "keeps_soname"), [("libssl.so.3", False), ("libtls.so.3", True)])
def test_a_copy_never_keeps_the_soname_of_a_library_that_python_uses(machine, name, keeps_soname):
    (soname,) = filter(None, (k.name for k in linkages(linked_and_opened(machine, name)).values()))
    assert (soname == name) is keeps_soname


def test_a_runtime_is_suggested_for_its_symbols(machine):
    (proposal,) = machine.judge(wheel(elf(CORE, uses=["__cxa_throw"]))).proposals
    assert "--add-needed libstdc++.so.6" in proposal.finding.remedy


def test_each_runtime_has_a_list_of_symbols():
    listed = {path.stem for path in (POLICY_DIRECTORY / "symbols").iterdir()}
    assert set(known_libraries().names_with(LibraryRole.RUNTIME)) - listed == set()


@pytest.mark.parametrize(
    ("directory", "name", "route"),
    [
        ("/usr/lib/swift", "libswiftCore.dylib", Route.SYSTEM),
        ("/usr/lib", "libc++.1.dylib", Route.SYSTEM),
        ("/System/Library/Frameworks", "Metal.framework/Metal", Route.SYSTEM),
        ("/usr/lib", "libmagma.dylib", Route.MISSING),
    ],
)
def test_a_search_path_finds_only_what_is_built_into_macos(machine, directory, name, route):
    verdict = machine.judge(wheel(macho(CORE, [f"@rpath/{name}"], rpath=[directory])))
    assert link_to(verdict, f"@rpath/{name}").route is route


@pytest.mark.parametrize(("name", "severity"), [("libjvm.so", "warning"), ("libvm.so", "error")])
def test_a_library_that_its_launcher_loads_needs_no_path(machine, name, severity):
    verdict = machine.judge(wheel(elf("jre/libjava.so", [name]), elf(f"jre/server/{name}")))
    assert findings(verdict) == [("unreachable-library", severity, "jre/libjava.so")]


@pytest.mark.parametrize(
    ("name", "symbol", "errors"),
    [
        ("libthread_db.so.1", "ps_pdread", 0),
        ("libthread_db.so.1", "other", 1),
        ("libother.so.1", "ps_pdread", 1),
    ],
)
def test_a_library_may_expect_symbols_of_its_host(machine, name, symbol, errors):
    verdict = machine.judge(wheel(elf(name, uses=[symbol])))
    assert findings(verdict) == [("undefined-symbol", "error", name)] * errors


@pytest.mark.parametrize(
    ("name", "size", "errors"),
    [("libcuda.so.1", 60_000, 1), ("libcuda.so.1", 30_000_000, 0), ("libfoo.so.1", 60_000, 0)],
)
def test_a_small_libcuda_is_a_stub(machine, name, size, errors):
    lib = machine.install("lib", elf(name)._replace(size=size))
    verdict = machine.judge(machine.directory(elf("tool", [name], rpath=[lib])))
    assert findings(verdict) == [("driver-library", "error", "tool")] * errors


@pytest.mark.parametrize(
    ("symbol", "severity"), [("PyArray_API", "error"), ("PyFuture_New", "note")]
)
def test_numpys_tables_are_not_expected_of_an_unknown_python(machine, symbol, severity):
    package = wheel(elf(CORE, uses=[symbol]), interpreters=("cp399-cp399",))
    assert [found[:2] for found in findings(machine.judge(package))] == [
        ("undefined-symbol", severity)
    ]


@pytest.mark.parametrize(
    ("function", "is_searched"), [("g_module_open", True), ("lt_dlopen", True), ("fopen", False)]
)
def test_the_strings_of_a_wrappers_caller_are_searched(monkeypatch, function, is_searched):
    """The file has no code, so its one import and its one string are made up."""
    monkeypatch.setattr(reader.Tables, "symbols", lambda _: ((Import(function),), {}, {}))
    monkeypatch.setattr(reader, "read_dlopen_names", lambda _: (DlopenName("libplugin.so"),))
    data = tiny_library("x86_64", 0, Linkage("libfoo.so"), 4096)
    (image,) = reader.read_elf(BytesSource(data), "libfoo.so").images
    assert (bool(image.dlopen_names), image.calls_dlopen) == (is_searched, False)


def test_a_policy_adds_drivers_for_its_own_run_alone(machine):
    policy = machine.policy('driver-libraries = ["libaccel.so.*"]')
    assert route_of(machine, "libaccel.so.1", policy=policy) is Route.DRIVER
    assert route_of(machine, "libcuda.so.1", policy=policy) is Route.DRIVER
    assert route_of(machine, "libaccel.so.1") is Route.EXTERNAL


@pytest.mark.parametrize("name", ["libsound.so.2", "libasound.so.2"])
def test_a_policy_adds_desktop_libraries(machine, name):
    policy = machine.policy('desktop-libraries = ["libsound.so.*"]')
    assert linked_and_opened(machine, name, policy=policy).files == ()


def test_a_policy_adds_a_host_library(machine):
    table = '[libraries.fabric]\nmatch = "libfab.so*"\nrole = "host"\ninstall = "Fab 2"'
    verdict = machine.judge(wheel(elf(CORE, ["libfab.so.2"])), policy=machine.policy(table))
    assert "Tell users to install Fab 2." in verdict.proposals[0].finding.remedy


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("needed = true", "libraries.foo names no library"),
        ('match = "libfoo*"\nvariable = "FOO"', "libraries.foo.variable is an unknown key"),
        ('match = "libfoo*"\nneeded = "yes"', "libraries.foo.needed is 'yes'"),
        ("match = [1]", r"libraries.foo.match is \[1\]"),
        ('regex = "("', "libraries.foo.regex is not valid"),
        ('match = "libfoo*"\nrole = "hots"', "libraries.foo.role is hots"),
        ('match = "libfoo*"\nvariables = "$FOO"', "libraries.foo.variables has"),
        ('match = "libfoo*"\nvariables = "FOO"', "does not say where the files are"),
        ('match = "libfoo*"\nplaces = "*/foo"\nneeded = true', "has no variable"),
    ],
)
def test_a_bad_table_is_named(machine, table, words):
    with pytest.raises(UsageError, match=words):
        machine.judge(wheel(elf(CORE)), policy=machine.policy(f"[libraries.foo]\n{table}"))
