"""Where --test runs on Linux: in a minimal root or, with the `local` policy, on this machine."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from wheelfix.errors import ToolError, UsageError
from wheelfix.formats.elf.image import GLIBC_SONAME
from wheelfix.host.workers import Workers
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.loadtest.processes import ProcessResult, run_to_end
from wheelfix.loadtest.pythons import Python
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.model.load_test import Load, Misses
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.systems.elf.doctor import patchelf_of
from wheelfix.systems.linux.baselines import baselines, parse_linux_tag
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.sandbox.confinement import Confinement
from wheelfix.systems.linux.sandbox.crash_sites import STRACE_STACKS, CrashSite, site_in_straces_log
from wheelfix.systems.linux.sandbox.emulator import Emulator
from wheelfix.systems.linux.sandbox.gpus import gpu_access
from wheelfix.systems.linux.sandbox.illegal import explained, find_culprit, shows_sigill
from wheelfix.systems.linux.sandbox.launchers import STRACE_STARTS, starts_in
from wheelfix.systems.linux.sandbox.library_dirs import LibraryDirs
from wheelfix.systems.linux.sandbox.misses import STRACE_OPTIONS, log_text, read_misses
from wheelfix.systems.linux.sandbox.origins import spell_out_origins
from wheelfix.systems.linux.sandbox.populate import add_drivers, add_libraries, shell_and_tools
from wheelfix.systems.linux.sandbox.programs import find_emulator, find_program, is_foreign
from wheelfix.systems.linux.sandbox.root import LIBRARIES, Root
from wheelfix.systems.linux.symbols import in_python

_LOADER = r"ld(64|-linux.*|-musl-.*)?\.so\.\d"
_REFUSAL = r"not found|undefined symbol|[Ee]rror"
_UNDEFINED = r"undefined symbol: (\w+)|: (\w+): symbol not found"
_TRACING = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}


class LinuxSandbox(LoadTestEnv):
    """Runs --test confined: in a minimal root folder, or in a read-only view of this machine."""

    def __init__(self, context: Context, graph: Graph, scratch: Path, workers: Workers) -> None:
        super().__init__(context, graph, scratch, workers)
        self._arch, self._libc = context.system.archs[0], linux(context).libc
        given = context.options.test_root
        if given and not os.path.isdir(given):
            raise UsageError(f"--test-root {given} is not a directory", "Check the path.")
        self._other_root = os.path.realpath(given).rstrip("/") if given else ""
        offered = context.search_order.offered
        self._library_dirs = LibraryDirs(self._other_root, self._arch, self._libc, offered)
        self._loader = self._find_loader()
        model = context.options.test_cpu or ""
        is_emulated = model or is_foreign(self._arch)
        self._qemu = find_emulator(self._arch, context.environ) if is_emulated else ""
        self._emulator: Emulator | None = None
        self._gpu_variables: Mapping[str, str] = {}
        self._confinement = Confinement(context.environ)
        self._root: Root | None = None
        is_for_here = context.sees_this_machine and not self._other_root
        if is_for_here and self._confinement.has_namespaces and not self._qemu:
            self.place = "on this machine, in an empty environment"
            return
        self._root = Root(self.top, self._arch, lambda n: context.has_role(n, LibraryRole.LIBC))
        self.place = f"in a bare root made from {given}" if given else "in a bare root"
        environment = context.contents.environment
        self.prefix = str(environment.directory) if environment else "/env"
        self.venv = self.prefix if context.contents.site_packages else "/test-venv"
        self.temporary = self._root.at("/tmp")
        if self._qemu:
            loader = self._system_library(self._loader)
            self._emulator = Emulator(self._root, self._arch, model, loader, self._run_natively)

    def _find_loader(self) -> str:
        names = filter(re.compile(_LOADER).fullmatch, self._library_dirs.names())
        for name in (name for name in names if ("musl" in name) == (self._libc == "musl")):
            if self._library_dirs.find(name):
                return name
        where = self._other_root or "this machine"
        raise UsageError(
            f"--test needs {self._libc} for {self._arch}, which {where} lacks",
            "Name the root of such a system with --test-root.",
        )

    def prepare(self, python: Python | None) -> None:
        if not self._root:
            self.use_python(python)
            return
        add_libraries(self._root, self.context, self.graph, self._library_dirs)
        self._add_tools(self._root)
        if self._emulator and self._emulator.model:
            self._use_model(self._emulator)
        if python and (program := self._working_python(self._root, python)):
            self.use_python(python, program)
        elif self._other_root:
            self.caveats.append(
                "was loaded with no Python, since none runs in that root: what a module takes "
                "from Python is unverified, and its constructors were not run"
            )
        if not self._confinement.has_namespaces:
            self.caveats.append(
                "was tested in a chroot, for lack of namespaces. That confines less: the network "
                "and this machine's processes were within reach. It has no /proc"
            )

    def _use_model(self, emulator: Emulator) -> None:
        self._adjust_root()
        emulator.require_model(os.path.basename(self._qemu))
        self.place += f" on qemu's {emulator.model}"
        if self.context.options.test_command is None:
            self.caveats.append(
                f"was only loaded on {emulator.model}, which runs little of its code. "
                "--test-command can run more"
            )

    def _add_tools(self, root: Root) -> None:
        programs = {"qemu": self._qemu} if self._qemu else {}
        if self.context.options.test_command is not None:
            programs |= shell_and_tools()
        if programs:
            root.add_tools(programs, patchelf_of(self.context, self.scratch).path)

    def _working_python(self, root: Root, python: Python) -> str:
        """Copy a Python into the sandbox, and return its path there once it has been seen to start.

        Return an empty string if it does not start in a --test-root and the user did not name it.
        """
        is_the_roots = self._other_root and python.program.is_relative_to(self._other_root)
        here = LibraryDirs("", self._arch, self._libc, self._library_dirs.system)
        program = root.add_python(python, self._library_dirs if is_the_roots else here)
        self._adjust_root()
        result = self.run([program, "-I", "-c", "import ctypes"], 60)
        if result.status == 0:
            return program
        if self._other_root and not self.context.options.test_python:
            return ""
        raise ToolError(
            f"{python.program} does not start {self.place}: it {result.describe(60)}",
            "Name another with --test-python.",
        )

    def environment(self) -> dict[str, str]:
        return {**super().environment(), **self._gpu_variables}

    def in_place(self, path: str) -> str:
        return path

    def on_disk(self, inside: str) -> Path:
        is_laid_where_it_is_seen = not self._root and Path(inside).is_relative_to(self.top)
        return Path(inside) if is_laid_where_it_is_seen else self.top / inside.lstrip("/")

    @property
    def temporary_inside(self) -> str:
        return "/tmp" if self._root else "/dev/shm"

    @property
    def pip_platforms(self) -> Sequence[str]:
        if not self._other_root:
            return ()
        tags = map(parse_linux_tag, self.context.contents.platforms)
        claimed = [tag.version for tag in tags if tag]
        newest = max([*claimed, (2, 17) if self._libc == "glibc" else (1, 2)])
        known = baselines(linux(self.context).family, self._arch)
        return [tag for baseline in known if baseline.version <= newest for tag in baseline.tags]

    def lacks(self, name: str) -> bool:
        if not self._root:
            is_found = any(k.name == name and k.leads_to(Location.SITE) for k in self.graph.links)
            return not is_found and not self.context.in_system_directories(name, self._arch)
        is_built_in = self._libc == "musl" and self.context.has_role(name, LibraryRole.LIBC)
        return name not in self._root.public and not is_built_in

    def run(self, command: Sequence[str], limit: float | None) -> ProcessResult:
        return self._run_target(command, {}, limit)

    def _run_target(
        self, command: Sequence[str], more: Mapping[str, str], limit: float | None
    ) -> ProcessResult:
        """Run a command in the sandbox, under qemu if need be, with `more` in its environment."""
        if not self._emulator:
            return self._explained_natively(command, self.environment() | dict(more), limit)
        result = self._run_natively(self._emulator.command(command, more), limit)
        if not shows_sigill(result):
            return result
        return self._explained(result, self._emulator.crash_site(command, more, limit))

    def run_shell(self, text: str) -> ProcessResult:
        command, emulator = ["/bin/sh", "-c", text], self._emulator
        if not emulator:
            return self._explained_natively(command, self.environment(), None)
        emulator.follow_children()
        result, trace = self._traced(STRACE_STARTS, command, self.environment(), None)
        # If the shell did not start, strace is missing or the container forbids it.
        if not (starts := starts_in(trace)) or not result:
            result = self._run_natively(command, None)
        if not is_foreign(self._arch):
            self.caveats += emulator.caveats(starts)
        may_have_crashed = "killed by SIGILL" in trace if starts else result.status != 0
        if not may_have_crashed:
            return result
        return self._explained(result, emulator.crash_site_of_shell(text))

    def _explained_natively(
        self, command: Sequence[str], env: Mapping[str, str], limit: float | None
    ) -> ProcessResult:
        """Run a command without qemu. If it dies of SIGILL, run it again to see where."""
        result = self._run(command, env, limit)
        if not shows_sigill(result):
            return result
        _, trace = self._traced(STRACE_STACKS, command, env, limit)
        return self._explained(result, site_in_straces_log(trace))

    def _explained(self, result: ProcessResult, site: CrashSite | None) -> ProcessResult:
        culprit = site and find_culprit(self, self._root, self._emulator, site.path)
        return explained(result, site, culprit, self._emulator) if site and culprit else result

    def _run_natively(self, command: Sequence[str], limit: float | None) -> ProcessResult:
        return self._run(command, self.environment(), limit)

    def _run(
        self, command: Sequence[str], env: Mapping[str, str], limit: float | None
    ) -> ProcessResult:
        return run_to_end(self._confined(command, env), {}, self.scratch, self.workers, limit)

    def _traced(
        self,
        options: Sequence[str],
        command: Sequence[str],
        env: Mapping[str, str],
        limit: float | None,
    ) -> tuple[ProcessResult | None, str]:
        """Run a command under strace, and return its result and the log; (None, "") if absent."""
        if not (strace := find_program("strace", self.context.environ)):
            return None, ""
        trace = self.scratch / f"trace-{os.urandom(4).hex()}"
        watched = [strace, *options, "-o", str(trace), *self._confined(command, env)]
        return run_to_end(watched, {}, self.scratch, self.workers, limit), log_text(trace)

    def _confined(self, command: Sequence[str], env: Mapping[str, str]) -> list[str]:
        if not self._root:
            return self._confinement.on_this_machine(self._covers, self.temporary, command, env)
        return self._confinement.in_root(self.top, command, env)

    def finish_setup(self) -> None:
        if self._root and self.python and self.context.contents.import_paths:
            self._root.adopt_venv(self.inside(self.context.contents.root), self.venv)
        self._admit_gpus()
        self._adjust_root()

    def _admit_gpus(self) -> None:
        """Give the sandbox this machine's GPUs and their driver, if the package uses them."""
        installed = map(self.on_disk, {self.prefix, self.venv})
        access = gpu_access(self.context, self.graph, installed)
        if not access.devices:
            return
        if self._emulator or not self._confinement.has_namespaces:
            obstacle = "under qemu" if self._emulator else "in a chroot"
            self.caveats.append(f"was tested without this machine's GPU, which fails {obstacle}")
            return
        self._confinement.admit(access.devices, access.files if self._root else ())
        self._gpu_variables = access.variables
        self.place += " with this machine's GPU"
        if self._root:
            add_drivers(self._root, self.context, self._libc)
        if not self._confinement.has_proc:
            self.caveats.append("was tested with no /proc, which a GPU's driver may need")

    def _adjust_root(self) -> None:
        """Make the files that are now in the root work under a lesser confinement."""
        if self._root and not self._confinement.has_proc:
            spell_out_origins(self.top)
        if self._root and not self._confinement.has_namespaces:
            self._root.open_to_everyone()

    @cached_property
    def _covers(self) -> dict[str, Path]:
        """The bind mounts that put the repaired directory at the original's path during --test.

        Each key is a path that the run sees, and its value is the repaired file or folder.
        """
        contents = self.context.contents
        if not self.on_disk(contents.root).exists():
            return {}
        paths = [contents.root] if self.context.traits.moves_as_a_whole else list(contents.members)
        covers = {path: self.on_disk(path) for path in paths}
        # A repair in place has its scratch folder inside the directory that the bind mount hides,
        # so that folder is mounted again on top.
        if self.top.is_relative_to(contents.root) and contents.root in covers:
            mount_point = self.on_disk(contents.root) / self.top.relative_to(contents.root)
            mount_point.mkdir(parents=True)
            covers[str(self.top)] = self.top
        return covers

    def load_without_python(self, binary: SharedObject, limit: float) -> Load:
        path, is_program = self.inside(binary.path), binary.is_program
        if is_program and not binary.image.linkage.interpreter:
            return Load(binary)  # it is static, and has nothing to load
        loader = self._loader_for(binary)
        if self._libc == "musl":
            result = self._run_target([loader, "--list", path], {}, limit)
        else:
            result = self._run_target([loader, path], _TRACING, limit)
        refusals = list(filter(_is_a_refusal, result.output.splitlines()))
        faults = [line for line in refusals if is_program or not _names_python_symbol(line)]
        if faults:
            return Load(binary, f"cannot be loaded: {' '.join(faults[0].split())}")
        if not refusals and not result.status and not is_program and self._libc == "glibc":
            # Tracing runs no constructors. glibc's libc.so.6 can be run as a program, so running it
            # with the library preloaded does.
            libc = self._system_library(GLIBC_SONAME)
            result = self._run_target([loader, libc], {"LD_PRELOAD": path}, limit)
        if refusals or result.status == 0:
            return Load(binary)
        return Load(binary, result.describe(limit), illegal=result.illegal)

    def _loader_for(self, binary: SharedObject) -> str:
        """Return the path, inside the --test sandbox, of the ld.so to load the binary with.

        That is the system's, except that in a view of this machine, a program's own PT_INTERP is
        used.
        """
        loader = self._system_library(self._loader)
        return loader if self._root else binary.image.linkage.interpreter or loader

    def _system_library(self, name: str) -> str:
        """Return the path of one of the system's libraries inside the --test sandbox."""
        return f"{LIBRARIES}/{name}" if self._root else self._library_dirs.find(name) or name

    def misses_of_shell(self, text: str) -> Misses:
        return self._misses(["/bin/sh", "-c", text], None)

    def misses_of(self, command: Sequence[str], limit: float) -> Misses:
        return self._misses(
            self._emulator.command(command, {}) if self._emulator else command, limit
        )

    def _misses(self, command: Sequence[str], limit: float | None) -> Misses:
        """Run a command again under LD_DEBUG and strace, and return what it did not find."""
        name = f".watched-{os.urandom(4).hex()}"
        logging = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{self.temporary_inside}/{name}"}
        env = self.environment() | logging
        _, trace = self._traced(STRACE_OPTIONS, command, env, limit)
        # With no loader log, strace is missing or the container forbids it, so run without it.
        if not any(self.temporary.glob(f"{name}.*")):
            self._run(command, env, limit)
        found = read_misses(sorted(self.temporary.glob(f"{name}.*")), trace)
        # The logs also show failed tries for a library that was then found in another directory.
        present = self._root.public if self._root else {}
        return found._replace(libraries=tuple(n for n in found.libraries if n not in present))


def _is_a_refusal(line: str) -> bool:
    """Is this line of the loader's output an error, and not a library that it found?"""
    is_a_find = "(0x" in line
    return not is_a_find and bool(re.search(_REFUSAL, line))


def _names_python_symbol(line: str) -> bool:
    symbol = re.search(_UNDEFINED, line)
    return bool(symbol and in_python(symbol[1] or symbol[2]))
