"""Confirm errors about Python modules with a real Python, pip, readelf or the file's own bytes."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import common  # noqa: F401 (it makes the tests' helpers importable)
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from tests.support import pe, sysroots, wheels
from tests.support.cache import cached
from tests.support.cli import sh, tool

REFUSED_BY_NUMPY = r"compiled using NumPy 1|dtype size changed|_ARRAY_API not found|C-API version"
FINDS = """
import importlib.machinery, sys
spec = importlib.machinery.PathFinder.find_spec(sys.argv[1], [sys.argv[2]])
print(bool(spec and spec.origin))
"""


def confirms_module_fault(wheel, finding):
    """Is a finding of the JSON report true of the wheel? None if it is of another kind."""
    rule, message = finding["rule"], finding["message"]
    if finding["subject"] == "run-bit":
        confirm = _Fault.has_no_run_bit
    elif rule == "undefined-symbol" and "does not link" in message:
        confirm = _Fault.is_not_linked
    elif rule == "python-abi":
        confirm = _Fault.needs_another_python
    elif rule != "python-module":
        return None
    elif finding["subject"] == "numpy":
        confirm = _Fault.does_not_fit_numpy
    else:
        confirm = _Fault.is_not_found if "look for" in message else _Fault.does_not_start
    with tempfile.TemporaryDirectory() as work:
        return confirm(_Fault(Path(wheel), finding, Path(work)))


def _python(version):
    """conda-forge's CPython of a version such as 3.13 or 3.13t."""
    build = f"=*cp{version.replace('.', '')}" if version.endswith("t") else ""
    create = [tool("micromamba"), "create", "-qy", "--no-rc", "-c", "conda-forge"]
    spec = f"python={version.removesuffix('t')}{build}"
    home = cached(f"pythons/{version}", lambda home: sh(*create, "-p", home / "env", spec))
    return home / "env/bin/python"


