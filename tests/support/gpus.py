"""Build real CUDA and HIP code, with no GPU, and ask NVIDIA's cuobjdump what a file holds."""

import hashlib
import re
import zipfile
from functools import cache

from tests.support.cache import cached
from tests.support.cli import sh, tool
from tests.support.published import fetch_wheel

NVCC = (
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
)
CUOBJDUMP = "nvidia-cuda-cuobjdump==13.5.76"
KERNEL = 'extern "C" __attribute__((global)) void NAME(int *x) { *x = 42; }\n'
NO_KERNEL = "int NAME(void) { return 42; }\n"
# What clang needs of HIP's headers to compile a kernel.
_HIP_HEADER = """
struct dim3 { unsigned x, y, z; };
typedef struct ihipStream_t *hipStream_t;
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, hipStream_t);
"""
_HIP_RUNTIME = (
    *("hipLaunchKernel", "__hipPopCallConfiguration", "__hipRegisterFunction"),
    *("__hipRegisterFatBinary", "__hipUnregisterFatBinary"),
)


def _name(*inputs):
    return "gpus/" + hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


@cache
def _toolkit(*requirements):
    def unpack(home):
        for requirement in requirements:
            with zipfile.ZipFile(fetch_wheel(requirement)) as wheel:
                wheel.extractall(home)
        for program in home.glob("**/bin/*"):
            program.chmod(0o755)

    return cached(_name(requirements), unpack) / "nvidia/cu13"


def _built(file_name, command, sources=()):
    """The output of a command, which runs once. `sources` are (file name, text) for it to read."""

    def build(home):
        for name, text in sources:
            (home / name).write_text(text)
        sh(*command, *(name for name, _ in sources), "-o", file_name, cwd=home)

    return cached(_name(file_name, command, sources), build) / file_name


def _kernel(source, *inputs):
    return source.replace("NAME", f"k{_name(*inputs)[-8:]}")


def cuda_object(*targets, flags=("-c",), source=KERNEL):
    """An object file with an entry for each target, such as sm_90a or compute_90."""
    codes = [
        f"-gencode=arch=compute_{target.partition('_')[2]},code={target}" for target in targets
    ]
    command = [_toolkit(*NVCC) / "bin/nvcc", "-Xcompiler=-fPIC", *flags, *codes]
    return _built("k.o", command, [("k.cu", _kernel(source, command))])


def cuda_library(*objects, flags=()):
    """Linked by nvcc, which adds code of its own for its default GPU."""
    home = _toolkit(*NVCC)
    return _built("k.so", [home / "bin/nvcc", "-shared", f"-L{home}/lib", *flags, *objects])


def hip_object(*targets, flags=()):
    command = [tool("clang-19"), "-c", "-x", "hip", "-nogpuinc", "-nogpulib", "-O1", *flags]
    command += [f"--offload-arch={target}" for target in targets]
    if not any("windows" in flag for flag in flags):
        command.append("-fPIC")
    return _built("k.o", command, [("k.hip", _HIP_HEADER + _kernel(KERNEL, command))])


def _hip_runtime(*more):
    return [("runtime.c", "".join(f"void {name}(void) {{}}\n" for name in (*_HIP_RUNTIME, *more)))]


def hip_library(*objects):
    return _built("k.so", [tool("gcc"), "-shared", "-fPIC", *objects], _hip_runtime())


def windows_library(*objects, fat_binary=None):
    """A DLL of HIP objects, or one with a CUDA fat binary in the section that nvcc puts it in."""
    sources = _hip_runtime("atexit")
    if fat_binary:
        sources.append(("cuda.s", f'.section .nv_fatb,"dr"\n.incbin "{fat_binary}"\n'))
    command = [tool("clang-19"), "--target=x86_64-pc-windows-msvc", "-fuse-ld=lld", "-shared"]
    return _built("k.dll", [*command, "-nostdlib", "-Wl,-noentry,-opt:noref", *objects], sources)


def cuobjdump():
    return _toolkit(CUOBJDUMP) / "bin/cuobjdump"


def targets_in(listing):
    """The targets in what `cuobjdump -lelf -lptx` prints. It drops the f of machine code."""
    entries = re.findall(r"(?m)^(ELF|PTX) file .*\.sm_(\d+[af]?)\.\w+$", listing)
    return {f"{'sm' if kind == 'ELF' else 'compute'}_{name}" for kind, name in entries}


def listed_by_cuobjdump(path):
    return targets_in(sh(cuobjdump(), "-lelf", "-lptx", path))
