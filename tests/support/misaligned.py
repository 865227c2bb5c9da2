"""Libraries damaged by real old releases of patchelf. value() is 42 only if .bss is intact."""

from tests.support.cli import sh
from tests.support.linux import old_patchelf

_SOURCE = """
    int x = 42; char b[%d];
    int value(void) {
        int s = x;
        for (int i = 0; i < sizeof b; i++) { s += b[i]; b[i] = 1; }
        return s;
    }
"""
# The size of .bss, and the size to pad the file to, decide where the added segment lands.
KINDS = {
    "alignment field": (64000, 0x20000),
    "offset": (64000, 0),
    "offset and shared page": (5000, 0),
    "shared page": (100, 0),
}


def healthy(path, toolchain, bss=100, **options):
    return toolchain.library(path, _SOURCE % bss, **options)


def damaged(path, toolchain, kind, version="0.11.0.0"):
    bss, padded = KINDS[kind]
    healthy(path, toolchain, bss)
    if padded:
        path.write_bytes(path.read_bytes().ljust(padded, b"\0"))
    as_if_on_x86 = ["--page-size", "4096"] * (version != "0.11.0.0")
    sh(old_patchelf(version), *as_if_on_x86, "--set-rpath", "$ORIGIN/" + "long/" * 20, path)
    return path
