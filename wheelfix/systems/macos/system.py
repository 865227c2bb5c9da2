"""macOS on one CPU, or on several for a universal package."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from wheelfix.formats.macho.image import MachOImage
from wheelfix.model.binary import Image
from wheelfix.model.graph import Graph, Link
from wheelfix.model.package import Contents
from wheelfix.model.pythons import Python
from wheelfix.names import matches_any, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Platform, System
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.apple.dyld import Dyld
from wheelfix.systems.macos.fit import Fit
from wheelfix.systems.unix import UnixNaming, unix_module_suffixes

_SDK_WITHOUT_FALLBACK = (14, 0)


class MacOS(System):
    """The target system macOS, on one CPU or on several."""

    def __init__(self, archs: tuple[str, ...]) -> None:
        super().__init__("macOS", archs, "macos", Dyld(), MacNaming())

    def runs(self, image: Image) -> bool:
        is_for_macos = isinstance(image, MachOImage) and image.platform == "macos"
        return is_for_macos and image.arch in self.archs

    def installable_tags(self) -> Sequence[str]:
        # pip adds the tags of every older macOS.
        return [f"macosx_40_0_{'universal2' if self.archs[1:] else self.archs[0]}"]

    def module_suffixes(self, python: Python) -> Sequence[str]:
        return unix_module_suffixes(python, "darwin")

    def markers(self) -> dict[str, str]:
        names = {"os_name": "posix", "sys_platform": "darwin", "platform_system": "Darwin"}
        return names | {"platform_machine": min(self.archs)}

    def platform(self, context: Context) -> Platform:
        return MacPlatform(context)


class MacNaming(UnixNaming):
    """How macOS libraries are named, and where copies go: in .dylibs, as with delocate."""

    suffixes = (".dylib", ".so")
    hashes_copies = False  # dyld finds copies by their paths
    ignores_case = True

    def copies_folder(self, contents: Contents, name: str | None, in_site_packages: bool) -> str:
        folder = ".dylibs" if name is None else name
        package = _main_package(contents) if in_site_packages else None
        return f"{package}/{folder}" if package else contents.project + folder

    def other_names(self, file_name: str) -> Iterable[str]:
        # A copy is named after the real file, which binaries may need by another name:
        # libz.1.3.dylib as libz.1.dylib, or Foo as Foo.framework/Foo.
        if "." not in file_name:
            yield from (f"{file_name}.framework/{way}{file_name}" for way in ("", "Versions/A/"))
        *words, suffix = file_name.split(".")
        while len(words) > 2 and words.pop().isdigit() and words[-1].isdigit():
            yield ".".join([*words, suffix])

    def without_version(self, file_name: str) -> str:
        return re.sub(r"(\.\d+)+(?=\.dylib$)", "", file_name)

    def excludes_path(self, glob: str, path: str) -> bool:
        return glob in path or super().excludes_path(glob, path)  # as delocate does


def _main_package(contents: Contents) -> str | None:
    """Return the top-level package that gets the .dylibs folder, or None if there is none.

    As in delocate, that is the package named after the project, or else the first by name.
    """
    packages = []
    for path, member in contents.members.items():
        top, _, rest = path.removeprefix(f"{contents.site_packages}/").partition("/")
        # In a namespace package, the .dylibs folders of two projects would overwrite each other.
        if rest == "__init__.py" and not (member.python and member.python.is_shared):
            packages.append(top)
    project = normalise_project(contents.project)
    return min(sorted(packages), key=lambda top: normalise_project(top) != project, default=None)


class MacPlatform(Platform):
    """The libraries that every Mac has, and the places where dyld looks by default."""

    def path_variables(self) -> Sequence[str]:
        return *self.overriding_variables(), "DYLD_FALLBACK_LIBRARY_PATH"

    def overriding_variables(self) -> Sequence[str]:
        return "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH"

    def customary_directories(self, sysroot: str) -> Iterable[str]:
        return [f"{sysroot}/usr/local/lib"]

    def is_listed(self, name: str) -> bool:
        path = posixpath.normpath(name) if "/../" in name else name
        return matches_any(path, self.context.policy.system_libraries)

    def has_without_a_file(self, path: str) -> bool:
        """Does libraries.toml list the path as built into macOS, that is, in dyld's shared cache?

        This is stricter than `is_listed`, which takes any path in /usr/lib for the system's. A
        search tries many paths there that do not exist.
        """
        return self.context.has_role(path, LibraryRole.BUILT_IN)

    def is_idle_name(self, name: str) -> bool:
        # dlopen looks for a leaf name in /usr/lib too.
        return name.endswith(".so") or self.has_without_a_file(f"/usr/lib/{name}")

    def falls_back(self, link: Link) -> bool:
        image, path = link.user.image, f"/usr/lib/{posixpath.basename(link.name)}"
        if link.opened or not isinstance(image, MachOImage) or image.sdk >= _SDK_WITHOUT_FALLBACK:
            return False
        asked = [symbol.name for symbol in image.imports if symbol.library == link.name]
        is_lacking = self.context.policy.libraries.built_in_lacks(path, asked)
        return self.has_without_a_file(path) and not is_lacking

    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        return Fit(self.context, graph).best()
