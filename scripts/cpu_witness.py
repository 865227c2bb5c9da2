"""Confirm an instruction-set finding: run the file on an older CPU of qemu's, and see it die.

The file's libraries may be absent, or need a newer CPU themselves, so stubs stand in for them. The
file is loaded, and then each function that it exports is called in a process of its own.
"""

import struct
import subprocess
from functools import cache
from pathlib import Path

from common import scratch_directory
from elftools.elf.elffile import ELFFile

from tests.support.cache import cached
from tests.support.linux import executable, library

OLDER = {"x86-64-v2": "qemu64", "x86-64-v3": "Westmere", "x86-64-v4": "Haswell"}
MOST_CALLED = 400
OF_THE_SYSTEM = ("libc.so", "libm.so", "libdl.", "libpthread.", "librt.", "ld-linux", "libgcc_s.")
OF_THE_SYSTEM += ("libstdc++.so.6", "libutil.")
CALLER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static char *file, zeros[1 << 16];
static void illegal(int number, siginfo_t *info, void *context) {
    Dl_info where;
    void *at = info->si_addr;
    int is_a_trap = !memcmp(at, "\x0f\x0b", 2) || !memcmp(at, "\x67\x0f\xb9", 3);
    _exit(!is_a_trap && dladdr(at, &where) && !strcmp(where.dli_fname, file) ? 28 : 0);
}
int main(int argc, char **argv) {
    struct sigaction action = {.sa_sigaction = illegal, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, 0);
    void *handle = dlopen(file = argv[1], RTLD_LAZY);
    for (int i = 2, status; handle && i < argc; i++) {
        void (*function)() = dlsym(handle, argv[i]);
        if (!fork()) alarm(2), function(zeros, zeros, zeros, zeros, zeros, zeros), _exit(0);
        if (wait(&status), WIFEXITED(status) && WEXITSTATUS(status) == 28) _exit(28);
    }
    _exit(0);
}
"""
# Each stub is a function that returns a block of zeros, or is itself such a block.
FUNCTION = '.text; .globl "{0}"; .type "{0}", @function; "{0}": lea zeros(%rip), %rax; ret\n'
VARIABLE = '.bss; .globl "{0}"; "{0}": .zero 1024\n'
THREAD_LOCAL = '.section .tbss,"awT",@nobits; .globl "{0}"; "{0}": .zero 1024\n'


@cache
def caller():
    return cached("cpu-witness", lambda home: executable(home / "caller", CALLER)) / "caller"


def dies_on_an_older_cpu(path, level):
    """A constructor may crash on a stub, so the second try has none."""
    with scratch_directory() as scratch, open(path, "rb") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")
        data = bytearray(Path(path).read_bytes())
        for number, tag in enumerate(dynamic.iter_tags()):
            if tag["d_tag"] == "DT_INIT_ARRAYSZ":
                struct.pack_into("<Q", data, dynamic["sh_offset"] + 16 * number + 8, 0)
        (without_constructors := Path(scratch, Path(path).name)).write_bytes(data)
        return any(_dies(each, level) for each in (path, without_constructors))


def _dies(path, level):
    with open(path, "rb") as file, scratch_directory() as scratch:
        elf = ELFFile(file)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        tags = elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        needed = [tag.needed for tag in tags if not tag.needed.startswith(OF_THE_SYSTEM)]
        stubs = [library(Path(scratch, name), "") for name in needed]
        stubs += ["libc.so.6", "libm.so.6", "libstdc++.so.6", _stubs_for(symbols, Path(scratch))]
        defined = (s for s in symbols if s["st_shndx"] != "SHN_UNDEF")
        functions = [s.name for s in defined if s["st_info"]["type"] == "STT_FUNC"]
        emulator = ["qemu-x86_64", "-cpu", OLDER[level]]
        emulator += ["-E", f"LD_PRELOAD={':'.join(map(str, stubs))}"]
        jail = [
            "bwrap",
            "--unshare-all",
            "--die-with-parent",
            "--ro-bind",
            "/",
            "/",
            "--dev",
            "/dev",
        ]
        command = [*jail, "timeout", "60", *emulator, caller(), path, *functions[:MOST_CALLED]]
        done = subprocess.run(command, capture_output=True)
        # Google's builds test the CPU first, and stop with a message of their own.
        return done.returncode == 28 or b"was compiled with avx" in done.stderr


def _stubs_for(symbols, folder):
    lines = [".bss; zeros: .zero 65536\n"]
    for symbol in symbols:
        kind, binding = symbol["st_info"]["type"], symbol["st_info"]["bind"]
        if symbol["st_shndx"] == "SHN_UNDEF" and binding == "STB_GLOBAL":
            form = {"STT_OBJECT": VARIABLE, "STT_TLS": THREAD_LOCAL}.get(kind, FUNCTION)
            lines.append(form.format(symbol.name))
    return library(folder / "stubs.so", "".join(dict.fromkeys(lines)), language="assembler")
