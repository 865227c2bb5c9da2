"""The tarballs of a .conda or .tar.bz2 file, streamed and checked to their last byte."""

import bz2
import os
import struct
import sys
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from conda_package_streaming.package_streaming import tar_generator  # type: ignore[import-untyped]

from wheelfix.archives.safety import require_metadata_size
from wheelfix.errors import DamagedPackageError, as_storage_error
from wheelfix.host.os_calls import open_regular
from wheelfix.host.source import CHUNK_BYTES
from wheelfix.host.workers import Workers, result_of
from wheelfix.model.package import Limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["CondaContainer", "TarStream", "zstd"]

TarStream = Generator[tuple[tarfile.TarFile, tarfile.TarInfo], None, None]

_BZIP2_TARBALL = "its tarball"
_BLOCK_BYTES = 4 << 20
_BLOCKS_AHEAD = 4
# tarfile copies what is left of its buffer at each read, so a larger one is slower.
_TAR_BUFFER_BYTES = 1 << 16
_EXTENDED_HEADERS = (b"K", b"L", b"X", b"g", b"x")
_BAD_HEADERS = (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError)  # type: ignore[attr-defined]
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError)


class CondaContainer:
    """A .conda or .tar.bz2 file, whose tarballs can be read as streams.

    Each call of `entries` opens the file again, so several can run at once.
    """

    def __init__(self, path: Path, limits: Limits, workers: Workers) -> None:
        self._path, self._limits, self._workers = path, limits, workers
        self.is_zip = path.name.endswith(".conda")
        with self._open() as file:
            self._require_magic(file.read(512))
            self.size = os.fstat(file.fileno()).st_size
        self.tarballs = self._find_tarballs() if self.is_zip else (_BZIP2_TARBALL,)
        self.payload = self.tarballs[-1]

    def _open(self) -> IO[bytes]:
        with as_storage_error("it cannot be read", "Check its path and permissions."):
            return open_regular(self._path)

    def _require_magic(self, head: bytes) -> None:
        if head.startswith(b"PK" if self.is_zip else b"BZh"):
            return
        if head.startswith((b"PK", b"BZh")):
            suffix = ".tar.bz2" if self.is_zip else ".conda"
            raise DamagedPackageError(
                "its format is not the one that its name says", f"Give it the suffix {suffix}."
            )
        if not head:
            raise DamagedPackageError("it is an empty file")
        if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise DamagedPackageError("it is a web page, not a conda package")
        raise DamagedPackageError(f"it is not a {'zip' if self.is_zip else 'bzip2'} archive")

    @contextmanager
    def open_zip(self) -> Iterator[zipfile.ZipFile]:
        """Open the outer zip archive of a .conda file."""
        with self._open() as file:
            with _zip_faults():
                archive = zipfile.ZipFile(file)
            with archive:
                yield archive

    def _find_tarballs(self) -> tuple[str, ...]:
        """Check a .conda file's zip archive, and return the names of its info and pkg tarballs.

        They are matched as info-*.tar.zst and pkg-*.tar.zst, since the .conda file may have been
        renamed.
        """
        with self.open_zip() as archive:
            parts = archive.infolist()
            names = [part.filename for part in parts]
            if len(set(names)) != len(names):
                raise DamagedPackageError("its zip archive has a duplicate member")
            tarballs = (_only_tarball("info", names), _only_tarball("pkg", names))
            for part in parts:
                if not 0 <= part.header_offset < self.size:
                    raise DamagedPackageError(f"{part.filename} lies outside its zip archive")
                if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise DamagedPackageError(
                        f"{part.filename} uses zip compression method {part.compress_type}"
                    )
            others = [part for part in parts if part.filename not in tarballs]
            size = sum(part.file_size for part in others)
            require_metadata_size("what lies beside its tarballs", size, self._limits)
            for part in others:
                with _zip_faults():
                    archive.read(part)
        return tarballs

    def entries(self, tarball: str, *, progress: bool = True) -> TarStream:
        """Yield each header of one tarball, with the open tar file to read its member from.

        `tarball` is one of `tarballs`. With `progress`, the bytes read advance the progress bar.
        Read the members inside `tar_faults`, and close the generator if it is left early.
        """
        blocks = self._decompress(tarball, progress)
        if self._workers.jobs > 1:
            blocks = _read_ahead(blocks)
        open_tar = partial(tarfile.open, tarinfo=_StrictHeader, bufsize=_TAR_BUFFER_BYTES)
        with closing(blocks), tar_faults():
            yield from tar_generator(_BlockReader(blocks), open_tar)
            # Decompress to the end, since the checksums are verified only after the last member.
            padding = 0
            for block in blocks:
                padding += len(block)
                require_metadata_size(f"the padding of {tarball}", padding, self._limits)

    def _decompress(self, tarball: str, progress: bool) -> Generator[bytes, None, None]:
        def read(file: IO[bytes]) -> bytes:
            with _zip_faults():
                data = file.read(CHUNK_BYTES)
            self._workers.advance(len(data) if progress else 0)
            return data

        if not self.is_zip:
            with self._open() as file:
                yield from _frames(partial(read, file), bz2.BZ2Decompressor, tarball)
            return
        with self.open_zip() as archive, _zip_faults(), archive.open(tarball) as file:
            yield from _frames(partial(read, file), zstd.ZstdDecompressor, tarball)


