"""The environment in which --test installs a package and runs programs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfix.errors import UsageError
from wheelfix.host.workers import Workers
from wheelfix.loadtest.processes import ProcessResult, run_to_end
from wheelfix.loadtest.pythons import Python
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.load_test import Load, Misses
from wheelfix.model.package import PREFIX
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under


class LoadTestEnv:
    """The temporary prefix and clean environment variables with which --test loads a package.

    This base class confines nothing; a system may subclass it with a sandbox. `inside` gives a path
    as the tested process sees it, and `on_disk` as wheelfix does.
    """

    place = "in an empty environment"  # for messages: where the test ran

    def __init__(self, context: Context, graph: Graph, scratch: Path, workers: Workers) -> None:
        self.context, self.graph, self.scratch, self.workers = context, graph, scratch, workers
        self.top = scratch / "root"
        self.prefix = f"{self.top}/env"  # the prefix that an archive is installed in
        self.venv = self.prefix if context.contents.site_packages else f"{self.top}/venv"
        self.python: Python | None = None
        self.caveats: list[str] = []  # the ways in which this test is weaker than usual
        self.temporary = scratch / "tmp"

    def prepare(self, python: Python | None) -> None:
        """Create the folders of --test and a virtual environment for `python`, with no package yet.

        `self.python` stays None if that Python cannot be used. Raises UsageError if this machine
        cannot test the package, as when it is for another system.
        """
        context = self.context
        here = context.host_system(context.contents)
        if not here or here.name != context.system.name or context.options.test_root:
            raise UsageError(
                f"--test cannot load a package for {context.system.name} as asked on this machine",
                "Test it on that system, with no --test-root.",
            )
        if context.options.test_cpu:
            raise UsageError(
                f"--test-cpu cannot emulate a CPU for a package for {context.system.name}",
                "Leave out --test-cpu for it.",
            )
        self.caveats.append(
            "was tested with no bare root, which this system does not allow: the libraries and "
            "files of this machine were within reach, and nothing was confined"
        )
        self.use_python(python)

    def use_python(self, python: Python | None, program: str = "") -> None:
        """Create the temporary directory of --test and, given a `python`, a venv for it.

        `program` is the interpreter's path as the tested process sees it, if not its real path.
        """
        self.temporary.mkdir(parents=True, exist_ok=True)
        self.python = python
        if not python:
            return
        program, venv = program or str(python.program), self.on_disk(self.venv)
        (venv / "bin").mkdir(parents=True, exist_ok=True)
        (venv / "pyvenv.cfg").write_bytes(os.fsencode(f"home = {os.path.dirname(program)}\n"))
        for name in ("python", "python3", f"python{python.version}"):
            (venv / "bin" / name).symlink_to(program)
        self.on_disk(self.site_packages).mkdir(parents=True)
        (venv / "lib64").symlink_to("lib")

    @property
    def site_packages(self) -> str:
        """The virtual environment's site-packages, as the tested process sees it."""
        name = self.python.library.name if self.python else "python3"
        return f"{self.venv}/lib/{name}/site-packages"

    def inside(self, installed_path: str) -> str:
        """Translate the install path of a package's file to the path that it has under --test.

        For example, /<prefix>/lib/libz.so becomes lib/libz.so under the test environment's prefix.
        """
        contents = self.context.contents
        if contents.in_site_packages(installed_path):
            return self.site_packages + installed_path.removeprefix(contents.site_packages)
        if is_under(installed_path, PREFIX):
            return self.prefix + installed_path.removeprefix(PREFIX)
        return self.in_place(installed_path)

    def in_place(self, path: str) -> str:
        """Translate a path on this machine to the path that the file's copy has under --test.

        This is for the files of a directory or an environment, which are not in an archive.
        """
        return f"{self.top}{path}"

    def on_disk(self, inside: str) -> Path:
        """Return the path on this machine of what a process under --test sees at `inside`."""
        return Path(inside)

    @property
    def interpreter(self) -> str:
        """The Python to test with, as the tested process sees it, or "" if there is none.

        The Python in the package's own prefix is preferred, since the loader uses its search paths.
        """
        own = self.inside(f"{self.context.contents.root}/bin/python")
        if self.context.traits.shares_prefix and self.on_disk(own).exists():
            return own
        return f"{self.venv}/bin/python" if self.python else ""

    def environment(self) -> dict[str, str]:
        """Return the basic environment variables for a process under --test, such as PATH.

        They take nothing from wheelfix's own environment. A caller may add more for one run.
        """
        top = self.inside(f"{self.context.contents.root}/.").removesuffix("/.")
        folders = dict.fromkeys((f"{top}/bin", f"{self.venv}/bin", "/usr/bin", "/bin"))
        temporary = self.temporary_inside
        variables = {"PATH": ":".join(folders), "HOME": temporary, "TMPDIR": temporary}
        if self.context.traits.shares_prefix:
            # The test's Python need not be the prefix's. Its site-packages has --test-requires.
            moved = self.context.contents.layout.site_packages
            own = [f"{top}/{moved}"] if moved else []
            variables["PYTHONPATH"] = ":".join([*own, self.site_packages])
        elif paths := self.context.contents.import_paths:
            variables["PYTHONPATH"] = ":".join([*map(self.inside, paths), self.site_packages])
        return variables | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}

    @property
    def temporary_inside(self) -> str:
        """The path that the tested process has as its TMPDIR and its HOME."""
        return str(self.temporary)

    @property
    def pip_platforms(self) -> Sequence[str]:
        """The platform tags that pip fetches requirements for. Empty means this machine's."""
        return ()

    def finish_setup(self) -> None:
        """Let a subclass adjust the installed files before any is run. This one does nothing."""

    def lacks(self, name: str) -> bool:
        """Return whether the test environment lacks a library that users must supply, like libcuda.

        --test skips a binary that needs such a library. This base class returns False.
        """
        return False

    def run(self, command: Sequence[str], limit: float | None) -> ProcessResult:
        """Run a program for the package's CPU in the test environment, up to `limit` seconds."""
        return self._run(command, self.environment(), limit)

    def run_shell(self, text: str) -> ProcessResult:
        """Run a shell command in the test environment, with no time limit."""
        return self._run(["/bin/sh", "-c", text], self.environment(), None)

    def _run(
        self, command: Sequence[str], env: Mapping[str, str], limit: float | None
    ) -> ProcessResult:
        return run_to_end(command, env, self.temporary, self.workers, limit)

    def load_without_python(self, binary: SharedObject, limit: float) -> Load | None:
        """Have the dynamic loader load a binary, and return what happened.

        `limit` is in seconds. Return None if the binary cannot be loaded without running it, as in
        this base class.
        """
        return None

    def misses_of_shell(self, text: str) -> Misses:
        """Run a shell command under a tracer, and return the files that it sought and did not find.

        They help to explain why the command failed. This base class cannot trace, so it runs
        nothing and returns an empty result.
        """
        return Misses()

    def misses_of(self, command: Sequence[str], limit: float) -> Misses:
        """Run a program under a tracer, and return the files that it sought and did not find.

        They help to explain why a load failed. `limit` is in seconds. This base class cannot trace,
        so it runs nothing and returns an empty result.
        """
        return Misses()
