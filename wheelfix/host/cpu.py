"""The instruction sets of this machine's CPU."""

import re
from functools import cache

from wheelfix.host.source import read_if_readable

_HEADINGS = {"x86_64": rb"flags", "aarch64": rb"Features"}


@cache
def cpu_flags(family: str) -> frozenset[str]:
    """Return Linux's flags for this CPU. There are none on another system or family of CPUs."""
    text = read_if_readable("/proc/cpuinfo") or b""
    line = re.search(rb"(?m)^%b\s*:(.*)" % _HEADINGS[family], text)
    return frozenset(line[1].decode("latin-1").split() if line else ())
