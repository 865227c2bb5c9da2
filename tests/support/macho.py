"""Build real Mach-O files, and describe them with tools that are not wheelfix.

On a Mac this uses Apple's toolchain, so that the same files can be run under dyld. Elsewhere it
uses clang and LLVM's linker. There are no system headers: C sources declare what they use.
"""

import functools
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import macho_bytes, macho_verify
from tests.support.cache import by_content

ON_A_MAC = sys.platform == "darwin"
LIBSYSTEM = "/usr/lib/libSystem.B.dylib"
UNIVERSAL = ("x86_64", "arm64")
DEPENDENCY_COMMANDS = (
    "LC_LOAD_DYLIB",
    "LC_LOAD_WEAK_DYLIB",
    "LC_REEXPORT_DYLIB",
    "LC_LOAD_UPWARD_DYLIB",
    "LC_LAZY_LOAD_DYLIB",
)

_LIBSYSTEM_STUB = f"""--- !tapi-tbd
tbd-version: 4
targets: [ TARGET ]
install-name: {LIBSYSTEM}
exports:
  - targets: [ TARGET ]
    symbols: [ dyld_stub_binder, _dlopen, _dlsym, _printf, _puts ]
...
"""


def dylib(path, source="int answer(void) { return 42; }", *, install_name=None, **options):
    """Link a library, named @rpath/<its file name> by default. For the options see `link`."""
    name = install_name or f"@rpath/{Path(path).name}"
    return link(path, source, ["-dylib", "-install_name", name], **options)


def bundle(path, source=None, **options):
    """Link what setuptools would. By default it exports PyInit_<its stem>, which returns NULL."""
    stem = Path(path).name.partition(".")[0]
    source = source or f"void *PyInit_{stem}(void) {{ return 0; }}"
    return link(path, source, ["-bundle", "-undefined", "dynamic_lookup"], **options)


def executable(path, source="int main(void) { return 0; }", **options):
    return link(path, source, ["-execute"], **options)


