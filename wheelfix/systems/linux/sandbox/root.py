"""Fill the root folder of the --test sandbox with copies, so that no original can be harmed."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from wheelfix.errors import ToolError
from wheelfix.formats.elf import patchelf
from wheelfix.formats.elf.cpus import CPUS
from wheelfix.grouping import grouped
from wheelfix.host.os_calls import make_device
from wheelfix.loadtest.pythons import Python
from wheelfix.resolving.context.tree import Tree
from wheelfix.systems.linux.sandbox.library_dirs import LibraryDirs, image_of

LIBRARIES, PYTHON, TOOLS = "/usr/lib", "/python", "/tools"
QEMU = "/usr/bin/qemu"
_NOT_FOR_A_TEST = ("site-packages", "dist-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")
_FILES = {
    "etc/passwd": "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nnobody:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
}
_TIMEOUT = 120  # seconds, for patchelf on one small program
_DEVICES = {"null": 3, "zero": 5, "random": 8, "urandom": 9}


class Root:
    """A directory that becomes / for a --test run, and holds only the files that the run needs."""

    def __init__(self, top: Path, arch: str, is_libc: Callable[[str], bool]) -> None:
        self.top, self._is_libc = top, is_libc
        self.public: dict[str, str] = {}  # source paths of the libraries that keep their names
        self.sources: dict[Path, str] = {}  # the original of each file that `put` copied
        self.tools: set[Path] = set()  # the programs for this machine's CPU, such as sh
        for folder in ("usr/lib", "usr/bin", "etc", "dev/shm", "proc", "tmp"):
            (top / folder).mkdir(parents=True)
        # Loaders differ in their default directories, so all of the usual ones lead to /usr/lib.
        links = {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib", "usr/lib64": "lib"}
        for link, target in {**links, f"usr/lib/{CPUS[arch].multiarch}": "."}.items():
            (top / link).symlink_to(target)
        for name, text in _FILES.items():
            (top / name).write_text(text)

    def at(self, inside: str) -> Path:
        """Return the path on this machine of a path inside the sandbox's root folder."""
        return self.top / inside.lstrip("/")

    def real(self, inside: str) -> Path | None:
        """Return `at(inside)` with its symlinks resolved within the root, or None if absent."""
        path = Tree({}, sysroot=str(self.top)).resolve(str(self.at(inside)))
        return Path(path) if path and Path(path).is_relative_to(self.top) else None

    def put(self, source: str, inside: str, renames: Mapping[str, str] | None = None) -> None:
        """Copy a file into the sandbox, applying `renames` to its SONAME and DT_NEEDED names."""
        path = self.at(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        image = image_of(source) if renames else None
        if renames and image:
            data = Path(source).read_bytes()
            for old in filter(renames.__contains__, (*image.linkage.needed, image.linkage.name)):
                data = data.replace(os.fsencode(f"{old}\0"), os.fsencode(f"{renames[old or '']}\0"))
            path.write_bytes(data)
        else:
            shutil.copyfile(source, path)
        path.chmod(0o755)
        self.sources[path.resolve()] = source

    def add_libraries(self, library_dirs: LibraryDirs, libraries: Mapping[str, str]) -> None:
        """Copy `libraries`, which maps names to source paths, into the sandbox's /usr/lib.

        Their own dependencies are copied under changed names, so that the package cannot load them.
        """
        self.public.update(libraries)
        renames = self._add_private(library_dirs.closure(list(libraries.values())), "S")
        names_of = grouped(self.public, self.public.__getitem__)
        for name, source in libraries.items():
            path, first = self.at(f"{LIBRARIES}/{name}"), names_of[source][0]
            if name != first and path.with_name(first).exists():
                path.unlink(missing_ok=True)
                path.symlink_to(first)  # a second copy would be loaded as a second instance
            else:
                self.put(source, f"{LIBRARIES}/{name}", renames)

    def add_locales(self, library_dirs: LibraryDirs) -> None:
        """Copy iconv's modules and the UTF-8 locale, which are part of the C library."""
        for folder in library_dirs.system:
            for part in ("gconv", "locale/C.utf8"):
                target = self.at(f"{LIBRARIES}/{part}")
                if os.path.isdir(f"{folder}/{part}") and not target.exists():
                    _copy_tree(Path(folder, part), target)

    def _add_private(self, libraries: Mapping[str, str], letter: str) -> dict[str, str]:
        """Copy libraries into the sandbox, with `letter` as their initial. Return {old: new name}.

        The new names hide them from a package that has forgotten to ship one of them. libc's
        libraries, and those already there under their own names, are skipped.
        """
        private = {
            name: source
            for name, source in libraries.items()
            if self.public.get(name) != source and not self._is_libc(name) and "/" not in name
        }
        renames = {name: letter + name[1:] for name in private}
        for name, source in private.items():
            self.put(source, f"{LIBRARIES}/{renames[name]}", renames)
        return renames

    def add_python(self, python: Python, library_dirs: LibraryDirs) -> str:
        """Copy a Python with its standard library into the sandbox, and return its path there."""
        library = f"{PYTHON}/{python.library.relative_to(python.prefix)}"
        _copy_tree(python.library, self.at(library))
        program = f"{PYTHON}/bin/{python.program.name}"
        binaries = {program: str(python.program)}
        for module in sorted(python.library.glob("lib-dynload/*.so")):
            binaries[f"{library}/lib-dynload/{module.name}"] = os.path.realpath(module)
        inherited = library_dirs.search_paths(str(python.program))
        needs = library_dirs.closure(list(binaries.values()), inherited)
        renames = self._add_private(needs, "P")
        for inside, source in binaries.items():
            self.put(source, inside, renames)
        for name, source in needs.items():
            if name.startswith("$ORIGIN/"):
                self.put(source, name.replace("$ORIGIN", f"{PYTHON}/bin"), renames)
        return program

    def adopt_venv(self, folder: str, model: str) -> None:
        """If `folder` is a virtual environment, give it the Python of the one at `model`.

        Its own Python is outside the sandbox, and its console scripts could not start.
        """
        configuration, scripts = self.real(f"{folder}/pyvenv.cfg"), self.real(f"{folder}/bin")
        if not configuration or not scripts:
            return
        shutil.copyfile(self.at(f"{model}/pyvenv.cfg"), configuration)
        for link in filter(Path.is_symlink, list(scripts.glob("python*"))):
            link.unlink()
            link.symlink_to(f"{model}/bin/python")

    def add_tools(self, programs: Mapping[str, str], patchelf_path: str) -> None:
        """Copy programs such as sh into the sandbox, patched to use their own libc in /tools."""
        for name, program in programs.items():
            source, inside = os.path.realpath(program), f"/usr/bin/{name}"
            self.put(source, inside)
            self.tools.add(self.at(inside))
            image = image_of(source)
            if not image or not image.linkage.interpreter:
                continue
            loader = os.path.realpath(image.linkage.interpreter)
            needs = LibraryDirs("", image.arch, image.libc).closure([source])
            for needed, path in {**needs, "loader": loader}.items():
                if not self.at(f"{TOOLS}/{needed}").exists():
                    self.put(path, f"{TOOLS}/{needed}")
            words = ["--set-interpreter", f"{TOOLS}/loader", "--force-rpath", "--set-rpath", TOOLS]
            complaint = patchelf.run(patchelf_path, words, Path(source), self.at(inside), _TIMEOUT)
            if complaint:
                raise ToolError(f"{program} cannot be put in the bare root: {complaint}")

    def open_to_everyone(self) -> None:
        """Add device files and make all files readable, so --test can run as nobody in a chroot."""
        for name, number in _DEVICES.items():
            with suppress(OSError):
                make_device(self.at(f"/dev/{name}"), number)
        self.at("/dev/null").touch()
        for top, _, names in os.walk(self.top):
            os.chmod(top, 0o755)
            for path in (Path(top, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IMODE(path.stat().st_mode) | 0o044)
        for inside in ("/tmp", "/dev/shm", *(f"/dev/{name}" for name in _DEVICES)):
            if self.at(inside).exists():
                self.at(inside).chmod(0o1777)


def _copy_tree(source: Path, target: Path) -> None:
    patterns = shutil.ignore_patterns(*_NOT_FOR_A_TEST)

    def ignored(folder: str, names: list[str]) -> Collection[str]:
        dangling = (name for name in names if not os.path.exists(f"{folder}/{name}"))
        return {*patterns(folder, names), *dangling}

    shutil.copytree(source, target, ignore=ignored)
