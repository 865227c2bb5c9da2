"""The two fields of a PE file's load configuration that bear on what it loads."""

from typing import NamedTuple

from wheelfix.formats.pe.layout import Layout, Table

# The fields' offsets, in a 32-bit and in a 64-bit file.
_FLAGS_AT, _HYBRID_AT = (54, 78), (124, 200)
FLAGS_BYTES = 2


class LoadConfig(NamedTuple):
    """A PE file's DependentLoadFlags, and whether it is ARM64EC or ARM64X, from its load config."""

    flags: int = 0  # DependentLoadFlags
    flags_address: int = 0
    is_hybrid: bool = False  # ARM64EC or ARM64X: it has code, and headers, for two CPUs


def read_load_config(layout: Layout) -> LoadConfig:
    """Read a PE file's load configuration. A field that it lacks gets its default."""
    address = layout.table(Table.LOAD_CONFIG).start
    if not address:
        return LoadConfig()
    flags_at, hybrid_at = _FLAGS_AT[layout.wide], _HYBRID_AT[layout.wide]
    data = layout.read_at_most(address, hybrid_at + 8)
    # The structure has grown over the years, and starts with its size.
    data = data[: int.from_bytes(data[:4], "little")]
    flags = int.from_bytes(data[flags_at : flags_at + FLAGS_BYTES], "little")
    return LoadConfig(flags, address + flags_at, layout.wide and any(data[hybrid_at:]))
