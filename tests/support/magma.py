"""The macOS wheel that many tests start from: a module that needs libmagma."""

from tests.support import macho
from tests.support.linux import returns

ARM = "macosx_11_0_arm64"


def module(project, *links, uses="magma", name="core", **options):
    source = returns("value", f"{uses}() + 1", uses) + f"void *PyInit_{name}(void) {{ return 0; }}"
    return macho.bundle(project.build / f"{name}.so", source, links=links, **options)


def magma(project, **options):
    return macho.dylib(project.libs / "libmagma.so", returns("magma", 41), **options)


def wheel_of(project, core, platform=ARM, **others):
    files = {f"demo/{name.replace('__', '/')}": path for name, path in others.items()}
    return project.wheel({"demo/core.so": core} | files, platform=platform)


def installed(project, wheel):
    return project.unpack(wheel) / "demo/core.so"
