"""Run patchelf: one call for each file."""

from collections.abc import Mapping
from pathlib import Path

from wheelfix.formats.elf.image import ElfLinkage, SearchKind
from wheelfix.formats.elf.tools import complaint_of, extra_seconds, run_tool


def arguments(old: ElfLinkage, new: ElfLinkage, renames: Mapping[str, str]) -> list[str]:
    """Return the patchelf options, such as --set-rpath, that turn `old` into `new`; maybe none."""
    words = []
    if new.name and new.name != old.name:
        words += ["--set-soname", new.name]
    if new.interpreter and new.interpreter != old.interpreter:
        words += ["--set-interpreter", new.interpreter]
    kept = set()
    for name in dict.fromkeys(old.needed):
        kept.add(renames.get(name, name))
        if name in renames:
            words += ["--replace-needed", name, renames[name]]
        elif name not in new.needed:
            words += ["--remove-needed", name]
    for name in new.needed:
        if name not in kept:
            words += ["--add-needed", name]
    if (new.search_paths, new.search_kind) != (old.search_paths, old.search_kind):
        if not new.search_paths:
            words.append("--remove-rpath")
        else:
            if new.search_kind is SearchKind.RPATH:
                words.append("--force-rpath")
            words += ["--set-rpath", ":".join(new.search_paths)]
    return words


def run(program: str, words: list[str], original: Path, target: Path, timeout: int) -> str:
    """Run patchelf with these options to write `target`. Return its error, or "" on success."""
    # patchelf reads a value that starts with @ from the file of that name.
    if hostile := next((word for word in words if word.startswith("@")), None):
        return f"the name {hostile} cannot be passed to it"
    # Use --output, as an edit in place is slow: ext4 flushes a file that is truncated and refilled.
    command = [program, *words, "--output", str(target), str(original)]
    return complaint_of(run_tool(command, timeout + extra_seconds(original)), target)
