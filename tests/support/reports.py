"""Reports made to order, for testing what renders them."""

import random
from pathlib import Path

from wheelfix.model.report import (
    BinaryInfo,
    Change,
    Dependency,
    Finding,
    PackageReport,
    PatchelfInfo,
    Report,
    Route,
    Search,
    Severity,
    SizeChange,
    Status,
    Step,
)

WHEEL = "dist/demo-1.0-cp311-cp311-linux_x86_64.whl"


def report(*packages, command="repair", dry_run=False):
    return Report(command, packages, dry_run)


def package(status="ok", name=WHEEL, **fields):
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    return PackageReport(Path(name), Status(status), **fields)


def finding(file, problem, remedy="", severity="error", rule="missing-library", **fields):
    return Finding(rule, Severity(severity), file, problem, remedy, **fields)


def need(provider, route="own-path", dlopen=False):
    read = route not in ("missing", "system", "excluded", "unverified")
    return Dependency(provider.rpartition("/")[2], Route(route), provider if read else None, dlopen)


def binary(file, *needs, arch="x86_64", role="library", search_paths=()):
    """It is in the package unless its path is absolute."""
    inside, entry = not file.startswith("/"), role != "library"
    return BinaryInfo(file, arch, role, inside, entry, 20_000, None, search_paths, "RPATH", needs)


def missing(file, library):
    problem = f"needs {library}, which is nowhere to be found"
    return finding(file, problem, "Pass --lib-path DIR.", subject=library)


def repaired(name=WHEEL):
    """One library is copied in, one is reached only by luck, and one is opened at run time."""
    core, copy = "demo/core.so", "demo.libs/libfoo-0123abcd.so.1"
    needs = need("/build/libfoo.so.1", "external"), need("demo/libouter.so")
    problem = "needs libfoo.so.1, which is not in the wheel"
    remedy = "`wheelfix repair` copies it from /build."
    return package(
        "repaired",
        name,
        output=Path("wheelhouse/demo-1.0-cp311-cp311-manylinux_2_28_x86_64.whl"),
        policy="manylinux",
        findings=[
            finding(
                core, problem, remedy, rule="external-library", subject="libfoo.so.1", fixed=True
            ),
            finding("demo/libouter.so", "finds libinner.so only by luck", "Link again.", "warning"),
        ],
        changes=[
            Change(copy, "copy", "/build/libfoo.so.1", copy, owner="libfoo1"),
            Change(core, "needed", "libfoo.so.1", "libfoo-0123abcd.so.1"),
            Change(core, "search-path", None, "RPATH $ORIGIN/../demo.libs"),
            Change(None, "tag", "linux_x86_64", "manylinux_2_28_x86_64"),
        ],
        input_tags=["linux_x86_64"],
        output_tags=["manylinux_2_28_x86_64"],
        input_size=100_000,
        output_size=400_000,
        sizes=[SizeChange(core, 9_000, 8_000), SizeChange(copy, 0, 301_000)],
        binaries=[
            binary(core, *needs, need("libc.so.6", "system"), role="extension"),
            binary("demo/libouter.so", need("demo/libinner.so", "inherited")),
            binary("demo/libinner.so", need("demo/libplugin.so", dlopen=True)),
            binary("demo/libplugin.so"),
            binary("/build/libfoo.so.1"),
        ],
    )


def failed(name=WHEEL):
    core = binary("demo/core.so", need("libgone.so.3", "missing"), role="extension")
    return package("failed", name, findings=[missing(core.file, "libgone.so.3")], binaries=[core])


def damaged(name="dist/torn.whl"):
    return package("error", name, error=f"{name}: it is not a zip file. Build it again.")


def named(text):
    """Packages with this text in every field that an input or a machine can influence."""
    other = f"{text}2"
    needs = Dependency(text, Route.EXTERNAL, other), Dependency(f"{text}3", Route.MISSING, None)
    step = Step(text, text, text)
    whole = package(
        "repaired",
        text,
        output=Path(text),
        policy=text,
        findings=[
            finding(file, f"needs {text}", f"Pass {text}", severity, subject=text)
            for file, severity in ((text, "error"), (other, "error"), (text, "note"))
        ],
        changes=[
            Change(text, "needed", text, other, text),
            Change(other, "copy", text, other, owner=text),
        ],
        input_tags=[text],
        output_tags=[other],
        best_tag=text,
        best_tag_reasons=[text],
        sizes=[SizeChange(text, 1, 2)],
        binaries=[
            binary(text, *needs, arch=text, search_paths=(text,)),
            binary(other, Dependency(text, Route.SYSTEM, None), arch=text),
            binary(text, arch=other),
        ],
        patchelf=PatchelfInfo(text, text, text, (text,)),
        searches=[Search(text, text, (text, other), False, (step,), Route.MISSING, None)],
    )
    return whole, package("error", text, error=text)


def tangled(count, name=WHEEL):
    """Libraries that need each other at random, all edited. Only the last has an error."""
    choose = random.Random(count).sample
    files = [f"demo/lib{number:05}.so" for number in range(count)]
    binaries = [binary(file, *map(need, choose(files, 4))) for file in files[:-1]]
    binaries.append(binary(files[-1], need("libgone.so.3", "missing")))
    warnings = [
        finding(file, f"searches /build/{file}", "Link again.", "warning", "unsafe-search-path")
        for file in files
    ]
    return package(
        "failed",
        name,
        findings=[*warnings, missing(files[-1], "libgone.so.3")],
        changes=[Change(file, "search-path", f"RPATH /build/{file}", None) for file in files],
        sizes=[SizeChange(file, 1000, 1001 + number) for number, file in enumerate(files)],
        binaries=binaries,
    )
