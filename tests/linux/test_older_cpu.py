"""--test-cpu, and what --test says of a SIGILL."""

import os
import re

import pytest
from elftools.elf.elffile import ELFFile

import wheelfix
from tests.support import wheels
from tests.support.cli import check, refused, repair, report, tool
from tests.support.linux import AARCH64, HOST, executable, library, returns
from tests.support.trials import (
    LOADER_ALONE,
    NO_NAMESPACES,
    NO_PYTHON,
    PORTABLE,
    WHOLE_MACHINE,
    WORKS,
    constructor,
    with_constructor,
    within,
)
from wheelfix.systems.detector import SystemDetector
from wheelfix.systems.linux.detector import LinuxDetector

RULE = "load-test"
AVX2 = "vpaddd %ymm0, %ymm1, %ymm2"
LACKS_AVX2 = r"`vpaddd ymm2, ymm1, ymm0` at 0x\w+ in {}\. Nehalem lacks that instruction"
AVX_512 = "vpaddd %zmm0, %zmm1, %zmm2"
SHA = "sha1msg1 %xmm0, %xmm1"
NEHALEM = "--test-cpu", "Nehalem"


def using(instruction, function="value"):
    """C for many plain functions, and one that runs the instruction and returns 42."""
    plain = "".join(f"double plain{n}(double x) {{ return x * {n} + 1; }}\n" for n in range(40))
    run = f'__asm__(".globl culprit; culprit: {instruction}");'
    return f"{plain}int {function}(void) {{ {run} return 42; }}\n"


def at_load(instruction, project, toolchain=HOST, python=NO_PYTHON):
    """A wheel with a library that runs the instruction when it is loaded."""
    source = using(instruction) + constructor("value();")
    core = toolchain.library(project.build / "core.so", source)
    return project.wheel({"demo/core.so": core}, platform=toolchain.tag, python=python)


def with_a_program(project):
    """A wheel whose static program `tool` needs AVX2, and ends with status 42."""
    program = executable(project.build / "tool", using(AVX2, "main"), flags=["-static"])
    return project.wheel({"demo-1.0.data/scripts/tool": program}, platform=HOST.tag)


def only_error(outcome):
    (error,) = outcome.found(RULE, "error")
    return error["message"]


