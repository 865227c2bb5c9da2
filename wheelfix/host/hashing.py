"""Hash the files of this machine."""

import hashlib
from pathlib import Path

from wheelfix.host.source import chunks, open_source
from wheelfix.host.workers import Workers


def sha256_of(path: Path | str, workers: Workers | None = None) -> str:
    """Return a file's SHA-256 in hex. If `workers` is given, advance its progress while reading."""
    digest = hashlib.sha256()
    with open_source(path) as source:
        for chunk in chunks(source, 0, source.size):
            digest.update(chunk)
            if workers:
                workers.advance(len(chunk))
    return digest.hexdigest()
