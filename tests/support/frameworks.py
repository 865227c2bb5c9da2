"""Stand-ins for projects such as torch, and wheels that link to their libraries.

A stand-in's library keeps a registry. A wheel's module enrols in it, so a second instance of the
library shows as an empty registry.
"""

import posixpath
import subprocess

from tests.support import wheels
from tests.support.environments import PORTABLE
from tests.support.linux import extension, library

REGISTRY = "static int n; void enrol(int v) { n = v; } int enrolled(void) { return n; }"
ENROLS = "void enrol(int); int value(void) { enrol(42); return 42; }"
# C that defines and uses at::answer(int), by its mangled name.
CXX_REGISTRY = f"{REGISTRY} int _ZN2at6answerEi(int n) {{ return n; }}"
USES_CXX = (
    "void enrol(int); int _ZN2at6answerEi(int); int value(void) { enrol(_ZN2at6answerEi(42)); }"
)

TENSOR = "tensor", "tensor/lib/libtensor.so"  # no table has it
TORCH = "torch", "torch/lib/libtorch_cpu.so"
CUDART = "nvidia_cuda_runtime", "nvidia/cu13/lib/libcudart.so.13", "13.0.96"
TBB = "tbb", "/lib/libtbb.so.12", "2022.3.0"


class Framework:
    """A project with one library, at `path` below site-packages or, from "/", below the prefix.

    Its import loads the library, unless that is in the prefix or in NVIDIA's namespace package.
    """

    def __init__(self, project, name, path, version="2.13.0", source=REGISTRY, requires=(),
                 files=None):  # fmt: skip
        self.name, self.path, self.file_name = name, path, posixpath.basename(path)
        self._root = project.root / f"{name}-{version}"
        self.library = library(self._root / "build" / self.file_name, source)
        top, _, below = path.partition("/")
        members = {path if top else f"{name}-{version}.data/data{path}": self.library}
        if top not in ("", "nvidia"):
            loads = f"import ctypes\nctypes.CDLL(__path__[0] + '/{below}')\n"
            members[f"{top}/__init__.py"] = loads
        metadata = {"name": name, "version": version, "requires": requires, "platform": PORTABLE}
        self.wheel = wheels.pack(self._root, members | (files or {}), **metadata)

    def installed(self, *others):
        """The library's folder, in the build's environment `self.environment`."""
        self.environment = wheels.Environment(self._root / "env", self.wheel, *others)
        return self.path_in(self.environment).parent

    def path_in(self, environment):
        top = environment.directory if self.path.startswith("/") else environment.site_packages
        return top / self.path.lstrip("/")

    @property
    def active(self):
        """The variables that activate the build's environment."""
        return {"VIRTUAL_ENV": self.environment.directory}


def linked_to(project, framework, requires, init="", source=ENROLS, files=None, tag="linux_x86_64",
              **linking):  # fmt: skip
    """The wheel `demo`, whose module `core` enrols in the framework's registry."""
    core = extension(project.build / "core.so", source, framework.library, **linking)
    members = {"demo/__init__.py": init, "demo/core.so": core} | (files or {})
    return project.wheel(members, requires=requires, platform=tag)


def enrolled(
    project, wheel, framework, *others, apart=False, use="import demo.core as m; m.value()"
):
    """What the framework's own registry holds once the wheel is used, or else Python's complaint.

    With `apart`, the wheel is in one entry of sys.path and the other projects are in another.
    """
    environment = project.install(framework.wheel, *others, *[wheel] * (not apart))
    path = [str(project.unpack(wheel))] if apart else []
    asks = f"print(ctypes.CDLL({str(framework.path_in(environment))!r}).enrolled())"
    code = f"import ctypes, sys; sys.path[:0] = {path}\n{use}\n{asks}"
    done = subprocess.run(
        [environment.python, "-IBc", code], capture_output=True, text=True, env={}
    )
    return done.stdout.strip() or done.stderr


def pure(project, name, *requires):
    """A wheel with no binaries."""
    tags = {"platform": "any", "python": "py3-none"}
    return wheels.pack(
        project.root / name, {f"{name}.py": ""}, name=name, requires=requires, **tags
    )


def copies(wheel):
    """The names of the libraries that a repair copied in, without their hashes and suffixes."""
    libraries = (name for name in wheels.names(wheel) if name.startswith("demo.libs/lib"))
    return sorted(posixpath.basename(name).partition(".")[0].split("-")[0] for name in libraries)


def requirements(wheel):
    lines = wheels.read(wheel, "/METADATA").decode().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("Requires-Dist: ")]
