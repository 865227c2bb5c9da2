"""Seeded mutations. Each mutant must give a result or a typed error."""

import random
import shutil
import subprocess
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import wheelfix
from tests.support import elf_bytes, wheels
from tests.support.linux import HOST
from wheelfix.errors import WheelfixError
from wheelfix.formats.elf.alignment import realign_segments
from wheelfix.formats.elf.builtin import relink_library
from wheelfix.formats.elf.pages import worst_damage
from wheelfix.formats.elf.proof import elf_difference
from wheelfix.formats.elf.section_map import DeclinedError
from wheelfix.formats.reading import read_binary, read_binary_file
from wheelfix.host.source import BytesSource

PAGE = 65536
_EDGES = (b"\0", b"\1", b"\x7f", b"\x80", b"\xff")


def mutate(data, rng):
    """Most changes go where the headers and tables are: near either end."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        reach = min(len(data), rng.choice([128, 600, 2000, 3000, len(data)]))
        at = rng.randrange(reach)
        at = at if rng.random() < 0.6 else len(data) - 1 - at
        width = rng.choice([1, 1, 2, 4, 8])
        data[at : at + width] = rng.choice([rng.randbytes(width), rng.choice(_EDGES) * width])
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def elf_files(seeds, scratch, count, seed=0):
    """Through the reader, the page check, the healer and the proof."""
    rng, outcomes = random.Random(seed), Counter()
    original, edited = scratch / "original", scratch / "edited"
    for _ in range(count):
        data = mutate(rng.choice(seeds), rng)
        try:
            binary = read_binary(BytesSource(data), "mutant")
            outcomes["read" if binary else "ignored"] += 1
            if binary and 0 < worst_damage(binary.images[0].segments, PAGE).value < 5:
                for path in (original, edited):
                    path.unlink(missing_ok=True)
                    path.write_bytes(data)
                realign_segments(edited, PAGE)
                assert edited.stat().st_size < 1 << 27
                if after := read_binary_file(edited, "healed"):
                    old, new = binary.images[0], after.images[0]
                    sound = elf_difference(original, edited, old, new, old.linkage, PAGE) is None
                    outcomes["healed" if sound else "rejected"] += 1
        except WheelfixError:
            outcomes["refused"] += 1
    return outcomes


def elf_edits(seeds, scratch, count, seed=0):
    """Through the built-in editor and the proof. A value() that gave 42 here must still do so."""
    rng, outcomes = random.Random(seed), Counter()
    original, edited = scratch / "original", scratch / "edited"
    for _ in range(count):
        original.unlink(missing_ok=True)
        edited.unlink(missing_ok=True)
        original.write_bytes(mutate(rng.choice(seeds), rng))
        try:
            outcome = _edit(original, edited)
        except DeclinedError:
            outcome = "declined"
        except WheelfixError:
            outcome = "refused"
        if outcome == "edited" and _gives_42(original):
            outcome = "still loads" if _gives_42(edited) else "loaded by luck"
            if outcome == "loaded by luck":
                assert not _gives_42(_grown(original)), f"{original} loads, and {edited} does not"
        outcomes[outcome] += 1
    return outcomes


def _edit(original, edited):
    if not (binary := read_binary_file(original, "mutant")):
        return "ignored"
    before = binary.images[0]
    old, renames = before.linkage, {"libc.so.6": "/lib/x86_64-linux-gnu/libc.so.6"}
    needed = tuple(renames.get(name, name) for name in old.needed)
    new = replace(old, name="libmutant-01234567.so", needed=needed, search_paths=("/a/way" * 60,))
    relink_library(original, edited, old, new, renames, 4096)
    assert edited.stat().st_size < 2 * original.stat().st_size + 8192
    after = read_binary_file(edited, "mutant")
    if not after or elf_difference(original, edited, before, after.images[0], new, 4096):
        return "rejected"
    return "edited"


def _grown(path):
    """A copy that takes more memory, as an edited file does, and is otherwise the same.

    A mutant's pointer may lead into the next library, which no change of size leaves in place.
    """
    copy = Path(shutil.copy(path, path.with_name("grown")))
    _, last = elf_bytes.segments(copy, "PT_LOAD")[-1]
    elf_bytes.set_segment(copy, "PT_LOAD", -1, memory_size=last.p_memsz + 4096)
    return copy


def _gives_42(path):
    try:
        result = subprocess.run([HOST.loader(), "value", path], capture_output=True, timeout=10)
    except subprocess.TimeoutExpired:
        return False
    return (result.returncode, result.stdout) == (0, b"42\n")


def _repair(wheel, libs):
    (package,) = wheelfix.repair(wheel, lib_path=libs, jobs=1).packages
    if package.output:
        with zipfile.ZipFile(package.output) as archive:
            assert archive.testzip() is None
    return package.status.value


def archives(wheel, libs, count, seed=0):
    rng, good, outcomes = random.Random(seed), wheel.read_bytes(), Counter()
    for _ in range(count):
        wheel.unlink()
        wheel.write_bytes(mutate(good, rng))
        outcomes[_repair(wheel, libs)] += 1
    return outcomes


def binaries_in_wheels(project, count, seed=0):
    """A sound wheel around a mutant, through the whole pipeline."""
    wheel = project.simple()
    rng, core, outcomes = random.Random(seed), wheels.read(wheel, "core.so"), Counter()
    for _ in range(count):
        wheel.unlink()
        outcomes[_repair(project.wheel({"demo/core.so": mutate(core, rng)}), project.libs)] += 1
    return outcomes
