"""Alter linked ELF files in place, into forms that only a faulty tool would write.

These take the path of a 64-bit little-endian file. pyelftools says where things are.
"""

import struct

from elftools.elf.elffile import ELFFile

PF_X, PF_W, PF_R = 1, 2, 4
_PROGRAM_FIELDS = {
    "type": (0, "<I"),
    "flags": (4, "<I"),
    "address": (16, "<Q"),
    "file_size": (32, "<Q"),
    "memory_size": (40, "<Q"),
}
_PROGRAM_BYTES, _ENTRY_BYTES = 56, 16
_DT_CHECKSUM = 0x6FFFFDF8  # which no loader reads


def poke(path, offset, layout, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, offset, *values)
    path.write_bytes(data)


def segments(path, kind):
    """Where each program header of a kind is in the file, and its fields."""
    with open(path, "rb") as file:
        elf = ELFFile(file)
        headers = (elf._get_segment_header(index) for index in range(elf.num_segments()))
        return [
            (elf["e_phoff"] + index * _PROGRAM_BYTES, header)
            for index, header in enumerate(headers)
            if header.p_type == kind
        ]


def set_segment(path, kind, index=0, **fields):
    offset, _ = segments(path, kind)[index]
    for name, value in fields.items():
        at, layout = _PROGRAM_FIELDS[name]
        poke(path, offset + at, layout, value)


def swap_segments(path, kind, one, other):
    places = [segments(path, kind)[index][0] for index in (one, other)]
    data = path.read_bytes()
    for target, source in zip(places, reversed(places), strict=True):
        poke(path, target, f"{_PROGRAM_BYTES}s", data[source : source + _PROGRAM_BYTES])


def section_offset(path, name):
    with open(path, "rb") as file:
        return ELFFile(file).get_section_by_name(name)["sh_offset"]


def entry_offset(path, tag):
    with open(path, "rb") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")
        tags = [each.entry.d_tag for each in dynamic.iter_tags()]
        return dynamic["sh_offset"] + tags.index(tag) * _ENTRY_BYTES


def set_tag(path, tag, value):
    poke(path, entry_offset(path, tag) + 8, "<Q", value)


def drop_tag(path, tag):
    poke(path, entry_offset(path, tag), "<Q", _DT_CHECKSUM)


def make_version_weak(path, version):
    """Mark a needed version with VER_FLG_WEAK."""
    with open(path, "rb") as file:
        needs = ELFFile(file).get_section_by_name(".gnu.version_r")
        start = needs["sh_offset"]
        for need, versions in needs.iter_versions():
            at = start + need["vn_aux"]
            for each in versions:
                if each.name == version:
                    poke(path, at + 4, "<H", 2)
                at += each["vna_next"]
            start += need["vn_next"]
