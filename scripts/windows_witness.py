"""Confirm wheelfix's errors in a Windows package with llvm-readobj, delvewheel's lists and wine."""

import json
import re
import subprocess
from pathlib import Path

import common  # noqa: F401 (it makes the tests' helpers importable)
import pefile
from delvewheel import _dll_list

from tests.support import wine

SYSTEM = _dll_list.ignore_names_x86 | _dll_list.ignore_names_x64 | _dll_list.ignore_names_arm64


def imported(path):
    """pefile gives up on a file with some thousands of imports."""
    listing = subprocess.check_output(["llvm-readobj", "--coff-imports", path], text=True)
    return {name.lower() for name in re.findall(r"(?m)^  Name: (.+)", listing)}


class WindowsWitness:
    """For one installed package."""

    def __init__(self, package, root, locate):
        self.package, self.root, self.locate = package, Path(root), locate

    def confirms(self, finding):
        if finding["file"] is None:
            return False
        path, subject = Path(self.locate(finding["file"])), finding["subject"]
        if finding["rule"] == "undeclared-dependency":
            return self.is_never_installed_with_it(path, subject)
        if subject not in imported(path) or subject in SYSTEM:
            return False
        namesakes = [each for each in self.dlls() if each.name.lower() == subject]
        if finding["rule"] == "unreachable-library" and path.suffix == ".exe":
            return all(each.parent != path.parent for each in namesakes)
        if finding["rule"] not in ("missing-library", "unreachable-library") or namesakes:
            return False
        image = pefile.PE(path, fast_load=True)
        can_be_loaded = image.FILE_HEADER.Machine == 0x8664 and image.is_dll()
        return not can_be_loaded or self.wine_lacks(path, subject)

    def dlls(self):
        return [path for path in self.root.rglob("*") if path.suffix.lower() == ".dll"]

    def wine_lacks(self, path, name):
        """Even with each folder of the package on PATH."""
        folders = sorted({wine.spelt(each.parent) for each in self.dlls()})
        # Not with conda's Python, which has DLLs that other builds lack, such as zlib's.
        command = ["regsvr32", "/s", "/n", "/i", wine.spelt(path)]
        said = wine.run(*command, env={"WINEPATH": ";".join(folders)}).stderr
        return bool(re.search(rf"(?i)Library {re.escape(name)} .* not found", said))

    def is_never_installed_with_it(self, path, owner):
        """It imports a file of a package that micromamba would not install for this one."""
        stem = re.sub(r"\.(conda|tar\.bz2)$", "", Path(self.package["input"]).name)
        solve = ["micromamba", "create", "--dry-run", "--json", "--no-rc", "-c", "conda-forge"]
        solve += ["--platform", "win-64", "-p", self.root / "unused", "=".join(stem.rsplit("-", 2))]
        solved = json.loads(subprocess.run(solve, capture_output=True).stdout)
        records = (json.loads(each.read_text()) for each in self.root.glob("conda-meta/*.json"))
        (files,) = (record["files"] for record in records if record["name"] == owner)
        needed = imported(path)
        is_used = any(Path(file).name.lower() in needed for file in files)
        return is_used and owner not in {each["name"] for each in solved["actions"]["LINK"]}