def address_of_culprit(path):
    with open(path, "rb") as file:
        (symbol,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("culprit")
        return hex(symbol["st_value"])


def test_one_unguarded_function(project):
    core = project.module(using(AVX2))
    wheel = project.wheel({"demo/core.so": core})
    error = only_error(refused(wheel, *WORKS, *NEHALEM))
    assert re.search(LACKS_AVX2.format("demo/core.so"), error)
    assert f" at {address_of_culprit(core)} " in error
    passed = repair(wheel, *WORKS, "--test-cpu", "Haswell")
    (note,) = passed.found(RULE)
    assert "on qemu's Haswell: 1 of 1 entry points loaded, and the command" in note["message"]


def test_a_copy_is_named_and_the_option_implies_a_test(project):
    foo = library(project.libs / "libfoo.so.1", using(AVX2, "foo") + constructor("foo();"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    outcome = refused(wheel, "-l", project.libs, *NEHALEM)
    assert "was only loaded on Nehalem" in outcome.says(RULE, "note")
    error = only_error(outcome)
    assert re.search(LACKS_AVX2.format(r"demo\.libs/libfoo-\w+\.so\.1"), error)


def test_a_console_scripts_child_in_a_virtual_environment(project):
    """The child has no environment variables, and its fault handler raises the signal again."""
    child = "[sys.executable, '-X', 'faulthandler', '-c', 'from demo import core; core.value()']"
    main = f"import subprocess, sys\ndef main(): subprocess.run({child}, env={{}}, check=True)"
    files = {
        "demo/core.so": project.module(using(AVX2)),
        "demo/cli.py": main,
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo.cli:main\n",
    }
    wheels.Environment(project.root / "env", project.wheel(files, platform=PORTABLE))
    outcome = check(project.root / "env", "--test-command", "demo", *NEHALEM, expect=1)
    assert re.search(LACKS_AVX2.format(r"lib/\S+/demo/core.so"), only_error(outcome))


def test_a_static_program_is_emulated_even_without_strace(project):
    jail = [*WHOLE_MACHINE, "--ro-bind", os.devnull, tool("strace")]
    command = "--test-command", "tool; test $? = 42"
    outcome = within(jail, "check", with_a_program(project), *command, *NEHALEM)
    assert "was tested without strace" in outcome.says(RULE, "note")
    error = only_error(outcome)
    assert re.search(LACKS_AVX2.format("demo-1.0.data/scripts/tool"), error)
    assert f" at {address_of_culprit(project.build / 'tool')} " in error


def test_a_program_keeps_its_origin_in_a_chroot(project):
    foo = library(project.libs / "libfoo.so.1", using(AVX2, "foo"))
    program = executable(project.build / "tool", returns("main", "foo()", "foo"), foo)
    wheel = project.wheel({"demo-1.0.data/scripts/tool": program})
    jail = [*NO_NAMESPACES, "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"]
    outcome = within(jail, "repair", wheel, "-l", project.libs, "--test-command", "tool", *NEHALEM)
    assert re.search(LACKS_AVX2.format(r"demo\.libs/libfoo-\w+\.so\.1"), only_error(outcome))


def test_what_escapes_qemu_or_dies_unnoticed_is_reported(project):
    plain = executable(project.build / "plain", returns("main", 0))
    program = executable(project.build / "tool", using(AVX2, "main"))
    files = {"demo/packed": b"\n" + plain.read_bytes(), "demo-1.0.data/scripts/tool": program}
    wheel = project.wheel(files, platform=PORTABLE)
    unpack = "cp /env/bin/tool own; sed 1d /env/lib/*/site-packages/demo/packed > own"
    outcome = check(wheel, "--test-command", f"tool; {unpack}; /tmp/own", *NEHALEM)
    assert "the test command started /tmp/own without qemu" in outcome.says(RULE, "note")
    assert re.search("a process of it died.*`vpaddd", outcome.says(RULE, "note"))


def test_a_handled_sigill_is_no_fault(project):
    probe = f"""
        #include <setjmp.h>
        #include <signal.h>
        static sigjmp_buf back;
        static void caught(int number) {{ siglongjmp(back, 1); }}
        int main(void) {{
            signal(SIGILL, caught);
            if (sigsetjmp(back, 1)) return 7;
            __asm__("{AVX2}");
        }}
    """
    files = {"demo-1.0.data/scripts/tool": executable(project.build / "tool", probe)}
    wheel = project.wheel(files, platform=PORTABLE)
    assert len(check(wheel, "--test-command", "tool; test $? = 7", *NEHALEM).found(RULE)) == 1


def test_a_requirements_file_is_not_the_packages(project):
    files = {"other/core.so": project.module(using(AVX2))}
    other = wheels.pack(project.root / "other", files, name="other", platform=PORTABLE)
    wheel = project.wheel({"demo/core.so": project.module(returns("value", 1))}, platform=PORTABLE)
    reads = "open('/proc/cpuinfo')"
    command = "--test-command", f'python -c "{reads}; from other import core; core.value()"'
    outcome = check(wheel, "--with", other, *command, *NEHALEM, expect=1)
    assert "in other/core.so, which is not a file of the package" in only_error(outcome)
    assert "read /proc/cpuinfo" in outcome.found(RULE, "error")[0]["remedy"]


def test_a_library_of_this_machine_is_not_the_packages(project):
    foo = library(project.libs / "libfoo.so.1", using(AVX2, "foo"))
    wheel = project.wheel({"demo/core.so": project.user_of(foo)})
    options = "-l", project.libs, "--exclude", "libfoo.so.1", *WORKS, *NEHALEM
    assert f"in {foo}, which the test takes from this" in refused(wheel, *options, expect=2).error


@pytest.mark.parametrize(
    ("instruction", "model", "says"),
    [
        (AVX_512, "Haswell", "Haswell lacks that instruction"),
        (AVX_512, "Skylake-Server", "qemu cannot emulate"),
        (AVX_512, "max", "qemu cannot emulate"),
        (AVX2, "SandyBridge", "SandyBridge lacks that instruction"),
        (SHA, "Haswell", "Haswell lacks that instruction"),
        ("xtest", "Haswell", "qemu cannot emulate"),
        (SHA, "EPYC", "qemu cannot emulate"),
        ("ud2", "Nehalem", "That is a trap"),
    ],
)
def test_why_the_instruction_was_refused(project, instruction, model, says):
    outcome = report("check", at_load(instruction, project), *LOADER_ALONE, "--test-cpu", model)
    is_inconclusive = "qemu" in says
    assert says in outcome.says(RULE, "note" if is_inconclusive else "error")
    assert outcome.exit == (0 if is_inconclusive else 1)
    assert "0 of 1 entry points loaded" in outcome.says(RULE, "note")
    assert "crashed with SIGILL: " not in outcome.says(RULE), "qemu's own output is quoted"


def test_a_plain_test_names_the_instruction_too(project):
    error = only_error(check(at_load("ud2", project, python="py3-none"), "--test", expect=1))
    assert f"`ud2` at {address_of_culprit(project.build / 'core.so')} in demo/core.so" in error


@pytest.mark.parametrize(("instruction", "status"), [(AVX2, 0), ("ud2", 1)])
def test_a_build_for_newer_cpus_is_excused_unless_it_traps(project, instruction, status):
    source = using(instruction) + constructor("value();")
    files = {
        "demo/libcore.so": library(project.build / "libcore.so", returns("value", 42)),
        "demo/libcore_avx2.so": library(project.build / "libcore_avx2.so", source),
    }
    wheel = project.wheel(files, platform=PORTABLE, python=NO_PYTHON)
    outcome = check(wheel, *LOADER_ALONE, *NEHALEM, expect=status)
    assert ("only on the CPUs that it is for" in outcome.says(RULE, "note")) == (not status)


def test_another_cpu_family(project):
    wheel = at_load(".arch armv8.1-a; ldadd xzr, xzr, [sp]", project, AARCH64)
    options = "--test-root", AARCH64.sysroot, "--test-cpu"
    error = only_error(check(wheel, *options, "cortex-a72", expect=1))
    assert re.search(r"`\w+add xzr.* in demo/core.so. cortex-a72 lacks", error)
    assert "1 of 1 entry points loaded" in check(wheel, *options, "neoverse-n1").says(RULE)
    assert "is no CPU of qemu's for aarch64" in check(wheel, *options, "Nehalem", expect=2).error


@pytest.mark.parametrize("model", ["Nehalam", "cortex-a72", "help", "486"])
def test_a_model_that_qemu_lacks(project, model):
    outcome = check(with_constructor(project, ""), "--test-cpu", model, expect=2)
    assert f"--test-cpu {model} is no CPU of qemu's for x86_64" in outcome.error


def test_with_no_qemu_nothing_runs(project):
    jail = [*WHOLE_MACHINE, "--ro-bind", os.devnull, tool("qemu-x86_64")]
    outcome = within(jail, "check", with_constructor(project, ""), *NEHALEM)
    assert (outcome.exit, "needs qemu-x86_64" in outcome.error) == (2, True)


def test_a_system_with_no_emulator_refuses(project, monkeypatch):
    monkeypatch.setattr(LinuxDetector, "load_test_env", SystemDetector.load_test_env)
    (package,) = wheelfix.check(with_constructor(project, ""), test_cpu="Nehalem").packages
    assert (package.exit_status, "--test-cpu cannot emulate" in package.error) == (2, True)
