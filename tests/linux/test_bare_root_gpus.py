"""--test on a machine with a GPU. /dev/zero stands in for its devices. gcc builds its driver."""

import pytest

from tests.support import wheels
from tests.support.cli import run
from tests.support.linux import library, opens, returns
from tests.support.trials import (
    LOADER_ALONE,
    NO_NAMESPACES,
    NO_PYTHON,
    PORTABLE,
    WHOLE_MACHINE,
    WORKS,
    within,
)

RULE = "load-test"
DEVICES = ("nvidia0", "nvidiactl", "nvidia-caps/nvidia-cap1", "kfd", "dri/renderD128")
# Like the real one, it needs a device, /sys, and a part of itself that it opens by name.
DRIVER = r"""
    #include <fcntl.h>
    #include <stdlib.h>
    #include <unistd.h>
    int compile(void), helper(void), starts;
    int cuInit(void) {
        char byte = 1, *chosen = getenv("CUDA_VISIBLE_DEVICES");
        if (read(open("/dev/nvidia0", O_RDWR), &byte, 1) != 1 || byte) return -2;
        if (access("/sys/devices", R_OK) || !chosen) return -3;
        return compile() + helper() + atoi(chosen);
    }
    int count(void) { return ++starts; }
"""


@pytest.fixture
def driver(project):
    """A driver whose cuInit gives 42 where CUDA_VISIBLE_DEVICES is 2, beside a toolkit."""
    folder = project.root / "driver"
    library(folder / "libnvidia-ptxjitcompiler.so.1", returns("jit", 30))
    library(folder / "libcudart.so.12", returns("foo", 42))
    helper = library(folder / "libhelper.so.1", returns("helper", 10))
    source = DRIVER + opens("compile", "libnvidia-ptxjitcompiler.so.1", "jit")
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return library(folder / "libcuda.so.1", source, helper)


def machine(driver, base=WHOLE_MACHINE, devices=DEVICES):
    """The jail in which wheelfix sees a machine with that driver and those devices."""
    nodes = [word for name in devices for word in ("--dev-bind", "/dev/zero", f"/dev/{name}")]
    variables = {"LD_LIBRARY_PATH": driver.parent, "CUDA_VISIBLE_DEVICES": "2", "SECRET": "1"}
    settings = [word for name, value in variables.items() for word in ("--setenv", name, value)]
    return [*base, "--dev", "/dev", *nodes, *settings]


def linked_to(project, driver):
    core = project.module(returns("value", "cuInit()", "cuInit"), driver)
    return project.wheel({"demo/core.so": core}, platform=PORTABLE)


def test_a_package_uses_the_gpu(project, driver):
    wheel = linked_to(project, driver)
    failed = within(machine(driver, devices=()), "check", wheel, *WORKS)
    assert "AssertionError" in failed.says(RULE, "error")
    only_its_own = 'test -c /dev/nvidia-caps/nvidia-cap1 -a ! -e /dev/kfd -a -z "$SECRET"'
    one_instance = "import ctypes as c; c.CDLL('libcuda.so.1').count(); "
    one_instance += "assert c.CDLL('libcuda.so').count() == 2"
    command = f'{WORKS[1]} && {only_its_own} && python -c "{one_instance}"'
    passed = within(machine(driver), "check", wheel, "--test-command", command)
    assert passed.exit == 0, passed
    assert "in a bare root with this machine's GPU" in passed.says(RULE)


def test_a_site_wheel_uses_the_gpu(project, driver):
    core = project.module(returns("value", 'access("/dev/nvidia0", 6) + 42'), driver, flags=["-w"])
    wheel = project.wheel({"demo/core.so": core})
    options = "--policy", "local", "--test-command", f"LD_LIBRARY_PATH={driver.parent} {WORKS[1]}"
    outcome = within(machine(driver), "repair", wheel, *options)
    assert outcome.exit == 0, outcome
    assert "in an empty environment with this machine's GPU" in outcome.says(RULE)


def test_a_requirement_that_opens_the_driver_gets_the_gpu(project, driver):
    files = {"other/core.so": project.module(opens("value", "libcuda.so.1", "cuInit"))}
    other = wheels.pack(project.root / "other", files, name="other", platform=PORTABLE)
    wheel = project.wheel({"demo/core.so": project.module(returns("value", 1))}, platform=PORTABLE)
    options = "--test-requires", other, "--test-command", WORKS[1].replace("demo", "other")
    outcome = within(machine(driver), "check", wheel, *options)
    assert outcome.exit == 0, outcome


def test_the_toolkit_and_the_drivers_dependencies_stay_hidden(project, driver):
    names = "libcuda.so.1 libcudart.so.12 libhelper.so.1"
    opening = "python -c 'import ctypes, sys; [*map(ctypes.CDLL, sys.argv[1:])]' libcuda.so.1"
    command = f"for name in {names}; do {opening} $name 2>/dev/null && echo $name; done"
    outcome = within(
        machine(driver), "check", linked_to(project, driver), "--test-command", command
    )
    assert "GPU, which ended with status 1: libcuda.so.1. " in outcome.says(RULE, "error")
    assert "in vain for libcudart.so.12 and libhelper.so.1" in outcome.says(RULE, "error")


@pytest.mark.parametrize(
    ("name", "seen"), [("libfoo.so.1", ""), ("libamdhip64.so.6", "/dev/dri /dev/kfd")]
)
def test_a_package_gets_only_the_devices_that_it_uses(project, driver, name, seen):
    files = {f"demo/{name}": library(project.libs / name, returns("foo", 1))}
    listed = "$(echo $(ls -d /dev/dri /dev/kfd /dev/nvidia* 2>/dev/null))"
    command = f'test "{listed}" = "{seen}"'
    wheel = project.wheel(files, platform=PORTABLE)
    outcome = within(machine(driver), "check", wheel, "--test-command", command)
    assert outcome.exit == 0, outcome


def test_where_the_gpu_cannot_be_used_the_report_says_so(project, driver):
    user = library(project.libs / "libuser.so", returns("user", "cuInit()", "cuInit"), driver)
    wheel = project.wheel({"demo/libuser.so": user}, platform=PORTABLE, python=NO_PYTHON)
    emulated = within(machine(driver), "check", wheel, *LOADER_ALONE, "--test-cpu", "Haswell")
    assert "without this machine's GPU, which fails under qemu" in emulated.says(RULE, "note")
    chroot = [*NO_NAMESPACES, "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"]
    confined = within(machine(driver, chroot), "check", wheel, *LOADER_ALONE)
    assert "without this machine's GPU, which fails in a chroot" in confined.says(RULE, "note")


@pytest.mark.parametrize("device", ["/tmp", "/dev/../tmp"])
def test_a_policy_can_name_only_devices(project, device):
    policy = project.root / "policy.toml"
    policy.write_text(f'[libraries.mine]\nmatch = ["libcuda.so.1"]\ndevices = ["{device}"]\n')
    result = run("check", project.wheel({}), "--policy", policy, "--test")
    assert (result.returncode, "Give a path in /dev" in result.stderr) == (2, True)
