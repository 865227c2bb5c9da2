"""Read from the logs of qemu and of strace where a process died of SIGILL."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# qemu logs system calls and signals, each mapping, and the signal that ends a process.
QEMU_LOGGING = ("-d", "strace,trace:target_mmap*,trace:user_dump_core*")
# strace logs each SIGILL with a stack trace.
STRACE_STACKS = ("-f", "-qq", "-k", "-e", "trace=none", "-e", "signal=SIGILL")
_OPENED = r'\bopen(?:at)?\([^"]*"(.*)",.*\) = (\d+)$'
_MAPPING = r"target_mmap start=\w+ len=(\w+) prot=(\w+) flags=\w+ fd=(-?\d+) offset=(\w+)"
_MAPPED = r"target_mmap_complete retaddr=(\w+)"
# A signal that a handler raises again, as Python's faulthandler does, has no address.
_RAISED = r"--- SIGILL \{.*si_addr=(0x\w+)\} ---"
_FATAL = r"user_dump_core\w* .*signal 4 "
_TOP_FRAME = r"--- SIGILL \{.*si_addr=.*\n(?: > (/.*)\(.*\) \[(0x\w+)\])?"


class CrashSite(NamedTuple):
    """The place in a file of the instruction that killed a process."""

    path: str  # as the process saw it
    offset: int
    read_cpuinfo: bool = False  # the process had opened /proc/cpuinfo


class _Mapping(NamedTuple):
    addresses: range
    path: str  # empty for memory that is not a file's
    offset: int


class _AddressSpace:
    """The files that a process has mapped, as far as qemu's log has been read."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images, self._image = list(images), ""
        self._files: dict[str, str] = {}  # by descriptor
        self._mappings: list[_Mapping] = []
        self._asked = (0, "", 0)  # the size, path and offset of the mapping that is being made
        self._read_cpuinfo = False

    def read(self, line: str) -> None:
        if opened := re.search(_OPENED, line):
            self._files[opened[2]] = posixpath.join("/tmp", opened[1])
            self._read_cpuinfo |= opened[1] == "/proc/cpuinfo"
        elif asked := re.search(_MAPPING, line):
            size, protection, descriptor, offset = asked.groups()
            self._asked = int(size, 16), self._path_of(descriptor, protection), int(offset, 16)
        elif mapped := re.search(_MAPPED, line):
            start, (length, path, skipped) = int(mapped[1], 16), self._asked
            self._mappings.append(_Mapping(range(start, start + length), path, skipped))

    def _path_of(self, descriptor: str, protection: str) -> str:
        # qemu itself maps the program and then its loader, each after reserving room for it.
        if descriptor != "-1":
            return self._files.get(descriptor, "") if self._files else self._image
        if protection == "0x0" and self._images:
            self._image = self._images.pop(0)
        return ""

    def site_of(self, address: int) -> CrashSite | None:
        for addresses, path, offset in reversed(self._mappings):
            if address in addresses:
                place = offset + address - addresses.start
                return CrashSite(path, place, self._read_cpuinfo) if path else None
        return None


def site_in_qemus_log(lines: Iterable[str], images: Sequence[str]) -> CrashSite | None:
    """Return where a SIGILL killed the logged process or a fork of it, or None if none did.

    `images` are the paths of the program and of its loader. Code that is in no file has no site.
    """
    space, raised, fatal = _AddressSpace(images), None, None
    for line in lines:
        if "SIGILL" in line and (found := re.search(_RAISED, line)):
            raised = space.site_of(int(found[1], 16))
        elif "user_dump" in line and re.search(_FATAL, line):
            fatal = raised
        elif "open" in line or "target_mmap" in line:
            space.read(line)
    return fatal


def site_in_straces_log(trace: str) -> CrashSite | None:
    """Return where a SIGILL last killed a process that ran under STRACE_STACKS, or None."""
    before_the_death = trace.rpartition("+++ killed by SIGILL")[0]
    frames = re.findall(_TOP_FRAME, before_the_death)
    path, offset = frames[-1] if frames else ("", "")
    return CrashSite(path, int(offset, 16)) if path else None