def _only_tarball(component: str, names: list[str]) -> str:
    found = [n for n in names if n.startswith(f"{component}-") and n.endswith(".tar.zst")]
    if len(found) != 1:
        raise DamagedPackageError(
            f"it has {'more than one' if found else 'no'} {component}-*.tar.zst, "
            "so it is not a conda package"
        )
    return found[0]


@contextmanager
def _zip_faults() -> Iterator[None]:
    """Turn zipfile's errors in the block into DamagedPackageError."""
    try:
        yield
    except _ZIP_FAULTS as error:
        cause = str(error) or "it ends early"
        raise DamagedPackageError(f"it is a truncated or damaged zip archive ({cause})") from None


@contextmanager
def tar_faults() -> Iterator[None]:
    """Turn tarfile's errors in the block into DamagedPackageError."""
    try:
        yield
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise DamagedPackageError(f"it holds a truncated or damaged tarball ({error})") from None


def _frames(
    read: Callable[[], bytes],
    start: Callable[[], bz2.BZ2Decompressor | zstd.ZstdDecompressor],
    tarball: str,
) -> Iterator[bytes]:
    """Decompress a bzip2 or zstd stream, which may be several frames in a row, and yield blocks.

    `read` gives more compressed bytes, `start` makes a decompressor for each frame, and `tarball`
    is the name for errors.
    """
    data = read()
    while data:
        frame = start()
        while not frame.eof:
            if frame.needs_input and not (data := data or read()):
                raise DamagedPackageError(f"{tarball} is truncated")
            try:
                block = frame.decompress(data, _BLOCK_BYTES)
            except (OSError, zstd.ZstdError) as error:
                if "not enough memory" in str(error):
                    raise MemoryError from None
                raise DamagedPackageError(f"{tarball} is corrupt ({error})") from None
            data = b""
            if block:
                yield block
        data = frame.unused_data or read()


def _read_ahead(blocks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Yield the blocks unchanged, while a background thread fetches the next few.

    The thread is not from the shared pool. There, its work could queue behind the very tasks that
    wait for these blocks, and deadlock.
    """
    with closing(blocks), Workers(1) as thread:
        ahead = deque(thread.start(next, blocks, b"") for _ in range(_BLOCKS_AHEAD))
        while block := result_of(ahead.popleft()):
            ahead.append(thread.start(next, blocks, b""))
            yield block


class _BlockReader:
    """A file-like reader over an iterator of blocks. It gives short reads, which tarfile allows."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block, self._position = b"", 0

    def read(self, size: int) -> bytes:
        if self._position >= len(self._block):
            self._block, self._position = next(self._blocks, b""), 0
        self._position += size
        return self._block[self._position - size : self._position]


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises ReadError if it is damaged or claims a huge name.

    tarfile would take a damaged header for the end of the archive, and read a name of any size.
    """

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except _BAD_HEADERS as error:
            raise tarfile.ReadError(error) from None

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        is_huge_header = self.type in _EXTENDED_HEADERS and self.size > CHUNK_BYTES
        if self.size < 0 or is_huge_header:
            raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]
