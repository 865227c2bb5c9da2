import hashlib
import json
import os
import random
import subprocess
import sys
import tarfile
import time
import tracemalloc
from dataclasses import replace

import pytest

from tests.support import conda, conda_forms, macho
from tests.support.conda import PLACEHOLDER
from wheelfix.archives.base import Encoding
from wheelfix.archives.conda.package import CondaPackage
from wheelfix.errors import (
    DamagedBinaryError,
    DamagedPackageError,
    LimitError,
    UnfixableError,
    UsageError,
    WheelfixError,
)
from wheelfix.formats.macho.image import Signature
from wheelfix.formats.reading import read_binary_file
from wheelfix.host.workers import Workers
from wheelfix.model.package import PREFIX, Limits, Member, Revision, StagedFile

LIMITS = Limits(10_000, 1 << 30, 1 << 32, 1 << 24)
LIBRARY, TWIN, LINK = "lib/libdemo.so.1.0", "lib/libtwin.so", "lib/libdemo.so.1"
BUILDERS = ("conda-build", "rattler-build")
both_formats = pytest.mark.parametrize("suffix", conda.FORMATS)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A library and its edited form, which both hold the placeholder, and one that does not."""
    path = tmp_path_factory.mktemp("built") / "libdemo.so"
    source = 'const char *where(void) { return "%s/share"; }'
    return [
        conda.compile_library(path, source % prefix, f"-Wl,-soname,libdemo.so.1,-rpath,{rpath}")
        for prefix, rpath in [(PLACEHOLDER, "/old"), (PLACEHOLDER, "/new" * 2000), ("", "/new")]
    ]


@pytest.fixture
def build(tmp_path, libraries):
    def build(suffix=".conda", **options):
        defaults = {
            "files": {LIBRARY: libraries[0], "share/a b.txt": f"{PLACEHOLDER}/x\n".encode()},
            "symlinks": {LINK: "libdemo.so.1.0", "lib/libdemo.so": "libdemo.so.1"},
            "placeholders": [LIBRARY],
        }
        return conda.build(tmp_path / "in", suffix=suffix, **defaults | options)

    return build


def read(path, limits=LIMITS, prefix=None, jobs=2):
    with Workers(jobs) as workers:
        return CondaPackage(path, limits, workers, prefix).contents


def rewrite(path, directory, files=None, links=None, *, jobs=2, encoding=None, **changes):
    directory.mkdir()
    staged = []
    for number, (name, data) in enumerate((files or {}).items()):
        (directory / str(number)).write_bytes(data)
        member = Member(name, f"{PREFIX}/{name}", len(data), 0o755, sha256(data))
        staged.append(StagedFile(member, directory / str(number)))
    symlinks = tuple(Member(n, f"{PREFIX}/{n}", link=to) for n, to in (links or {}).items())
    with Workers(jobs) as workers:
        package = CondaPackage(path, LIMITS, workers, None)
        revision = Revision(tuple(staged), symlinks, **changes)
        package.write(revision, directory / "partial", encoding or Encoding())
    return (directory / "partial").rename(directory / path.name)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def path_entries(extracted):
    paths = json.loads((extracted / "info/paths.json").read_bytes())["paths"]
    return {entry["_path"]: entry for entry in paths}


@both_formats
@pytest.mark.parametrize("builder", BUILDERS)
def test_contents(build, libraries, suffix, builder):
    path = build(
        suffix,
        builder=builder,
        hard_links={TWIN: LIBRARY},
        depends=["zlib >=1.2"],
        allowed_missing=["*/libcuda.so.*"],
        allowed_search_paths=["/opt/**"],
    )
    contents = read(path)
    assert (contents.traits.noun, contents.root) == ("conda package", PREFIX)
    assert (contents.project, contents.version) == ("demo", "1.0")
    assert (contents.platforms, contents.requirements) == (("linux-64",), ("zlib >=1.2",))
    assert contents.stale == {}
    assert contents.build.placeholders == {LIBRARY: PLACEHOLDER}
    assert contents.build.allowed_missing == ("*/libcuda.so.*",)
    assert contents.build.allowed_search_paths == ("/opt/**",)
    members = {member.name: member for member in contents.members.values()}
    assert set(members) == {LIBRARY, TWIN, LINK, "lib/libdemo.so", "share/a b.txt"}
    library = contents.members[f"{PREFIX}/{LIBRARY}"]
    assert (library.size, library.mode) == (len(libraries[0]), 0o755)
    assert library.sha256 == sha256(libraries[0])
    assert library.binary.images[0].linkage.search_paths == ("/old",)
    twin = replace(library, name=TWIN, path=f"{PREFIX}/{TWIN}", hard_link_to=LIBRARY)
    assert members[TWIN] == twin
    assert members[LINK].link == "libdemo.so.1.0"


def test_stale_entries_are_found_and_made_true(build, tmp_path):
    def spoil(paths):
        changes = {
            LIBRARY: {"sha256": "0" * 64},
            LINK: {"size_in_bytes": 3},
            "lib/libdemo.so": {"path_type": "hardlink"},
            "share/a b.txt": {"_path": "share/gone"},
        }
        return [entry | changes[entry["_path"]] for entry in paths]

    path = build()
    path.write_bytes(conda_forms.Draft(path).edit_paths(spoil).pack())
    assert read(path).stale == {
        LIBRARY: "does not match its hash in info/paths.json",
        LINK: "does not match its size in info/paths.json",
        "lib/libdemo.so": "does not match its type in info/paths.json",
        "share/a b.txt": "is not in info/paths.json, so it would not be installed",
        "share/gone": "is in info/paths.json, but not in the package",
    }
    assert len(conda.untrue_paths(conda.extract(path, tmp_path / "before"))) == 5
    result = rewrite(path, tmp_path / "out")
    assert conda.untrue_paths(conda.extract(result, tmp_path / "after")) == set()


def test_the_environment_comes_from_the_prefix(build, tmp_path):
    zlib = conda.build(tmp_path, "zlib", {"lib/libz.so.1": b"z"})
    prefix = conda.install(tmp_path / "env", build(depends=["zlib >=1"]), zlib)
    environment = read(zlib, prefix=prefix).environment
    assert environment.directory == prefix
    assert (environment.owners["lib/libz.so.1"], environment.owners[LINK]) == ("zlib", "demo")
    assert environment.depends == {"demo": ("zlib >=1",), "zlib": ()}
    with pytest.raises(UsageError, match="no conda-meta"):
        read(zlib, prefix=tmp_path)


@both_formats
def test_originals(build, libraries, tmp_path, suffix):
    path = build(suffix, hard_links={TWIN: LIBRARY})
    with Workers(2) as workers:
        package = CondaPackage(path, LIMITS, workers, None)
        found = package.originals([TWIN, "share/a b.txt"], tmp_path)
        assert found[TWIN].read_bytes() == libraries[0]
        assert found["share/a b.txt"].read_text() == f"{PLACEHOLDER}/x\n"


@both_formats
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_revision_installs_and_still_relocates(build, libraries, tmp_path, suffix, builder):
    zlib = conda.build(tmp_path, "zlib", {"lib/libz.so.1": b"z"})
    result = rewrite(
        build(suffix, builder=builder),
        tmp_path / "out",
        {LIBRARY: libraries[1], "lib/new/libcopy.so": libraries[0]},
        {"lib/libalias.so": "libdemo.so"},
        removed=frozenset({"share/a b.txt"}),
        requirements=("zlib",),
    )
    extracted = conda.extract(result, tmp_path / "extracted")
    assert conda.untrue_paths(extracted) == set()
    entries = path_entries(extracted)
    sizes = [entries[name]["size_in_bytes"] for name in (LINK, "lib/libalias.so")]
    if builder == "conda-build":
        assert sizes == [len(libraries[1])] * 2
        assert (extracted / "info/files").read_text().splitlines() == sorted(entries)
        assert (extracted / "info/has_prefix").read_text().splitlines() == [
            f"{PLACEHOLDER} binary {name}" for name in (LIBRARY, "lib/new/libcopy.so")
        ]
    else:
        assert sizes == [len("libdemo.so.1.0"), len("libdemo.so")]
        assert sorted(os.listdir(extracted / "info")) == ["index.json", "paths.json", "recipe"]
    prefix = conda.install(tmp_path / "env", result, zlib, specs=["demo"])
    assert (prefix / "lib/libz.so.1").exists()
    assert not (prefix / "share/a b.txt").exists()
    script = "import sys, ctypes as c; f = c.CDLL(sys.argv[1]).where; f.restype = c.c_char_p"
    for name in ("lib/libalias.so", "lib/new/libcopy.so"):
        command = [sys.executable, "-c", f"{script}; print(f().decode())", prefix / name]
        assert subprocess.check_output(command, text=True) == f"{prefix}/share\n"


@pytest.mark.parametrize("as_link", [False, True])
def test_a_placeholder_entry_goes_with_its_string(build, libraries, tmp_path, as_link):
    path = build(placeholders=[LIBRARY, "share/a b.txt"])
    change = {"links": {LIBRARY: "libother.so"}} if as_link else {"files": {LIBRARY: libraries[2]}}
    extracted = conda.extract(rewrite(path, tmp_path / "out", **change), tmp_path / "extracted")
    assert conda.untrue_paths(extracted) == set()
    assert {"file_mode", "prefix_placeholder"}.isdisjoint(path_entries(extracted)[LIBRARY])
    assert (extracted / "info/has_prefix").read_text() == f"{PLACEHOLDER} text share/a b.txt\n"


def test_a_placeholder_is_found_across_blocks(build, tmp_path):
    edited = bytes((1 << 20) - 100) + PLACEHOLDER.encode()
    result = rewrite(build(), tmp_path / "out", {LIBRARY: edited})
    assert read(result).build.placeholders == {LIBRARY: PLACEHOLDER}


@both_formats
def test_order_modes_times_and_links_are_kept(build, libraries, tmp_path, suffix):
    draft = conda_forms.Draft(path := build(suffix, hard_links={"share/c": "share/a b.txt"}))
    for number, entry in enumerate(draft.entries):
        entry.mtime, entry.mode = entry.mtime + number, entry.mode & 0o750
    path.write_bytes(draft.pack())
    result = rewrite(path, tmp_path / "out", {LIBRARY: libraries[1]}, {"lib/a": "libdemo.so"})
    *kept, added = conda.entries(result)
    assert [replace(e, data=b"") for e in kept] == [replace(e, data=b"") for e in draft.entries]
    changed = [new.name for new, old in zip(kept, draft.entries, strict=True) if new != old]
    assert changed == ["info/paths.json", "info/files", LIBRARY]
    assert (added.name, added.mtime) == ("lib/a", draft.entries[-1].mtime)


@both_formats
@pytest.mark.parametrize(
    ("edits", "removed", "families"),
    [
        ({"a": b"new", "b": b"new", "c": b"new"}, "", ["abc"]),
        ({"a": b"new"}, "", ["a", "bc"]),
        ({"b": b"new"}, "", ["ac", "b"]),
        ({"a": b"one", "b": b"two", "c": b"two"}, "", ["a", "bc"]),
        ({}, "a", ["bc"]),
    ],
)
def test_hard_links(tmp_path, suffix, edits, removed, families):
    links = {"b": "a", "c": "a"}
    path = conda.build(tmp_path, files={"a": b"original"}, hard_links=links, suffix=suffix)
    result = rewrite(path, tmp_path / "out", edits, removed=frozenset(removed))
    extracted = conda.extract(result, tmp_path / "extracted")
    assert conda.untrue_paths(extracted) == set()
    by_inode = {}
    for name in sorted(set("abc") - set(removed)):
        assert (extracted / name).read_bytes() == edits.get(name, b"original")
        by_inode.setdefault((extracted / name).stat().st_ino, []).append(name)
    assert ["".join(names) for names in by_inode.values()] == families


def test_a_size_in_a_pax_header_does_not_outlive_an_edit(tmp_path):
    def with_pax_size(data):
        header = tarfile.TarInfo("a")
        header.size, header.pax_headers = 3, {"size": "3"}
        return header.tobuf(tarfile.PAX_FORMAT) + data[512:]

    path = conda.build(tmp_path, files={"a": b"old"})
    path.write_bytes(conda_forms.Draft(path).pack(change_tar=with_pax_size))
    assert conda.entries(rewrite(path, tmp_path / "out", {"a": b"longer"}))[-1].data == b"longer"


def test_what_cannot_be_written_is_refused(build, tmp_path):
    path = build(symlinks={"lib64": "lib"})
    with pytest.raises(UnfixableError, match="lib64 is in its way"):
        rewrite(path, tmp_path / "a", {"lib64/libnew.so": b"x"})
    with pytest.raises(UsageError, match="cannot be changed"):
        rewrite(path, tmp_path / "b", version="2.0")


@both_formats
def test_output_is_reproducible(tmp_path, monkeypatch, suffix):
    # At level 1, enough for zstd to split it between threads.
    data = random.Random(0).randbytes(3 << 20 if suffix == ".conda" else 1000).hex().encode()
    path = conda.build(tmp_path, files={"a": b"old"}, suffix=suffix)

    def write(name, jobs, level):
        changes = ({"a": data, "b": b"new"}, {"c": "a"})
        result = rewrite(path, tmp_path / name, *changes, jobs=jobs, encoding=Encoding(level))
        return sha256(result.read_bytes())

    first = write("first", 1, 1)
    monkeypatch.setattr(time, "time", lambda: 2_000_000_000.0)
    assert write("second", 4, 1) == first
    assert write("third", 4, None) != first


def _form_cases(table):
    return [(s, form) for s in conda.FORMATS for form in conda_forms.forms(table, s)]


@pytest.mark.parametrize(("suffix", "form"), _form_cases(conda_forms.ORDINARY))
def test_ordinary_forms(build, libraries, tmp_path, suffix, form):
    good = build(suffix, hard_links={TWIN: LIBRARY})
    path = conda_forms.write(form, good, tmp_path / "form")
    expected, contents = read(good), read(path)
    assert contents.stale == {}
    assert contents.build == expected.build
    for location, member in expected.members.items():
        found = contents.members[location]
        assert bool(found.binary) == bool(member.binary)
        assert replace(found, binary=member.binary, mode=member.mode) == member
    result = rewrite(path, tmp_path / "out", {LIBRARY: libraries[1]}, {"lib/a.so": "libdemo.so"})
    result = result.rename(result.with_name(good.name))
    assert read(result).stale == {}
    extracted = conda.extract(result, tmp_path / "extracted")
    assert (extracted / "lib/a.so").read_bytes() == libraries[1]
    assert (extracted / TWIN).read_bytes() == libraries[0]
    assert all(os.path.lexists(extracted / m.name) for m in contents.members.values())


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("suffix", "form"), _form_cases(conda_forms.BROKEN))
def test_broken_forms(build, tmp_path, suffix, form, jobs):
    path = conda_forms.write(form, build(suffix), tmp_path / "form")
    kind = DamagedBinaryError if form == "damaged-binary" else DamagedPackageError
    with pytest.raises(kind, match=conda_forms.PATTERNS[form]):
        read(path, jobs=jobs)


@both_formats
@pytest.mark.parametrize(
    "limit", [{"members": 3}, {"member_bytes": 5000}, {"total_bytes": 9000}, {"metadata_bytes": 99}]
)
def test_limits(build, suffix, limit):
    with pytest.raises(LimitError, match=f"limit of {next(iter(limit.values())):,}"):
        read(build(suffix), replace(LIMITS, **limit))


def test_endless_padding_is_refused(build):
    draft = conda_forms.Draft(path := build())
    path.write_bytes(draft.pack(change_tar=lambda data: data + bytes(2 * LIMITS.metadata_bytes)))
    with pytest.raises(LimitError, match="padding"):
        read(path)


def _large_library(path, middle):
    """Its dlopen name lies far from both ends, where only a second pass can reach it."""
    source = f"""
        #include <dlfcn.h>
        const struct {{ char before[{middle} << 20], name[32], after[{140 - middle} << 20]; }}
            table = {{{{1}}, "libplugin{middle}.so.1", {{1}}}};
        void *load(void) {{ return dlopen(table.name, RTLD_NOW); }}
    """
    conda.compile_library(path, source)
    return path


def test_large_binaries_are_read_in_bounded_memory(tmp_path):
    files = {f"lib/lib{n}.so": _large_library(tmp_path / f"lib{n}.so", n) for n in (80, 100)}
    one = conda.build(tmp_path, "one", {"lib/lib80.so": files["lib/lib80.so"]})
    tracemalloc.start()
    try:
        read(one)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < files["lib/lib80.so"].stat().st_size
    contents = read(conda.build(tmp_path, files=files))
    for name, file in files.items():
        (image,) = contents.members[f"{PREFIX}/{name}"].binary.images
        assert len(image.dlopen_names) == 1
        assert vars(image) == vars(read_binary_file(file, name).images[0])
        file.unlink()


def test_every_page_of_a_large_signed_binary_is_checked(tmp_path):
    """The first slice's signature lies in mid-file, so the reader has to go back for its pages."""
    slices = [tmp_path / arch for arch in ("x86_64", "arm64")]
    for path in slices:
        macho.dylib(path, "const char table[45 << 20] = {1};", arch=path.name, signed=True)
    macho.fat(tmp_path / "fat", *slices)
    data = bytearray((tmp_path / "fat").read_bytes())
    files = {"lib/good.dylib": bytes(data)}
    data[40 << 20] ^= 1
    files["lib/bad.dylib"] = bytes(data)
    members = read(conda.build(tmp_path, files=files, subdir="osx-arm64")).members.values()
    assert [[image.signature for image in member.binary.images] for member in members] == [
        [Signature.AD_HOC, Signature.AD_HOC],
        [Signature.STALE, Signature.AD_HOC],
    ]


