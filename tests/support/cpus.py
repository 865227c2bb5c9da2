"""Numerical code that a compiler vectorises for the CPU that it is given, and CPUs to try it on."""

import signal
import subprocess

from tests.support.cli import tool
from tests.support.linux import HOST

AVX2 = ["-march=haswell"]
AVX512 = ["-march=skylake-avx512", "-mprefer-vector-width=512"]
SVE = ["-march=armv8.2-a+sve"]
LOOPS = "#ifndef API\n#define API\n#endif\n" + "".join(
    f"API void k{n}(float *restrict a, const float *restrict b, long long m)"
    f"{{ for (long long i = 0; i < m; i++) a[i] += b[i] * {n + 2}.0f; }}\n"
    for n in range(40)
)
VALUE = """
API int value(void) {
    static float a[64], b[64];
    void (*volatile kernel)(float *, const float *, long long) = k0;
    b[3] = 21;
    kernel(a, b, 64);
    return a[3];
}
"""


def runs_on(cpu, library, toolchain=HOST):
    """Whether value() gives 42 on a CPU of qemu's. The only other outcome allowed is SIGILL."""
    emulator = [tool(f"qemu-{toolchain.arch}"), "-cpu", cpu, "-L", toolchain.sysroot]
    command = [*emulator, toolchain.loader(), "value", library]
    done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert done.stdout == "42\n" or done.returncode == -signal.SIGILL, done
    return done.returncode == 0
