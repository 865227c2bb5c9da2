"""One good conda package, rewritten into the other forms that packages take.

An ORDINARY form must be read and repaired as the good package is. A BROKEN form must be refused
with a message that matches its pattern. `forms` lists those that exist in a format, and `write`
makes one.
"""

import json
import posixpath
import random
import tarfile
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.support import conda
from tests.support.conda import Entry

ORDINARY, BROKEN = {}, {}
PATTERNS = {}
_ZIP_ONLY = set()


class Draft:
    """A package in memory. Methods that edit it return it."""

    def __init__(self, path):
        self.file_name = path.name
        self.entries = conda.entries(path)

    def pack(self, **options):
        return conda.pack(self.file_name, self.entries, **options)

    def append(self, *entries):
        self.entries += entries
        return self

    def edit(self, name, change):
        self.entries = [
            replace(e, data=change(e.data)) if e.name == name else e for e in self.entries
        ]
        return self

    def edit_json(self, name, change):
        return self.edit(name, lambda data: json.dumps(change(json.loads(data))).encode())

    def edit_paths(self, change):
        return self.edit_json("info/paths.json", lambda old: old | {"paths": change(old["paths"])})

    def drop(self, name):
        self.entries = [entry for entry in self.entries if entry.name != name]
        return self

    def add(self, entry):
        """Add a member and list it, as a builder would."""
        listed = conda.path_entry(entry, [*self.entries, entry])
        self.edit("info/files", lambda data: data + f"{entry.name}\n".encode())
        return self.edit_paths(lambda paths: [*paths, listed]).append(entry)

    @property
    def file(self):
        return next(
            entry
            for entry in self.entries
            if entry.type == tarfile.REGTYPE and not entry.name.startswith("info/")
        )


def forms(table, suffix):
    return [name for name in table if suffix == ".conda" or name not in _ZIP_ONLY]


def write(form, good, directory):
    """Write a form of the package `good` into a directory, and return its path."""
    draft = Draft(Path(good))
    data = (ORDINARY | BROKEN)[form](draft)
    path = Path(directory) / draft.file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _ordinary(name, make, zip_only=False):
    ORDINARY[name] = make
    _ZIP_ONLY.update([name] * zip_only)


def _broken(name, pattern, make, zip_only=False):
    BROKEN[name], PATTERNS[name] = make, pattern
    _ZIP_ONLY.update([name] * zip_only)


def _symlink(name, target):
    return Entry(name, type=tarfile.SYMTYPE, link=target, mode=0o777)


def _hard_link(name, target):
    return Entry(name, type=tarfile.LNKTYPE, link=target)


def _folder(name):
    return Entry(name, type=tarfile.DIRTYPE, mode=0o755)


def _each(change):
    def make(draft):
        draft.entries = [change(entry) for entry in draft.entries]
        return draft.pack()

    return make


def _dotted(entry):
    link = f"./{entry.link}" if entry.type == tarfile.LNKTYPE else entry.link
    return replace(entry, name=f"./{entry.name}", link=link)


def _with_directories(draft):
    folders = {posixpath.dirname(entry.name) for entry in draft.entries} - {""}
    draft.entries[:0] = map(_folder, [".", *sorted(folders)])
    return draft.pack()


def _empty_directory(draft):
    listed = {"_path": "share/empty", "path_type": "directory"}
    return draft.edit_paths(lambda paths: [*paths, listed]).append(_folder("share/empty")).pack()


def _reversed(draft):
    draft.entries.reverse()
    # A hard link still has to follow its file.
    draft.entries.sort(key=lambda entry: entry.type == tarfile.LNKTYPE)
    return draft.pack()


def _renamed(draft):
    data = draft.pack()
    draft.file_name = "download" + next(s for s in conda.FORMATS if draft.file_name.endswith(s))
    return data


def _in_frames(data, compress):
    step = len(data) // 5 + 1
    return b"".join(compress(data[at : at + step]) for at in range(0, len(data), step))


