"""Confirm wheelfix's errors with something else: a real loader, readelf, otool, nm or a solver."""

import json
import re
import subprocess
from functools import cache
from importlib.resources import files
from pathlib import Path

import common  # noqa: F401 (it makes the tests' helpers importable)
from cpu_witness import dies_on_an_older_cpu

from tests.support import macho

LOADER = "/lib64/ld-linux-x86-64.so.2"
POLICIES = "manylinux-policy.json"


@cache
def trace(path):
    """What glibc's loader says of a file. While tracing, it runs none of it."""
    result = subprocess.run(
        [LOADER, path],
        capture_output=True,
        text=True,
        errors="replace",
        cwd="/",
        env={
            "LD_TRACE_LOADED_OBJECTS": "1",
            "LD_DEBUG": "libs",
            "LD_WARN": "1",
            "LD_BIND_NOW": "1",
        },
    )
    return result.stdout + result.stderr


@cache
def readelf(path):
    command = ["readelf", "--wide", "--dynamic", "--version-info", path]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


@cache
def nm(path, *options):
    return macho.run(macho.tool("nm"), *options, path)


def definition_of(tag):
    """auditwheel's list of the libraries, and its set of the versions, that a tag promises."""
    for policy in json.loads(files("auditwheel.policy").joinpath(POLICIES).read_text()):
        for name in (policy["name"], *policy["aliases"]):
            versions = policy["symbol_versions"].get(tag.removeprefix(f"{name}_"))
            if versions:
                named = {f"{prefix}_{each}" for prefix in versions for each in versions[prefix]}
                return policy["lib_whitelist"], named
    raise LookupError(f"auditwheel does not define {tag}")


