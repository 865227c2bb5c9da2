"""What the built-in editor writes loads, and still does after the tools that may come later."""

import shutil

import pytest

from tests.support import editing, languages, sysroots
from tests.support.cli import repair, report, sh, tool
from tests.support.linux import CROSS, HOST, MUSL, old_patchelf, returns

CHAINS = [(step,) for step in editing.LATER_TOOLS]
CHAINS += [
    ("a second edit", "strip"),
    ("strip", "patchelf"),
    ("patchelf", "a second edit", "strip"),
]
# The 1 comes out right only if .bss is zeros to its end, and the constructor has run.
FOO = """
static char zeros[70000]; static int one; static __thread int local = 1;
__attribute__((constructor)) static void start(void) { one = 1; }
int bar(void); int foo(void) { return bar() + one * local + *(volatile char *)&zeros[69999]; }
"""
LINKERS = {
    "GNU ld": [],
    "GNU ld, as it was": ["-Wl,-z,noseparate-code,-z,max-page-size=0x200000,--hash-style=sysv"],
    "GNU ld, with properties": ["-fcf-protection", "-Wl,-z,ibt,-z,now,--spare-dynamic-tags=1"],
    "gold": ["-fuse-ld=gold"],
    "lld": ["-fuse-ld=lld"],
    "mold": ["-fuse-ld=mold"],
}


def bar_of(project, toolchain=HOST):
    versions = None if toolchain is MUSL else "BAR_1 { global: bar; };"
    return toolchain.library(project.libs / "libbar.so.2", returns("bar", 40), versions=versions)


def repaired(project, foo, toolchain=HOST, flags=()):
    """The folder of a wheel whose library needs `foo`, which needs libbar."""
    source = returns("value", "foo() + 1", "foo")
    core = toolchain.library(project.build / "libcore.so", source, foo, flags=flags)
    platform = toolchain.tag if toolchain is MUSL else f"linux_{toolchain.arch}"
    wheel = project.wheel({"demo/libcore.so": core}, platform=platform)
    outcome = report("repair", wheel, "-l", project.libs, expect=0)
    assert (outcome.status, outcome.patchelf) == ("repaired", None)
    project.delete_build()
    return project.unpack(outcome.output)


def values(root, toolchain=HOST, call=None):
    """All that its library gives, as it is and after each chain of tools, with those chains."""
    found = {}
    for number, chain in enumerate([(), *CHAINS]):
        copy = shutil.copytree(root, root.with_name(f"chain-{number}"))
        for path in [*copy.glob("demo/*.so"), *copy.glob("demo.libs/*")]:
            for step in chain:
                editing.after(step, path, copy / "next", toolchain).replace(path)
        found.setdefault((call or toolchain.call)(copy / "demo/libcore.so"), []).append(chain)
        shutil.rmtree(copy)
    return found


ALWAYS_42 = {42: [(), *CHAINS]}


@pytest.mark.parametrize("flags", LINKERS.values(), ids=LINKERS)
def test_each_linker(project, flags):
    foo = HOST.library(project.libs / "libfoo.so.1", FOO, bar_of(project), flags=flags)
    root = repaired(project, foo, flags=flags)
    assert values(root) == ALWAYS_42
    for path in [root / "demo/libcore.so", *root.glob("demo.libs/*")]:
        assert "arning" not in sh("sh", "-c", f"readelf --all --wide {path} 2>&1")


@pytest.mark.parametrize("build", [languages.go_library, languages.rust_library])
def test_go_and_rust(project, build):
    foo = build(project.libs / "libfoo.so", bar_of(project))
    assert values(repaired(project, foo)) == ALWAYS_42


@pytest.mark.parametrize("toolchain", [MUSL, *CROSS], ids=lambda t: t.compiler)
def test_musl_and_each_cpu_with_its_largest_pages(project, toolchain):
    flags = ["-Wl,--spare-dynamic-tags=1"]  # so that the dynamic section must move too
    bar = bar_of(project, toolchain)
    foo = toolchain.library(project.libs / "libfoo.so.1", FOO, bar, flags=flags)
    assert values(repaired(project, foo, toolchain), toolchain) == ALWAYS_42


@pytest.mark.parametrize("linker", ["GNU ld, as it was", "lld"])
def test_glibc_2_17(project, linker):
    old, _ = sysroots.glibc_2_17()
    flags = LINKERS[linker]
    foo = HOST.library(project.libs / "libfoo.so.1", FOO, bar_of(project), flags=flags)
    root = repaired(project, foo, flags=flags)
    assert values(root, call=lambda path: sysroots.call_on(old, path)) == ALWAYS_42


@pytest.mark.parametrize("linker", ["GNU ld, with properties", "lld"])
@pytest.mark.parametrize("version", ["0.11.0.0", "0.17.2.4", "0.18.0.0", None])
def test_what_patchelf_edited_before(project, linker, version):
    foo = HOST.library(project.libs / "libfoo.so.1", FOO, bar_of(project), flags=LINKERS[linker])
    program = old_patchelf(version) if version else tool("patchelf")
    sh(program, "--set-rpath", "$ORIGIN", foo)
    sh(program, "--add-needed", "libm.so.6", foo)
    assert values(repaired(project, foo)) == ALWAYS_42


def test_with_strip_and_a_stack_to_clear(project):
    flags = ["-g", "-Wl,-z,execstack"]
    foo = HOST.library(project.libs / "libfoo.so.1", FOO, bar_of(project), flags=flags)
    core = project.module(returns("value", "foo() + 1", "foo"), foo, flags=flags)
    wheel = project.wheel({"demo/core.so": core})
    outcome = repair(wheel, "-l", project.libs, "--strip", "--clear-execstack")
    project.delete_build()
    assert outcome.patchelf is None
    assert project.value(outcome.output) == "42"
    for path in project.unpack(outcome.output).rglob("*.so*"):
        image = editing.image_of(path)
        assert not image.linkage.executable_stack and not image.has_symbol_table
