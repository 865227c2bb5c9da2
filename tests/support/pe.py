"""Small real PE files, from clang and lld-link, and wheels of them. No SDK is needed."""

import itertools
import shutil
import struct
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pefile

from tests.support import cli, wheels, wine
from tests.support.cli import sh, tool

TARGETS = {"amd64": "x86_64", "x86": "i686", "arm64": "aarch64"}
_MACHINES = {"amd64": "x64", "x86": "x86", "arm64": "arm64"}
TAGS = {"amd64": "win_amd64", "x86": "win32", "arm64": "win_arm64"}

CALLS_G = "int g(void); int f(void) { return g(); }"
IMPORTS = "import demo.core; print(demo.core.f())"
_MODULE = """
void *PyLong_FromLong(long), *PyModule_Create2(void *, int);
static void *call(void *self, void *unused) { return PyLong_FromLong(f()); }
static struct { char *name; void *call; int flags; char *doc; } methods[2] = {{"f", call, 4}};
static struct { void *head[5]; char *name, *doc; void *size, *methods, *slots[4]; } definition =
  {{(void *)1}, "NAME", 0, (void *)-1, methods};
API void *PyInit_NAME(void) { return PyModule_Create2(&definition, 3); }
"""
_KERNEL = """
void *LoadLibraryExA(const char *, void *, int), *GetProcAddress(void *, const char *);
void ExitProcess(int);
"""
# What delayimp.lib does: LoadLibraryEx with no flags, at the first call.
DELAY_HELPER = (
    _KERNEL
    + """
extern char __ImageBase[];
void *__stdcall __delayLoadHelper2(unsigned *descriptor, void **slot) {
  void *dll = LoadLibraryExA(__ImageBase + descriptor[1], 0, 0);
  if (!dll) ExitProcess(126);
  void **slots = (void **)(__ImageBase + descriptor[3]);
  __INTPTR_TYPE__ *names = (void *)(__ImageBase + descriptor[4]);
  return *slot = GetProcAddress(dll, __ImageBase + names[slot - slots] + 2);
}
"""
)


def opens(name, function="f"):
    """A function that gives what g in the DLL does, or -1 if LoadLibrary does not find that."""
    return f"""{_KERNEL} API int {function}(void) {{
      void *dll = LoadLibraryExA("{name}", 0, 0);
      return dll ? ((int (*)(void))GetProcAddress(dll, "g"))() : -1; }}"""


def load_config(flags=0, hybrid=False, arch="amd64"):
    """Source for a load configuration with DependentLoadFlags, or with a CHPE pointer."""
    values = {0: 255, 55 if arch == "x86" else 79: flags >> 8, 200: int(hybrid)}
    items = ", ".join(f"[{at}] = {value}" for at, value in values.items())
    return f"const _Alignas(8) unsigned char _load_config_used[256] = {{{items}}};"


@cache
def _compiled(source, arch):
    """Most tests build the same few sources, and LLVM's programs are slow to start."""
    flags = ["-target", f"{TARGETS[arch]}-pc-windows-msvc", "-DAPI=__declspec(dllexport)", "-c"]
    with tempfile.TemporaryDirectory() as work:
        code = Path(work, "code.obj")
        sh(tool("clang"), *flags, "-x", "c", "-", "-o", code, input=source)
        return code.read_bytes()


@cache
def _import_library(name, exports, arch):
    with tempfile.TemporaryDirectory() as work:
        text, library = Path(work, "stub.def"), Path(work, "stub.lib")
        text.write_text("\n".join([f"LIBRARY {name}", "EXPORTS", *exports]))
        sh(tool("lld-link"), f"/def:{text}", f"/machine:{_MACHINES[arch]}", f"/out:{library}")
        return library.read_bytes()


_linked = {}  # the bytes of each image and of any import library, by all that went into them


def _restore(contents, paths):
    for data, path in zip(contents, paths, strict=False):
        path.unlink(missing_ok=True)  # as the linker does
        path.touch(0o777)
        path.write_bytes(data)


