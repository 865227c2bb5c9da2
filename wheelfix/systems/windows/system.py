"""Windows as a target system, and how its DLLs are named."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from wheelfix.formats.pe.image import PeImage
from wheelfix.formats.pe.names import TAGS, is_tagged_module, original_name
from wheelfix.host.os_calls import split_directories
from wheelfix.model.binary import Image, Role
from wheelfix.model.package import Contents
from wheelfix.model.pythons import CPYTHON, Python
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Naming, Platform, System
from wheelfix.settings.options import Options
from wheelfix.systems.windows.hook import (
    AFTER_SETTINGS,
    LAUNCHED_SUFFIX,
    LAUNCHER,
    WITH_FOLDERS,
    WITH_PROVIDED,
)
from wheelfix.systems.windows.loader import WindowsLoader
from wheelfix.systems.windows.platform import WindowsPlatform

_EMULATED = {"amd64": ("x86",), "arm64": ("x86", "amd64", "arm64ec")}


class Windows(System):
    """The target system Windows, on the CPUs that the package's tags name."""

    hook_with_folders = WITH_FOLDERS
    hook_with_provided = WITH_PROVIDED
    hook_after_settings = AFTER_SETTINGS
    entry_point_launcher = LAUNCHER
    tag_promises_a_binary = False  # pure wheels that use ctypes often have a Windows tag
    embeds_host_paths = False
    has_run_bit = False

    def __init__(self, archs: tuple[str, ...], contents: Contents) -> None:
        super().__init__("Windows", archs, "windows", WindowsLoader(contents), DllNaming())

    def runs(self, image: Image) -> bool:
        return isinstance(image, PeImage) and image.arch in self.archs and not image.damage

    def emulates(self, image: Image) -> bool:
        is_program = isinstance(image, PeImage) and image.role is Role.EXECUTABLE
        return is_program and any(image.arch in _EMULATED.get(arch, ()) for arch in self.archs)

    def for_contents(self, contents: Contents) -> System:
        return Windows(self.archs, contents)

    def normalise_options(self, options: Options) -> Options:
        """Return the options as delvewheel reads them: lists split at ";", DLL names in lower case.

        The folder of a path in --include is moved to --lib-path.
        """
        included = _items(options.include)
        folders = (folder for text in options.lib_path for folder in _folders(text))
        return replace(
            options,
            lib_path=(*filter(None, map(os.path.dirname, included)), *folders),
            include=tuple(dict.fromkeys(os.path.basename(name).lower() for name in included)),
            exclude=_items(options.exclude),
            no_mangle=tuple(glob.lower() for glob in _items(options.no_mangle)),
            namespace_pkg=_items(options.namespace_pkg),
        )

    def installable_tags(self) -> Sequence[str]:
        return [TAGS.get(arch, TAGS["arm64"]) for arch in self.archs]

    def module_suffixes(self, python: Python) -> Sequence[str]:
        if "d" in python.flags:
            return ()  # a debug build wants NAME_d.pyd, whose stem is not the module's name
        if python.implementation != CPYTHON:
            return [f".{python.abi.replace('_', '-')}-*.pyd", ".pyd"]
        abi = python.abi.removesuffix("m")
        return [*(f".{abi}-{tag}.pyd" for tag in self.installable_tags()), ".pyd"]

    def markers(self) -> dict[str, str]:
        names = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"}
        # A 32-bit Python reports the CPU of its 64-bit Windows.
        return names | {"platform_machine": "ARM64" if "arm64" in self.archs else "AMD64"}

    def platform(self, context: Context) -> Platform:
        return WindowsPlatform(context)


def _items(texts: Iterable[str]) -> tuple[str, ...]:
    """Split lists at semicolons and at this machine's path separator, and drop empty items."""
    parts = (part for text in texts for each in text.split(";") for part in split_directories(each))
    return tuple(filter(None, map(str.strip, parts)))


def _folders(text: str) -> Iterator[str]:
    yield from [text] if os.path.isdir(text) else _items([text])


class DllNaming(Naming):
    """How DLLs are named, and where copies go: in PROJECT.libs, with hashed names."""

    suffixes = (".dll", ".pyd", ".exe")  # a plugin imports from its program
    hashes_copies = True  # the first DLL of a name serves the whole process
    ignores_case = True
    prefix = ""

    def original_names(self, file_name: str) -> list[str]:
        return [original_name(file_name)]

    def as_needed(self, file_name: str) -> str:
        return file_name.lower()

    def version(self, file_name: str) -> tuple[int, ...]:
        return ()

    def is_library(self, file_name: str) -> bool:
        return bool(re.search(r"(?i)\.(dll|pyd)$", file_name))

    def ends_as_a_library(self, file_name: str) -> bool:
        return self.is_library(file_name)

    def launched_name(self, file_name: str) -> str:
        if file_name.endswith(LAUNCHED_SUFFIX):
            return file_name
        return os.path.splitext(file_name)[0] + LAUNCHED_SUFFIX

    def is_surely_a_module(self, file_name: str) -> bool:
        return is_tagged_module(file_name)

    def excludes(self, glob: str, name: str) -> bool:
        return super().excludes(glob.lower(), name.lower())

    def excludes_path(self, glob: str, path: str) -> bool:
        return matches_any(path.lower(), [glob.lower().replace("\\", "/")])
