import hashlib
import shutil
from dataclasses import replace

import pytest

from tests.support import macho, macho_bytes
from tests.support.macho_bytes import blobs, command_offsets, directory, patched
from wheelfix.errors import UnfixableError
from wheelfix.formats.macho.edit import edit_macho
from wheelfix.formats.macho.image import Signature
from wheelfix.formats.macho.proof import code_difference
from wheelfix.formats.macho.signature import SHA256, PageHasher, Scheme
from wheelfix.formats.reading import read_binary_file

AD_HOC = 0x2


def sign(path, **changes):
    target = path.with_name(f"signed-{path.name}")
    images = read_binary_file(path, path.name).images
    wanted = {image.arch: replace(image.linkage, **changes) for image in images}
    edit_macho(path, target, wanted, str(path))
    assert code_difference(path, target) is None
    for arch in wanted:
        macho.describe(target, arch)
    if macho.ON_A_MAC and "unsigned" not in macho.verdicts(target).values():
        # The fixture's Info.plist does not exist, which codesign would hold against it.
        slots = directory(macho.slice_bytes(target, images[0].arch)).slot_hashes
        if not any(slots.get(1, b"")):
            macho.run("codesign", "--verify", "--strict", target)
    return target


def state(path):
    (image,) = read_binary_file(path, path.name).images
    return image.signature


@pytest.mark.parametrize(
    ("arch", "signed", "expected"),
    [
        ("arm64", True, "valid"),
        ("arm64", False, "valid"),
        ("x86_64", True, "valid"),
        ("x86_64", False, "unsigned"),
    ],
)
def test_signs_arm64_always_and_x86_64_if_it_was_signed(tmp_path, arch, signed, expected):
    path = macho.dylib(tmp_path / "libx.dylib", arch=arch, signed=signed)
    assert macho.verdicts(path) == {arch: "valid" if signed else "unsigned"}
    assert macho.verdicts(sign(path, search_paths=("/new",))) == {arch: expected}


def test_keeps_what_the_linker_said(tmp_path):
    path = macho.executable(tmp_path / "tool")
    signed = sign(path, search_paths=("/new",))
    assert directory(signed.read_bytes()) == directory(path.read_bytes())
    assert blobs(signed.read_bytes()) != blobs(path.read_bytes())


@pytest.mark.parametrize("fault", ["page", "magic", "code limit", "overlap", "empty"])
def test_replaces_a_stale_signature_when_the_linkage_is_unchanged(tmp_path, fault):
    path = macho.dylib(tmp_path / "libx.dylib")
    data = path.read_bytes()
    start = macho_bytes.signature_start(data)
    (command,) = command_offsets(data, macho_bytes.LC_CODE_SIGNATURE)
    faulty = {
        "page": patched(data, 4095, "B", 1),
        "magic": patched(data, start, ">I", 0),
        "code limit": patched(data, macho_bytes.blob_offsets(data)[0] + 32, ">I", start - 1),
        "overlap": patched(data, macho_bytes.blob_offsets(data)[0] + 16, ">I", 90),
        "empty": patched(data, command + 12, "<I", 0)[:start].ljust(len(data), b"\0"),
    }
    path.write_bytes(faulty[fault])
    assert state(path) is Signature.STALE
    signed = sign(path)
    assert (macho.verdicts(signed), state(signed)) == ({"arm64": "valid"}, Signature.AD_HOC)


@pytest.mark.parametrize(("build", "main_binary"), [(macho.bundle, 0), (macho.executable, 1)])
def test_a_first_signature_describes_the_code(tmp_path, build, main_binary):
    path = build(tmp_path / "x", signed=False)
    signed = sign(path)
    found, oracle = directory(signed.read_bytes()), macho.describe(signed)
    (text,) = (each for each in oracle.all("LC_SEGMENT_64") if each["segname"] == "__TEXT")
    assert macho.verdicts(signed) == {"arm64": "valid"}
    assert found.exec_segment == (int(text["fileoff"]), int(text["filesize"]), main_binary)
    assert (found.flags, found.hash_type, found.page_size) == (AD_HOC, SHA256, 4096)
    assert int(oracle.all("LC_CODE_SIGNATURE")[0]["dataoff"]) % 16 == 0
    assert sign(signed).read_bytes() == signed.read_bytes()


def test_linkedit_grows_to_hold_a_first_signature(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", "char big[3 << 20] = {1};", signed=False)
    before, after = (macho.describe(p).all("LC_SEGMENT_64")[-1] for p in (path, sign(path)))
    assert int(before["vmsize"], 16) < int(after["filesize"]) <= int(after["vmsize"], 16)
    assert int(after["vmsize"], 16) % 16384 == 0


@pytest.mark.parametrize("build", [macho.dylib, macho.bundle])
def test_a_first_signature_does_not_depend_on_the_path(tmp_path, build):
    path = build(tmp_path / "one" / "first", signed=False)
    other = shutil.copy(path, tmp_path / "second")
    assert sign(path).read_bytes() == sign(other).read_bytes()


@pytest.mark.parametrize("page_size", [4096, 16384])
@pytest.mark.parametrize("hash_types", [(2,), (1, 2)])
@pytest.mark.parametrize("build", [macho.executable, macho.dylib])
def test_replacing_a_developer_id_keeps_all_but_the_signer(tmp_path, page_size, hash_types, build):
    path = build(tmp_path / "tool")
    old = macho_bytes.with_certificate(
        path.read_bytes(), page_size=page_size, hash_types=hash_types
    )
    path.write_bytes(old)
    assert (macho.verdicts(path), state(path)) == ({"arm64": "valid"}, Signature.IDENTITY)

    signed = sign(path, search_paths=("/new",))
    new = signed.read_bytes()
    assert (macho.verdicts(signed), state(signed)) == ({"arm64": "valid"}, Signature.AD_HOC)
    assert blobs(new).keys() == blobs(old).keys()
    assert (blobs(new)[5], blobs(new)[7]) == (blobs(old)[5], blobs(old)[7])
    for slot in (0, 0x1000)[: len(hash_types)]:
        expected, found = directory(old, slot), directory(new, slot)
        expected.flags |= AD_HOC
        expected.has_team = False
        if build is macho.executable:
            expected.flags, expected.runtime = AD_HOC, 0  # hardened, it could load no library
        del expected.slot_hashes[2], found.slot_hashes[2]
        assert found == expected
    assert not any(trace in new for trace in (b"TEAM", b"names the team", b"certificates"))


def test_refuses_to_sign_where_linkedit_cannot_grow(tmp_path):
    path = macho.dylib(tmp_path / "libx.dylib", signed=False)
    linkedit = command_offsets(path.read_bytes(), macho_bytes.LC_SEGMENT_64)[-1]
    path.write_bytes(patched(path.read_bytes(), linkedit + 24, "<Q", 0))
    with pytest.raises(UnfixableError, match="__LINKEDIT is not its last segment"):
        sign(path)


@pytest.mark.parametrize("size", [0, 1, 4096, 4097, 12288])
@pytest.mark.parametrize("piece", [1000, 4096, 9000])
def test_page_hashes_do_not_depend_on_how_the_stream_is_cut(size, piece):
    data = hashlib.shake_128().digest(size)
    hasher = PageHasher(Scheme(SHA256, 12))
    for start in range(0, size, piece):
        hasher.update(data[start : start + piece])
    pages = (data[start : start + 4096] for start in range(0, size, 4096))
    assert hasher.hashes() == b"".join(hashlib.sha256(page).digest() for page in pages)
