import errno
import hashlib
import json
import os
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import conda
from wheelfix.archives.directory.package import Directory
from wheelfix.archives.traits import BINARY, DIRECTORY
from wheelfix.errors import DamagedPackageError, LimitError, StorageError, UsageError
from wheelfix.host.staging import STAGING_PREFIX, staging_directory
from wheelfix.host.workers import Workers
from wheelfix.model.package import Limits, Member, Revision, StagedFile

LIMITS = Limits(10_000, 1 << 30, 1 << 32, 1 << 24)
NOBODY = 65534


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return conda.compile_library(tmp_path_factory.mktemp("built") / "libdemo.so")


@pytest.fixture
def root(tmp_path, library):
    return populate(tmp_path / "tree", {"lib/a.so": library, "lib/b.so": library, "doc/t": b"t"})


@pytest.fixture
def prefix(tmp_path, library):
    demo = conda.build(
        tmp_path,
        files={"lib/libdemo.so.1.0": library, "etc/conf": conda.PLACEHOLDER.encode(), "old": b"o"},
        symlinks={"lib/libdemo.so": "libdemo.so.1.0"},
        depends=["zlib"],
        placeholders=["etc/conf"],
        allowed_missing=["libcuda.so.1"],
    )
    zlib = conda.build(tmp_path, "zlib", {"lib/libz.so.1": library})
    return conda.install(tmp_path / "env", demo, zlib)


