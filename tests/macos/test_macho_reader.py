import struct
import tracemalloc

import pytest

from tests.support import macho, macho_bytes
from tests.support.macho_bytes import command_offsets, patched
from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.macho.image import Signature
from wheelfix.formats.macho.reader import read_macho
from wheelfix.formats.reading import read_binary_file
from wheelfix.host.source import BytesSource
from wheelfix.model.binary import Role


def read(data, label="libx.dylib"):
    return read_macho(BytesSource(data), label)


def image(data, label="libx.dylib"):
    (only,) = read(data, label).images
    return only


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    return macho.dylib(tmp_path_factory.mktemp("thin") / "libx.dylib").read_bytes()


@pytest.fixture(scope="module")
def universal(tmp_path_factory):
    path = tmp_path_factory.mktemp("fat") / "libx.dylib"
    return macho.dylib(path, arch=macho.UNIVERSAL).read_bytes()


@pytest.mark.parametrize("arch", macho.UNIVERSAL)
def test_agrees_with_otool(tmp_path, arch):
    a, b, c, d = (
        macho.dylib(tmp_path / f"lib{name}.dylib", f"int {name};", arch=arch) for name in "abcd"
    )
    path = macho.dylib(
        tmp_path / "libx.dylib",
        arch=arch,
        links=[a],
        weak=[b],
        reexports=[c],
        upward=[d],
        rpaths=["/build/lib", "@loader_path/naïve"],
        minos="12.3",
    )
    binary, oracle = read_binary_file(path, path.name), macho.describe(path)
    (found,) = binary.images
    assert all(oracle.all(kind) for kind in macho.DEPENDENCY_COMMANDS[:4])
    assert (found.format, found.arch, found.role) == ("macho", arch, Role.LIBRARY)
    assert found.linkage.name == oracle.install_name == "@rpath/libx.dylib"
    assert found.linkage.needed == oracle.needed
    assert found.linkage.search_paths == oracle.rpaths == ("/build/lib", "@loader_path/naïve")
    assert found.weak == {"@rpath/libb.dylib"}
    assert found.build_id == bytes.fromhex(oracle.all("LC_UUID")[0]["uuid"].replace("-", ""))
    assert (found.platform, found.minimum_os) == ("macos", (12, 3))
    assert found.spare_bytes == oracle.padding


def test_keeps_duplicate_search_paths(thin):
    for path in ("/a", "/b", "/a"):
        command = macho_bytes.naming_command(macho_bytes.LC_RPATH, (), path)
        thin = macho_bytes.with_command(thin, command)
    assert image(thin).linkage.search_paths == ("/a", "/b", "/a")


def test_reads_lazy_and_macos_15_dependencies(thin):
    for command in (
        macho_bytes.naming_command(macho_bytes.LC_LAZY_LOAD_DYLIB, (2, 0, 0), "/lazy"),
        macho_bytes.use_command("/weak", 1),
        macho_bytes.use_command("/delayed", 8),
        macho_bytes.use_command(macho.LIBSYSTEM, 1),  # also required, by another command
    ):
        thin = macho_bytes.with_command(thin, command)
    assert image(thin).linkage.needed[1:] == ("/lazy", "/weak", "/delayed", macho.LIBSYSTEM)
    assert image(thin).weak == {"/weak"}


@pytest.mark.parametrize("convert", [bytes, macho_bytes.as_fat64])
def test_reads_each_slice(universal, convert):
    assert [(each.arch, each.signature) for each in read(convert(universal)).images] == [
        ("x86_64", Signature.NONE),
        ("arm64", Signature.AD_HOC),
    ]


@pytest.mark.parametrize(
    ("cpu", "arch"), [((0x0100000C, 0x80000002), "arm64e"), ((0x01000007, 8), "x86_64h")]
)
def test_names_cpu_variants_as_lipo_does(tmp_path, thin, cpu, arch):
    (tmp_path / "variant").write_bytes(data := patched(thin, 4, "<2I", *cpu))
    assert macho.archs(tmp_path / "variant") == (image(data).arch,) == (arch,)


