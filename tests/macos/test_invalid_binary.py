"""Files that dyld refuses wherever they are. Most of its demands begin with some SDK."""

import struct

import pytest

from tests.support import macho, macho_bytes
from tests.support.cli import check, refused, repair
from tests.support.dyld import require_loads
from tests.support.linux import returns
from tests.support.macho_bytes import (
    LC_ID_DYLIB,
    LC_LOAD_DYLIB,
    LC_SEGMENT_64,
    command_offsets,
    naming_command,
    patched,
    with_command,
    with_sdk,
    without_command,
)
from tests.support.magma import ARM, installed, magma, module, wheel_of

RULE = "invalid-binary"
LC_UUID, LC_MAIN = 0x1B, 0x80000028
# It has each of the usual segments.
SOURCE = """
    int puts(const char *); void *const fixed = puts; int x = 42;
    void *PyInit_core(void) { return 0; } int value(void) { return x; }
"""
_FIELDS = {"name": (8, "16s"), "address": (24, "<Q"), "size": (32, "<Q"), "rights": (60, "<I"),
           "flags": (68, "<I"), "section_address": (104, "<Q")}  # fmt: skip


def segment(named, **fields):
    def change(data):
        offsets = command_offsets(data, LC_SEGMENT_64)
        (start,) = (at for at in offsets if data.startswith(named + b"\0", at + 8))
        for name, value in fields.items():
            data = patched(data, start + _FIELDS[name][0], _FIELDS[name][1], value)
        return data

    return change


def adding(kind, size=8):
    return lambda data: with_command(data, struct.pack("<2I", kind, size).ljust(size, b"\0"))


def linked_twice(data):
    return with_command(data, naming_command(LC_LOAD_DYLIB, (0, 0, 0), macho.LIBSYSTEM))


def named(data):
    return with_command(data, naming_command(LC_ID_DYLIB, (0, 0, 0), "@rpath/core.so"))


def with_a_long_uuid(data):
    return adding(LC_UUID, 32)(without_command(data, LC_UUID))


def in_two_places(data):
    """__DATA_CONST lies above __DATA in memory, and before it in the file."""
    moved = segment(b"__DATA_CONST", address=0x100000, section_address=0x100000)(data)
    return segment(b"__LINKEDIT", address=0x200000)(moved)


# The flaw, how to make it, the first SDK that it is refused for, and the one before.
FLAWS = [
    ("no-uuid", lambda data: without_command(data, LC_UUID), (12, 0), (11, 3)),
    ("no-libraries", lambda data: without_command(data, LC_LOAD_DYLIB), (15, 4), (15, 2)),
    ("linked-twice", linked_twice, (15, 0), (14, 5)),
    ("named-bundle", named, (11, 0), None),
    ("no-dlopen", lambda data: patched(data, 25, "B", data[25] | 0x4), (11, 0), None),
    ("unknown-command", adding(0x80000099), (11, 0), None),
    ("command-size", with_a_long_uuid, (11, 0), None),
    ("no-text", segment(b"__TEXT", name=b"__CODE"), (11, 0), None),
    ("overlap", segment(b"__LINKEDIT", address=0), (11, 0), None),
    ("segment-size", segment(b"__DATA", size=16), (11, 0), None),
    ("segment-rights", segment(b"__TEXT", rights=7), (10, 15), (10, 14)),
    ("segment-rights", segment(b"__LINKEDIT", rights=3), (10, 11), (10, 10)),
    ("segment-rights", segment(b"__DATA", rights=7), (26, 0), (15, 5)),
    ("writable-constants", segment(b"__DATA_CONST", flags=0), (26, 0), (15, 5)),
    ("writable-constants", segment(b"__DATA_CONST", flags=0), (19, 0), (15, 5)),
    ("segment-name", segment(b"__DATA_CONST", name=b"__DATA"), (26, 0), (15, 5)),
    ("segment-order", in_two_places, (10, 15), (10, 14)),
    ("section-address", segment(b"__DATA", section_address=0), (11, 0), None),
    ("section-address", segment(b"__DATA", section_address=1 << 30), (11, 0), (10, 15)),
]
HEALED = ("no-uuid", "linked-twice", "named-bundle")


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    data = macho.bundle(tmp_path_factory.mktemp("healthy") / "core.so", SOURCE).read_bytes()
    # Older releases of lld leave this flag out.
    return macho_bytes.rehashed(segment(b"__DATA_CONST", flags=0x10)(data))