class Build:
    """Links in `work`. DLLs go to `libs`, which is on no search path, unless told otherwise."""

    def __init__(self, home, arch="amd64"):
        self.home, self.arch = Path(home), arch
        self.libs, self.work, self.tree = (self.home / name for name in ("libs", "work", "tree"))
        self.libs.mkdir(parents=True, exist_ok=True)
        self.work.mkdir(exist_ok=True)
        self._numbers = itertools.count()

    def stub(self, name, *exports):
        """An import library, for a DLL that is not at hand."""
        library = self.work / f"{next(self._numbers)}.lib"
        library.write_bytes(_import_library(name, exports, self.arch))
        return library

    @property
    def kernel32(self):
        return self.stub("KERNEL32.dll", "LoadLibraryExA", "GetProcAddress", "ExitProcess")

    def link(self, path, source, *flags):
        """A DLL or, by its suffix, a program that begins at start(). Gives its import library."""
        number = next(self._numbers)
        code, library = self.work / f"{number}.obj", self.work / f"{number}.lib"
        code.write_bytes(_compiled(source, self.arch))
        is_program = path.suffix == ".exe"
        kind = ["/entry:start", "/subsystem:console"] if is_program else ["/dll", "/noentry"]
        path.parent.mkdir(parents=True, exist_ok=True)
        outputs = [f"/out:{path}", f"/implib:{library}"]
        key = None
        if all(isinstance(flag, Path) or flag.startswith("/delayload:") for flag in flags):
            inputs = (each.read_bytes() if isinstance(each, Path) else each for each in flags)
            key = path.name, source, self.arch, *inputs
        if key in _linked:
            _restore(_linked[key], (path, library))
            return library
        sh(tool("lld-link"), *kind, "/nodefaultlib", "/brepro", *outputs, code, *flags)
        if key:
            _linked[key] = [each.read_bytes() for each in (path, library) if each.exists()]
        return library

    def dll(self, name="dep.dll", value=42, function="g", calls=None, *flags, into=None, more=""):
        """Its function gives the value, or what the function that it `calls` does."""
        body = f"int {calls}(void); API int {function}(void) {{ return {calls}(); }}"
        if not calls:
            body = f"API int {function}(void) {{ return {value}; }}"
        return self.link((into or self.libs) / name, body + more, *flags)

    def module(self, *flags, source=CALLS_G, path="demo/core.pyd", init=b"", python="python311"):
        """A real extension module in the wheel's tree. Its f() calls the f() in the source."""
        file = self.tree / path
        name = file.parent.name if file.stem == "__init__" else file.name.partition(".")[0]
        interpreter = self.stub(f"{python}.dll", "PyLong_FromLong", "PyModule_Create2")
        self.link(file, source + _MODULE.replace("NAME", name), interpreter, *flags)
        if init is not None:
            file.with_name("__init__.py").write_bytes(init)
        return file

    def program(self, path, *flags, source="int g(void); int f(void) { return g(); }"):
        """It exits with what f() gives."""
        start = "void ExitProcess(int); void start(void) { ExitProcess(f()); }"
        self.link(self.tree / path, source + start, self.kernel32, *flags)

    def write(self, path, text):
        (self.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (self.tree / path).write_bytes(text if isinstance(text, bytes) else text.encode())

    def wheel(self, **options):
        files = {
            p.relative_to(self.tree).as_posix(): p for p in self.tree.rglob("*") if p.is_file()
        }
        options = {"platform": TAGS[self.arch], "python": "cp311-cp311"} | options
        return wheels.pack(self.home / "dist", dict(sorted(files.items())), **options)

    def simple(self, **options):
        """A wheel whose module needs libs/dep.dll."""
        self.module(self.dll())
        return self.wheel(**options)

    def repair(self, wheel, *arguments, **options):
        """One that must succeed, be stable, and leave each edited file as a linker would."""
        before = {*images(wheel).values(), *(p.read_bytes() for p in self.libs.glob("*.*"))}
        outcome = cli.repair(wheel, "--lib-path", self.libs, *arguments, **options)
        for name, data in images(outcome.output).items():
            if data not in before:
                require_sound(data, name)
        return outcome

    def install(self, *packages, **options):
        """In a new folder, on a machine that does not have the build's DLLs."""
        return wine.install(self.home / f"site{next(self._numbers)}", *packages, **options)

    def prints(self, wheel, code=IMPORTS):
        return wine.prints(code, self.install(wheel))

    def fails(self, wheel, code=IMPORTS):
        result = wine.python(code, self.install(wheel))
        assert result.returncode != 0, result.stdout
        return result.stderr

    def start_again(self):
        shutil.rmtree(self.tree)

    def reopen(self, wheel):
        """Make the tree that of a wheel."""
        self.start_again()
        wheels.unpack(wheel, self.tree)
        shutil.rmtree(next(self.tree.glob("*.dist-info")))


def images(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = (n for n in archive.namelist() if n.lower().endswith((".dll", ".pyd", ".exe")))
        return {name: archive.read(name) for name in names}


def require_sound(data, name=""):
    """By pefile: a true checksum or none, and no signature that an edit has voided."""
    image = pefile.PE(data=data)
    assert image.OPTIONAL_HEADER.CheckSum in (0, image.generate_checksum()), name
    assert not image.OPTIONAL_HEADER.DATA_DIRECTORY[4].Size, name
    return image


def imported(data):
    """By pefile: the names in both tables of imports, as they are written."""
    image = pefile.PE(data=data)
    tables = ("DIRECTORY_ENTRY_IMPORT", "DIRECTORY_ENTRY_DELAY_IMPORT")
    return [entry.dll.decode() for table in tables for entry in getattr(image, table, ())]


def amend(path, change):
    """Let a function change a file's headers through pefile."""
    image = pefile.PE(data=path.read_bytes())
    change(image)
    path.write_bytes(image.write())


def with_checksum(path):
    amend(path, lambda i: setattr(i.OPTIONAL_HEADER, "CheckSum", i.generate_checksum()))


def with_linker(path, major, minor):
    def change(image):
        image.OPTIONAL_HEADER.MajorLinkerVersion = major
        image.OPTIONAL_HEADER.MinorLinkerVersion = minor

    amend(path, change)


def with_signature(path):
    """A certificate table in the form of Authenticode's. Nothing here verifies one."""
    data = path.read_bytes()
    data += bytes(-len(data) % 8)
    path.write_bytes(data + struct.pack("<IHH", 64, 0x200, 2).ljust(64, b"s"))

    def change(image):
        entry = image.OPTIONAL_HEADER.DATA_DIRECTORY[4]
        entry.VirtualAddress, entry.Size = len(data), 64

    amend(path, change)
    with_checksum(path)


def without_padding(path):
    def change(image):
        for section in image.sections:
            section.Misc_VirtualSize = max(section.Misc_VirtualSize, section.SizeOfRawData)

    amend(path, change)


def with_full_header(path, slack=0):
    """A longer DOS stub pushes the section table to `slack` bytes before the first section."""
    image = pefile.PE(data=(data := bytearray(path.read_bytes())))
    start, end = image.DOS_HEADER.e_lfanew, image.sections[-1].get_file_offset() + 40
    shift = image.OPTIONAL_HEADER.SizeOfHeaders - slack - end
    data[start : end + shift] = bytes(shift) + data[start:end]
    struct.pack_into("<I", data, 60, start + shift)
    path.write_bytes(data)


def without_header_room(path):
    image = pefile.PE(data=(data := bytearray(path.read_bytes())))
    end = image.sections[-1].get_file_offset() + 40
    data[end : end + 40] = b"in use".ljust(40, b".")
    path.write_bytes(data)
