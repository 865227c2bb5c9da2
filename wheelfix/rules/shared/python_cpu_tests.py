"""Tell whether a package's Python code seems to test the CPU before it loads a binary."""

import posixpath
import re

from wheelfix.archives.wheel.python_source import is_python, source_of
from wheelfix.grouping import grouped
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.names import without_hashes

_IN_CODE = rb"(?im)^[^#\n]*"
_ASKS = (
    rb"(?:cpuinfo|cpuid|cpu_?features|hwcap|processorfeature|hw\.optional|(?:has|supports?)_?avx)"
)
_INSTRUCTION_SET = rb"(?:avx|x86.64.v[34]|(?<![a-z])(?:sve|lse|atomics)(?![a-z]))"
_ALWAYS_LOADS = (
    rb"(?m)^(?:import |from |\w[^#\n]*(?:CDLL|LoadLibrary|dlopen)\()[^#\n]*\b(?:lib)?%b\b"
)


class PythonCpuTests:
    """Reads the Python files in a binary's folder, and in those above it, once each."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        sources = (m for m in contents.members.values() if is_python(m.path, m.size))
        self._by_folder = grouped(sources, lambda member: posixpath.dirname(member.path))
        self._texts: dict[str, bytes] = {}
        self._tests: dict[str, bool] = {}

    def file_for(self, binary: SharedObject) -> str:
        """Return the name of a file that tests for an instruction set, or "".

        It is also "" if any of those files loads the binary at its top level, whatever the CPU.
        """
        folders = (f for f in self._by_folder if binary.path.startswith(f"{f}/"))
        sources = [member for folder in folders for member in self._by_folder[folder]]
        name = next((member.name for member in sources if self._tests_the_cpu(member)), "")
        stem = without_hashes(binary.file_name).partition(".")[0].removeprefix("lib")
        loads = _ALWAYS_LOADS % re.escape(stem.encode(errors="replace"))
        return "" if name and any(re.search(loads, self._text(m)) for m in sources) else name

    def _tests_the_cpu(self, member: Member) -> bool:
        if member.path not in self._tests:
            text, patterns = self._text(member), (_ASKS, _INSTRUCTION_SET)
            self._tests[member.path] = all(
                re.search(pattern, text.lower()) and re.search(_IN_CODE + pattern, text)
                for pattern in patterns
            )
        return self._tests[member.path]

    def _text(self, member: Member) -> bytes:
        if member.path not in self._texts:
            self._texts[member.path] = source_of(self._contents, member)
        return self._texts[member.path]
