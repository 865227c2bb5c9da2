"""Every wheel that repair writes or copies is a zip file that PyPI takes."""

import io
import struct
import zipfile

import pytest

from tests.support import wheel_forms, wheels
from tests.support.cli import check, refused, report
from tests.support.linux import Project, returns


def reads_the_same_as_a_stream(data):
    """PyPI's demand: from the first byte on, members with true sizes, their list, and the end."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries, comment, at = archive.infolist(), archive.comment, 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        magic, flags, size, name, extra = struct.unpack_from("<4s2xH10xI4x2H", data, at)
        if magic != b"PK\3\4" or flags & 8 or size not in (entry.compress_size, 0xFFFFFFFF):
            return False
        at += 30 + name + extra + entry.compress_size
    ends_there = data[-22 - len(comment) :].startswith(b"PK\5\6")
    are_distinct = len({entry.filename for entry in entries}) == len(entries)
    are_plain = not any(entry.comment for entry in entries)
    return data.startswith(b"PK\1\2", at) and ends_there and are_distinct and are_plain


def with_a_member_comment(wheel):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, data in wheel.files.items():
            archive.writestr(name, data)
        archive.infolist()[0].comment = b"a comment"
    return sink.getvalue()


def with_an_unlisted_member(wheel):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, data in {"deleted.txt": b"gone", **wheel.files}.items():
            archive.writestr(name, data)
        del archive.filelist[0]
    return sink.getvalue()


REFUSED = {
    "data descriptors": lambda wheel: wheel.seal(stream=True),
    "bytes before": lambda wheel: b"#!/bin/sh\n" + wheel.seal(),
    "bytes after": lambda wheel: wheel.seal() + bytes(7),
    "a member's comment": with_a_member_comment,
    "an unlisted member": with_an_unlisted_member,
    "a folder twice": lambda wheel: wheel.seal(dirs=True, append=[("demo/", b"")]),
}
PURE = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
TAKEN = ("clean", "stored", "dir-entries", "zip64", "archive-comment", "infozip-extra-fields",
         "reverse-order", "name-non-ascii")  # fmt: skip


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("healthy"))
    files = {"demo/core.so": built.module(returns("value", 42))}
    return built.wheel(files, platform="manylinux1_x86_64.manylinux_2_5_x86_64")


def in_form(healthy, make, directory, name=None):
    path = directory / (name or healthy.name)
    path.write_bytes(make(wheel_forms.Wheel(healthy)))
    return path


@pytest.mark.parametrize("is_pure", [False, True])
@pytest.mark.parametrize("form", REFUSED)
def test_a_zip_that_pypi_refuses_is_written_afresh(project, healthy, form, is_pure):
    def make(wheel):
        if is_pure:
            wheel.drop(wheel.elf).add("{info}/WHEEL", PURE).record()
        return REFUSED[form](wheel)

    wheel = in_form(healthy, make, project.root, is_pure and "demo-1.0-py3-none-any.whl")
    assert not reads_the_same_as_a_stream(wheel.read_bytes())
    assert "PyPI" in check(wheel).says("stale-metadata", "warning")
    result = report("repair", wheel, expect=0).output
    assert reads_the_same_as_a_stream(result.read_bytes())
    assert not check(result).found("stale-metadata")
    assert is_pure or project.value(result) == "42"


@pytest.mark.parametrize("form", TAKEN)
def test_a_zip_that_pypi_takes_is_copied(project, healthy, form):
    wheel = in_form(healthy, wheel_forms.ORDINARY[form], project.root)
    assert reads_the_same_as_a_stream(wheel.read_bytes())
    assert report("repair", wheel, expect=0).output.read_bytes() == wheel.read_bytes()


def test_a_name_that_pypi_refuses_cannot_be_cured(project):
    wheel = wheels.pack(project.root, {"demo/a\x1bb.txt": ""}, platform="any", python="py3-none")
    assert "PyPI" in refused(wheel, "--strict").says("stale-metadata", "error")
