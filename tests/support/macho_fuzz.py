"""Mutate real Mach-O files. Each mutant must give a sound result or a WheelfixError."""

import random
import struct
from collections import Counter
from dataclasses import replace

from wheelfix.errors import DamagedBinaryError, UnfixableError
from wheelfix.formats.macho.edit import edit_macho
from wheelfix.formats.macho.fat import slice_archs
from wheelfix.formats.macho.image import Signature
from wheelfix.formats.macho.linkage import missing_bytes
from wheelfix.formats.macho.proof import code_difference
from wheelfix.formats.macho.reader import read_macho
from wheelfix.host.source import BytesSource

_EDGE_VALUES = (0, 1, 4, 8, 12, 16, 24, 28, 0x1000, 0x4000, 0x7FFFFFFF, 0xFFFFFFFF)


def fuzz(samples, folder, *, seed, rounds):
    """Return how many mutants met each outcome."""
    chance = random.Random(seed)
    # Most of a small file is zeros, so aim at the words that are in use.
    targets = [
        (data, [at for at in range(0, len(data) - 7, 4) if any(data[at : at + 8])])
        for data in samples
    ]
    return Counter(_try(_mutant(*chance.choice(targets), chance), folder) for _ in range(rounds))


def _mutant(sample, words, chance):
    data = bytearray(sample)
    for _ in range(chance.randint(1, 3)):
        at, word = chance.choice(words), chance.choice("<>") + "I"
        nearby = struct.unpack_from(word, data, at)[0] + chance.choice((-16, -8, -1, 1, 4, 8))
        value = chance.choice((chance.choice(_EDGE_VALUES), nearby, chance.getrandbits(32)))
        struct.pack_into(word, data, at, value % 2**32)
    return bytes(data[: chance.choice(words)] if chance.random() < 0.05 else data)


def _try(data, folder):
    original, edited = folder / "mutant.so", folder / "edited.so"
    original.write_bytes(data)
    try:
        archs = slice_archs(original)
        binary = read_macho(BytesSource(data), original.name)
    except DamagedBinaryError:
        return "damaged"
    if binary is None:
        return "not loadable"
    assert {image.arch for image in binary.images} <= set(archs)
    wanted = {
        image.arch: replace(
            image.linkage,
            needed=tuple(f"{name}.1" for name in image.linkage.needed),
            search_paths=("@loader_path/.dylibs", *image.linkage.search_paths),
        )
        for image in binary.images
    }
    fits = not any(missing_bytes(image, wanted[image.arch]) for image in binary.images)
    try:
        edit_macho(original, edited, wanted, original.name)
    except UnfixableError as error:
        assert not (fits and "no room" in error.problem)
        return "refused"
    assert fits
    assert code_difference(original, edited) is None
    for image in read_macho(BytesSource(edited.read_bytes()), edited.name).images:
        assert image.linkage == wanted[image.arch]
        assert image.signature is Signature.AD_HOC or (
            image.signature is Signature.NONE and image.arch != "arm64"
        )
    return "edited"
