"""Seeded mutations of PE files. Each must give a result or a typed error."""

import random
from collections import Counter

import wheelfix
from tests.support import pe
from tests.support.fuzz import mutate
from wheelfix.errors import WheelfixError
from wheelfix.formats.pe.edit import Changes, edit_pe
from wheelfix.formats.pe.proof import code_difference
from wheelfix.formats.reading import read_binary, read_binary_file
from wheelfix.host.source import BytesSource
from wheelfix.systems.windows.editor import image_difference


def _rich_module(build):
    """It has every table that is read."""
    source = pe.CALLS_G + pe.DELAY_HELPER + pe.load_config(0x800, arch=build.arch)
    source += 'int h(void); API int x(void) { return h(); } API const char *name = "plugin.dll";'
    libraries = build.dll(), build.dll("late.dll", function="h"), build.kernel32
    flags = "/delayload:late.dll", "/export:on=late.h", "/debug:symtab", "/filealign:64"
    return build.module(*libraries, *flags, source=source)


def files(scratch, count, seed=0):
    """Through the reader, the editor and the proof."""
    seeds = []
    for arch in pe.TARGETS:
        path = _rich_module(pe.Build(scratch / arch, arch))
        seeds.append(path.read_bytes())
        pe.without_padding(path)
        pe.with_signature(path)
        seeds.append(path.read_bytes())
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(count):
        outcomes[_outcome(mutate(rng.choice(seeds), rng), scratch, rng)] += 1
    return outcomes


def _outcome(data, scratch, rng):
    if not (binary := read_binary(BytesSource(data), "mutant.pyd")):
        return "ignored"
    if (old := binary.images[0]).damage:
        return "damaged"
    original, edited = scratch / "original", scratch / "edited"
    edited.unlink(missing_ok=True)
    original.unlink(missing_ok=True)
    original.write_bytes(data)
    changes = Changes({"dep.dll": "dep-0123abcd.dll"}, rng.choice([{}, {"more.dll": 1}]), True)
    try:
        edit_pe(original, edited, changes, "mutant")
    except WheelfixError:
        assert not edited.exists()
        return "refused"
    assert edited.stat().st_size < 1 << 20
    try:
        new = read_binary_file(edited, "mutant.pyd")
        is_read = new and not new.images[0].damage
        is_sound = is_read and not image_difference(old, new.images[0], changes)
        return "edited" if is_sound and not code_difference(original, edited) else "rejected"
    except WheelfixError:
        return "rejected"


def in_wheels(scratch, count, seed=0):
    """A mutant module or DLL, through the whole pipeline."""
    build, rng, outcomes = pe.Build(scratch), random.Random(seed), Counter()
    sound = {
        path: path.read_bytes() for path in (_rich_module(build), *sorted(build.libs.iterdir()))
    }
    for _ in range(count):
        path = rng.choice(list(sound))
        path.write_bytes(mutate(sound[path], rng))
        options = {"lib_path": build.libs, "wheel_dir": scratch / "out", "jobs": 1}
        (package,) = wheelfix.repair(build.wheel(), **options).packages
        assert "wheelfix itself failed" not in (package.error or ""), package.error
        outcomes[package.status.value] += 1
        path.write_bytes(sound[path])
    return outcomes
