"""Each rule has packages with its fault, and for each of them a twin that is healthy."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pytest

from tests.support.made_up import (
    MUSLLINUX,
    SITE_PACKAGES,
    File,
    conda_package,
    dll,
    elf,
    findings,
    fixes,
    macho,
    symlink,
    wheel,
)
from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import Segment, ThreadLocal
from wheelfix.formats.macho.image import Signature
from wheelfix.judging.catalogue import all_rules
from wheelfix.judging.verdict import findings_on
from wheelfix.model.binary import GpuCode, Import
from wheelfix.model.cpu_levels import AVX512, CpuNeed
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.model.fixes import (
    AddSearchPaths,
    Bind,
    DropSearchPath,
    Proposal,
    Remove,
    Rename,
    Retag,
    Rewrite,
    RewriteMetadata,
    Ship,
    Symlink,
    Unlink,
)
from wheelfix.model.load_test import Load, LoadTestResult
from wheelfix.model.sources import Hook, PythonSource
from wheelfix.rules.shared import topics
from wheelfix.systems.elf.fixes import ClearStack, Rebind

CORE, TOOL, FOO, DYLIB = "demo/core.so", "bin/tool", "libfoo.so.1", "@loader_path/libfoo.dylib"
FOO_USER = elf(TOOL, [FOO], rpath=["$ORIGIN/../lib"])


class Case(NamedTuple):
    rule: str
    severity: str
    file: str | None
    fixes: list[type]
    judge_twins: Callable


CASES: list[Case] = []


def case(rule, severity, file, *fixes):
    """Decorates a function that returns the verdicts on a faulty package and on a healthy one."""

    def register(function):
        CASES.append(Case(rule, severity, file, list(fixes), function))
        return function

    return register


def judge_each(machine, *packages, **options):
    return [machine.judge(package, **options) for package in packages]


@case("external-library", "error", CORE, Bind)
def library_on_the_build_machine(machine):
    core, lib = elf(CORE, [FOO], rpath=["$ORIGIN"]), machine.install("lib", elf(FOO))
    return judge_each(machine, wheel(core), wheel(core, elf(f"demo/{FOO}")), lib_path=lib)


@case("external-library", "error", CORE, Bind)
def site_library_on_no_search_path(machine):
    lib = machine.install("lib", elf(FOO))
    twins = [wheel(elf(CORE, [FOO], rpath=paths), tag="linux_x86_64") for paths in ([], [lib])]
    return judge_each(machine, *twins, policy="local", lib_path=lib)


@case("external-library", "error", CORE, Unlink)
def link_to_libpython(machine):
    faulty = wheel(elf(CORE, ["libpython3.11.so.1.0"], uses=["PyList_New"]))
    return judge_each(machine, faulty, wheel(elf(CORE, uses=["PyList_New"])))


@case("external-library", "error", CORE)
def link_to_libpython_on_macos(machine):
    return judge_each(
        machine, wheel(macho(CORE, ["@rpath/libpython3.11.dylib"])), wheel(macho(CORE))
    )


@case("missing-library", "error", CORE)
def library_that_is_nowhere(machine):
    return judge_each(machine, wheel(elf(CORE, [FOO])), wheel(elf(CORE, ["libm.so.6"])))


@case("missing-library", "note", TOOL)
def conda_dependency_that_is_not_at_hand(machine):
    environment = machine.environment({"foo": [elf(f"lib/{FOO}")]})
    verified = conda_package(FOO_USER, requirements=("foo",), environment=environment)
    return judge_each(machine, conda_package(FOO_USER, requirements=("foo",)), verified)


@case("unreachable-library", "error", TOOL, Bind)
def library_on_no_search_path(machine):
    foo = elf(f"lib/{FOO}")
    return judge_each(machine, wheel(elf(TOOL, [FOO]), foo), wheel(FOO_USER, foo))


@case("unreachable-library", "warning", "lib/libfoo.so.1", Bind)
def library_on_the_parents_path_alone(machine):
    def package(rpath):
        return wheel(FOO_USER, elf(f"lib/{FOO}", ["libbar.so"], rpath=rpath), elf("lib/libbar.so"))

    return judge_each(machine, package([]), package(["$ORIGIN"]))


@case("unreachable-library", "error", TOOL, Symlink, Bind)
def missing_soname_link(machine):
    files = FOO_USER, elf("lib/libfoo.so.1.2", soname=FOO)
    linked = conda_package(*files, symlink(f"lib/{FOO}", "libfoo.so.1.2"))
    return judge_each(machine, conda_package(*files), linked)


@case("unreachable-library", "warning", TOOL, AddSearchPaths)
def no_path_into_the_prefix(machine):
    return judge_each(machine, conda_package(elf(TOOL, [FOO])), conda_package(FOO_USER))


@case("dlopen-library", "error", CORE, Bind)
def opened_library_on_no_search_path(machine):
    def package(rpath):
        return wheel(elf(CORE, opens=[FOO], rpath=rpath), elf(f"demo/{FOO}"))

    return judge_each(machine, package([]), package(["$ORIGIN"]))


@case("dlopen-library", "error", CORE)
def opened_library_on_musl(machine):
    def package(needs):
        core = elf(CORE, needs, opens=[FOO], rpath=["$ORIGIN"])
        return wheel(core, elf(f"demo/{FOO}"), tag=MUSLLINUX)

    return judge_each(machine, package([]), package([FOO]))


@case("dlopen-library", "error", None, Ship)
def included_library_that_is_not_shipped(machine):
    twins = wheel(elf(CORE)), wheel(elf(CORE), elf(f"demo.libs/{FOO}"))
    return judge_each(machine, *twins, include=FOO, lib_path=machine.install("lib", elf(FOO)))


@case("dlopen-library", "warning", CORE)
def literal_path_that_leads_elsewhere(machine):
    def package(directory):
        core = elf(CORE, opens=[DlopenName(FOO, Form.WHOLE_PATH, directory)])
        return wheel(core, elf(f"demo/{FOO}"))

    return judge_each(machine, package(machine.path("build")), package("$ORIGIN"))


def with_search_paths(machine, *entries):
    return [machine.judge(wheel(elf(CORE, rpath=["$ORIGIN", entry]))) for entry in entries]


@case("unsafe-search-path", "error", CORE, DropSearchPath)
def empty_search_path(machine):
    return with_search_paths(machine, "", "$ORIGIN/.")


@case("unsafe-search-path", "error", CORE, DropSearchPath)
def relative_search_path(machine):
    return with_search_paths(machine, "../lib", "$ORIGIN/../lib")


@case("unsafe-search-path", "warning", CORE, DropSearchPath)
def build_directory(machine):
    build = machine.install("build")
    package = wheel(elf(CORE, rpath=[build]))
    return machine.judge(package), machine.judge(package, add_rpath=build)


@case("undefined-symbol", "error", TOOL)
def symbol_that_nothing_defines(machine):
    def package(defines):
        tool = elf(TOOL, [FOO], rpath=["$ORIGIN/../lib"], uses=["foo", "malloc"])
        return wheel(tool, elf(f"lib/{FOO}", defines=defines))

    return judge_each(machine, package([]), package(["foo"]))


@case("undefined-symbol", "warning", CORE)
def symbol_of_a_library_that_is_not_linked(machine):
    def package(needs):
        core = elf(CORE, needs, rpath=["$ORIGIN"], uses=["foo"])
        return wheel(core, elf(f"demo/{FOO}", defines=["foo"]))

    return judge_each(machine, package([]), package([FOO]))


@case("undefined-symbol", "error", TOOL)
def pythons_symbol_in_a_program(machine):
    return [machine.judge(wheel(elf(name, uses=["PyList_New"]))) for name in (TOOL, CORE)]


@case("undefined-symbol", "error", CORE, Bind)
def library_to_add(machine):
    twins = wheel(elf(CORE, uses=["deflate"])), wheel(elf(CORE, ["libz.so.1"], uses=["deflate"]))
    return judge_each(machine, *twins, add_needed="libz.so.1")


@case("undefined-symbol", "error", CORE)
def symbol_in_another_library_than_the_one_it_names(machine):
    def package(reexported):
        core = macho(CORE, [DYLIB], uses=[Import("_bar", library=DYLIB)])
        needs = ["@loader_path/libbar.dylib"]
        foo = macho(
            "demo/libfoo.dylib",
            needs,
            defines=["_foo"],
            reexported=frozenset(needs if reexported else []),
        )
        return wheel(core, foo, macho("demo/libbar.dylib", defines=["_bar"]))

    return judge_each(machine, package(reexported=False), package(reexported=True))


def needing_glibc(name, version):
    return elf(name, ["libc.so.6"], uses=[Import("dlopen", f"GLIBC_{version}", "libc.so.6")])


@case("symbol-version", "error", CORE, Retag)
def glibc_newer_than_the_tag(machine):
    return judge_each(
        machine, wheel(needing_glibc(CORE, "2.18")), wheel(needing_glibc(CORE, "2.17"))
    )


@case("symbol-version", "error", CORE)
def glibc_newer_than_plat(machine):
    twins = wheel(needing_glibc(CORE, "2.18")), wheel(needing_glibc(CORE, "2.17"))
    return judge_each(machine, *twins, plat="manylinux_2_17_x86_64")


@case("symbol-version", "error", TOOL)
def glibc_newer_than_the_virtual_package(machine):
    tool = needing_glibc(TOOL, "2.34")
    twins = [conda_package(tool, requirements=(f"__glibc >={v}",)) for v in ("2.28", "2.34")]
    return judge_each(machine, *twins)


@case("symbol-version", "error", CORE)
def version_that_the_library_lacks(machine):
    def package(*versions):
        core = elf(CORE, [FOO], rpath=["$ORIGIN"], uses=[Import("foo", "FOO_2", FOO)])
        return wheel(
            core, elf(f"demo/{FOO}", defines=["foo"], versions_defined=frozenset(versions))
        )

    return judge_each(machine, package("FOO_1"), package("FOO_1", "FOO_2"))


def with_second_segment(machine, arch, *, movable):
    """First at an address that suits only 4K pages, and then at one that suits 64K."""
    code = Segment(0, 0, 0x1000, 0x1000, 0x10000, 5, False, 0x1000)
    for address in (0x22000, 0x21000):
        second = Segment(0x1000, address, 0x100, 0x100, 0x10000, 6, movable, address + 0x100)
        core = elf(CORE, arch=arch, segments=(code, second))
        yield machine.judge(wheel(core, tag=f"manylinux_2_17_{arch}"))


@case("page-alignment", "error", CORE, Rewrite)
def segment_that_patchelf_misplaced(machine):
    return with_second_segment(machine, "aarch64", movable=True)


@case("page-alignment", "error", CORE)
def linked_for_small_pages_on_ppc64le(machine):
    return with_second_segment(machine, "ppc64le", movable=False)


@case("page-alignment", "warning", CORE)
def linked_for_small_pages_on_aarch64(machine):
    return with_second_segment(machine, "aarch64", movable=False)


@case("soname-clash", "error", "a/core.so", Rename, Rename)
def two_libraries_of_one_name(machine):
    modules = [elf(f"{folder}/core.so", [FOO], rpath=["$ORIGIN"]) for folder in "ab"]

    def package(second_build):
        libraries = elf(f"a/{FOO}", build_id=b"1"), elf(f"b/{FOO}", build_id=second_build)
        return wheel(*modules, *libraries)

    return judge_each(machine, package(b"2"), package(b"1"))


@case("soname-clash", "warning", CORE, Rename)
def own_build_of_a_system_library(machine):
    def package(symbol):
        core = elf(CORE, ["libz.so.1"], rpath=["$ORIGIN"], uses=[symbol])
        return wheel(core, elf("demo/libz.so.1", defines=["deflate", "deflate_faster"]))

    return judge_each(machine, package("deflate_faster"), package("deflate"))


@case("runtime-clash", "warning", CORE)
def two_openmp_runtimes_in_one_import(machine):
    def package(runtime_of_foo):
        core = elf(CORE, ["libgomp.so.1", FOO], rpath=["$ORIGIN"])
        foo = elf(f"demo/{FOO}", [runtime_of_foo], rpath=["$ORIGIN"])
        return wheel(core, foo, elf("demo/libgomp.so.1"), elf("demo/libiomp5.so"))

    return judge_each(machine, package("libiomp5.so"), package("libgomp.so.1"))


def with_two_names(machine, **options):
    real = elf("lib/libfoo.so.1.2", code="foo")
    copied, linked = elf(f"lib/{FOO}", code="foo"), symlink(f"lib/{FOO}", "libfoo.so.1.2")
    return judge_each(machine, conda_package(real, copied), conda_package(real, linked), **options)


@case("duplicate-library", "warning", "lib/libfoo.so.1.2")
def identical_copies(machine):
    return with_two_names(machine)


@case("duplicate-library", "warning", "lib/libfoo.so.1.2", Symlink)
def identical_copies_to_link(machine):
    return with_two_names(machine, link_duplicates=True)


@case("driver-library", "error", "demo.libs/libcuda-0123abcd.so.1")
def bundled_driver(machine):
    names = "demo.libs/libcuda-0123abcd.so.1", "demo.libs/libcudart-0123abcd.so.12"
    return [machine.judge(wheel(elf(name))) for name in names]


@case("driver-library", "error", CORE, DropSearchPath)
def stubs_on_a_search_path(machine):
    return with_search_paths(machine, "$ORIGIN/lib/stubs", "$ORIGIN/lib")


@case("executable-stack", "warning", CORE)
def executable_stack_outside_a_program(machine):
    return [machine.judge(wheel(elf(name, executable_stack=True))) for name in (CORE, TOOL)]


@case("executable-stack", "warning", CORE, ClearStack)
def executable_stack_to_clear(machine):
    twins = wheel(elf(CORE, executable_stack=True)), wheel(elf(CORE))
    return judge_each(machine, *twins, clear_execstack=True)


@case("static-tls", "error", f"demo/{FOO}")
def more_static_tls_in_all_than_glibc_keeps(machine):
    def package(size):
        core = elf(CORE, [FOO], rpath=["$ORIGIN"], thread_local=ThreadLocal(792, is_static=True))
        return wheel(core, elf(f"demo/{FOO}", thread_local=ThreadLocal(size, is_static=True)))

    return judge_each(machine, package(1001), package(1000))


@case("static-tls", "error", CORE)
def any_static_tls_on_musl(machine):
    cores = [elf(CORE, thread_local=ThreadLocal(8, is_static)) for is_static in (True, False)]
    return [machine.judge(wheel(core, tag=MUSLLINUX)) for core in cores]


@case("process-wide", "warning", CORE)
def flush_to_zero_in_a_module(machine):
    tool = elf("demo/tool", flushes_to_zero=True)
    return judge_each(machine, wheel(elf(CORE, flushes_to_zero=True)), wheel(elf(CORE), tool))


def with_kernels(*targets):
    return wheel(elf(CORE, gpu_code=GpuCode({frozenset(targets): 1})))


@case("gpu-code", "warning", CORE)
def kernels_for_one_generation(machine):
    return judge_each(machine, with_kernels("sm_80", "sm_86"), with_kernels("sm_80", "compute_80"))


@case("gpu-code", "error", CORE)
def stated_gpu_that_is_not_served(machine):
    packages = with_kernels("sm_90", "compute_90"), with_kernels("sm_80")
    return judge_each(machine, *packages, gpu_archs=("sm_86",))


FACET = "_ZNSt8numpunctIcE2idE"


@case("runtime-clash", "warning", CORE, Rebind)
def static_cxx_runtime_that_is_exported(machine):
    facets = (FACET, "_ZNSt8numpunctI4MineE2idE")
    return judge_each(machine, *(wheel(elf(CORE, unique_state=(name,))) for name in facets))


@case("runtime-clash", "warning", "lib/libstdc++-mine.so.6", Rebind)
def second_cxx_runtime_in_a_conda_package(machine):
    names = ("lib/libstdc++-mine.so.6", "lib/libstdc++.so.6")
    return judge_each(machine, *(conda_package(elf(n, unique_state=(FACET,))) for n in names))


def with_second_binary(machine, name):
    return [machine.judge(wheel(elf(CORE), elf(name, arch=a))) for a in ("aarch64", "x86_64")]


@case("wrong-architecture", "error", "demo/other.so")
def module_for_another_cpu(machine):
    return with_second_binary(machine, "demo/other.so")


@case("wrong-architecture", "note", "demo/helper")
def helper_for_another_cpu(machine):
    return with_second_binary(machine, "demo/helper")


@case("instruction-set", "error", CORE)
def newer_instruction_set(machine):
    package = wheel(elf(CORE, cpu_need=CpuNeed(AVX512)))
    return machine.judge(package), machine.judge(package, cpu_baseline="x86-64-v4")


@case("wrong-architecture", "error", CORE, Retag)
def missing_slice(machine):
    cores = macho(CORE), macho(CORE, archs=["x86_64", "arm64"])
    return [machine.judge(wheel(core, tag="macosx_11_0_universal2")) for core in cores]


@case("platform-tag", "error", None, Retag)
def linux_tag_that_nobody_asked_for(machine):
    package = wheel(elf(CORE), tag="linux_x86_64")
    return machine.judge(package), machine.judge(package, plat="linux_x86_64")


@case("platform-tag", "error", None, Retag)
def tag_of_the_other_libc(machine):
    core = elf(CORE, ["libc.musl-x86_64.so.1"])
    return judge_each(machine, wheel(core), wheel(core, tag=MUSLLINUX))


@case("platform-tag", "error", None)
def platform_wheel_with_no_binary(machine):
    return judge_each(machine, wheel(File("demo.py")), wheel(File("demo.py"), tag="any"))


@case("duplicate-rpath", "error", CORE, Rewrite)
def repeated_rpath(machine):
    return [machine.judge(wheel(macho(CORE, rpath=["@loader_path"] * n))) for n in (2, 1)]


@case("duplicate-rpath", "warning", CORE)
def library_linked_twice(machine):
    return [machine.judge(wheel(macho(CORE, ["/usr/lib/libz.1.dylib"] * n))) for n in (2, 1)]


def with_signatures(machine, arch, *signatures):
    cores = [macho(CORE, archs=[arch], signature=signature) for signature in signatures]
    return [machine.judge(wheel(core, tag=f"macosx_11_0_{arch}")) for core in cores]


@case("code-signature", "error", CORE, Rewrite)
def no_signature_on_arm64(machine):
    return with_signatures(machine, "arm64", Signature.NONE, Signature.AD_HOC)


@case("code-signature", "warning", CORE, Rewrite)
def stale_signature_on_x86_64(machine):
    return with_signatures(machine, "x86_64", Signature.STALE, Signature.NONE)


@case("debug-runtime", "warning", "demo/msvcp140d.dll")
def debug_runtime_in_a_wheel(machine):
    names = ("msvcp140d.dll", "msvcp140.dll")
    files = ((dll("demo/core.pyd", [name]), dll(f"demo/{name}")) for name in names)
    return [machine.judge(wheel(*each, tag="win_amd64")) for each in files]


@case("deployment-target", "error", CORE, Retag)
def macos_newer_than_the_tag(machine):
    core = macho(CORE, minimum_os=(14, 0))
    return judge_each(machine, wheel(core), wheel(core, tag="macosx_14_0_arm64"))


@case("deployment-target", "error", CORE)
def macos_newer_than_is_required(machine):
    twins = wheel(macho(CORE, minimum_os=(14, 0))), wheel(macho(CORE))
    return judge_each(machine, *twins, require_target_macos_version="11.0")


@case("deployment-target", "error", TOOL)
def macos_newer_than_the_virtual_package(machine):
    tool = macho(TOOL, minimum_os=(14, 0))
    twins = [conda_package(tool, requirements=(f"__osx >={v}",)) for v in ("13.0", "14.0")]
    return judge_each(machine, *twins)


def with_requirements(machine, *projects):
    environment = machine.environment({"foo": [elf(f"lib/{FOO}")]}, {"uses-foo": ("foo >=1",)})
    twins = [conda_package(FOO_USER, requirements=(p,), environment=environment) for p in projects]
    return judge_each(machine, *twins)


@case("undeclared-dependency", "error", TOOL)
def owner_that_is_not_in_depends(machine):
    return with_requirements(machine, "other", "foo")


@case("undeclared-dependency", "warning", TOOL)
def owner_that_is_an_indirect_dependency(machine):
    return with_requirements(machine, "uses-foo", "foo")


@case("undeclared-dependency", "warning", TOOL)
def wheel_that_is_not_required(machine):
    twins = wheel(FOO_USER), wheel(FOO_USER, requirements=("Foo.Core>=1",))
    return judge_each(machine, *twins, beside=[wheel(elf(f"lib/{FOO}"), project="foo_core")])


@case("loose-requirement", "warning", None)
def cxx_interface_of_any_release(machine):
    core = elf(CORE, ["libc10.so"], rpath=["$ORIGIN/../torch/lib"], uses=["_ZN3c104failEv"])
    return judge_each(machine, *(wheel(core, requirements=(r,)) for r in ("torch", "torch==2.9.*")))


@case("stale-metadata", "warning", CORE, RewriteMetadata)
def file_edited_after_the_build(machine):
    return judge_each(machine, wheel(elf(CORE), stale={CORE: "has another hash"}), wheel(elf(CORE)))


BUNDLED = "libfoo-0123abcd.so.1"


def with_bundled_library(machine, site_defines, **options):
    core = elf(CORE, [BUNDLED], rpath=["$ORIGIN/../demo.libs"], uses=["foo"])
    package = wheel(core, elf(f"demo.libs/{BUNDLED}", defines=["foo"]), tag="linux_x86_64")
    lib = machine.install("lib", elf(FOO, defines=site_defines))
    return machine.judge(package, policy="local", lib_path=lib, **options)


@case("bundled-library", "note", f"demo.libs/{BUNDLED}", Remove, Bind)
def library_to_swap(machine):
    swapped = with_bundled_library(machine, ["foo"], use_system="libfoo*")
    return swapped, with_bundled_library(machine, ["foo"])


@case("undefined-symbol", "error", CORE)
def symbol_lost_in_a_swap(machine):
    return [with_bundled_library(machine, d, use_system="libfoo*") for d in ([], ["foo"])]


@case("host-library", "warning", CORE)
def library_that_cannot_be_a_copy(machine):
    package = wheel(elf(CORE, ["libmpi.so.40"]))
    return machine.judge(package), machine.judge(package, exclude="libmpi.*")


@case("outside-resource", "error", "demo/__init__.py")
def hook_for_files_that_are_gone(machine):
    package = wheel(elf(CORE), File("demo/__init__.py"))
    init = package.members[f"{SITE_PACKAGES}/demo/__init__.py"]
    hooked = replace(init, python=PythonSource(hook=Hook(loads=(f"{SITE_PACKAGES}/gone",))))
    faulty = replace(package, members={**package.members, init.path: hooked})
    return judge_each(machine, faulty, package)


@case("load-test", "error", CORE)
def crash_in_the_bare_root(machine):
    verdict = machine.judge(wheel(elf(CORE)))
    (core,) = verdict.graph.shipped

    def after(complaint):
        trial = LoadTestResult("in a bare root", (Load(core, complaint),), None, (), ())
        found = findings_on(verdict.context, topics.TEST, topics.Tested(trial, verdict.graph, []))
        errors = [Proposal(finding) for finding in found if finding.severity != "note"]
        return verdict._replace(proposals=errors)

    return after("crashed with SIGSEGV"), after("")


@case("package-size", "warning", None)
def one_byte_more_than_pypi_takes(machine):
    verdict = machine.judge(wheel(elf(CORE)))

    def at(size):
        found = findings_on(verdict.context, topics.WRITTEN, topics.Written(size, [90 << 20], {}))
        return verdict._replace(proposals=list(map(Proposal, found)))

    return at((100 << 20) + 1), at(100 << 20)


@case("invalid-binary", "error", CORE)
def initialiser_outside_the_code(machine):
    return judge_each(machine, wheel(elf(CORE, flaws={Flaw.INITIALISER})), wheel(elf(CORE)))


@case("python-abi", "error", CORE)
def symbol_of_a_later_python(machine):
    core = elf(CORE, uses=["PyLong_AsInt"])
    return judge_each(machine, wheel(core), wheel(core, interpreters=("cp313-cp313",)))


@case("python-module", "error", "demo/core.cpython-39-x86_64-linux-gnu.so")
def module_of_another_python(machine):
    core = elf("demo/core.cpython-39-x86_64-linux-gnu.so", defines=["PyInit_core"])
    return judge_each(machine, wheel(core), wheel(core, interpreters=("cp39-cp39",)))


@case("unused-option", "warning", None)
def misspelt_exclude(machine):
    return [machine.judge(wheel(elf(CORE, ["libz.so.1"])), exclude=g) for g in ("libzz*", "libz*")]


each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.judge_twins.__name__)


def test_every_rule_has_a_case():
    assert {case.rule for case in CASES} == set(all_rules())


@each_case
def test_the_fault_is_found(machine, case):
    faulty, _ = case.judge_twins(machine)
    assert findings(faulty, case.rule) == [(case.rule, case.severity, case.file)]
    assert fixes(faulty, case.rule) == case.fixes


@each_case
def test_the_healthy_twin_passes(machine, case):
    _, healthy = case.judge_twins(machine)
    assert findings(healthy, case.rule) == []
    assert [found for found in findings(healthy) if found[1] != "note"] == []
