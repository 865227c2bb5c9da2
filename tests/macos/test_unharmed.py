"""A repair of a macOS wheel takes nothing from it that it need not, and nothing from others."""

from tests.support import macho, macho_bytes, wheels
from tests.support.cli import repair
from tests.support.linux import returns
from tests.support.magma import ARM, magma, module, wheel_of

EXTENDS_A_NAMESPACE = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"


def test_a_developer_id_is_not_given_up_for_a_leftover_path(project):
    vendors = magma(project, rpaths=["/build/lib"])
    vendors.write_bytes(macho_bytes.with_certificate(vendors.read_bytes()))
    core = module(project, vendors, rpaths=["@loader_path", "/build/lib"])
    outcome = repair(wheel_of(project, core, **{"libmagma.so": vendors}))
    assert wheels.read(outcome.output, "libmagma.so") == vendors.read_bytes()
    (left,) = (finding for finding in outcome.found(severity="warning") if not finding["fixed"])
    assert left["rule"] == "unsafe-search-path" and "signature" in left["remedy"]


def copies_of(project, name, files, value):
    """The paths at which a repaired wheel installs its library."""
    library = macho.dylib(project.libs / "libmagma.so", returns("magma", value))
    files = {path: make(library) for path, make in files.items()}
    wheel = wheels.pack(project.root / name, files, name=name, platform=ARM)
    added = set(wheels.names(repair(wheel, "-l", project.libs).output)) - set(files)
    return {path for path in added if ".dist-info/" not in path}


def test_two_wheels_of_one_namespace_do_not_overwrite_each_others_copies(project):
    def files(name):
        return {
            "space/__init__.py": lambda _: EXTENDS_A_NAMESPACE,
            f"space/{name}/core.so": lambda library: module(project, library),
        }

    one, two = (copies_of(project, n, files(n), value) for n, value in (("one", 1), ("two", 2)))
    assert one and two and not one & two
