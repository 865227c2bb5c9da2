"""Build real ELF files, and load them with the real loaders."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support import wheels
from tests.support.cache import cached, scratch_folder
from tests.support.cli import sh, tool

# Opens each library in turn, and prints what the last one's function returns.
CALLS_A_LIBRARY = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
    void *handle = 0;
    for (int i = 2; i < argc; i++)
        if (!(handle = dlopen(argv[i], RTLD_NOW))) return printf("%s\n", dlerror()), 1;
    printf("%d\n", ((int (*)(void))dlsym(handle, argv[1]))());
}
"""
_MODULE = r"""
#include <Python.h>
int value(void);
static PyObject *call(PyObject *self, PyObject *none) { return PyLong_FromLong(value()); }
static PyMethodDef methods[] = {{"value", call, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", 0, -1, methods};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""
# Opens libplug.so by a name that is in none of its strings.
OPENS_A_COMPUTED_NAME = r"""
#include <dlfcn.h>
#include <stdio.h>
int value(void) {
    char name[40]; volatile char l = 'l';
    sprintf(name, "%cibplug.%s", l, "so");
    void *handle = dlopen(name, RTLD_NOW);
    return handle ? ((int (*)(void))dlsym(handle, "plug"))() : -1;
}
"""
# A linker script that puts code right behind the program headers, where an editor adds one.
CODE_FIRST = """SECTIONS {
    . = SIZEOF_HEADERS;
    .init : { KEEP(*(.init)) } .plt : { *(.plt) } .text : { *(.text .text.*) }
    .fini : { KEEP(*(.fini)) }
    . = ALIGN(4096);
    .gnu.hash : { *(.gnu.hash) } .dynsym : { *(.dynsym) } .dynstr : { *(.dynstr) }
    . = ALIGN(4096);
    .init_array : { KEEP(*(.init_array)) } .fini_array : { KEEP(*(.fini_array)) }
    .dynamic : { *(.dynamic) } .got : { *(.got) } .data : { *(.data*) } .bss : { *(.bss*) }
}"""


_PYTHONS_HEADERS = f"-I{sysconfig.get_path('include')}"
_USUAL_FLAGS = {"-fPIC", _PYTHONS_HEADERS}
_OF_THE_LINKER = ("-shared", "-Wl,", "-Xlinker", "-rpath=", "-l", "-nostdlib", "-fuse-ld=")
# Flags that name no file for the linker to read.
_SELF_CONTAINED = re.compile(
    r"-shared|-fPIC|-Wl,-soname,[^,]*|-Wl,--\w+-new-dtags|-Xlinker|-rpath=.*|-nostdlib"
)
# Setting up its plugin and its large hash tables is a fifth of GNU ld's time for a small file.
_QUICK_LINK = ("-fno-use-linker-plugin", "-Wl,--hash-size=4093")
_linked = {}


@cache
def _precompiled_headers(compiler, flags):
    """A folder with Python.h precompiled, since reading that is most of compiling a module."""
    folder = scratch_folder()
    header = Path(sysconfig.get_path("include"), "Python.h")
    sh(tool(compiler), "-x", "c-header", header, "-o", folder / "Python.h.gch", *flags)
    return folder


@cache
def _compiled(compiler, language, source, flags):
    """Most tests link the same few sources, and compiling takes longer than linking."""
    if language == "c" and source.startswith("\n#include <Python.h>\n"):
        flags = (f"-I{_precompiled_headers(compiler, flags)}", *flags)
    with tempfile.NamedTemporaryFile(suffix=".o") as compiled:
        words = ["-pipe", "-c", "-x", language, "-", "-o", compiled.name]
        sh(tool(compiler), *words, *flags, input=source)
        return Path(compiled.name).read_bytes()


def _all_that_is_linked(flags, links):
    """A shared library's flags and the bytes of its libraries, if nothing else bears on it."""
    flags = tuple(str(flag) for flag in flags if flag != _PYTHONS_HEADERS)
    if "-shared" not in flags or not all(map(_SELF_CONTAINED.fullmatch, flags)):
        return None
    if not all(isinstance(link, Path) for link in links):
        return None
    contents = tuple(link.read_bytes() for link in links)
    return (flags, contents) if all(each.startswith(b"\x7fELF") for each in contents) else None