def link(
    path,
    source,
    kind_flags,
    *,
    arch="arm64",
    links=(),
    weak=(),
    reexports=(),
    upward=(),
    rpaths=(),
    minos="11.0",
    platform="macos",
    headerpad=0x400,
    signed=None,
):
    """Compile and link C source, and return the path.

    A tuple for `arch` makes a fat file. `links`, `weak`, `reexports` and `upward` are paths of
    libraries. Unless `signed` says otherwise, arm64 is signed and x86_64 is not.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [*kind_flags, "-platform_version", platform, minos, minos]
    flags += ["-headerpad", hex(headerpad), *links]
    for flag, values in (
        ("-weak_library", weak),
        ("-reexport_library", reexports),
        ("-upward_library" if ON_A_MAC else None, upward),
        ("-rpath", rpaths),
    ):
        flags += [word for value in values for word in (flag, value) if word]
    # The linker opens what these libraries re-export, which is usually beside them.
    flags += [f"-L{Path(library).parent}" for library in (*links, *weak, *reexports, *upward)]
    if signed is not None:
        flags.append("-adhoc_codesign" if signed else "-no_adhoc_codesign")

    with tempfile.TemporaryDirectory() as work:
        thin_files = []
        for each in [arch] if isinstance(arch, str) else arch:
            thin = Path(work, each, path.name)
            code = object_file(
                thin.parent / "source.o", source, arch=each, minos=minos, platform=platform
            )
            system = _system_flags(thin.parent, f"{each}-{platform}")
            run(tool("ld"), "-arch", each, code, *flags, *system, "-lSystem", "-o", thin)
            if not ON_A_MAC:
                for library in upward:
                    _make_upward(thin, describe(library, each).install_name)
            thin_files.append(thin)
        if not isinstance(arch, str):
            return fat(path, *thin_files)
        path.unlink(missing_ok=True)
        shutil.copy(thin_files[0], path)
    return path


def object_file(
    path, source="int answer(void) { return 42; }", *, arch="arm64", minos="11.0", platform="macos"
):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_compile(source, f"{arch}-apple-{platform}{minos}"))
    return path


def static_archive(path, *objects):
    run(tool("libtool"), "-static", "-o", path, *objects)
    return Path(path)


def fat(path, *thin_files):
    run(tool("lipo"), "-create", *thin_files, "-output", path)
    return Path(path)


def archs(path):
    """Return the architectures, according to lipo."""
    return _archs(Path(path).read_bytes())


@by_content
def _archs(path):
    return tuple(run(tool("lipo"), path, "-archs").split())


def slice_bytes(path, arch):
    """Return one slice, as lipo extracts it."""
    data = Path(path).read_bytes()
    if not data.startswith(b"\xca\xfe\xba"):
        assert archs(path) == (arch,)
        return data
    return _thin(data, arch)


@by_content
def _thin(path, arch):
    run(tool("lipo"), path, "-thin", arch, "-output", path.with_name("thin"))
    return path.with_name("thin").read_bytes()


def slice_places(path):
    """Return the offset and the alignment of each slice of a fat file, according to otool."""
    text = run(tool("otool"), "-f", path)
    places = re.findall(r"offset (\d+)\s+size \d+\s+align 2\^(\d+)", text)
    return [(int(offset), 1 << int(shift)) for offset, shift in places]


def verdicts(path):
    """Return "valid", "unsigned" or a fault for the signature of each slice."""
    slices = macho_verify.slices(Path(path).read_bytes())
    return {arch: macho_verify.verdict(image) for arch, image in slices.items()}


@dataclass
class Description:
    """What `otool -l` prints: for each command and each section, its fields as text."""

    commands: list[dict[str, str]]
    sections: list[dict[str, str]]

    def all(self, *kinds):
        return [command for command in self.commands if command["cmd"] in kinds]

    @property
    def install_name(self):
        return next((command["name"] for command in self.all("LC_ID_DYLIB")), None)

    @property
    def needed(self):
        return tuple(command["name"] for command in self.all(*DEPENDENCY_COMMANDS))

    @property
    def rpaths(self):
        return tuple(command["path"] for command in self.all("LC_RPATH"))

    @property
    def padding(self):
        """The bytes between the load commands of a 64-bit file and its first section."""
        filled = [each for each in self.sections if int(each["size"], 16) and int(each["offset"])]
        first = min(int(section["offset"]) for section in filled)
        return first - 32 - sum(int(command["cmdsize"]) for command in self.commands)


def describe(path, arch=None):
    """Parse `otool -l`, which fails on a malformed file. A fat file needs `arch`."""
    if arch is None:
        assert not Path(path).read_bytes().startswith(b"\xca\xfe\xba"), "name the architecture"
        text = _load_commands(Path(path).read_bytes())
    else:
        text = _load_commands(slice_bytes(path, arch))  # some versions of llvm-otool ignore -arch
    found, fields = Description([], []), {}
    for line in text.splitlines():
        if line.startswith(("Load command", "Section")):
            fields = {}
            (found.sections if line.startswith("Section") else found.commands).append(fields)
        else:
            key, _, value = line.strip().partition(" ")
            fields.setdefault(key, re.sub(r" \(offset \d+\)$", "", value.strip()))
    return found


@by_content
def _load_commands(path):
    return run(tool("otool"), "-l", path)


@functools.cache
def tool(name):
    """Find a tool by Apple's name for it. A missing one fails the test."""
    if ON_A_MAC:
        return run("xcrun", "--find", name).strip()
    llvm_names = {"clang": "clang", "ld": "ld64.lld", "libtool": "llvm-libtool-darwin"}
    name = llvm_names.get(name, f"llvm-{name}")
    versioned = [path for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-*")]
    versions = {
        int(version): str(path)
        for path in versioned
        if (version := path.name.removeprefix(f"{name}-")).isdigit()
    }
    found = shutil.which(name) or (versions and versions[max(versions)])
    assert found, f"{name} is needed to test Mach-O files: install clang, lld and llvm"
    return found


def run(*command):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="surrogateescape")
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stderr}"
    return done.stdout


@functools.cache
def _compile(source, target):
    with tempfile.TemporaryDirectory() as work:
        Path(work, "source.c").write_text(source)
        flags = ["-target", target, "-nostdinc", "-fno-stack-protector", "-c"]
        run(tool("clang"), *flags, Path(work, "source.c"), "-o", Path(work, "source.o"))
        return Path(work, "source.o").read_bytes()


def _system_flags(folder, target):
    if ON_A_MAC:
        return ["-syslibroot", run("xcrun", "--show-sdk-path").strip()]
    (folder / "libSystem.tbd").write_text(_LIBSYSTEM_STUB.replace("TARGET", target))
    return [f"-L{folder}"]


def _make_upward(path, install_name):
    """LLVM's linker cannot write this command, which differs from a plain one only in its kind."""
    data = bytearray(path.read_bytes())
    for offset in macho_bytes.command_offsets(data, macho_bytes.LC_LOAD_DYLIB):
        if data.startswith(install_name.encode() + b"\0", offset + 24):
            struct.pack_into("<I", data, offset, macho_bytes.LC_LOAD_UPWARD_DYLIB)
    path.write_bytes(macho_bytes.rehashed(data))