def _without_end_marker(data):
    return data[: -(-len(data.rstrip(b"\0")) // 512) * 512]


def _without_hashes(paths):
    return [{k: v for k, v in p.items() if k not in ("sha256", "size_in_bytes")} for p in paths]


def _long_names(draft, tar_format):
    name = "share/" + "/".join(["a-long-directory-name"] * 12) + "/data.txt"
    draft.add(Entry(name, b"data\n")).add(_symlink("share/long", name.removeprefix("share/")))
    return draft.pack(tar_format=tar_format)


def _rezip(change=lambda parts: parts, **options):
    return lambda d: d.pack(make_zip=lambda parts: conda.zipped(change(parts), **options))


def _adding(*entries):
    def make(draft):
        for entry in entries:
            draft.add(entry)
        return draft.pack()

    return make


_ordinary("dot-slash-names", _each(_dotted))
_ordinary("directory-entries", _with_directories)
_ordinary("empty-directory", _empty_directory)
_ordinary("pax-long-names", partial(_long_names, tar_format=tarfile.PAX_FORMAT))
_ordinary("gnu-long-names", partial(_long_names, tar_format=tarfile.GNU_FORMAT))
_ordinary("ustar", lambda d: d.pack(tar_format=tarfile.USTAR_FORMAT))
_ordinary("non-ascii-names", _adding(Entry("share/naïve 数据.txt", b"data\n")))
_ordinary("empty-file", _adding(Entry("share/empty.txt")))
_ordinary("java-class", _adding(Entry("share/A.class", b"\xca\xfe\xba\xbe\0\0\0\x34" + bytes(99))))
_ordinary("dangling-symlink", _adding(_symlink("share/elsewhere", "../other/file")))
_ordinary("symlink-loop", _adding(_symlink("share/a", "b"), _symlink("share/b", "a")))
_ordinary("directory-symlink", _adding(Entry("share/v1/f", b"f"), _symlink("share/now", "v1")))
_ordinary("installed-info-file", _adding(Entry("info/manual.info", b"manual\n")))
_ordinary("fractional-times", _each(lambda entry: replace(entry, mtime=entry.mtime + 0.25)))
_ordinary("read-only-files", _each(lambda entry: replace(entry, mode=entry.mode & 0o555)))
_ordinary("no-paths-json", lambda d: d.drop("info/paths.json").pack())
_ordinary("no-files-list", lambda d: d.drop("info/files").drop("info/has_prefix").pack())
_ordinary("no-hashes", lambda d: d.edit_paths(_without_hashes).pack())
_ordinary("crlf-list", lambda d: d.edit("info/files", lambda t: t.replace(b"\n", b"\r\n")).pack())
_ordinary("reversed-order", _reversed)
_ordinary("renamed-archive", _renamed)
_ordinary("many-frames", lambda d: d.pack(compress=_in_frames))
_ordinary("long-padding", lambda d: d.pack(change_tar=lambda data: data + bytes(1 << 20)))
_ordinary("no-end-marker", lambda d: d.add(Entry("z", b"z")).pack(change_tar=_without_end_marker))
_ordinary(
    "info-in-payload",
    lambda d: d.append(Entry("info/licenses/LICENSE", b"MIT\n")).pack(
        in_info=lambda name: name in ("info/index.json", "info/paths.json")
    ),
    zip_only=True,
)
_ordinary("info-first", _rezip(lambda parts: parts[::-1]), zip_only=True)
_ordinary("deflated-zip", _rezip(method=zipfile.ZIP_DEFLATED), zip_only=True)
_ordinary("zip64", _rezip(zip64=True), zip_only=True)
_ordinary("extra-zip-member", _rezip(lambda parts: [*parts, ("notes", b"x")]), zip_only=True)


def _flip(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


def _bad_crc(draft):
    data = draft.pack()
    payload_record = data.rindex(b"PK\1\2", 0, data.rindex(b"PK\1\2"))
    return _flip(data, payload_record + 16)


def _other_format(draft):
    name = "other.tar.bz2" if draft.file_name.endswith(".conda") else "other.conda"
    return conda.pack(name, draft.entries)


def _at_last_member(damage):
    def change(data):
        return damage(data, data.rindex(b"share/last-member"))

    return lambda d: d.append(Entry("share/last-member", b"x" * 2000)).pack(change_tar=change)


def _huge_header(data, at):
    header = tarfile.TarInfo("pax")
    header.type, header.size = tarfile.XHDTYPE, 1 << 32
    return data[:at] + header.tobuf(tarfile.GNU_FORMAT) + data[at:]


def _appending(*entries):
    return lambda draft: draft.append(*entries).pack()


def _replacing(name, data):
    return lambda draft: draft.edit(name, lambda _: data).pack()


def _compressed(change):
    return lambda draft: draft.pack(compress=lambda data, compress: change(compress(data)))


_broken("empty", "empty file", lambda d: b"")
_broken("web-page", "web page", lambda d: b"<!DOCTYPE html><title>404</title>")
_broken("noise", "is not a", lambda d: random.Random(0).randbytes(4096))
_broken("other-format", "not the one that its name says", _other_format)
_broken("half", "truncated", lambda d: (data := d.pack())[: len(data) // 2])
_broken("last-bytes-missing", "truncated", lambda d: d.pack()[:-3])
_broken("truncated-stream", "truncated", _compressed(lambda data: data[:-9]))
_broken("corrupt-stream", "corrupt", _compressed(lambda data: _flip(data, 4)))
_broken("garbage-after-stream", "corrupt", _compressed(lambda data: data + b"garbage!"))
_broken("bad-crc", "CRC", _bad_crc, zip_only=True)
_broken("no-payload", "no pkg-", _rezip(lambda parts: parts[::2]), zip_only=True)
_broken("no-info", "no info-", _rezip(lambda parts: parts[:2]), zip_only=True)
_broken(
    "two-payloads",
    "more than one pkg-",
    _rezip(lambda parts: [*parts, ("pkg-other.tar.zst", parts[1][1])]),
    zip_only=True,
)
_broken("not-a-tarball", "damaged tarball", lambda d: d.pack(change_tar=lambda _: b"text" * 999))
_broken("bad-header", "damaged tarball", _at_last_member(_flip))
_broken("cut-in-header", "damaged tarball", _at_last_member(lambda data, at: data[: at + 100]))
_broken("cut-in-file", "damaged tarball", _at_last_member(lambda data, at: data[: at + 1000]))
_broken("huge-header", "a header claims", _at_last_member(_huge_header))
_broken("no-index", "no info/index.json", lambda d: d.drop("info/index.json").pack())
_broken("bad-index", "index.json is not valid JSON", _replacing("info/index.json", b"{"))
_broken("deep-index", "not valid JSON", _replacing("info/index.json", b"[" * 200_000))
_broken("list-index", "JSON object", _replacing("info/index.json", b"[]"))
_broken("nameless-index", "no name", _replacing("info/index.json", b"{}"))
_broken("bad-depends", "depends", _replacing("info/index.json", b'{"name": "a", "depends": [1]}'))
_broken("bad-paths", "paths.json is not valid JSON", _replacing("info/paths.json", b"\xff"))
_broken("odd-paths", "valid list of paths", _replacing("info/paths.json", b'{"paths": [{}]}'))
_broken("duplicate", "duplicate", lambda d: d.append(d.file).pack())
_broken("dotted-duplicate", "duplicate", lambda d: d.append(_dotted(d.file)).pack())
_broken("device", "special file", _appending(Entry("share/tty", type=tarfile.CHRTYPE)))
_broken("pipe", "special file", _appending(Entry("share/pipe", type=tarfile.FIFOTYPE)))
_broken("absolute-name", "outside", _appending(Entry("/escaped", b"x")))
_broken("parent-name", "outside", _appending(Entry("share/../../escaped", b"x")))
_broken("through-symlink", "through", _appending(_symlink("up", ".."), Entry("up/escaped", b"x")))
_broken("before-symlink", "through", _appending(Entry("up/escaped", b"x"), _symlink("up", "..")))
_broken("folder-through-symlink", "through", _appending(_symlink("up", ".."), _folder("up/d")))
_broken("hard-link-out", "outside", _appending(_hard_link("share/h", "../escaped")))
_broken("hard-link-absolute", "outside", _appending(_hard_link("share/h", "/escaped")))
_broken("hard-link-to-nothing", "does not come before", _appending(_hard_link("share/h", "none")))
_broken("empty-symlink", "no valid target", _appending(_symlink("share/s", "")))
_broken("file-as-directory", "both", lambda d: d.append(Entry(f"{d.file.name}/f")).pack())
_broken("damaged-binary", "damaged binary", _adding(Entry("lib/cut.so", b"\x7fELF\2\1\1")))