@dataclass(frozen=True)
class Toolchain:
    arch: str
    compiler: str
    qemu: str = ""
    page: int = 4096

    @property
    def sysroot(self):
        return f"/usr/{self.compiler.removesuffix('-gcc')}"

    @property
    def tag(self):
        """One that is true of whatever it builds."""
        return f"{'musllinux_1_2' if self is MUSL else 'manylinux_2_36'}_{self.arch}"

    def _link(self, path, source, flags, links=(), rpath=None, runpath=None, language="c"):
        path.parent.mkdir(parents=True, exist_ok=True)
        for entry, tags in ((rpath, "disable"), (runpath, "enable")):
            if entry is not None:
                flags = [*flags, f"-Wl,--{tags}-new-dtags", "-Xlinker", f"-rpath={entry}"]
        libraries = ["-Wl,--no-as-needed,--allow-shlib-undefined", *links]
        options = [*flags, *(link for link in links if str(link).startswith("-"))]
        of_compiler = tuple(each for each in options if not str(each).startswith(_OF_THE_LINKER))
        reads_files = '#include "' in source or ".incbin" in source
        if reads_files or not _USUAL_FLAGS.issuperset(of_compiler):
            command = [tool(self.compiler), "-x", language, "-", "-x", "none", "-o", path]
            sh(*command, *flags, *libraries, input=source)
            return path
        code = _compiled(self.compiler, language, source, of_compiler)
        inputs = _all_that_is_linked(flags, links)
        key = inputs and (self.compiler, code, inputs)
        if key in _linked:
            path.unlink(missing_ok=True)  # as the linker does, so that a hard link keeps the old
            path.touch(0o777)
            path.write_bytes(_linked[key])
            return path
        with tempfile.NamedTemporaryFile(suffix=".o") as compiled:
            Path(compiled.name).write_bytes(code)
            speed = () if any("-fuse-ld" in str(each) for each in options) else _QUICK_LINK
            sh(tool(self.compiler), compiled.name, "-o", path, *speed, *flags, *libraries)
        # A library with no SONAME is needed by its path, which the key does not hold.
        if key and not any(bytes(link) in path.read_bytes() for link in links):
            _linked[key] = path.read_bytes()
        return path

    def library(self, path, source, *links, soname=True, flags=(), versions=None, **options):
        """Its SONAME is its file name, unless another or None is given. `versions` is a script."""
        name = path.name if soname is True else soname
        flags = ["-shared", "-fPIC", *flags, *[f"-Wl,-soname,{name}"] * bool(name)]
        with tempfile.NamedTemporaryFile("w") as script:
            if versions:
                print(versions, file=script, flush=True)
                flags.append(f"-Wl,--version-script={script.name}")
            return self._link(path, source, flags, links, **options)

    def executable(self, path, source, *links, flags=(), **options):
        return self._link(path, source, [*flags], links, **options)

    def extension(self, path, source, *links, flags=(), **options):
        """A module whose value() calls the source's. Only the host's can really be imported."""
        name = path.name.partition(".")[0]
        if self is HOST:
            source = _MODULE.replace("NAME", name) + source
            flags = [*flags, _PYTHONS_HEADERS]
        else:
            source += f"\nvoid PyInit_{name}(void) {{}}"
        return self.library(path, source, *links, soname=None, flags=flags, **options)

    def run(self, *command, sysroot=None):
        emulator = [tool(self.qemu), "-L", sysroot or self.sysroot] if self.qemu else []
        emulator += ["-p", str(self.page)] * (self.page != 4096)
        command = [*emulator, *map(str, command)]
        return subprocess.run(command, capture_output=True, text=True, env={}, cwd="/")

    def call(self, *libraries, function="value"):
        """What the function returns under the real loader, or else the loader's complaint."""
        result = self.run(self.loader(), function, *libraries)
        return int(result.stdout) if result.returncode == 0 else result.stdout + result.stderr

    def loader(self):
        home = cached(
            f"dlopen/{self.compiler}",
            lambda d: self.executable(d / "loader", CALLS_A_LIBRARY, "-ldl"),
        )
        return home / "loader"