class Witness:
    """Confirms the errors in one installed package."""

    def __init__(self, package, root, locate):
        self.package, self.root, self.locate = package, root, locate

    def entry_points(self, file, by_dlopen=True):
        """Those that load the file."""
        binaries = self.package["binaries"]
        users = {file}
        while (
            more := {
                b["file"]
                for b in binaries
                for d in b["dependencies"]
                if d["provider"] in users and (by_dlopen or not d["dlopen"])
            }
            - users
        ):
            users |= more
        return [self.locate(b["file"]) for b in binaries if b["entry_point"] and b["file"] in users]

    def confirms(self, finding):
        rule, subject = finding["rule"], re.escape(finding["subject"])
        tag = next(iter(self.package["input_tags"]), "")
        if rule in ("deployment-target", "platform-tag") and "macosx" in tag:
            return self.needs_newer_macos(finding["file"]) or self.imports_what_is_newer(finding)
        if rule == "platform-tag":
            causes = (f for f in self.package["findings"] if f["rule"] == "symbol-version")
            return any(map(self.confirms, causes))
        if finding["file"] is None:
            return False
        if rule == "undefined-symbol" and "macosx" in tag:
            return self.is_looked_up_in_vain(finding)
        if rule == "symbol-version":
            return self.is_newer_than(tag, finding)
        if rule == "missing-library" and ("macosx" in tag or "aarch64" in tag):
            return self.is_needed_and_absent(tag, finding)
        if rule == "undeclared-dependency":
            return self.is_never_installed_with_it(finding)
        if rule == "instruction-set":
            return dies_on_an_older_cpu(self.locate(finding["file"]), finding["subject"])
        outside = f"(not found|(?!{re.escape(str(self.root))})/)"
        symptom = {
            "external-library": rf"\t{subject} => {outside}",
            "missing-library": rf"\t{subject} => {outside}",
            "unreachable-library": rf"\t{subject} => {outside}",
            "unsafe-search-path": r"trying file=[^/]",
            "undefined-symbol": rf"undefined symbol: {subject}\b",
        }.get(rule)
        entries = self.entry_points(finding["file"])
        if rule == "unsafe-search-path":
            entries.append(self.locate(finding["file"]))  # then nothing is loaded before it
            # The loader gets to an entry only on a machine where those before it fail.
            paths = re.findall(r"Library r(?:un)?path: \[(.*)\]", readelf(entries[-1]))
            if finding["subject"] in ":".join(paths).split(":")[1:]:
                return not finding["subject"].startswith(("/", "$"))
        return bool(symptom) and any(re.search(symptom, trace(entry)) for entry in entries)

    def is_newer_than(self, tag, finding):
        """The file states a version that the tag lacks, or a newer glibc lacks its symbol too."""
        path, version = self.locate(finding["file"]), finding["subject"]
        if version in definition_of(tag)[1]:
            return False
        if f"Name: {version}  Flags: none" in readelf(path):
            return True
        symbols = re.findall(rf"(\w+) \(new in {re.escape(version)}\)", finding["message"])
        return any(f"undefined symbol: {symbol}\t" in trace(path) for symbol in symbols)

    def is_needed_and_absent(self, tag, finding):
        """For a wheel whose loader does not run here."""
        path, name = self.locate(finding["file"]), finding["subject"]
        if any(Path(self.root).rglob(Path(name).name)):
            return False
        if "macosx" not in tag:
            return f"[{name}]" in readelf(path) and name not in definition_of(tag)[0]
        loads = macho.describe(path, macho.archs(path)[0]).all("LC_LOAD_DYLIB")
        is_the_systems = name.startswith(("/usr/lib/", "/System/"))
        return any(command["name"] == name for command in loads) and not is_the_systems

    def is_never_installed_with_it(self, finding):
        """The loader takes a file from a package that micromamba would not install for this one."""
        name = "=".join(
            re.sub(r"\.(conda|tar\.bz2)$", "", Path(self.package["input"]).name).rsplit("-", 2)
        )
        solve = ["micromamba", "create", "--dry-run", "--json", "--no-rc", "-c", "conda-forge"]
        solved = subprocess.run([*solve, "-p", self.root / "unused", name], capture_output=True)
        installed = {record["name"] for record in json.loads(solved.stdout)["actions"]["LINK"]}
        records = (json.loads(path.read_text()) for path in self.root.glob("conda-meta/*.json"))
        (owner,) = (record for record in records if record["name"] == finding["subject"])
        said = trace(self.locate(finding["file"]))
        loaded = {Path(path).resolve() for path in re.findall(r" => (/\S+)", said)}
        return owner["name"] not in installed and any(
            self.root / f in loaded for f in owner["files"]
        )

    def needs_newer_macos(self, file):
        """That file, or with none, any."""
        promised = tuple(
            map(int, re.match(r"macosx_(\d+)_(\d+)", self.package["input_tags"][0]).groups())
        )
        for binary in self.package["binaries"]:
            if file not in (None, binary["file"]):
                continue
            loads = macho.describe(self.locate(binary["file"]), binary["arch"])
            for command in loads.all("LC_BUILD_VERSION", "LC_VERSION_MIN_MACOSX"):
                version = tuple(map(int, command.get("minos", command.get("version")).split(".")))
                if version[:2] > (
                    max(promised, (11, 0)) if binary["arch"] == "arm64" else promised
                ):
                    return True
        return False

    def imports_what_is_newer(self, finding):
        """llvm-nm shows a strong import of the symbol that the finding, or its cause, names.

        The symbol's age is the list's word, since no older macOS is at hand.
        """
        causes = [f for f in self.package["findings"] if f["rule"] == "deployment-target"]
        for each in [finding] if finding["file"] else causes:
            named = re.search(r" for (_[\w$]+)", each["message"])
            pattern = rf"\(undefined\) external {re.escape(named[1])} \(" if named else None
            if pattern and re.search(pattern, nm(self.locate(each["file"]), "-m")):
                return True
        return False

    def is_looked_up_in_vain(self, finding):
        """llvm-nm shows a strong import of the symbol, which no file has for that CPU."""
        path, symbol = self.locate(finding["file"]), re.escape(finding["subject"])
        own = [b for b in self.package["binaries"] if b["in_package"]]
        for arch in macho.archs(path):
            files = (self.locate(b["file"]) for b in own if b["arch"] == arch)
            defined = (nm(file, f"--arch={arch}", "-gU") for file in files)
            imported = nm(path, f"--arch={arch}", "-m")
            is_strong = re.search(rf"\(undefined\) external {symbol}\s", imported)
            if is_strong and not any(re.search(rf" {symbol}\n", each) for each in defined):
                return True
        return False
