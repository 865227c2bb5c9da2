"""Read and edit a wheel's file name, and single header fields of its WHEEL and METADATA."""

import re
from collections.abc import Sequence

from wheelfix.errors import DamagedPackageError
from wheelfix.structures import structure

_END_OF_HEADERS = rb"\n\r?\n"
# Every file name that matches is valid. Only the others are given to `packaging`, because
# importing it takes a tenth of start-up.
USUAL_NAME = r"(?a)[a-zA-Z\d]+(_[a-zA-Z\d]+)*-\d+(\.\d+)*(-[a-z]\w*(\.[a-z]\w*)*){3}\.whl"


@structure()
class WheelName:
    """The parts of a wheel's file name. `str` joins them again."""

    project: str
    version: str
    build: str
    pythons: str
    abis: str
    platforms: tuple[str, ...]

    @classmethod
    def parse(cls, file_name: str) -> "WheelName":
        """Split a wheel's file name, and raise DamagedPackageError if it is not valid."""
        if not re.fullmatch(USUAL_NAME, file_name):
            _require_valid(file_name)
        project, version, *build, pythons, abis, platforms = file_name[:-4].split("-")
        return cls(project, version, "".join(build), pythons, abis, tuple(platforms.split(".")))

    def __str__(self) -> str:
        parts = self.project, self.version, self.build, self.pythons, self.abis
        return "-".join([*filter(None, parts), ".".join(self.platforms)]) + ".whl"

    @property
    def interpreters(self) -> tuple[str, ...]:
        """Each pair of a Python tag and an ABI tag, such as cp311-cp311."""
        abis = self.abis.split(".")
        return tuple(f"{python}-{abi}" for python in self.pythons.split(".") for abi in abis)

    @property
    def tags(self) -> list[str]:
        """Each full tag that the name stands for, such as py3-none-any."""
        return [
            f"{prefix}-{platform}" for prefix in self.interpreters for platform in self.platforms
        ]


def _require_valid(file_name: str) -> None:
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename
    from packaging.version import InvalidVersion

    try:
        parse_wheel_filename(file_name)
    except (InvalidWheelFilename, InvalidVersion):
        raise DamagedPackageError(
            "its file name is not a valid wheel name, so no installer accepts it",
            "Give it back its name, of the form name-1.0-cp311-cp311-PLATFORM.whl.",
        ) from None


def _field_pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(rb"(?im)^" + name.encode() + rb":(.*(?:\n[ \t].*)*)\n?")


def _headers_and_body(data: bytes) -> tuple[bytes, bytes]:
    end = re.search(_END_OF_HEADERS, data)
    return (data[: end.start() + 1], data[end.start() + 1 :]) if end else (data, b"")


def read_fields(data: bytes, name: str) -> tuple[str, ...]:
    """Return every value of one header field in a METADATA or WHEEL file."""
    values = _field_pattern(name).findall(_headers_and_body(data)[0])
    return tuple(" ".join(value.decode("utf-8", "surrogateescape").split()) for value in values)


def replace_fields(data: bytes, name: str, values: Sequence[str]) -> bytes:
    """Return a METADATA or WHEEL file with all values of one header field replaced."""
    headers, body = _headers_and_body(data)
    newline = b"\r\n" if b"\r\n" in headers else b"\n"
    if not headers.endswith(b"\n"):
        headers += newline
    pattern = _field_pattern(name)
    first = pattern.search(headers)
    at = first.start() if first else len(headers)
    lines = (f"{name}: {value}".encode("utf-8", "surrogateescape") + newline for value in values)
    return headers[:at] + b"".join(lines) + pattern.sub(b"", headers[at:]) + body


def retag(wheel_file: bytes, name: WheelName) -> bytes:
    """Return a WHEEL file with the tags of `name`, and marked as platlib unless it is for `any`."""
    # WHEEL has no body, and tags that a script appended after a blank line must not survive.
    headers = b"".join(line for line in wheel_file.splitlines(keepends=True) if line.strip())
    headers = replace_fields(headers, "Tag", name.tags)
    if name.platforms == ("any",):
        return headers
    # Binaries find each other by relative paths, so all of them must land in platlib.
    return replace_fields(headers, "Root-Is-Purelib", ["false"])
