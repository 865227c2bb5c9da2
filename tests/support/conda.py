"""Build small conda packages, and install them with the real micromamba."""

import bz2
import hashlib
import io
import json
import os
import posixpath
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from conda_package_handling import api as cph
from conda_package_streaming.package_streaming import stream_conda_component, zstd

FORMATS = (".conda", ".tar.bz2")
PLACEHOLDER = ("/build/_h_env" + "_placehold" * 30)[:255]
MTIME = 1_700_000_000


@dataclass
class Entry:
    """One member of a tarball."""

    name: str
    data: bytes = b""
    type: bytes = tarfile.REGTYPE
    link: str = ""
    mode: int = 0o644
    mtime: float = MTIME


def build(
    directory,
    name="demo",
    files=None,
    *,
    version="1.0",
    suffix=".conda",
    symlinks=None,
    hard_links=None,
    depends=(),
    subdir="linux-64",
    placeholders=(),
    allowed_missing=(),
    allowed_search_paths=(),
    builder="conda-build",
    index=None,
    link=None,
):
    """Write a package into a directory and return its path.

    `files` maps names to bytes or to paths. `symlinks` and `hard_links` map names to targets.
    `placeholders` names the files that hold PLACEHOLDER. `builder` chooses whose conventions the
    metadata follows: conda-build's or rattler-build's. `index` has more fields for index.json, and
    `link` is link.json.
    """
    payload = []
    for member, source in (files or {}).items():
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        payload.append(Entry(member, data, mode=0o755 if b"\0" in data else 0o644))
    modes = {entry.name: entry.mode for entry in payload}
    for member, target in (hard_links or {}).items():
        payload.append(Entry(member, type=tarfile.LNKTYPE, link=target, mode=modes[target]))
    for member, target in (symlinks or {}).items():
        payload.append(Entry(member, type=tarfile.SYMTYPE, link=target, mode=0o777))
    index = {"name": name, "version": version, "build": "0", "build_number": 0} | (index or {})
    index |= {"depends": list(depends), "subdir": subdir}
    paths = [path_entry(entry, payload, placeholders, builder) for entry in payload]
    paths.sort(key=lambda entry: entry["_path"])
    info = {
        "index.json": json.dumps(index),
        "paths.json": json.dumps({"paths": paths, "paths_version": 1}),
    }
    if link:
        info["link.json"] = json.dumps(link)
    if builder == "conda-build":
        info["files"] = "".join(f"{entry['_path']}\n" for entry in paths)
        if placeholders:
            info["has_prefix"] = "".join(
                f"{PLACEHOLDER} {p['file_mode']} {p['_path']}\n" for p in paths if "file_mode" in p
            )
        info["recipe/meta.yaml"] = (
            f"package:\n  name: {name}\nbuild:\n"
            + _yaml_list("  missing_dso_whitelist", allowed_missing)
            + _yaml_list("  runpath_whitelist", allowed_search_paths)
        )
    else:
        info["recipe/rendered_recipe.yaml"] = (
            f"recipe:\n  package:\n    name: {name}\n  build:\n    dynamic_linking:\n"
            + _yaml_list("      missing_dso_allowlist", allowed_missing)
            + _yaml_list("      rpath_allowlist", allowed_search_paths)
        )
    entries = [
        Entry(f"info/{member}", os.fsencode(text)) for member, text in info.items()
    ] + payload
    path = Path(directory) / f"{name}-{version}-0{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack(path.name, entries))
    return path


def _yaml_list(key, items):
    indent = key.removesuffix(key.lstrip())
    return f"{key}:\n" + "".join(f"{indent}- '{item}'\n" for item in items) if items else ""


def path_entry(entry, payload, placeholders=(), builder="conda-build"):
    by_name, file = {other.name: other for other in payload}, entry
    for _ in payload:
        if file and file.link:
            base = posixpath.dirname(file.name) if file.type == tarfile.SYMTYPE else ""
            file = by_name.get(posixpath.normpath(posixpath.join(base, file.link)))
    data = file.data if file else b""
    is_symlink = entry.type == tarfile.SYMTYPE
    fields = {
        "_path": entry.name,
        "path_type": "softlink" if is_symlink else "hardlink",
        "sha256": hashlib.sha256(data).hexdigest(),
        "size_in_bytes": len(entry.link if is_symlink and builder != "conda-build" else data),
    }
    if entry.name in placeholders:
        assert PLACEHOLDER.encode() in data, f"{entry.name} does not hold the placeholder"
        fields["file_mode"] = "binary" if b"\0" in data else "text"
        fields["prefix_placeholder"] = PLACEHOLDER
    return fields


def tarball(entries, tar_format=tarfile.PAX_FORMAT):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=tar_format, encoding="utf-8") as tar:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.type, header.linkname, header.size = entry.type, entry.link, len(entry.data)
            header.mode, header.mtime = entry.mode, entry.mtime
            tar.addfile(header, io.BytesIO(entry.data))
    return sink.getvalue()