def populate(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def read(path, *, prefix=None, package=None, environ=None, limits=LIMITS):
    with Workers(2) as workers:
        return Directory(path, limits, workers, prefix, [package] if package else [], environ or {})


def members(directory):
    return {member.name: member for member in directory.contents.members.values()}


def apply(directory, files=None, links=None, **changes):
    root = Path(directory.contents.root)
    with staging_directory(root) as staging:
        staged = []
        for number, (name, data) in enumerate((files or {}).items()):
            (staging / str(number)).write_bytes(data)
            member = Member(name, str(root / name), len(data), 0o755, sha256(data))
            staged.append(StagedFile(member, staging / str(number)))
        symlinks = tuple(Member(n, str(root / n), link=to) for n, to in (links or {}).items())
        directory.apply(Revision(tuple(staged), symlinks, **changes))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def snapshot(root):
    return {
        str(path.relative_to(root)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def test_members(root, tmp_path, library):
    populate(root, {"lib/longer.so": library + b"\0", f"{STAGING_PREFIX}x/staged.so": library})
    populate(tmp_path / "outside", {"c.so": library})
    (root / "out").symlink_to(tmp_path / "outside")
    os.link(root / "lib/a.so", root / "lib/twin.so")
    os.mkfifo(root / "pipe")
    (tmp_path / "alias").symlink_to(root)
    directory = read(tmp_path / "alias")
    contents, found = directory.contents, members(directory)
    assert (contents.traits, contents.root, contents.environment) == (DIRECTORY, str(root), None)
    assert {name: (bool(m.binary), m.sha256, m.hard_link_to) for name, m in found.items()} == {
        "doc/t": (False, "", None),
        "lib/a.so": (True, sha256(library), None),
        "lib/b.so": (True, sha256(library), None),
        "lib/longer.so": (True, "", None),
        "lib/twin.so": (True, sha256(library), "lib/a.so"),
        "out/c.so": (True, sha256(library), None),
    }
    assert contents.members[str(root / "out/c.so")].real_path == str(tmp_path / "outside/c.so")
    assert directory.originals(["lib/a.so"], tmp_path) == {"lib/a.so": root / "lib/a.so"}


def test_one_binary(root, tmp_path):
    (root / "lib/alias.so").symlink_to("a.so")
    contents = read(root / "lib/alias.so").contents
    assert (contents.traits, contents.root) == (BINARY, str(root / "lib"))
    assert [member.name for member in contents.members.values()] == ["a.so"]


def test_unusable_inputs(root):
    os.mkfifo(root / "pipe")
    for name in ("doc/t", "pipe"):
        with pytest.raises(UsageError, match="no wheel, conda package or binary"):
            read(root / name)
    with pytest.raises(UsageError, match="does not exist"):
        read(root / "absent")
    with pytest.raises(UsageError, match="no conda-meta"):
        read(root, package="demo")
    for limit in ({"members": 2}, {"member_bytes": 100}):
        with pytest.raises(LimitError):
            read(root, limits=replace(LIMITS, **limit))
    populate(root, {"conda-meta/demo-1-0.json": b"{"})
    with pytest.raises(DamagedPackageError, match=r"demo-1-0\.json is not valid JSON"):
        read(root)


def test_a_whole_environment_and_one_as_prefix(prefix, root):
    directory = read(prefix)
    environment = directory.contents.environment
    assert {"lib/libz.so.1", "lib/libdemo.so"} < set(members(directory))
    assert (environment.directory, directory.contents.traits.declares_requirements) == (
        prefix,
        False,
    )
    assert environment.owners["lib/libz.so.1"] == "zlib"
    assert read(root, prefix=prefix).contents.environment == environment


def test_one_installed_package(prefix):
    (prefix / "old").unlink()
    directory = read(prefix, package="demo")
    contents = directory.contents
    assert set(members(directory)) == {"lib/libdemo.so.1.0", "lib/libdemo.so", "etc/conf"}
    assert (contents.project, contents.version) == ("demo", "1.0")
    assert (contents.platforms, contents.requirements) == (("linux-64",), ("zlib",))
    assert contents.build.placeholders == {"etc/conf": (prefix / "etc/conf").read_text()}
    assert contents.build.allowed_missing == ("libcuda.so.1",)
    assert contents.traits.declares_requirements
    with pytest.raises(UsageError, match="Did you mean demo"):
        read(prefix, package="dmeo")


def test_files_installed_through_a_symlinked_directory(root):
    (root / "lib64").symlink_to("lib")
    record = {"name": "demo", "files": ["lib64/a.so", "../outside"]}
    populate(root, {"conda-meta/demo-1-0.json": json.dumps(record).encode(), "../outside": b"o"})
    assert set(members(read(root, package="demo"))) == {"lib/a.so"}


def build_variables(prefix, recipe):
    return {
        "CONDA_BUILD": "1",
        "CONDA_BUILD_STATE": "BUILD",
        "PREFIX": str(prefix),
        "BUILD_PREFIX": "/build/tools",
        "SRC_DIR": "/build/work",
        "RECIPE_DIR": str(recipe),
        "PKG_NAME": "new",
        "target_platform": "linux-ppc64le",
    }


def test_during_a_build(prefix, tmp_path, library):
    populate(prefix, {"lib/libnew.so": library, "CACHEDIR.TAG": b"tag"})
    recipe = populate(tmp_path / "recipe", {"meta.yaml": b"build:\n  runpath_whitelist:\n  - /o"})
    environ = build_variables(prefix, recipe)
    directory = read(prefix, environ=environ)
    contents, facts = directory.contents, directory.contents.build
    assert set(members(directory)) == {"lib/libnew.so"}
    assert (contents.project, contents.platforms) == ("new", ("linux-ppc64le",))
    assert facts.build_directories == ("/build/tools", "/build/work")
    assert (facts.allowed_search_paths, contents.traits.declares_requirements) == (("/o",), False)
    assert facts.placeholders == {"lib/libnew.so": str(prefix)}
    merged = read(prefix, environ=environ | {"BUILD_PREFIX": str(prefix)})
    assert merged.contents.build.build_directories == ("/build/work",)
    for change in ({"CONDA_BUILD_STATE": "TEST"}, {"PREFIX": str(tmp_path)}):
        assert "lib/libz.so.1" in members(read(prefix, environ=environ | change))


def test_a_build_prefix_without_conda_meta_is_conda(root, tmp_path):
    environment = read(root, environ=build_variables(root, tmp_path)).contents.environment
    assert (environment.directory, environment.owners) == (root, {})


def test_an_extracted_package_keeps_true_metadata(tmp_path, library):
    files = {"lib/a.so": library, "doc/t": b"t"}
    package = conda.build(tmp_path, files=files, symlinks={"lib/b.so": "a.so"}, depends=["zlib"])
    extracted = conda.extract(package, tmp_path / "extracted")
    directory = read(extracted)
    assert set(members(directory)) == {*files, "lib/b.so"}
    assert (directory.contents.project, directory.contents.requirements) == ("demo", ("zlib",))
    apply(directory, {"lib/a.so": b"new"}, {"lib/c.so": "b.so", "doc/u": "t"})
    assert (extracted / "lib/c.so").read_bytes() == b"new"
    assert conda.untrue_paths(extracted) == set()


def test_apply_never_writes_into_a_file(root, tmp_path, library):
    edited = root / "lib/a.so"
    os.link(edited, tmp_path / "cached")
    os.link(edited, root / "lib/twin.so")
    if os.geteuid() == 0:
        os.chown(edited, NOBODY, NOBODY)
    edited.chmod(0o550)
    before = edited.stat()
    apply(
        read(root),
        {"lib/a.so": b"new", "lib/twin.so": b"new", "vendor/deep/c.so": b"added"},
        {"lib/a.so.1": "a.so", "lib/b.so": "a.so"},
        removed=frozenset({"doc/t"}),
    )
    assert snapshot(root) == {
        "lib/a.so": b"new",
        "lib/twin.so": b"new",
        "lib/a.so.1": "a.so",
        "lib/b.so": "a.so",
        "vendor/deep/c.so": b"added",
    }
    assert (tmp_path / "cached").read_bytes() == library
    after = edited.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, *before[4:6])
    assert edited.samefile(root / "lib/twin.so")
    assert stat.S_IMODE((root / "vendor/deep/c.so").stat().st_mode) == 0o755


def test_extended_attributes_are_kept(root):
    try:
        os.setxattr(root / "lib/a.so", "user.origin", b"vendor")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    apply(read(root), {"lib/a.so": b"new"})
    assert os.getxattr(root / "lib/a.so", "user.origin") == b"vendor"


def test_a_subdirectory_on_another_file_system(root, monkeypatch):
    def within_one_mount(operation):
        def checked(source, target):
            if Path(source).is_relative_to(root / "lib") != Path(target).is_relative_to(
                root / "lib"
            ):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            operation(source, target)

        return checked

    for name in ("rename", "replace", "link"):
        monkeypatch.setattr(os, name, within_one_mount(getattr(os, name)))
    apply(read(root), {"doc/t": b"here", "lib/a.so": b"there"}, {"lib/b.so": "a.so"})
    assert snapshot(root) == {"doc/t": b"here", "lib/a.so": b"there", "lib/b.so": "a.so"}


@pytest.mark.parametrize(
    ("disturb", "message"),
    [
        (lambda root: (root / "lib/b.so").write_bytes(b"other"), "changed after it was read"),
        (lambda root: (root / "lib/b.so").unlink(), "changed after it was read"),
        (lambda root: populate(root, {"new/c.so": b"other"}), "was not examined"),
        (lambda root: (root / "new").symlink_to(".."), "outside"),
        (lambda root: (root / "new").write_bytes(b"file"), "Not a directory"),
    ],
)
def test_a_refusal_changes_nothing(root, disturb, message):
    directory = read(root)
    disturb(root)
    before = snapshot(root.parent)
    with pytest.raises(StorageError, match=message):
        apply(directory, dict.fromkeys(["lib/a.so", "lib/b.so", "new/c.so"], b"new"), {"l": "lib"})
    assert snapshot(root.parent) == before


def test_a_read_only_directory_is_refused_before_the_first_swap():
    user = os.geteuid()
    # Not under tmp_path, which only its owner can enter.
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o777)
        apply(read(root))  # imports what the other user may be unable to read
        os.seteuid(user or NOBODY)  # root can write anywhere
        try:
            before = snapshot(populate(root, {"open/a": b"old", "shut/b": b"old"}))
            (root / "shut").chmod(0o555)
            with pytest.raises(StorageError, match="shut/b cannot be replaced"):
                apply(read(root), {"open/a": b"new", "shut/b": b"new"})
        finally:
            os.seteuid(user)
        assert snapshot(root) == before


@pytest.mark.parametrize("done", range(4))
def test_a_run_cut_short_leaves_whole_files_and_can_be_finished(root, monkeypatch, done):
    files = {"lib/a.so": b"edited", "lib/new.so": b"added"}
    links = {"lib/b.so": "a.so", "lib/c.so": "a.so"}
    steps = [(name, (files | links)[name]) for name in ("lib/c.so", "lib/new.so", "lib/a.so")]
    expected, real_replace, calls = snapshot(root) | dict(steps[:done]), os.replace, []

    def replace_until_interrupted(source, target):
        if len(calls) == done:
            raise KeyboardInterrupt
        calls.append(real_replace(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_until_interrupted)
        apply(read(root), files, links, removed=frozenset({"doc/t"}))
    assert snapshot(root) == expected
    apply(read(root), files, links, removed=frozenset({"doc/t"}))
    assert snapshot(root) == files | links


@pytest.mark.parametrize(
    ("inside", "package"), [("", "demo"), ("", None), ("lib", None), ("lib/libdemo.so", None)]
)
def test_conda_meta_stays_true(prefix, library, inside, package):
    others = (prefix / "conda-meta/zlib-1.0-0.json").read_bytes()
    lead = "" if inside else "lib/"
    apply(
        read(prefix / inside, package=package),
        {f"{lead}libdemo.so.1.0": b"new"},
        {f"{lead}libdemo.so.1": "libdemo.so.1.0"},
        removed=frozenset(() if inside else {"old"}),
    )
    record = json.loads((prefix / "conda-meta/demo-1.0-0.json").read_bytes())
    entries = {entry["_path"]: entry for entry in record["paths_data"]["paths"]}
    assert set(entries) == set(record["files"])
    assert ("old" in entries) == bool(inside)
    for name in ("lib/libdemo.so.1.0", "lib/libdemo.so.1", "lib/libdemo.so"):
        assert entries[name]["sha256_in_prefix"] == sha256(b"new")
        assert entries[name]["size_in_bytes"] == 3
    assert (prefix / "conda-meta/zlib-1.0-0.json").read_bytes() == others
    assert Path(record["extracted_package_dir"], "lib/libdemo.so.1.0").read_bytes() == library
    assert set(read(prefix, package="demo").contents.build.placeholders) == {"etc/conf"}
