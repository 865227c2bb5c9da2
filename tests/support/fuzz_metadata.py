"""Seeded mutations of metadata, names and settings. None may make wheelfix itself fail."""

import json
import posixpath
import random
import shutil
import tomllib
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import wheelfix
from tests.support import conda, magma
from tests.support.fuzz import mutate
from tests.support.linux import opens, returns
from wheelfix.report import describe, terminal
from wheelfix.report.github import render_annotations
from wheelfix.report.lines import Lines

INPUTS = ("linux_wheels", "macos_wheels", "conda_packages", "directories", "policies")
TEXTS = [
    *(
        "",
        " ",
        ".",
        "..",
        "/",
        "//",
        "-",
        "--x",
        "@",
        "\r",
        "\n",
        "\t",
        "\0",
        "\\",
        '"',
        "'",
        ",",
        ":",
    ),
    *(
        "$ORIGIN",
        "${ORIGIN",
        "$LIB",
        "@rpath/",
        "@loader_path",
        "%s",
        "%d%",
        "*",
        "[",
        "[z-a]",
        "(",
        "{",
        "#",
    ),
    *("é", "\u2028", "\udcff", "\ud800", "²", "٣", "9" * 5000, "x" * 300, "a/" * 1200, "/<prefix>"),
    *(
        ".so",
        ".data/",
        ".data/scripts/",
        ".dist-info/",
        "info/",
        "__glibc >=",
        "; extra ==",
        ">=",
        "+",
        "!",
    ),
]
VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1 << 70,
    float("inf"),
    [],
    {},
    [[]],
    [None],
    {"a": 1},
    [{}],
    *TEXTS,
]
NAMES = [b"libfoo.so.1", b"libc.so.6", b"libfoo_x.so", b"/gone/elsewhere", b"@rpath/libmagma.so"]
RECORD = {
    "schema": 1,
    "excluded": ["libx.so"],
    "libraries": [{"path": "lib/python3/site-packages/o/libfoo.so.1", "project": "o"}],
    "search_paths": ["/opt/x"],
    "policy": "local",
    "sysroot": "/",
    "interpreter": "/lib/ld.so",
}
POLICY = """
exclude = ["libx*"]
ignore = ["static-tls:x"]
add-rpath = ["/opt"]
lib-sdir = ".libs"
plat = "manylinux_2_36_x86_64"
include = ["libbar.so.2"]
only-from = ["/"]
system-libraries = ["liby.so"]
[rules]
static-tls = "note"
[limits]
members = 100
[page-sizes]
x86_64 = 4096
[projects.demo]
only-plat = true
[libraries.foo]
regex = "libfoo.*"
places = ["*/foo"]
variables = ["FOO"]
needed = true
"""


def odd_text(text, rng):
    at = rng.choice([0, len(text), rng.randint(0, len(text))])
    cut = rng.choice([0, 0, 1, 4, len(text)])
    return text[:at] + rng.choice(TEXTS) + text[at + cut :]