class _Fault:
    def __init__(self, wheel, finding, work):
        self.wheel, self.work = wheel, work
        self.file, self.subject, self.message = map(finding.get, ("file", "subject", "message"))
        self.tags = parse_wheel_filename(wheel.name)[3]
        self.platform = min(tag.platform for tag in self.tags)
        self.runs_here = bool(re.fullmatch(r"(many)?linux\w*_x86_64", self.platform))
        self.metadata = message_from_bytes(wheels.read(wheel, ".dist-info/METADATA"))
        with zipfile.ZipFile(wheel) as archive:
            self.path = Path(archive.extract(self.file, work / "file"))

    def admits(self, version):
        """Would pip install the wheel on this CPython?"""
        minor, platforms = (3, int(version[2:].removesuffix("t"))), [self.platform]
        own = tags.cpython_tags(minor, [f"cp{version.replace('.', '')}"], platforms)
        accepted = {*own, *tags.compatible_tags(minor, f"cp3{minor[1]}", platforms)}
        allowed = SpecifierSet(self.metadata.get("Requires-Python", ""))
        return not accepted.isdisjoint(self.tags) and f"3.{minor[1]}.99" in allowed

    def named_python(self):
        """The first CPython in the message that the wheel installs on, or None."""
        named = re.search(r"Python (3\.\d+t?((, | and )3\.\d+t?)*)", self.message)
        versions = re.findall(r"3\.\d+t?", named[1]) if named else []
        return next(filter(self.admits, versions), None)

    def import_error(self, version):
        """What the import of the module says, once the wheel and its requirements are installed."""
        python, site = _python(version), self.work / "site"
        install = [tool("uv"), "pip", "install", "-q", "--only-binary=:all:", "--target", site]
        sh(*install, "--python", python, self.wheel)
        name = self.file.partition(".")[0].removesuffix("/__init__").replace("/", ".")
        command = [python, "-c", f"import importlib; importlib.import_module({name!r})"]
        return subprocess.run(command, capture_output=True, text=True, cwd=site, env={}).stderr

    def is_not_found(self):
        if not (version := self.named_python()):
            return False
        if self.runs_here:
            folder = wheels.unpack(self.wheel, self.work / "all") / Path(self.file).parent
            return (
                sh(_python(version), "-c", FINDS, self.subject.partition(".")[0], folder)
                == "False\n"
            )
        # No such Python runs here, so only a name for another version or libc is confirmed.
        stem = self.file.partition(".")[0]
        names = [name for name in wheels.names(self.wheel) if name.startswith(f"{stem}.")]
        own = version.replace(".", "")
        libc = "(?!.*-gnu)" if "musl" in self.platform and int(own.rstrip("t")) >= 311 else ""
        fitting = rf"\.(so|pyd|abi3t?[^.]*\.so|(cpython-|cp){own}m?-{libc}.*)"
        return not any(re.fullmatch(fitting, name.removeprefix(stem)) for name in names)

    def does_not_start(self):
        if self.runs_here and (version := self.named_python()):
            return "does not define module export function" in self.import_error(version)
        return f"{self.subject}\0".encode() not in self.path.read_bytes()

    def does_not_fit_numpy(self):
        versions = (f"3.{minor}" for minor in (11, 12, 10, 9, 13, 14))
        if not (version := next(filter(self.admits, versions), None)):
            return False
        # An old pybind11 goes wrong only once an array is used.
        if self.runs_here and "pybind11" not in self.message:
            return bool(re.search(REFUSED_BY_NUMPY, self.import_error(version)))
        markers = {"python_version": version, "extra": ""}
        required = map(Requirement, self.metadata.get_all("Requires-Dist", []))
        for each in required:
            applies = not each.marker or each.marker.evaluate(markers)
            if each.name.lower() == "numpy" and applies and "2.0.2" not in each.specifier:
                return False
        data = self.path.read_bytes()
        knows_numpy_2 = b"numpy._core._multiarray_umath" in data or b"NumpyVersion" in data
        return b"numpy.core." in data and not knows_numpy_2

    def needs_another_python(self):
        if not (version := self.named_python()):
            return False
        if self.subject.endswith(".dll"):
            needed = {name.lower() for name in pe.imported(self.path.read_bytes())}
            return (
                self.subject in needed and self.subject != f"python{version.replace('.', '')}.dll"
            )
        has_it = f"import ctypes; print(hasattr(ctypes.pythonapi, {self.subject!r}))"
        is_used = f"{self.subject}\0".encode() in self.path.read_bytes()
        return is_used and sh(_python(version), "-c", has_it) == "False\n"

    def has_no_run_bit(self):
        tag, site = min(self.tags, key=str), self.work / "site"
        minor = re.fullmatch(r"[a-z]+3(\d*)", tag.interpreter)
        target = ["--platform", tag.platform, "--abi", tag.abi, "--ignore-requires-python"]
        target += ["--python-version", f"3.{(minor and minor[1]) or 11}", "--target", site]
        sh(
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--no-compile",
            *target,
            self.wheel,
        )
        copies = [p for p in site.rglob(self.path.name) if p.is_file()]
        installed = [p for p in copies if p.read_bytes() == self.path.read_bytes()]
        return bool(installed) and not any(os.access(path, os.X_OK) for path in installed)

    def is_not_linked(self):
        """glibc 2.28 has the symbol only in a library that the file does not link."""
        library = re.search(r"does not link (\S+),", self.message)[1]
        old = sysroots.glibc_2_28() / "lib64"

        def says(path, pattern):
            return bool(re.search(pattern, sh("readelf", "--wide", "--dyn-syms", "-d", path)))

        defined = rf" \d+ {self.subject}@"
        is_only_there = says(old / library, defined) and not says(old / "libc.so.6", defined)
        is_used = says(self.path, rf" UND {self.subject}\n")
        return is_only_there and is_used and not says(self.path, re.escape(f"[{library}]"))