HOST = Toolchain("x86_64", "gcc")
MUSL = Toolchain("x86_64", "musl-gcc")
AARCH64 = Toolchain("aarch64", "aarch64-linux-gnu-gcc", "qemu-aarch64", 65536)
PPC64LE = Toolchain("ppc64le", "powerpc64le-linux-gnu-gcc", "qemu-ppc64le", 65536)
S390X = Toolchain("s390x", "s390x-linux-gnu-gcc", "qemu-s390x")
ARMV7L = Toolchain("armv7l", "arm-linux-gnueabihf-gcc", "qemu-arm")
I686 = Toolchain("i686", "i686-linux-gnu-gcc", "qemu-i386")
PPC64 = Toolchain("ppc64", "powerpc64-linux-gnu-gcc", "qemu-ppc64", 65536)
RISCV64 = Toolchain("riscv64", "riscv64-linux-gnu-gcc", "qemu-riscv64")
CROSS = (AARCH64, PPC64LE, S390X, ARMV7L, I686, PPC64, RISCV64)

library, executable, extension = HOST.library, HOST.executable, HOST.extension


def returns(function, expression, *uses):
    """C for a function of no arguments, which may call others like it."""
    declarations = "".join(f"int {name}(void); " for name in uses)
    return f"{declarations}int {function}(void) {{ return {expression}; }}\n"


def opens(function, library_name, target):
    """C for a function that calls one in a library which it opens by name; -1 if it cannot."""
    return f"""
        #include <dlfcn.h>
        int {function}(void) {{
            void *handle = dlopen("{library_name}", RTLD_NOW);
            return handle ? ((int (*)(void))dlsym(handle, "{target}"))() : -1;
        }}
    """


def dynamic(path):
    """The NEEDED, SONAME, RPATH and RUNPATH entries, as pyelftools reads them."""
    found = {"needed": [], "soname": None, "rpath": None, "runpath": None}
    with open(path, "rb") as file:
        for segment in ELFFile(file).iter_segments("PT_DYNAMIC"):
            for tag in segment.iter_tags():
                key = str(tag.entry.d_tag).removeprefix("DT_").lower()
                if key == "needed":
                    found[key].append(tag.needed)
                elif key in found:
                    found[key] = getattr(tag, key)
    return found


def old_patchelf(version):
    """A real old release, from its own wheel."""
    install = [sys.executable, "-m", "pip", "install", "-q", f"patchelf=={version}", "--target"]
    home = cached(f"patchelf/{version}", lambda directory: sh(*install, directory))
    (program,) = (p for p in home.rglob("patchelf") if p.is_file() and p.stat().st_size > 50_000)
    program.chmod(0o755)
    return program


class Project:
    """A build tree, the wheel made from it, and what happens when a user imports that."""

    def __init__(self, directory):
        self.root = directory
        self.build = directory / "build"
        self.libs = self.build / "lib"
        self._installs = 0

    def simple(self, toolchain=HOST, **options):
        """A wheel whose module needs libfoo, which needs libbar. Its value is 42."""
        bar = toolchain.library(self.libs / "libbar.so.2", returns("bar", 40))
        foo = toolchain.library(self.libs / "libfoo.so.1", returns("foo", "bar() + 1", "bar"), bar)
        core = self.module(returns("value", "foo() + 1", "foo"), foo, toolchain=toolchain)
        return self.wheel(
            {"demo/core.so": core}, **{"platform": f"linux_{toolchain.arch}"} | options
        )

    def module(self, source, *links, name="core", toolchain=HOST, **options):
        return toolchain.extension(self.build / f"{name}.so", source, *links, **options)

    def user_of(self, *links, **options):
        """A module whose value is foo()."""
        return self.module(returns("value", "foo()", "foo"), *links, **options)

    def cublas(self):
        """A library that defines foo, and a wheel that holds it as NVIDIA's do."""
        cublas = library(self.libs / "libcublas.so.12", returns("foo", 42))
        files = {"nvidia/cublas/lib/libcublas.so.12": cublas}
        return cublas, wheels.pack(self.root / "other", files, name="nvidia_cublas_cu12")

    def wheel(self, files, **options):
        return wheels.pack(self.root / "dist", {"demo/__init__.py": ""} | files, **options)

    def delete_build(self):
        shutil.rmtree(self.build)

    def _fresh(self):
        self._installs += 1
        return self.root / f"installed-{self._installs}"

    def unpack(self, wheel):
        return wheels.unpack(wheel, self._fresh())

    def install(self, *packages, **options):
        for wheel in packages:
            wheels.require_true_record(wheel)
        return wheels.Environment(self._fresh(), *packages, **options)

    def value(self, *packages, modules="core", **options):
        """What the modules' value() return once installed, or else Python's complaint."""
        code = f"from demo import {modules}; print(*[m.value() for m in [{modules}]])"
        result = self.install(*packages, **options).run(code)
        return result.stdout.strip() if result.returncode == 0 else result.stderr