def odd_value(value, rng):
    """One part of a document, at any depth, is changed or taken away."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        value = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = odd_value(value[key], rng)
        return value
    return (
        odd_text(value, rng)
        if isinstance(value, str) and rng.random() < 0.7
        else rng.choice(VALUES)
    )


def odd_file(name, data, rng):
    if rng.random() < 0.2:
        return bytes(mutate(data or b" ", rng))
    with suppress(ValueError):  # where an earlier mutation has left it no JSON, or no text
        if name.endswith(".json"):
            return json.dumps(odd_value(json.loads(data), rng)).encode()
        return odd_text(data.decode(), rng).encode("utf-8", "surrogatepass")
    return data


def odd_strings(binary, rng):
    """One of the names in it becomes another of the same length."""
    name = rng.choice([name for name in NAMES if name in binary] or NAMES)
    new = odd_text(name.decode(), rng).encode("utf-8", "surrogatepass")
    return binary.replace(name, new[: len(name)].ljust(len(name), b"\0"))


def outcome(package, /, **options):
    """Through a repair and every kind of report. What it writes must be sound."""
    files = ["r.json", "r.md", "r.html"]
    try:
        report = wheelfix.repair(package, jobs=1, wheel_dir="out", report=files, **options)
    except wheelfix.UsageError:
        return "error"
    (result,) = report.packages
    assert "itself failed" not in (result.error or ""), result.error
    lines = Lines()
    terminal.write_package(lines, result, terminal.Detail("repair"))
    describe.write_show(lines, result, verbose=True)
    (str(lines) + render_annotations(report)).encode()
    if result.status == "repaired":
        options.pop("in_place", None)
        (again,) = wheelfix.check(result.output, jobs=1, **options).packages
        assert again.status == "ok", again
    shutil.rmtree("out", ignore_errors=True)
    return result.status.value


def _module(project):
    project.simple()
    source = returns("value", "foo()", "foo") + opens("more", "libfoo_x.so", "f")
    return project.module(source, project.libs / "libfoo.so.1", rpath="/gone/elsewhere")


def macos_wheels(project, count, seed=0):
    dylib = magma.magma(project, install_name="@rpath/libmagma.so")
    core = magma.module(project, dylib, rpaths=["/gone/elsewhere"])
    return _wheels(project, core, magma.ARM, count, seed)


def linux_wheels(project, count, seed=0):
    return _wheels(project, _module(project), "linux_x86_64", count, seed)


def _wheels(project, core, platform, count, seed):
    rng, outcomes = random.Random(seed), Counter()
    source = "import ctypes\nlib = ctypes.CDLL('libbar.so.2')\n"
    files = {"demo/core.so": core, "demo/__init__.py": source}
    files["demo-1.0.data/scripts/tool.so"] = files["demo/core.so"]
    files["demo-1.0.dist-info/wheelfix.json"] = json.dumps(RECORD | {"policy": None})
    files["demo-1.0.dist-info/sboms/wheelfix.cdx.json"] = '{"components": [{"bom-ref": "x"}]}'
    good = project.wheel(files, platform=platform, requires=["o>=1; extra == 'x'"])
    with zipfile.ZipFile(good) as archive:
        originals = {name: archive.read(name) for name in archive.namelist()}
    for _ in range(count):
        members, file_name = dict(originals), good.name
        for _ in range(rng.choice([1, 1, 2, 3])):
            name, choice = rng.choice(list(members)), rng.random()
            if choice < 0.1:
                file_name = odd_text(file_name[:-4], rng) + ".whl"
            elif choice < 0.35:
                members[odd_text(name, rng)] = members.pop(name)
            elif members[name].startswith((b"\x7fELF", b"\xcf\xfa")):
                members[name] = odd_strings(members[name], rng)
            else:
                members[name] = odd_file(name, members[name], rng)
        path = Path("mutants", file_name.replace("/", ""))
        try:
            path.parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in members.items():
                    archive.writestr(zipfile.ZipInfo(name), data)
        except (OSError, ValueError):
            continue  # no zip file can be so
        more = rng.choice(
            [{}, {}, {"include": "libbar.so.2"}, {"policy": "local", "local_version": "x"}]
        )
        outcomes[outcome(path, lib_path=project.libs, **more)] += 1
        path.unlink()
    return outcomes


def _conda_entries(project):
    core = _module(project).read_bytes() + conda.PLACEHOLDER.encode()
    files = {"lib/core.so": core, "lib/sub/libfoo.so.1": project.libs / "libfoo.so.1"}
    files["lib/sub/libbar.so.2"] = project.libs / "libbar.so.2"
    good = conda.build(
        project.root,
        files=files,
        symlinks={"lib/libcore.so": "core.so"},
        hard_links={"lib/twin.so": "lib/core.so"},
        depends=["__glibc >=2.36", "bar"],
        placeholders=["lib/core.so"],
        allowed_missing=["*/libx*"],
    )
    return conda.entries(good)


def _odd_entries(entries, rng):
    entries = list(entries)
    for _ in range(rng.choice([1, 1, 2, 3])):
        entry = entries[at := rng.randrange(len(entries))]
        if rng.random() < 0.2:
            entries[at] = replace(entry, name=odd_text(entry.name, rng))
        elif entry.link:
            entries[at] = replace(entry, link=odd_text(entry.link, rng))
        elif entry.data.startswith(b"\x7fELF"):
            entries[at] = replace(entry, data=odd_strings(entry.data, rng))
        else:
            entries[at] = replace(entry, data=odd_file(entry.name, entry.data, rng))
    return entries


def conda_packages(project, count, seed=0):
    rng, entries, outcomes = random.Random(seed), _conda_entries(project), Counter()
    for _ in range(count):
        path = Path(f"demo-2.0-0{rng.choice(conda.FORMATS)}")
        try:
            path.write_bytes(conda.pack(path.name, _odd_entries(entries, rng)))
        except ValueError:
            continue  # no tarball can be so
        outcomes[outcome(path)] += 1
    return outcomes


def directories(project, count, seed=0):
    """Extracted packages, and environments with the package installed."""
    rng, entries, outcomes = random.Random(seed), _conda_entries(project), Counter()
    info = {entry.name: entry.data for entry in entries}
    paths = json.loads(info["info/paths.json"])
    record = json.loads(info["info/index.json"]) | {
        "paths_data": paths,
        "extracted_package_dir": "/",
    }
    record["files"] = [each["_path"] for each in paths["paths"]]
    installed = [entry for entry in entries if not entry.name.startswith("info/")]
    installed += [conda.Entry("conda-meta/demo-1.0-0.json", json.dumps(record).encode())] * 3
    top = project.root / "mutant"
    for _ in range(count):
        shutil.rmtree(top, ignore_errors=True)
        chosen, options = rng.choice(
            [(entries, {}), (installed, {}), (installed, {"package": "demo"})]
        )
        for entry in _odd_entries(chosen, rng):
            path = top / posixpath.normpath(f"/{entry.name[:300]}").lstrip("/")
            with suppress(OSError, ValueError):  # no file can be so
                path.parent.mkdir(parents=True, exist_ok=True)
                if entry.link:
                    path.symlink_to(entry.link)
                elif not path.is_symlink() and path.parent.resolve().is_relative_to(top):
                    path.write_bytes(entry.data)
        outcomes[outcome(top, in_place=True, **options)] += 1
    return outcomes


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return "inf" if value == float("inf") else json.dumps(value)


def policies(project, count, seed=0):
    rng, wheel, outcomes = random.Random(seed), project.simple(), Counter()
    for _ in range(count):
        document = odd_value(tomllib.loads(POLICY), rng)
        if isinstance(document, dict) and rng.random() < 0.8:
            data = "".join(f"{key} = {_toml(value)}\n" for key, value in document.items()).encode()
        else:
            data = odd_file("p.toml", POLICY.encode(), rng)
        Path("p.toml").write_bytes(data)
        outcomes[outcome(wheel, policy="p.toml", lib_path=project.libs)] += 1
    return outcomes