def errors(outcome):
    return {finding["subject"] for finding in outcome.found(RULE, "error")}


@pytest.mark.parametrize(("subject", "damage", "since", "before"), FLAWS, ids=[f[0] for f in FLAWS])
def test_a_flaw_is_an_error_from_its_sdk_on(project, healthy, subject, damage, since, before):
    assert not check(wheel_of(project, with_sdk(healthy, since))).found(RULE)
    if before:
        lenient = wheel_of(project, with_sdk(damage(healthy), before))
        assert not errors(check(lenient, expect=None))
    wheel = wheel_of(project, with_sdk(damage(healthy), since))
    assert errors(check(wheel, expect=1)) == {subject}
    if subject not in HEALED:
        assert errors(refused(wheel)) == {subject}
        return
    core = installed(project, repair(wheel).output)
    loads = macho.describe(core)
    assert (len(loads.all("LC_UUID")), loads.install_name) == (1, None)
    assert len(set(loads.needed)) == len(loads.needed)
    require_loads(core, 42)


def test_a_library_that_is_linked_twice_keeps_both_places(project):
    """Symbols name their library by its position."""
    first = macho.dylib(project.libs / "liba.dylib", returns("magma", 41))
    second = macho.dylib(project.libs / "libb.dylib")
    core = module(project, second, first, rpaths=["@loader_path"]).read_bytes()
    twice = with_sdk(core.replace(b"libb.dylib", b"liba.dylib"), (15, 0))
    wheel = wheel_of(project, twice, **{"liba.dylib": first})
    assert "@rpath/liba.dylib twice" in check(wheel, expect=1).says(RULE, "error")
    core = installed(project, repair(wheel).output)
    needed = macho.describe(core).needed
    assert len(set(needed)) == 3 and all(name.endswith("/liba.dylib") for name in needed[:2])
    require_loads(core, 42)


def test_a_copy_is_healed_too(project):
    library = magma(project)
    wheel = wheel_of(project, module(project, library))
    library.write_bytes(with_sdk(without_command(library.read_bytes(), LC_UUID), (14, 0)))
    core = installed(project, repair(wheel, "-l", project.libs).output)
    assert macho.describe(core.parent / ".dylibs/libmagma.so").all("LC_UUID")
    require_loads(core, 42)


def test_programs_are_looked_at_only_from_sdk_26_on(project, healthy):
    program = without_command(macho.executable(project.build / "tool").read_bytes(), LC_UUID)
    check(wheel_of(project, healthy, tool=with_sdk(program, (15, 5))))
    outcome = check(
        wheel_of(project, healthy, tool=with_sdk(program, (26, 0))), "--strict", expect=1
    )
    assert errors(outcome) == {"no-uuid"}


def test_a_program_with_no_entry_point(project, healthy):
    program = without_command(macho.executable(project.build / "tool").read_bytes(), LC_MAIN)
    wheel = wheel_of(project, healthy, tool=macho_bytes.rehashed(program))
    assert errors(refused(wheel)) == {"entry-point"}


def test_an_arm64_slice_off_its_page_is_moved(project, healthy):
    table = struct.pack(">7I", 0xCAFEBABE, 1, 0x0100000C, 0, 4096, len(healthy), 12)
    wheel = wheel_of(project, table.ljust(4096, b"\0") + healthy, ARM)
    assert errors(check(wheel, expect=1)) == {"slice-alignment"}
    core = installed(project, repair(wheel).output)
    assert macho.slice_places(core) == [(16384, 16384)]
    require_loads(core, 42)