def zipped(parts, method=zipfile.ZIP_STORED, zip64=False):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, data in parts:
            part = zipfile.ZipInfo(name, (2024, 1, 2, 3, 4, 6))
            part.compress_type = method
            with archive.open(part, "w", force_zip64=zip64) as file:
                file.write(data)
    return sink.getvalue()


def pack(
    file_name,
    entries,
    *,
    tar_format=tarfile.PAX_FORMAT,
    in_info=lambda name: name.removeprefix("./").startswith("info/"),
    change_tar=lambda data: data,
    compress=lambda data, compress: compress(data),
    make_zip=zipped,
):
    """The bytes of an archive. `change_tar` and `compress` apply to the payload's tarball."""
    if file_name.endswith(".tar.bz2"):
        return compress(change_tar(tarball(entries, tar_format)), bz2.compress)
    stem = file_name.removesuffix(".conda")
    info = tarball([entry for entry in entries if in_info(entry.name)], tar_format)
    payload = tarball([entry for entry in entries if not in_info(entry.name)], tar_format)
    return make_zip(
        [
            ("metadata.json", b'{"conda_pkg_format_version": 2}'),
            (f"pkg-{stem}.tar.zst", compress(change_tar(payload), zstd.compress)),
            (f"info-{stem}.tar.zst", zstd.compress(info)),
        ]
    )


def entries(path):
    """Every member of a package, in order, as conda's own library reads them."""
    found = []
    for component in ("info", "pkg") if path.name.endswith(".conda") else ("pkg",):
        with open(path, "rb") as file:
            for tar, m in stream_conda_component(path, file, component):
                data = tar.extractfile(m).read() if m.isreg() else b""
                found.append(Entry(m.name, data, m.type, m.linkname, m.mode, m.mtime))
    return found


def extract(path, directory):
    """Unpack with conda-package-handling."""
    cph.extract(str(path), str(directory))
    return Path(directory)


def untrue_paths(extracted):
    """The names on which an extracted package's paths.json and its files disagree."""
    listed = json.loads((extracted / "info/paths.json").read_bytes())["paths"]
    found = {
        str(path.relative_to(extracted))
        for path in extracted.rglob("*")
        if path.is_symlink() or path.is_file()
    }
    untrue = {n for n in found if not n.startswith("info/")} ^ {e["_path"] for e in listed}
    for entry in listed:
        path = extracted / entry["_path"]
        data = path.read_bytes() if path.is_file() else b""
        if (
            entry["path_type"] != ("softlink" if path.is_symlink() else "hardlink")
            or entry["sha256"] != hashlib.sha256(data).hexdigest()
            or (
                os.path.lexists(path)
                and entry["size_in_bytes"] not in (len(data), path.lstat().st_size)
            )
        ):
            untrue.add(entry["_path"])
    return untrue


def index_channel(channel, packages):
    """Copy packages into a local channel and write its repodata. Returns their index.json."""
    repodata, indexes = {"noarch": {}}, []
    for path in packages:
        named = {posixpath.normpath(entry.name): entry for entry in entries(path)}
        index = json.loads(named["info/index.json"].data)
        data = path.read_bytes()
        record = index | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        section = "packages.conda" if path.name.endswith(".conda") else "packages"
        repodata.setdefault(index["subdir"], {}).setdefault(section, {})[path.name] = record
        (channel / index["subdir"]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, channel / index["subdir"] / path.name)
        indexes.append(index)
    for subdir, sections in repodata.items():
        (channel / subdir).mkdir(parents=True, exist_ok=True)
        listing = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}} | sections
        (channel / subdir / "repodata.json").write_text(json.dumps(listing))
    return indexes


def install(prefix, *packages, specs=None):
    """Create an environment from these packages alone, and return its path.

    Each call has a new channel and a new package cache, beside the prefix. micromamba checks
    every file against paths.json. `specs` defaults to all of the packages.
    """
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    micromamba = shutil.which("micromamba", path=search)
    assert micromamba, "these tests need micromamba on PATH"
    prefix = Path(prefix)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="mamba-", dir=prefix.parent))
    indexes = index_channel(work / "channel", packages)
    platforms = {index["subdir"] for index in indexes} - {"noarch"}
    command = [micromamba, "create", "--yes", "--offline", "--no-rc", "--prefix", prefix]
    command += ["--override-channels", "--channel", (work / "channel").as_uri()]
    command += ["--safety-checks", "enabled", "--extra-safety-checks"]
    command += [f"--platform={platform}" for platform in platforms]
    environment = {
        "PATH": os.defpath,
        "HOME": str(work),
        "MAMBA_ROOT_PREFIX": str(work / "root"),
        "CONDA_PKGS_DIRS": str(work / "pkgs"),
        "CONDA_OVERRIDE_GLIBC": "2.99",
        "CONDA_OVERRIDE_OSX": "99.0",
    }
    command += specs or [index["name"] for index in indexes]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    (prefix / ".mambarc").unlink(missing_ok=True)  # left by --platform, and in no package
    return prefix


def compile_library(path, source="int answer(void) { return 42; }", *flags):
    """A real shared library for this machine. Returns its bytes."""
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return Path(path).read_bytes()
