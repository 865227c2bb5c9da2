import pytest

from tests.support import macho, macho_bytes
from wheelfix.errors import DamagedBinaryError, UsageError
from wheelfix.formats.macho.fat import OutputSlice, join_slices, slice_archs, write_fat
from wheelfix.formats.macho.slices import Cpu


def archive(folder, arch):
    objects = [
        macho.object_file(folder / arch / name, f"int f{len(name)};", arch=arch)
        for name in ("a.o", "a_name_too_long_for_the_header.o")
    ]
    return macho.static_archive(folder / f"{arch}.a", *objects)


def library(folder, arch):
    return macho.dylib(folder / f"{arch}.dylib", arch=arch)


@pytest.mark.parametrize("build", [library, archive])
@pytest.mark.parametrize("order", [macho.UNIVERSAL, macho.UNIVERSAL[::-1]])
def test_writes_the_same_bytes_as_lipo(tmp_path, build, order):
    sources = {arch: build(tmp_path, arch) for arch in order}
    join_slices(list(sources.values()), tmp_path / "ours")
    expected = macho.fat(tmp_path / "lipo", sources["x86_64"], sources["arm64"])
    assert (tmp_path / "ours").read_bytes() == expected.read_bytes()
    assert [slice_archs(path) for path in sources.values()] == [(arch,) for arch in order]
    assert slice_archs(tmp_path / "ours") == macho.archs(expected) == macho.UNIVERSAL


@pytest.mark.parametrize("convert", [bytes, macho_bytes.as_fat64])
def test_the_first_source_with_an_architecture_wins(tmp_path, convert):
    thin = macho.dylib(tmp_path / "thin", "int thin;")
    both = macho.dylib(tmp_path / "both", "int both;", arch=macho.UNIVERSAL)
    original, x86_64 = both.read_bytes(), macho.slice_bytes(both, "x86_64")
    both.write_bytes(convert(original))
    join_slices([thin, both], joined := tmp_path / "joined")
    assert macho.slice_bytes(joined, "arm64") == thin.read_bytes()
    assert macho.slice_bytes(joined, "x86_64") == x86_64
    assert macho.verdicts(joined) == {"x86_64": "unsigned", "arm64": "valid"}
    join_slices([both, thin], joined)
    assert joined.read_bytes() == original


def member(content):
    return b"x.o".ljust(48) + str(len(content)).encode().ljust(10) + b"`\n" + content


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"text",
        b"\x7fELF" + bytes(60),
        b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(60),
        b"!<arch>\n",
        b"!<arch>\n" + member(b"\x7fELF" + bytes(60)),
    ],
    ids=["empty", "text", "ELF", "Java", "empty archive", "ELF archive"],
)
def test_other_files_have_no_slices_and_cannot_be_joined(tmp_path, content):
    (path := tmp_path / "other").write_bytes(content)
    assert slice_archs(path) == ()
    with pytest.raises(UsageError, match="other is neither Mach-O"):
        join_slices([path], tmp_path / "joined")
    assert not (tmp_path / "joined").exists()


def test_an_archive_for_several_cpus_is_not_a_slice(tmp_path):
    objects = [macho.object_file(tmp_path / arch, arch=arch) for arch in macho.UNIVERSAL]
    first, second = (member(path.read_bytes()) for path in objects)
    (path := tmp_path / "x.a").write_bytes(b"!<arch>\n" + first)
    assert slice_archs(path) == ("x86_64",)
    path.write_bytes(b"!<arch>\n" + first + second)
    assert slice_archs(path) == ()


def test_a_truncated_source_is_named(tmp_path):
    for path in (archive(tmp_path, "arm64"), macho.dylib(tmp_path / "x", arch=macho.UNIVERSAL)):
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(DamagedBinaryError, match=f"{path.name} is a damaged binary"):
            join_slices([path], tmp_path / "joined")


def test_uses_the_64_bit_table_beyond_four_gigabytes(tmp_path):
    with (tmp_path / "huge").open("wb") as output:
        write_fat([OutputSlice(Cpu(0x0100000C, 0), 14, 5 << 30, [])], output)
        output.truncate((1 << 14) + (5 << 30))  # a hole stands in for the contents
    with (tmp_path / "huge").open("rb") as written:
        assert written.read(4) == b"\xca\xfe\xba\xbf"
    assert slice_archs(tmp_path / "huge") == ("arm64",)
    (tmp_path / "huge").unlink()
