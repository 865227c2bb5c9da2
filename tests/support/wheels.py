"""Pack, unpack and install wheels, with none of wheelfix's code."""

import base64
import hashlib
import subprocess
import sys
import venv
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from wheel.wheelfile import WheelFile

from tests.support.cache import scratch_folder
from tests.support.cli import sh, tool

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"
# What `pip --python` starts in the other Python. To start it directly halves the time.
PIP_RUNNER = Path(find_spec("pip").origin).with_name("__pip-runner__.py")


def pack(directory, files, *, platform="linux_x86_64", name="demo", version="1.0", requires=(),
         python=f"{PYTHON}-{PYTHON}", purelib=False):  # fmt: skip
    """`files` maps each member's name to its bytes, its text, or the file to read."""
    info = f"{name}-{version}.dist-info"
    tags = "".join(f"Tag: {python}-{each}\n" for each in platform.split("."))
    requirements = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    members = {member: _bytes(content) for member, content in files.items()} | {
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}"
            "\nVersion: a line of the description\n"
        ).encode(),
        f"{info}/WHEEL": (
            f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: {str(purelib).lower()}\n{tags}"
        ).encode(),
    }
    rows = [f"{member},sha256={_digest(data)},{len(data)}\n" for member, data in members.items()]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    path = Path(directory) / f"{name}-{version}-{python}-{platform}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            entry = zipfile.ZipInfo(member, (2024, 1, 2, 3, 4, 6))
            is_program = data.startswith((b"\x7fELF", b"\xcf\xfa", b"\xca\xfe", b"#!"))
            entry.external_attr = (0o100755 if is_program else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return path


def _bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def names(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def read(wheel, suffix):
    """The one member whose name ends so."""
    (name,) = (name for name in names(wheel) if name.endswith(suffix))
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(name)


def require_true_record(wheel):
    """Read every member, which checks it against RECORD."""
    with WheelFile(wheel) as archive:
        for name in archive.namelist():
            archive.read(name)


def unpack(wheel, directory):
    """As `wheel unpack` does, which checks every member against RECORD."""
    with WheelFile(wheel) as archive:
        for entry in archive.filelist:
            path = Path(archive.extract(entry, directory))
            if not entry.is_dir():
                path.chmod(entry.external_attr >> 16 & 0o777 or 0o644)
    return Path(directory)


@cache
def with_uv_cache():
    """Options that let uv remember, for this test run, what it has learnt about a Python."""
    return "--cache-dir", scratch_folder(), "--link-mode=copy"


def _is_small_and_plain(argument):
    """Is it a wheel that is cheap to cache, and that has no script to name the Python in?"""
    is_a_wheel = isinstance(argument, Path) and argument.suffix == ".whl"
    if not is_a_wheel or argument.stat().st_size > 1 << 20:
        return False
    return not any(".data/" in name or "entry_points" in name for name in names(argument))


class Environment:
    """A fresh virtual environment."""

    def __init__(self, directory, *wheels, installer="uv"):
        self.directory = Path(directory)
        venv.create(directory, symlinks=sys.platform != "win32")
        self.python = self.directory / "bin" / "python"
        (self.site_packages,) = self.directory.glob("lib/python*/site-packages")
        if wheels:
            self.install(*wheels, installer=installer)

    def install(self, *arguments, installer="uv"):
        # uv takes a twentieth of pip's time, so pip is for the tests that are about installing.
        if installer == "uv" and all(map(_is_small_and_plain, arguments)):
            # uv spends most of its time on asking a new Python about itself, but knows this one.
            command = [tool("uv"), "pip", "install", *with_uv_cache(), "--python", sys.executable]
            command += ["--prefix", self.directory]
        elif installer == "uv":
            command = [tool("uv"), "pip", "install", "--no-cache", "--python", self.python]
        else:
            command = [self.python, PIP_RUNNER, "install", "--no-compile"]
        return sh(*command, "--no-index", "--no-deps", *arguments)

    def run(self, code):
        """With an empty environment."""
        command = [self.python, "-I", "-c", code]
        return subprocess.run(command, capture_output=True, text=True, env={}, cwd=self.directory)

    def prints(self, code):
        result = self.run(code)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()
