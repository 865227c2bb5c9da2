"""A wheel's RECORD: the list of its files, with their hashes and sizes."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wheelfix.errors import DamagedPackageError

_ALGORITHMS = {name for name in hashlib.algorithms_guaranteed if not name.startswith("shake")}


class Row(NamedTuple):
    """The hash and size that RECORD gives for one file."""

    algorithm: str  # "" where there is no hash that can be checked
    digest: str
    size: str

    def fault(self, digest: bytes, size: int) -> str | None:
        """Return a phrase such as "has no hash in RECORD" if a file fails this row, and else None.

        `digest` and `size` are those of the file's real bytes.
        """
        if not self.algorithm:
            return "has no hash in RECORD"
        if self.digest != _encode(digest) or self.size not in ("", str(size)):
            return "does not match its hash or size in RECORD"
        return None


def parse_record(data: bytes) -> dict[str, Row]:
    """Parse a RECORD file into its rows, by file name."""
    rows = {}
    try:
        for fields in csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")):
            if any(fields):
                name, hashed, size, *_ = *fields, "", ""
                algorithm, _, digest = hashed.partition("=")
                known = algorithm if algorithm in _ALGORITHMS else ""
                rows[name] = Row(known, digest.rstrip("="), size.strip())
    except (csv.Error, UnicodeDecodeError) as error:
        raise DamagedPackageError(f"its RECORD cannot be read: {error}") from None
    return rows


def render_record(own_name: str, files: Iterable[tuple[str, str, int]]) -> bytes:
    """Return the bytes of a RECORD called `own_name`, from (name, hex SHA-256, size) tuples."""
    rows = [record_row(*file) for file in files]
    return record_text([*rows, (own_name, "", "")]).encode()


def record_text(rows: Iterable[Sequence[str]], line_end: str = "\n") -> str:
    """Return the rows of a RECORD as CSV."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=line_end)
    # Before Python 3.13, csv quotes only for the line ending that it writes itself.
    quoting = csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    for row in rows:
        (quoting if "\r" in row[0] else writer).writerow(row)
    return text.getvalue()


def record_row(name: str, sha256: str, size: int) -> tuple[str, str, str]:
    """Return the three fields of a RECORD row, given a file's hex SHA-256 and size."""
    return name, f"sha256={_encode(bytes.fromhex(sha256))}", str(size)


def _encode(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
