"""Fix the ELF flaws that need only a change to a header. Code and data stay as they are."""

from collections.abc import Collection
from pathlib import Path

from wheelfix.formats.elf.alignment import layout_of, write_programs
from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.layout import DF_1_NODEFLIB, DT, PT, Layout
from wheelfix.host.os_calls import write_at


def mend(path: Path, flaws: Collection[Flaw]) -> None:
    """Fix these flaws of an ELF file in place, by patching its headers and dynamic entries."""
    with open(path, "r+b", buffering=0) as file:
        layout = layout_of(file)
        if Flaw.HEADER in flaws:
            ident = layout.header.ident
            sound = (ident[:6] + b"\1" + ident[7:8]).ljust(len(ident), b"\0")
            layout.header = layout.header._replace(ident=sound, version=1)
        if dynamic := layout.program(PT.DYNAMIC):
            write_at(file, layout.file_range(dynamic.address)[0], _dynamic_section(layout, flaws))
        write_programs(file, layout, layout.programs)  # which puts the segments in order


def _dynamic_section(layout: Layout, flaws: Collection[Flaw]) -> bytes:
    """Return the dynamic section's bytes, at their old length, with these flaws fixed.

    That clears the flag of -z nodefaultlib, or drops a static program's RPATH and RUNPATH.
    """
    entries = []
    for tag, value in layout.dynamic:
        if tag == DT.FLAGS_1 and Flaw.NO_DEFAULT_DIRECTORIES in flaws:
            entries.append((tag, value & ~DF_1_NODEFLIB))
        elif tag not in (DT.RPATH, DT.RUNPATH) or Flaw.STATIC_WITH_SEARCH_PATH not in flaws:
            entries.append((tag, value))
    row = layout.codec.dynamic
    data = b"".join(row.pack(*entry) for entry in entries)
    return data.ljust(len(layout.dynamic) * row.size, b"\0")
