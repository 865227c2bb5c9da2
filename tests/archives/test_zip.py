"""Our zip writer and reader, against zipfile."""

import random
import zipfile
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import fuzz
from wheelfix.archives.zip import deflater, libdeflate
from wheelfix.archives.zip import reader as zip_reader
from wheelfix.archives.zip import writer as zip_writer
from wheelfix.archives.zip.deflater import Deflater
from wheelfix.archives.zip.reader import ZipReader
from wheelfix.archives.zip.writer import Copied, Entry, write_zip
from wheelfix.host.workers import Workers
from wheelfix.settings.policy import Settings

LIMITS = Settings({}).limits()
WHEN = (2024, 2, 29, 23, 59, 58)
NAMES = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="/\\."),
    min_size=1,
    max_size=12,
)
CONTENTS = st.builds(lambda unit, times: unit * times, st.binary(max_size=40), st.integers(0, 300))
SEEDED = settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def write(path, entries, level=None, jobs=2):
    path.unlink(missing_ok=True)
    with Workers(jobs) as workers:
        write_zip(path, entries, level, Deflater(workers))
    with zipfile.ZipFile(path) as archive:
        assert all(entry.date_time == WHEN for entry in archive.infolist())
        return {name: archive.read(name) for name in archive.namelist()}


def fresh(files):
    return [Entry(name, len(data), data, WHEN, 0o100644 << 16) for name, data in files.items()]


@SEEDED
@given(
    st.dictionaries(NAMES, CONTENTS, max_size=6),
    st.none() | st.integers(0, 9),
    st.booleans(),
    st.booleans(),
)
def test_what_is_written_or_copied_reads_back(tmp_path, monkeypatch, files, level, zip64, fast):
    # Small thresholds bring chunks and zip64 records within reach of small inputs.
    monkeypatch.setattr(deflater, "_LAST_PIECE_BYTES", 2000)
    monkeypatch.setattr(deflater, "_STEP", 700)
    monkeypatch.setattr(zip_writer, "_ZIP64_FROM", 50 if zip64 else 1 << 31)
    monkeypatch.setattr(libdeflate, "AVAILABLE", fast)
    first, second = tmp_path / "first.zip", tmp_path / "second.zip"
    assert write(first, fresh(files), level) == files

    with closing(ZipReader(first, LIMITS)) as reader:
        assert {entry.filename: reader.read(entry) for entry in reader.entries} == files
        copies = [
            Entry(
                e.filename,
                e.file_size,
                Copied(lambda e=e: reader.compressed(e), e.compress_type, e.CRC),
                WHEN,
                e.external_attr,
            )
            for e in reader.entries
        ]
        write(second, copies)
    assert second.read_bytes() == first.read_bytes()
    write(second, fresh(files), level, jobs=1)
    assert second.read_bytes() == first.read_bytes()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_a_member_too_large_to_hold_can_be_read_anywhere(tmp_path, monkeypatch, method):
    monkeypatch.setattr(zip_reader, "WHOLE_MEMBER_BYTES", 0)
    monkeypatch.setattr(zip_reader, "CHUNK_BYTES", 1000)
    rng = random.Random(1)
    data = b"".join(rng.randbytes(rng.randrange(200)) * rng.randrange(30) for _ in range(150))
    with zipfile.ZipFile(tmp_path / "big.zip", "w", method) as archive:
        archive.writestr("big", data)
    with closing(ZipReader(tmp_path / "big.zip", LIMITS)) as reader:
        member = reader.open(reader.entries[0])
        assert b"".join(member.blocks()) == data
        for _ in range(300):
            start = rng.randrange(len(data) + 1)
            size = rng.randrange(min(5000, len(data) - start) + 1)
            assert member.source.read(start, size) == data[start : start + size]


def test_mutants_of_a_wheel_are_repaired_whole_or_refused(project, monkeypatch):
    monkeypatch.setenv("WHEELFIX_DEBUG", "1")
    outcomes = fuzz.archives(project.simple(), project.libs, 300)
    assert outcomes["error"] > 150 and outcomes["repaired"] > 10