@pytest.mark.parametrize(("cpu", "order", "arch"), [(7, "<", "i386"), (18, ">", "ppc")])
def test_reads_32_bit_files_of_both_byte_orders(tmp_path, cpu, order, arch):
    (path := tmp_path / "old").write_bytes(macho_bytes.old_dylib(cpu, order, "/old/libc.dylib"))
    found = image(path.read_bytes())
    assert macho.archs(path) == (found.arch,) == (arch,)
    assert found.linkage.needed == macho.describe(path).needed == ("/old/libc.dylib",)
    assert found.minimum_os == (10, 5)


def test_reads_the_old_minimum_version_command(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", arch="x86_64", minos="10.9")
    assert macho.describe(path).all("LC_VERSION_MIN_MACOSX")
    assert image(path.read_bytes()).minimum_os == (10, 9)


def test_names_other_platforms_and_prefers_macos(thin):
    (at,) = command_offsets(thin, macho_bytes.LC_BUILD_VERSION)
    catalyst = patched(thin, at + 8, "<2I", 6, 0x000E0000)
    assert (image(catalyst).platform, image(catalyst).minimum_os) == ("maccatalyst", (14, 0))
    both = macho_bytes.with_command(catalyst, struct.pack("<6I", 0x32, 24, 1, 0x000B0000, 0, 0))
    assert (image(both).platform, image(both).minimum_os) == ("macos", (11, 0))


@pytest.mark.parametrize("has_trie", [True, False])
def test_an_extension_is_known_by_its_suffix_or_its_initialiser(tmp_path, has_trie):
    source = """
        int PyInit_imported(void);
        int PyInit_fast(void) { return PyInit_imported(); }
        int PyInit_faster(void) { return 1; }
        int PyModExport_new(void) { return 2; }
        __attribute__((visibility("hidden"))) int PyInit_hidden(void) { return 3; }
    """
    data = macho.bundle(tmp_path / "x.so", source).read_bytes()
    if not has_trie:
        (at,) = command_offsets(data, macho_bytes.LC_DYLD_INFO_ONLY)
        data = patched(data, at + 40, "<2I", 0, 0)
    extensions = ["pkg/fast.so", "faster.so", "new.so", "a.abi3.so", "a.cpython-311-darwin.so"]
    others = ["libmagma.so", "fas.so", "faste.so", "imported.so", "hidden.so", "fast.dylib"]
    assert {image(data, name).role for name in extensions} == {Role.EXTENSION}
    assert {image(data, name).role for name in others} == {Role.LIBRARY}


def test_an_executable_is_known_by_its_header(tmp_path):
    found = image(macho.executable(tmp_path / "tool").read_bytes(), "tool.abi3.so")
    assert (found.role, found.linkage.name) == (Role.EXECUTABLE, None)


def test_ignores_what_dyld_never_loads(tmp_path, thin):
    objects = [macho.object_file(tmp_path / f"{arch}.o", arch=arch) for arch in macho.UNIVERSAL]
    archives = [macho.static_archive(path.with_suffix(".a"), path) for path in objects]
    ignored = {
        "object": objects[0].read_bytes(),
        "fat object": macho.fat(tmp_path / "fat.o", *objects).read_bytes(),
        "fat archive": macho.fat(tmp_path / "fat.a", *archives).read_bytes(),
        "stub": patched(thin, 12, "<I", 9),
        "dSYM": patched(thin, 12, "<I", 10),
        "Java 1.1": b"\xca\xfe\xba\xbe\0\3\0\x2d" + bytes(40),
        "Java 21": b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(40),
    }
    assert [name for name, data in ignored.items() if read(data)] == []


def test_an_unsigned_arm64_file_keeps_room_for_a_signature(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", signed=False)
    assert image(path.read_bytes()).signature is Signature.NONE
    assert image(path.read_bytes()).spare_bytes == macho.describe(path).padding - 16


@pytest.mark.parametrize("page_size", [4096, 16384])
def test_a_change_to_any_page_makes_a_signature_stale(thin, page_size):
    signed = macho_bytes.with_certificate(thin, page_size=page_size, hash_types=(1, 2))
    assert image(signed).signature is Signature.IDENTITY
    end = macho_bytes.signature_start(signed)
    entitlement = macho_bytes.blob_offsets(signed)[5] + 9
    last_alternate_hash = macho_bytes.blob_offsets(signed)[0x10000] - 1
    for at in (*range(4095, end, 4096), end - 1, end, entitlement, last_alternate_hash):
        assert image(patched(signed, at, "B", signed[at] ^ 1)).signature is Signature.STALE


def test_a_signature_needs_a_certificate_or_the_ad_hoc_flag(thin):
    flags = macho_bytes.blob_offsets(thin)[0] + 12
    assert image(patched(thin, flags, ">I", 0)).signature is Signature.STALE


def test_hashes_a_large_file_in_one_pass_without_holding_it(tmp_path):
    data = macho.dylib(tmp_path / "libx.dylib", "char big[24 << 20] = {1};").read_bytes()
    reads = []

    class Recording(BytesSource):
        def read(self, offset, size):
            reads.append((offset, size))
            return super().read(offset, size)

    tracemalloc.start()
    (found,) = read_macho(Recording(data), "libx.dylib").images
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.signature is Signature.AD_HOC
    assert peak < len(data) / 4
    assert len(data) <= sum(size for _, size in reads) < len(data) * 1.01
    far = [offset for offset, size in reads if offset > 4096 and size > 4096]
    assert far == sorted(far)
    assert image(patched(data, 20 << 20, "B", 1)).signature is Signature.STALE


def test_an_empty_section_takes_no_room(tmp_path):
    data = macho.dylib(
        tmp_path / "libx.dylib", "int f(void) { return 1; } const int c = 1;"
    ).read_bytes()
    first_section = command_offsets(data, macho_bytes.LC_SEGMENT_64)[0] + 72
    # Apple's install_name_tool lets the load commands grow over such a section.
    assert (
        image(patched(data, first_section + 40, "<QI", 0, 64)).spare_bytes > image(data).spare_bytes
    )


def test_every_truncation_is_damage(thin, universal):
    for data in (thin, universal):
        for size in (*range(4, 64), *range(64, len(data), 509), len(data) - 1):
            with pytest.raises(DamagedBinaryError, match="truncated"):
                read(data[:size])


@pytest.mark.parametrize(
    ("kind", "offset", "value", "cause"),
    [
        (None, 16, 0xFFFFFFFF, "claims 4294967295 load commands"),
        (None, 20, 0xFFFFFFFF, "bytes of load commands"),
        (None, 20, 0x3FFC, "load commands overlap its code"),
        (macho_bytes.LC_SEGMENT_64, 4, 0, "impossible size"),
        (macho_bytes.LC_SEGMENT_64, 64, 0xFFFFFFFF, "cut short"),
        (macho_bytes.LC_LOAD_DYLIB, 8, 4000, "outside its load command"),
        (macho_bytes.LC_LOAD_DYLIB, 0, macho_bytes.LC_ID_DYLIB, "more than one LC_ID_DYLIB"),
        (macho_bytes.LC_ID_DYLIB, 0, macho_bytes.LC_LOAD_DYLIB, "no install name"),
        (macho_bytes.LC_SYMTAB, 12, 1 << 20, "truncated"),
        (macho_bytes.LC_CODE_SIGNATURE, 8, 0x2000, "signature overlaps"),
    ],
)
def test_an_inconsistent_header_is_damage(thin, kind, offset, value, cause):
    start = command_offsets(thin, kind)[0] if kind else 0
    with pytest.raises(DamagedBinaryError, match=cause):
        read(patched(thin, start + offset, "<I", value))


@pytest.mark.parametrize(
    ("offset", "values", "cause"),
    [
        (16, [0], "overlap"),
        (8, [0x0100000C, 0], "two slices"),
        (8, [18], "ppc slice holds code for x86_64"),
        (24, [31], "alignment"),
        (4096, [0], "x86_64 slice is not Mach-O"),
    ],
)
def test_an_inconsistent_fat_table_is_damage(universal, offset, values, cause):
    with pytest.raises(DamagedBinaryError, match=cause):
        read(patched(universal, offset, f">{len(values)}I", *values))
