"""Mutate ELF files, and put each through the reader, the rules' page check, healer and proof."""

import random
from collections import Counter

from wheelfix.binaries import read_binary, read_binary_file
from wheelfix.binaries.elf.pages import worst_damage
from wheelfix.binaries.source import BytesSource
from wheelfix.editors.elf.alignment import heal
from wheelfix.editors.elf.proof import elf_difference
from wheelfix.errors import WheelfixError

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


def run(seeds, scratch, count, seed=0):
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
                heal(edited, PAGE)
                assert edited.stat().st_size < 1 << 27
                if after := read_binary_file(edited, "healed"):
                    old, new = binary.images[0], after.images[0]
                    sound = elf_difference(original, edited, old, new, old.linkage, PAGE) is None
                    outcomes["healed" if sound else "rejected"] += 1
        except WheelfixError:
            outcomes["refused"] += 1
    return outcomes