def _mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.choice([chance.randrange(len(data)), -chance.randrange(min(250, len(data)))])
        data[at] = chance.choice([0, 0xFF, chance.randrange(256), *b'0/."[{'])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)


def _mutate_header(data, chance):
    """With a true checksum, or nothing behind that check would be reached."""
    at = chance.choice([at for at in range(0, len(data), 512) if data[at + 257 :][:5] == b"ustar"])
    header = bytearray(data[at : at + 512])
    field = chance.choice([0, 1, 100, 124, 125, 134, 136, 156, 156, 156, 157, 345])
    header[field] = chance.choice(b"\0\x80\xff/.-01257KLSgx")
    header[148:156] = b"%06o\0 " % (sum(header[:148] + header[156:]) + 256)
    return data[:at] + header + data[at + 512 :]


@both_formats
def test_mutations_give_a_result_or_a_typed_error(build, tmp_path, suffix):
    good = build(suffix, hard_links={TWIN: LIBRARY}, allowed_missing=["libx.so"])
    chance, rounds, refused = random.Random(1), int(os.environ.get("FUZZ_ROUNDS", 180)), 0
    path = tmp_path / good.name
    for number in range(rounds):
        draft = conda_forms.Draft(good)
        if number % 3 == 0:
            data = _mutate(draft.pack(), chance)
        elif number % 3 == 1:
            data = draft.pack(change_tar=lambda data: _mutate_header(data, chance))
        else:
            name = chance.choice([entry.name for entry in draft.entries if entry.data])
            data = draft.edit(name, lambda data: _mutate(data, chance)).pack()
        path.write_bytes(data)
        try:
            result = rewrite(path, tmp_path / str(number))
        except WheelfixError:
            refused += 1
        else:
            assert read(result).stale == {}
    assert rounds / 10 < refused < rounds
