"""instruction-set and --cpu-baseline. qemu says which CPUs really run each binary."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

from tests.support import conda
from tests.support.cli import check, environment, refused, repair, report, run, sh, tool, unwrapped
from tests.support.cpus import AVX2, AVX512, LOOPS, SVE, VALUE, runs_on
from tests.support.linux import AARCH64, HOST, executable, extension, library, returns
from tests.support.trials import NO_PYTHON, WHOLE_MACHINE, constructor, within

RULE = "instruction-set"
NUMERIC = LOOPS + VALUE
WITH_CALLS = "void helper(void) {}\n" + NUMERIC.replace("{ for", "{ helper(); for")
TESTS_THE_CPU = 'int has(void) { return __builtin_cpu_supports("avx512f"); }\n'


def wheel_of(project, *binaries, toolchain=HOST, more=(), **options):
    files = {f"demo/{path.relative_to(project.build)}": path for path in binaries}
    return project.wheel(files | dict(more), **{"platform": toolchain.tag} | options)


def built(project, *flags, name="core.so", source=NUMERIC, links=(), toolchain=HOST):
    path = project.build / name
    return toolchain.library(path, source, *links, flags=["-O3", "-s", *flags], rpath="$ORIGIN")


def verdict(wheel, *options):
    """The package's CPU level, and the severity of each file's finding."""
    outcome = report("check", wheel, *options)
    return *outcome.cpu_levels, {f["file"]: f["severity"] for f in outcome.found(RULE)}


def test_avx512_is_an_error_that_says_what_to_do(project):
    core = built(project, *AVX512)
    assert not runs_on("Haswell", core)
    wheel = wheel_of(project, core, platform="linux_x86_64")
    said = refused(wheel).says(RULE, "error")
    assert re.match(r"demo/core.so needs AVX-512 \(x86-64-v4\): .* `v\w+ [xyz]mm", said)
    assert "Zen 4" in said
    assert "-march=native" in said
    assert "--cpu-baseline x86-64-v4" in said


def test_avx2_is_a_warning_until_the_wheel_states_it(project):
    core = built(project, *AVX2)
    assert runs_on("Haswell", core)
    assert not runs_on("Nehalem", core)
    wheel = wheel_of(project, core)
    assert verdict(wheel) == ("x86-64-v3", {"demo/core.so": "warning"})
    assert "--cpu-baseline is x86-64-v2" in refused(wheel, "--cpu-baseline", "x86-64-v2").says(RULE)
    outcome = repair(wheel, "--cpu-baseline", "x86-64-v3", "--strict")
    result = outcome.output
    assert verdict(result, "--strict") == ("x86-64-v3", {})
    assert verdict(result, "--cpu-baseline", "x86-64")[1] == {"demo/core.so": "error"}
    assert "CPU baseline x86-64-v3" in [change["new"] for change in outcome.changes][-1]
    with zipfile.ZipFile(result) as archive:
        record = json.loads(archive.read("demo-1.0.dist-info/wheelfix.json"))
    assert record["cpu_baselines"] == ["x86-64-v3"]


def test_a_recorded_level_does_not_excuse_a_newer_one(project):
    record = {"demo-1.0.dist-info/wheelfix.json": '{"schema": 1, "cpu_baselines": ["x86-64-v2"]}'}
    wheel = wheel_of(project, built(project, *AVX2), more=record)
    assert "The package states the level x86-64-v2" in check(wheel, expect=1).says(RULE, "error")


def test_v2_is_a_note(project):
    source = (
        NUMERIC.replace("float", "int")
        .replace(".0f", "")
        .replace("+= b[i] *", "+= a[i] * b[i] + b[i] *")
    )
    core = built(project, "-march=x86-64-v2", source=source)
    assert runs_on("Nehalem", core)
    assert not runs_on("qemu64", core)
    wheel = wheel_of(project, core)
    assert verdict(wheel) == ("x86-64-v2", {"demo/core.so": "note"})
    assert "`pmulld " in check(wheel, "--cpu-baseline", "x86-64", expect=1).says(RULE)


def test_a_baseline_for_another_family_changes_nothing(project):
    wheel = wheel_of(project, built(project, *AVX512))
    outcome = check(wheel, "--cpu-baseline", "armv8-a+sve", expect=1)
    assert outcome.rules("error") == {RULE}
    assert "--cpu-baseline has no effect" in outcome.says("unused-option", "note")


def test_a_copy_counts(project):
    kernels = library(project.libs / "libk.so.1", NUMERIC, flags=["-O3", *AVX512])
    core = project.module(returns("f", "value()", "value"), kernels)
    said = refused(project.wheel({"demo/core.so": core}), "-l", project.libs).says(RULE, "error")
    assert "libk.so.1 needs AVX-512" in said


def test_an_edited_copy_keeps_its_level(project):
    kernels = library(project.libs / "libk.so.1", NUMERIC, flags=["-O3", *AVX2])
    core = project.module(returns("f", "value()", "value"), kernels)
    outcome = repair(project.wheel({"demo/core.so": core}), "-l", project.libs)
    assert "libk" in outcome.says(RULE, "warning")
    assert re.match(r"demo.libs/libk-\w+.so.1 needs AVX", check(outcome.output).says(RULE))


@pytest.mark.parametrize("flags", [["-O0"], ["-Os"], ["-fno-asynchronous-unwind-tables"]], ids=str)
def test_whatever_the_other_flags(project, flags):
    core = built(project, *AVX2, *flags)
    assert not runs_on("Nehalem", core)
    assert verdict(wheel_of(project, core))[0] == "x86-64-v3"


def test_a_file_without_section_headers(project):
    core = built(project, *AVX512)
    sh(tool("llvm-strip"), "--strip-sections", core)
    assert verdict(wheel_of(project, core))[0] == "x86-64-v4"


def test_a_program(project):
    source = NUMERIC + "int main(void) { return value() != 42; }"
    flags = ["-O3", "-s", *AVX2]
    program = executable(project.build / "tool", source, flags=flags)
    assert subprocess.run([tool("qemu-x86_64"), "-cpu", "Nehalem", program]).returncode
    assert verdict(wheel_of(project, program)) == ("x86-64-v3", {"demo/tool": "warning"})


def test_fortran(project):
    routine = "subroutine k{0}(a, b, m)\nreal a(m), b(m)\na = a + b * {0}.5\nend\n"
    source = "".join(map(routine.format, range(10)))
    for flags, level in (([], "x86-64"), (AVX512, "x86-64-v4")):
        core = project.build / "core.so"
        core.parent.mkdir(exist_ok=True)
        compiler = [tool("gfortran"), "-x", "f95", "-ffree-form", "-", "-O3", "-shared", "-fPIC"]
        sh(*compiler, "-Wl,--as-needed", "-o", core, *flags, input=source)
        assert verdict(wheel_of(project, core))[0] == level


RUST = """
#[inline(never)]
fn scaled(a: &[f32]) -> Vec<f32> { a.iter().map(|x| x * 2.0).collect() }
#[no_mangle]
pub extern "C" fn value() -> i32 {
    let numbers = vec![21.0; 60 + std::env::args().count()];
    format!("{}", scaled(&numbers)[3]).parse().unwrap()
}
"""


@pytest.mark.parametrize(("cpu", "level"), [("x86-64", "x86-64"), ("haswell", "x86-64-v3")])
def test_rust_whose_standard_library_is_most_of_the_file(project, cpu, level):
    core = project.build / "core.so"
    project.build.mkdir()
    flags = ["-O", f"-Ctarget-cpu={cpu}", "-Clink-arg=-s", "--crate-type=cdylib"]
    sh(tool("rustc"), *flags, "--crate-name=core_", "-o", core, "-", input=RUST)
    assert runs_on("Nehalem", core) == (level == "x86-64")
    assert verdict(wheel_of(project, core))[0] == level


def test_a_constructor_among_code_that_is_chosen(project):
    """A source file for one CPU often has a static initialiser, which runs on every CPU."""
    fast = '__attribute__((target("avx2")))'
    at_load = constructor("for (int i = 0; i < 64; i++) table[i] = i * seed;")
    source = f"{NUMERIC}{TESTS_THE_CPU}int table[64], seed;\n{at_load.replace('static', fast)}"
    core = built(project, source=source)
    assert not runs_on("Nehalem", core)
    assert verdict(wheel_of(project, core)) == ("x86-64-v3", {"demo/core.so": "warning"})


def test_the_isa_note_counts_without_any_such_code(project):
    wheel = wheel_of(project, built(project, "-Wl,-z,x86-64-v4"))
    assert "x86-64-v4): it says so in its ISA note" in refused(wheel).says(RULE, "error")
    assert verdict(wheel, "--disable-isa-ext-check") == ("x86-64-v4", {})


CLONES = '__attribute__((target_clones("default", "avx2", "avx512f"))) API void'
GUARDED = LOOPS.replace("API void", '__attribute__((target("avx512f"), noinline)) static void')
CALLS_THEM = "".join(
    f"API void g{n}(float *a, long m) {{ if (has()) k{n}(a, a + m, m); }}" for n in range(40)
)
CHOSEN = {
    "clones": NUMERIC.replace("API void", CLONES),
    "many-clones": WITH_CALLS.replace("API void", CLONES).replace(
        '"avx2"', '"avx", "avx2", "arch=haswell", "arch=skylake-avx512"'
    ),
    "guarded": GUARDED + TESTS_THE_CPU + CALLS_THEM + returns("value", 42),
    "named": re.sub(r"API void (k\d+)", r'__attribute__((target("avx2"))) void \1_avx2', LOOPS)
    + NUMERIC,
    "vector-abi": "".join(
        f"#pragma omp declare simd\nfloat s{n}(float x) {{ return x * {n} + 1; }}\n"
        for n in range(20)
    )
    + returns("value", 42),
}


@pytest.mark.parametrize("source", CHOSEN.values(), ids=CHOSEN)
def test_code_that_is_chosen_at_run_time_is_no_fault(project, source):
    core = built(project, "-fopenmp-simd", source=source)
    assert "ymm" in sh(tool("objdump"), "-d", core) or "zmm" in sh(tool("objdump"), "-d", core)
    assert runs_on("qemu64", core)
    assert verdict(wheel_of(project, core)) == ("x86-64", {})


def test_avx512_kernels_in_a_build_for_avx2(project):
    calls = "".join(f"z{n}(a, a + m, m);" for n in range(40))
    chooses = f"void g(float *a, long m) {{ if (has()) {{ {calls} }} }}"
    kernels = re.sub(r"\bk(?=\d)", "z", GUARDED)
    core = built(project, *AVX2, source=NUMERIC + kernels + TESTS_THE_CPU + chooses)
    assert runs_on("Haswell", core)
    assert verdict(wheel_of(project, core))[0] == "x86-64-v3"


def test_clones_of_a_module_that_nothing_calls(project):
    flags = ["-O3", "-fopenmp-simd", "-fvisibility=hidden"]
    core = extension(project.build / "core.so", CHOSEN["vector-abi"], flags=flags)
    assert "zmm" in sh(tool("objdump"), "-d", core)
    assert verdict(wheel_of(project, core)) == ("x86-64", {})


CXX = """
#include <random>
#include <thread>
#include <vector>
extern "C" __attribute__((visibility("default"))) int value() {
    std::vector<float> numbers(std::thread::hardware_concurrency() + 40, 21);
    for (float &number : numbers) number *= 2;
    return numbers.size() > 9999 ? std::random_device()() : numbers[3];
}
"""


def test_a_static_cxx_runtime_is_no_test_of_the_cpu(project):
    """It has a cpuid, with which it looks for rdrand."""
    core = project.build / "core.so"
    project.build.mkdir()
    flags = ["-O3", *AVX2, "-shared", "-fPIC", "-fvisibility=hidden", "-static-libstdc++"]
    sh(tool("g++"), *flags, "-Wl,--exclude-libs,ALL", "-x", "c++", "-", "-o", core, input=CXX)
    assert "cpuid" in sh(tool("objdump"), "-d", core)
    assert not runs_on("Nehalem", core)
    assert verdict(wheel_of(project, core))[0] == "x86-64-v3"


def test_a_test_of_the_cpu_with_nothing_to_fall_back_on(project):
    core = built(project, *AVX512, source=NUMERIC + TESTS_THE_CPU)
    assert not runs_on("Haswell", core)
    assert verdict(wheel_of(project, core))[0] == "x86-64-v4"


def test_avx512_on_narrow_vectors(project):
    """Compilers prefer those, unless they are told otherwise."""
    core = built(project, "-march=skylake-avx512")
    listing = sh(tool("objdump"), "-d", core)
    assert "{1to4}" in listing
    assert "zmm" not in listing
    assert verdict(wheel_of(project, core))[0] == "x86-64-v4"


@pytest.mark.parametrize("name", ["deltalake", "bmi"])
def test_a_project_that_is_named_like_a_cpu(project, name):
    other = built(project, name="other.so", source=returns("other", 1))
    files = {f"{name}/_{name}.so": built(project, *AVX512), f"{name}/other.so": other}
    assert verdict(project.wheel(files, name=name, platform=HOST.tag))[0] == "x86-64-v4"


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [(NUMERIC, ("x86-64", "note")), (WITH_CALLS, ("x86-64-v4", "error"))],
    ids=["kernels", "ordinary-code"],
)
def test_a_linked_library_whose_user_can_test_the_cpu(project, kernels, expected):
    fast = built(project, *AVX512, name="libk.so", source=kernels)
    source = TESTS_THE_CPU + returns("f", "has() ? value() : 42", "value")
    level, found = verdict(wheel_of(project, built(project, source=source, links=[fast]), fast))
    assert (level, found["demo/libk.so"]) == expected


@pytest.mark.parametrize(
    "names",
    [("core.so", "core_avx512.so"), ("generic/core.so", "fast/core.so")],
    ids=["named", "twins"],
)
def test_modules_side_by_side(project, names):
    plain, fast = (
        extension(project.build / name, NUMERIC, flags=["-O3", *flags])
        for name, flags in zip(names, ([], AVX512), strict=True)
    )
    assert verdict(wheel_of(project, plain, fast)) == ("x86-64", {})
    assert verdict(wheel_of(project, fast)) == ("x86-64-v4", {f"demo/{names[1]}": "error"})


def test_another_module_is_no_fallback(project):
    plain = extension(project.build / "other.so", NUMERIC)
    fast = extension(project.build / "core.so", NUMERIC, flags=["-O3", *AVX512])
    assert verdict(wheel_of(project, plain, fast))[1] == {"demo/core.so": "error"}


def test_a_build_that_is_newer_than_its_name(project):
    plain, fast = (
        built(project),
        built(project, *AVX512, name="core_avx2.so", source=LOOPS.replace("k", "z")),
    )
    assert verdict(wheel_of(project, plain, fast))[1] == {"demo/core_avx2.so": "error"}


def test_a_library_that_only_a_chosen_module_loads(project):
    kernels = built(project, *AVX512, name="libk.so")
    user = returns("f", "value()", "value")
    fast = built(project, name="ext_avx512.so", source=user, links=[kernels])
    plain = built(project, name="ext.so", source=returns("f", 42))
    assert verdict(wheel_of(project, plain, fast, kernels)) == ("x86-64", {})
    plain = built(project, name="ext.so", source=user, links=[kernels])
    assert verdict(wheel_of(project, plain, fast, kernels))[1] == {"demo/libk.so": "error"}


@pytest.mark.parametrize(("test", "level"), [("has()", "x86-64"), ("1", "x86-64-v4")])
def test_a_library_that_is_opened_after_a_test(project, test, level):
    kernels = built(project, *AVX512, name="libk.so")
    source = "#include <dlfcn.h>\n" + TESTS_THE_CPU * (test != "1")
    source += f'int f(void) {{ return {test} && dlopen("libk.so", RTLD_NOW); }}'
    assert verdict(wheel_of(project, built(project, source=source), kernels))[0] == level


@pytest.mark.parametrize(("folder", "level"), [("x86-64-v4", "x86-64"), ("x86-64-v3", "x86-64-v4")])
def test_glibc_chooses_by_the_folder(project, folder, level):
    plain = built(project, name="libk.so")
    fast = built(project, *AVX512, name=f"glibc-hwcaps/{folder}/libk.so")
    core = built(project, source=returns("f", "value()", "value"), links=[plain])
    assert verdict(wheel_of(project, core, plain, fast))[0] == level


ASKS = 'def has(): return "avx512f" in open("/proc/cpuinfo").read()\n'


@pytest.mark.parametrize(
    ("test", "init", "expected"),
    [
        (ASKS, "if has():\n    from . import fast", ("x86-64", "note")),
        (ASKS, "import_module('.' + 'fa' + 'st' * has(), __name__)", ("x86-64", "note")),
        (ASKS, "assert has()\nfrom . import fast", ("x86-64-v4", "error")),
        (ASKS.replace("avx512f", "siblings"), "if has():\n    import fast", ("x86-64-v4", "error")),
        ("# " + ASKS, "if has():\n    from . import fast", ("x86-64-v4", "error")),
    ],
    ids=["guarded", "computed", "always", "counts-cores", "comment"],
)
def test_a_choice_in_python_is_unverified(project, test, init, expected):
    fast = extension(project.build / "fast.so", NUMERIC, flags=["-O3", *AVX512])
    sources = {"demo/cpu.py": test, "demo/__init__.py": f"from .cpu import has\n{init}\n"}
    outcome = report("check", wheel_of(project, fast, more=sources))
    (finding,) = outcome.found(RULE)
    assert (*outcome.cpu_levels, finding["severity"]) == expected
    assert finding["unverified"] == ("demo/cpu.py seems to test the CPU" in finding["message"])


def test_another_build_does_not_fail_the_test_on_an_older_cpu(project):
    source = NUMERIC + constructor("value();")
    plain, fast = (
        built(project, source=source),
        built(project, *AVX2, name="core_avx2.so", source=source),
    )
    options = "--test-cpu", "Nehalem", "--test-root", "/"
    outcome = check(wheel_of(project, plain, fast, python=NO_PYTHON), *options)
    assert "core_avx2.so seems to be loaded only on the CPUs" in outcome.says("load-test", "note")
    check(wheel_of(project, fast, python=NO_PYTHON), *options, expect=1)


ATOMICS = "".join(
    f"int c{n}; int add{n}(void) {{ return __atomic_add_fetch(&c{n}, 42, 5); }}" for n in range(12)
)
ATOMICS += returns("value", "add0()")


@pytest.mark.parametrize(
    ("source", "flags", "level", "severity"),
    [
        (NUMERIC, SVE, "armv8-a+sve", "error"),
        (NUMERIC, [], "armv8-a", None),
        (ATOMICS, ["-mcpu=neoverse-n1"], "armv8.1-a", "warning"),
        (ATOMICS, ["-moutline-atomics"], "armv8-a", None),
    ],
    ids=["sve", "neon", "lse", "outline-atomics"],
)
def test_aarch64(project, source, flags, level, severity):
    core = built(project, *flags, source=source, toolchain=AARCH64)
    assert runs_on("max", core, AARCH64)
    assert runs_on("cortex-a72", core, AARCH64) == (severity is None)
    found = {"demo/core.so": severity} if severity else {}
    assert verdict(wheel_of(project, core, toolchain=AARCH64)) == (level, found)


ASKS_FOR_SVE = {
    "getauxval": "int has(void) { return getauxval(AT_HWCAP) & HWCAP_SVE; }",
    "prctl": "int has(void) { return prctl(PR_SVE_GET_VL) > 0; }",
    "register": """int has(void) {
        long id; __asm__("mrs %0, ID_AA64PFR0_EL1" : "=r"(id)); return id >> 32 & 15; }""",
    "cpuinfo": """int has(void) {
        static char text[9999]; fread(text, 1, 9998, fopen("/proc/cpuinfo", "r"));
        return !!strstr(text, " sve"); }""",
    "ifunc": """static int yes(void) { return 1; } static int no(void) { return 0; }
        static void *choose(long hwcap) { return hwcap & HWCAP_SVE ? yes : no; }
        int has(void) __attribute__((ifunc("choose")));""",
}


@pytest.mark.parametrize("has", ASKS_FOR_SVE.values(), ids=ASKS_FOR_SVE)
def test_sve_that_is_chosen_at_run_time(project, has):
    headers = "".join(
        f"#include <{name}.h>\n" for name in ("stdio", "string", "sys/auxv", "sys/prctl")
    )
    kernels = LOOPS.replace("API void", '__attribute__((target("+sve"), noinline)) static void')
    source = headers + kernels + has + CALLS_THEM + returns("value", 42)
    core = built(project, source=source, toolchain=AARCH64)
    assert "whilelo" in sh(tool("aarch64-linux-gnu-objdump"), "-d", core)
    assert runs_on("cortex-a72", core, AARCH64)
    assert verdict(wheel_of(project, core, toolchain=AARCH64)) == ("armv8-a", {})


def test_a_file_that_is_streamed_from_its_archive(project):
    function = "vpxor %xmm0, %xmm0, %xmm0; call helper@plt; ret; .balign 256, 0xcc"
    padding = f'__asm__(".rept 280000; {function}; .endr");\n'
    core = built(project, *AVX2, source=padding + WITH_CALLS, name="lib/libk.so")
    assert verdict(wheel_of(project, core))[0] == "x86-64-v3"
    assert verdict(conda.build(project.root, files={"lib/libk.so": core}))[0] == "x86-64-v3"


def test_a_conda_package_states_its_level_in_its_requirements(project):
    files = {"lib/libk.so": built(project, *AVX2, name="libk.so")}

    def found(*depends):
        return report("check", conda.build(project.root, files=files, depends=depends)).says(RULE)

    assert "build with x86_64-microarch-level 3" in found()
    assert not found("_x86_64-microarch-level >=3")
    assert not found("__archspec 1.* x86_64_v3")
    assert "states the level x86-64-v2" in found("_x86_64-microarch-level >=2")


@pytest.mark.parametrize(("flags", "severity"), [("sse2 avx avx2", "note"), ("sse2", "error")])
def test_an_installed_package_is_judged_by_this_cpu(project, flags, severity):
    installed = project.install(wheel_of(project, built(project, *AVX2)))
    (cpuinfo := project.root / "cpuinfo").write_text(f"flags\t: {flags}\n")
    jail = [*WHOLE_MACHINE, "--ro-bind", str(cpuinfo), "/proc/cpuinfo"]
    (finding,) = within(jail, "check", installed.directory).found(RULE)
    assert finding["severity"] == severity


def test_without_a_decoder_the_level_is_unverified(project):
    wheel = wheel_of(project, built(project, *AVX512))
    code = "import sys, wheelfix.cli; sys.modules['capstone'] = None; wheelfix.cli.main()"
    printed = sh(sys.executable, "-c", code, "check", wheel, env=environment())
    assert "unverified [instruction-set]" in printed
    assert "seems to need AVX-512" in unwrapped(printed)


def test_a_healthy_package_loads_no_decoder(project):
    wheel = wheel_of(project, built(project, source=CHOSEN["clones"]))
    code = "import sys, wheelfix; wheelfix.check(sys.argv[1]); print('capstone' in sys.modules)"
    assert sh(sys.executable, "-c", code, wheel, env=environment()) == "False\n"


def test_the_reports_give_the_level(project):
    two = built(project, *AVX2, "-O1", name="two.so")
    wheel = wheel_of(project, built(project, *AVX2), two)
    page = project.root / "report.html"
    shown = unwrapped(run("show", wheel, "--report", page).stdout)
    assert "cpu x86-64-v3" in shown
    assert re.search(
        r"Each of demo/core.so and demo/two.so needs AVX.*: core.so, for example", shown
    )
    assert "<dt>CPU level</dt><dd>x86-64-v3</dd>" in page.read_text()
    assert {binary["cpu_level"] for binary in check(wheel).binaries if binary["in_package"]} == {
        "x86-64-v3"
    }
