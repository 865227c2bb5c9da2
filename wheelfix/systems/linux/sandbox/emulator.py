"""Run the programs of --test under qemu-user, for another CPU family or on a chosen CPU model."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from wheelfix.errors import ToolError, UsageError
from wheelfix.formats.elf.layout import Layout
from wheelfix.host.source import BytesSource
from wheelfix.loadtest.processes import ProcessResult
from wheelfix.names import listing
from wheelfix.systems.linux.sandbox.crash_sites import QEMU_LOGGING, CrashSite, site_in_qemus_log
from wheelfix.systems.linux.sandbox.launchers import Launchers
from wheelfix.systems.linux.sandbox.library_dirs import image_of
from wheelfix.systems.linux.sandbox.root import QEMU, Root

_FULLEST = "max"  # qemu's model with all that it can emulate
_NOT_EMULATED = r"doesn't support requested feature: .*\.([\w-]+) \[bit"
# How the instructions of some features begin, by the start of qemu's name for the feature.
_ENCODINGS = {"avx512": rb"[\x64\x65\x67]*\x62", "rtm": rb"[\xc6\xc7]\xf8|\x0f\x01[\xd5\xd6]"}
_WITHOUT_USER_INSTRUCTIONS = ("hle", "invpcid", "pcid", "tsc-deadline", "x2apic")
_SECONDS = 30  # for a run of the loader alone


class Emulator:
    """Builds qemu's command lines in the sandbox, and finds where an emulated process died."""

    def __init__(
        self,
        root: Root,
        arch: str,
        model: str,
        loader: str,
        run: Callable[[Sequence[str], float | None], ProcessResult],
    ) -> None:
        """`model` is empty for qemu's default. `run` runs a command in the sandbox."""
        self._root, self._arch, self._loader, self._run = root, arch, loader, run
        self.model = model
        self._cpu = ["-cpu", model] if model else []
        self._not_emulated: list[str] = []  # the model's features that qemu leaves out
        self._logged: dict[str, str] = {}  # the program behind each log, by the log's stem
        self._moved: Mapping[Path, Path] = {}

    def require_model(self, program_name: str) -> None:
        """Raise unless qemu has the model, and the sandbox's loader runs on it."""
        result = self._run([QEMU, *self._cpu, "-strace", self._loader], _SECONDS)
        if not re.search(r"(?m)^\d+ \w+\(|--- SIG", result.output):
            said = result.output.strip().partition("\n")[0].removeprefix("qemu: ")
            raise UsageError(
                f"--test-cpu {self.model} is no CPU of qemu's for {self._arch}: {said}",
                f"`{program_name} -cpu help` lists the models.",
            )
        if "--- SIGILL" in result.output or "CPU does not support" in result.output:
            raise ToolError(
                f"the C library of the test needs a newer CPU than {self.model}",
                "Name the root of an older system with --test-root.",
            )
        self._not_emulated = re.findall(_NOT_EMULATED, result.output)
        if self._not_emulated:
            self._cpu = ["-cpu", f"{self.model},check=off"]  # or each process would warn of them

    def command(self, command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """Return the command line that runs a program under qemu.

        `variables`, such as LD_PRELOAD, affect the program and not qemu.
        """
        settings = [word for name, value in variables.items() for word in ("-E", f"{name}={value}")]
        return [QEMU, *self._cpu, *settings, *command]

    @cached_property
    def launchers(self) -> Launchers:
        """The scripts that stand in for the programs. After their first use, `command` fails."""
        launchers = Launchers(self._root, self._arch)
        self._moved = launchers.originals
        return launchers

    def follow_children(self, logs: str = "") -> None:
        """Make each program in the sandbox start under qemu, with a log in `logs` if given."""

        def emulator_for(program: str) -> str:
            if not logs:
                return shlex.join([QEMU, *self._cpu])
            return shlex.join([QEMU, *self._cpu, *self._logging(logs, program)]) + ".$$"

        self.launchers.write(emulator_for)

    def caveats(self, starts: Sequence[tuple[str, str]]) -> Iterator[str]:
        """Say what ran on this machine's own CPU, given the programs that strace saw start."""
        if not starts:
            yield (
                "was tested without strace, so a program that the test command unpacked, or "
                f"started by /proc/self/exe, may not have run on {self.model}"
            )
        elif programs := sorted(self.launchers.bypassed(starts)):
            yield (
                f"was not tested on {self.model} throughout: the test command started "
                f"{listing(programs)} without qemu"
            )

    def original(self, file: Path) -> Path:
        """Return the path that a file of the sandbox had before a script took its place."""
        return self._moved.get(file, file)

    def crash_site(
        self, command: Sequence[str], variables: Mapping[str, str], limit: float | None
    ) -> CrashSite | None:
        """Run a program again with a log, and return where it died of SIGILL, if it did."""
        with self._log_folder() as logs:
            self._run(self.command([*self._logging(logs, command[0]), *command], variables), limit)
            return self._last_site(logs)

    def crash_site_of_shell(self, text: str) -> CrashSite | None:
        """Run a shell command again with logs, and return where a process died of SIGILL."""
        with self._log_folder() as logs:
            self.follow_children(logs)
            self._run(["/bin/sh", "-c", text], None)
            self.follow_children()
            return self._last_site(logs)

    def model_may_have(self, code: bytes) -> bool:
        """Might the real CPU run the instruction that starts `code`, although qemu refused it?"""
        if self.model.partition(",")[0] == _FULLEST:
            return True
        for prefix, encoding in _ENCODINGS.items():
            if self._not_emulated and re.match(encoding, code):
                return any(feature.startswith(prefix) for feature in self._not_emulated)
        ruled_out = (*_ENCODINGS, *_WITHOUT_USER_INSTRUCTIONS)
        has_others = any(not feature.startswith(ruled_out) for feature in self._not_emulated)
        return has_others and not self._can_emulate(code)

    def _can_emulate(self, code: bytes) -> bool:
        """Does qemu's fullest CPU accept an instruction? It is put at the start of a program."""
        data = bytearray(self._root.at(self._loader).read_bytes())
        layout = Layout(BytesSource(bytes(data)))
        offset, _ = layout.file_range(layout.header.entry)
        data[offset : offset + len(code)] = code
        with self._log_folder() as logs:
            program = f"{logs}/program"
            self._root.at(program).write_bytes(data)
            self._root.at(program).chmod(0o755)
            self._run([QEMU, "-cpu", _FULLEST, *self._logging(logs, program), program], _SECONDS)
            return self._last_site(logs) != CrashSite(program, offset)

    @contextmanager
    def _log_folder(self) -> Iterator[str]:
        inside = f"/logs-{os.urandom(4).hex()}"
        self._root.at(inside).mkdir()
        self._root.at(inside).chmod(0o777)
        yield inside
        shutil.rmtree(self._root.at(inside), ignore_errors=True)

    def _logging(self, logs: str, program: str) -> list[str]:
        """Return qemu's options for a log in the folder `logs`. The log's path comes last."""
        stem = os.urandom(8).hex()
        self._logged[stem] = program
        return [*QEMU_LOGGING, "-D", f"{logs}/{stem}"]

    def _last_site(self, logs: str) -> CrashSite | None:
        """Return the site of the last fatal SIGILL in a folder of logs, or None."""
        files = [log for log in self._root.at(logs).glob("*") if log.stem in self._logged]
        files = [log for log in files if log.is_file() and not log.is_symlink()]
        for log in sorted(files, key=os.path.getmtime, reverse=True):
            program = self._logged[log.stem]
            image = image_of(str(self._root.real(program) or ""))
            loader = image.linkage.interpreter if image else None
            with log.open(encoding="utf-8", errors="surrogateescape") as lines:
                if site := site_in_qemus_log(lines, [program, loader or ""]):
                    return site
        return None
