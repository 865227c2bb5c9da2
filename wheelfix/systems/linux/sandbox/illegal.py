"""Explain a SIGILL under --test: the instruction, whose file it is in, and why it was refused."""

import re
import struct
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.decoding import LONGEST_INSTRUCTION, first_instruction
from wheelfix.formats.elf.layout import Layout
from wheelfix.host.os_calls import ending_signal
from wheelfix.host.source import open_source
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.loadtest.processes import ProcessResult
from wheelfix.model.load_test import IllegalInstruction
from wheelfix.systems.linux.sandbox.crash_sites import CrashSite
from wheelfix.systems.linux.sandbox.emulator import Emulator
from wheelfix.systems.linux.sandbox.library_dirs import image_of
from wheelfix.systems.linux.sandbox.root import Root

_X86_TRAPS = rb"\x67?\x0f[\x0b\xb9\xff]"  # ud2, ud1 and ud0
# The instructions that are undefined on purpose. On other CPUs, those are zeros.
_TRAPS = {
    "x86_64": _X86_TRAPS,
    "i686": _X86_TRAPS,
    "aarch64": rb"..\0\0",
    "armv7l": rb".\xde|[\xf0-\xff].[\xf0-\xff]\xe7",
}
_DEATH_NOTICE = r"(?m)^(qemu: uncaught target signal 4 |Illegal instruction).*$"
_CPUINFO = (
    " The process read /proc/cpuinfo, which may describe this machine's CPU even under qemu. If it "
    "chose its code by that, it may work on the real CPU."
)


class Owner(Enum):
    """Whose a file in the sandbox is. The value follows the file's name in a message."""

    PACKAGE = ""
    OTHER = ", which is not a file of the package"
    SYSTEM = ", which the test takes from this machine"


class Culprit(NamedTuple):
    """The file in which a process crashed."""

    file: Path  # on this machine
    label: str
    owner: Owner


def shows_sigill(result: ProcessResult) -> bool:
    """Did a command fail, with a sign that it or one of its children died of SIGILL?"""
    if not result.status:
        return False
    is_mentioned = re.search("Illegal instruction|SIGILL", result.output)
    return ending_signal(result.status) == "SIGILL" or bool(is_mentioned)


def find_culprit(
    test_env: LoadTestEnv, root: Root | None, emulator: Emulator | None, path: str
) -> Culprit | None:
    """Identify the file that a crashed process had at `path`. Return None if it is gone."""
    if root:
        # In a chroot, strace gives the paths of this machine.
        file = root.real(path.removeprefix(str(root.top)))
    else:
        file = test_env.on_disk(path) if test_env.on_disk(path).exists() else Path(path)
    if not file:
        return None
    original = emulator.original(file) if emulator else file
    for member in test_env.context.contents.members.values():
        if test_env.on_disk(test_env.inside(member.path)) == original:
            return Culprit(file, member.name, Owner.PACKAGE)
    if root and original in root.sources:
        return Culprit(file, root.sources[original], Owner.SYSTEM)
    label = str(original).removeprefix(f"{test_env.on_disk(test_env.site_packages)}/")
    return Culprit(file, label.removeprefix(str(test_env.top)), Owner.OTHER)


def explained(
    result: ProcessResult, site: CrashSite, culprit: Culprit, emulator: Emulator | None
) -> ProcessResult:
    """Return a result with the explanation of its SIGILL, in place of qemu's and sh's notices."""
    output = re.sub(_DEATH_NOTICE, "", result.output)
    return ProcessResult(result.status, output, _explanation(site, culprit, emulator))


def _explanation(
    site: CrashSite, culprit: Culprit, emulator: Emulator | None
) -> IllegalInstruction | None:
    """Describe the instruction at a crash site. Return None if the file is not a binary's."""
    if not (image := image_of(str(culprit.file))):
        return None
    try:
        with open_source(culprit.file) as source:
            layout = Layout(source)
            if (address := layout.address_of(site.offset)) is None:
                return None
            code = layout.read_at_most(address, LONGEST_INSTRUCTION)
    except (DamagedBinaryError, struct.error):
        return None
    instruction = first_instruction(image.arch, code, address) or f"the bytes {code[:8].hex(' ')}"
    where = (
        f"SIGILL came from {instruction} at {address:#x} in {culprit.label}{culprit.owner.value}"
    )
    if re.match(_TRAPS.get(image.arch, rb"\0\0"), code, re.DOTALL):
        return IllegalInstruction(
            f"{where}. That is a trap, which stops the program on every CPU",
            "Look at that address for a failed assertion or for undefined behaviour.",
            is_trap=True,
        )
    if not emulator or not emulator.model:
        return IllegalInstruction(
            where, "Build that file for an older CPU, or test on a newer one."
        )
    found = _on_a_model(where, culprit.owner, emulator.model, emulator.model_may_have(code))
    return found._replace(remedy=found.remedy + _CPUINFO) if site.read_cpuinfo else found


def _on_a_model(where: str, owner: Owner, model: str, may_have_it: bool) -> IllegalInstruction:
    if may_have_it:
        return IllegalInstruction(
            f"{where}. qemu cannot emulate that instruction, whether or not {model} has it",
            "Test on a real CPU, without --test-cpu, or with a newer qemu.",
            is_inconclusive=True,
        )
    remedies = {
        Owner.PACKAGE: "Build that file for an older CPU, without flags such as -march=native, or "
        "make it check the CPU before it runs that code.",
        Owner.OTHER: "Test with a build of that file for an older CPU, or name a newer --test-cpu.",
        Owner.SYSTEM: "Name a build for an older CPU with --test-python or --test-root.",
    }
    account = f"{where}. {model} lacks that instruction"
    return IllegalInstruction(account, remedies[owner], is_inconclusive=owner is Owner.SYSTEM)
