"""Each Python that a wheel's tags admit finds each of its modules, and can start it."""

import importlib.machinery
import sysconfig

import pytest
from packaging import tags

from tests.support import published, wheels
from tests.support.cli import check, refused, repair, report
from tests.support.linux import HOST, MUSL, extension, library, returns

RULE = "python-module"
OWN = importlib.machinery.EXTENSION_SUFFIXES[0]
STALE = ".cpython-39-x86_64-linux-gnu.so"
IMPORTS = {"demo/__init__.py": "from . import core\n"}
VALUE = returns("value", 42)
HEADERS = f"-I{sysconfig.get_path('include')}"


def packed(project, files, **options):
    return project.wheel(files, **{"platform": HOST.tag} | options)


def found(wheel, *options, expect=0):
    outcome = check(wheel, *options, expect=expect)
    return [(finding["severity"], finding["file"]) for finding in outcome.found(RULE)]


def test_another_pythons_module_is_not_found_and_a_spare_one_does_no_harm(project):
    core = project.module(VALUE)
    stale = packed(project, {f"demo/core{STALE}": core})
    assert "cannot import name 'core'" in project.value(stale)
    assert found(stale, expect=1) == [("error", f"demo/core{STALE}")]
    assert f"core{OWN}" in refused(stale).says(RULE)

    both = packed(project, {f"demo/core{STALE}": core, f"demo/core{OWN}": core})
    assert project.value(both) == "42"
    assert found(both) == []


@pytest.mark.parametrize(
    ("tag", "suffixes", "narrowed"),
    [
        ("py3-none", [OWN], wheels.PYTHON + "-" + wheels.PYTHON),
        ("cp39-abi3", [STALE, OWN], f"cp39.{wheels.PYTHON}-none"),
    ],
)
def test_repair_narrows_a_tag_to_the_pythons_that_are_served(project, tag, suffixes, narrowed):
    files = {f"demo/core{suffix}": project.module(VALUE) for suffix in suffixes}
    wheel = packed(project, files, python=tag)
    assert len(found(wheel, expect=1)) == 1
    assert refused(wheel, "--no-update-tags").rules("error") == {RULE}
    repaired = repair(wheel).output
    assert repaired.name == f"demo-1.0-{narrowed}-{HOST.tag}.whl"
    assert project.value(repaired, installer="pip") == "42"


def test_a_python_file_of_the_same_name_makes_it_a_warning(project):
    files = {f"demo/core{STALE}": project.module(VALUE), "demo/core.py": "value = lambda: 41"}
    wheel = packed(project, IMPORTS | files)
    assert project.value(wheel) == "41"
    assert found(wheel) == [("warning", f"demo/core{STALE}")]


def test_the_package_may_pick_a_folder_for_each_python(project):
    core = project.module(VALUE)
    files = {f"demo/py39/core{STALE}": core, f"demo/py311/core{OWN}": core}
    wheel = packed(project, files | {"demo/__init__.py": "from .py311 import core"})
    assert project.value(wheel) == "42"
    assert found(wheel) == []


def test_an_installed_wheel_is_judged_for_its_environments_python_alone(project):
    wheel = packed(project, {f"demo/core{OWN}": project.module(VALUE)}, python="py3-none")
    assert found(wheel, expect=1) == [("error", f"demo/core{OWN}")]
    assert found(project.install(wheel).directory) == []
    stale = packed(project, {f"demo/core{STALE}": project.module(VALUE)}, python="py3-none")
    assert len(found(project.install(stale).directory, expect=1)) == 1


def test_a_module_that_is_loaded_by_its_path_may_have_any_name(project):
    loads = """
import importlib.machinery, os
path = os.path.join(__path__[0], "core.avx2.abi3.so")
core = importlib.machinery.ExtensionFileLoader("core", path).load_module()
"""
    wheel = packed(
        project, {"demo/core.avx2.abi3.so": project.module(VALUE), "demo/__init__.py": loads}
    )
    assert project.value(wheel) == "42"
    assert found(wheel) == []


def test_a_librarys_prefix_hides_a_module(project):
    wheel = packed(project, IMPORTS | {"demo/libcore.so": project.module(VALUE)})
    assert "cannot import name 'core'" in project.value(wheel)
    assert found(wheel, expect=1) == [("error", "demo/libcore.so")]


@pytest.mark.parametrize(
    ("python", "right", "wrong"), [("cp310", "gnu", "musl"), ("cp311", "musl", "gnu")]
)
def test_cpython_names_musl_from_3_11_on(project, python, right, wrong):
    core = project.module(VALUE, toolchain=MUSL)
    for libc, expect in ((right, 0), (wrong, 1)):
        name = f"demo/core.cpython-{python[2:]}-x86_64-linux-{libc}.so"
        wheel = packed(project, {name: core}, python=f"{python}-{python}", platform=MUSL.tag)
        assert found(wheel, expect=expect) == [("error", name)] * expect


def test_an_init_function_of_another_name(project):
    wheel = packed(project, {f"demo/core{OWN}": project.module(VALUE, name="other")})
    assert "does not define module export function (PyInit_core)" in project.value(wheel)
    assert "exports PyInit_other and not PyInit_core" in check(wheel, expect=1).says(RULE, "error")


def test_an_init_function_that_is_not_exported(project):
    core = project.module(VALUE, versions="{ local: *; };")
    wheel = packed(project, IMPORTS | {"demo/core.so": core})
    assert "does not define module export function" in project.value(wheel)
    assert "does not export PyInit_core" in check(wheel, expect=1).says(RULE, "error")


def test_an_init_function_may_be_in_a_linked_library(project):
    body = project.module(VALUE).rename(project.build / "libbody.so")
    core = library(
        project.build / "thin.so",
        "void PyInit_thin(void) {}",
        f"-L{project.build}",
        "-lbody",
        runpath="$ORIGIN",
    )
    wheel = packed(project, IMPORTS | {f"demo/core{OWN}": core, "demo/libbody.so": body})
    assert project.value(wheel) == "42"
    assert found(wheel) == []


def test_a_library_for_ctypes_needs_no_init_function_or_a_true_one(project):
    opens = "import ctypes, glob\ncore = ctypes.CDLL(glob.glob(__path__[0] + '/core*.so')[0])"
    for source in (VALUE, VALUE + "void PyInit_stub(void) {}"):
        core = library(project.build / "core.so", source)
        wheel = packed(project, {f"demo/core{STALE}": core, "demo/__init__.py": opens})
        assert project.value(wheel) == "42"
        assert found(wheel) == []


def test_a_package_that_is_a_module_is_named_after_its_folder(project):
    wheel = packed(project, {f"demo/core/__init__{OWN}": project.module(VALUE)})
    assert project.value(wheel) == "42"
    assert found(wheel) == []


def test_a_name_that_is_not_ascii_is_spelt_in_punycode(project):
    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "café"};
        PyMODINIT_FUNC INIT(void) { return PyModuleDef_Init(&module); }
    """
    for function, status in (("PyInitU_caf_dma", 0), ("PyInit_cafe", 1)):
        module = library(
            project.build / "m.so", source.replace("INIT(", f"{function}("), flags=[HEADERS]
        )
        wheel = packed(project, {f"demo/café{OWN}": module})
        assert project.install(wheel).run("__import__('demo.caf\\xe9')").returncode == status
        assert len(found(wheel, expect=status)) == status


def test_only_python_3_15_knows_the_export_hook(project):
    core = library(project.build / "core.so", "void PyModExport_core(void) {}")
    older = packed(project, {"demo/core.abi3.so": core}, python="cp311-abi3")
    assert "(PyInit_core)" in project.value(older)
    assert found(older, expect=1) == [("error", "demo/core.abi3.so")]
    assert found(packed(project, {"demo/core.abi3.so": core}, python="cp315-abi3")) == []


def test_a_py3_tag_promises_the_symbols_of_every_python(project):
    core = project.module("extern char PyFPE_jbuf[]; int value(void) { return *PyFPE_jbuf; }")
    wheel = packed(project, {"demo/core.so": core}, python="py3-none")
    assert "undefined symbol: PyFPE_jbuf" in project.value(wheel)
    assert "PyFPE_jbuf" in check(wheel, expect=1).says("python-abi", "error")


def numpy(version):
    return published.importable(published.fetch_wheel(f"numpy=={version}"))


def built_with_numpy(project, version, *flags):
    source = """
        #include <numpy/arrayobject.h>
        int value(void) { return _import_array() < 0 ? (PyErr_Print(), -1) : 42; }
    """
    headers = next(numpy(version).glob("numpy/*core/include"))
    path = project.build / "core.so"
    return {"demo/core.so": extension(path, source, flags=[f"-I{headers}", "-O2", *flags])}


def value_with_numpy(project, wheel, version):
    code = (
        f"import sys; sys.path.append('{numpy(version)}'); import demo.core as m; print(m.value())"
    )
    return project.install(wheel).prints(code)


def test_a_module_for_numpy_1_must_rule_out_numpy_2(project):
    files = built_with_numpy(project, "1.26.4")
    wheel = packed(project, files, requires=["numpy>=1.20"])
    assert value_with_numpy(project, wheel, "2.4.6") == "-1"
    assert "--add-requirement 'numpy>=1.20,<2'" in check(wheel, expect=1).says(RULE, "error")

    narrowed = repair(wheel, "--add-requirement", "numpy>=1.20,<2").output
    assert value_with_numpy(project, narrowed, "1.26.4") == "42"
    assert found(narrowed) == []
    # A site chooses its own NumPy.
    local = report("repair", wheel, "--policy", "local", "--dry-run", expect=0)
    assert RULE in local.rules("warning")


def test_an_environment_is_judged_by_the_numpy_that_it_has(project):
    wheel = packed(project, built_with_numpy(project, "1.26.4"), requires=["numpy"])
    for version, expect in (("1.26.4", 0), ("2.4.6", 1)):
        stand_in = wheels.pack(project.root, {}, name="numpy", version=version)
        assert len(found(project.install(wheel, stand_in).directory, expect=expect)) == expect


def test_a_module_for_numpy_2_works_with_both(project):
    wheel = packed(project, built_with_numpy(project, "2.4.6"), requires=["numpy"])
    assert [value_with_numpy(project, wheel, v) for v in ("1.26.4", "2.4.6")] == ["42", "42"]
    assert found(wheel) == []


def test_a_module_for_a_newer_c_api_than_the_requirement_admits(project):
    files = built_with_numpy(project, "2.4.6", "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION")
    capped = packed(project, files, requires=["numpy<2"])
    assert value_with_numpy(project, capped, "1.26.4") == "-1"
    assert found(capped, expect=1) == [("error", "demo/core.so")]
    assert found(packed(project, files, requires=["numpy>=1.24"])) == [("warning", "demo/core.so")]
    assert found(packed(project, files, requires=["numpy>=2"])) == []


@pytest.mark.parametrize(
    ("requirement", "says"),
    [
        ("contourpy==1.1.0", "pybind11 before 2.12"),
        ("contourpy==1.3.0", ""),
        ("rustworkx==0.13.2", "rust-numpy before 0.22"),
        ("rustworkx==0.18.1", ""),
    ],
)
def test_bindings_with_their_own_copies_of_numpys_structures(requirement, says):
    said = check(published.fetch_wheel(requirement), expect=None).says(RULE)
    assert says in said if says else not said


LEFT_OUT = {
    "at once": ({"__init__.py": "from demo._core import value"}, True),
    "by way of another": ({"__init__.py": "import demo.a", "a.py": "from ._core import *"}, True),
    "with a stub": ({"__init__.py": "from .core import value", "core.pyi": ""}, True),
    "as a name": ({"__init__.py": "from . import _core"}, True),
    "a variable": ({"__init__.py": "_core = 1\nfrom . import _core"}, False),
    "registered": (
        {
            "__init__.py": "import demo.a\nfrom ._core import *",
            "a.py": "import sys; sys.modules['demo._core'] = sys",
        },
        False,
    ),
    "guarded": ({"__init__.py": "try:\n from ._core import *\nexcept ImportError: pass"}, False),
    "in a string": ({"__init__.py": '"""\nfrom ._core import value\n"""'}, False),
    "of Python": ({"__init__.py": "from ._core import *", "_core.py": ""}, False),
    "of a folder": ({"__init__.py": "from ._core.a import *", "_core/a.py": ""}, False),
    "made up": (
        {"__init__.py": "import sys\nsys.modules['demo._core'] = sys\nfrom ._core import *"},
        False,
    ),
}


@pytest.mark.parametrize("how", LEFT_OUT)
def test_a_module_that_was_left_out_is_an_error_just_where_the_import_fails(project, how):
    files, is_broken = LEFT_OUT[how]
    files = {f"demo/{name}": text for name, text in files.items()}
    wheel = project.wheel(files, platform="any", python="py3-none")
    assert ("core" in project.install(wheel).run("import demo").stderr) == is_broken
    assert len(found(wheel, expect=int(is_broken))) == is_broken


def test_a_sibling_project_may_bring_the_module(project):
    files = {"demo/__init__.py": "from ._core import value"}
    assert not found(project.wheel(files, platform="any", python="py3-none", requires=["demo-bin"]))


def test_a_symbol_may_come_from_a_project_that_python_opens_globally(project):
    theirs = library(project.build / "libkernels.so", returns("kernel", 42))
    provider = {"kernels/__init__.py": "", "kernels/libkernels.so": theirs}
    opens = (
        "import ctypes, os, kernels\n"
        "ctypes.CDLL(os.path.dirname(kernels.__file__) + '/libkernels.so', ctypes.RTLD_GLOBAL)\n"
    )
    files = {"demo/core.so": project.module(returns("value", "kernel()", "kernel"))}
    outcome = repair(project.wheel(files | {"demo/__init__.py": opens}, requires=["kernels"]))
    assert "may come from kernels" in outcome.says("undefined-symbol", "note")
    kernels = wheels.pack(project.root / "other", provider, name="kernels", platform=HOST.tag)
    assert project.value(outcome.output, kernels) == "42"

    locally = {"demo/__init__.py": opens.replace(", ctypes.RTLD_GLOBAL", "")}
    wheel = packed(project, files | locally, requires=["kernels"])
    assert check(wheel, expect=1).found("undefined-symbol", "error")


def test_an_imported_module_with_no_init_function_at_all(project):
    files = IMPORTS | {f"demo/core{OWN}": library(project.build / "core.so", VALUE)}
    wheel = packed(project, files)
    assert "does not define module export" in project.install(wheel).run("import demo").stderr
    assert "does not export PyInit_core" in check(wheel, expect=1).says(RULE, "error")


STUB = """#include <Python.h>
PyMODINIT_FUNC PyInit_core(void) {
    PyObject *(*init)(void) = PyCapsule_Import("ab12__mypyc.init_demo___core", 0);
    return init ? init() : NULL;
}"""


def test_a_stub_needs_the_module_that_has_its_code(project):
    files = IMPORTS | {f"demo/core{OWN}": library(project.build / "core.so", STUB, flags=[HEADERS])}
    wheel = packed(project, files)
    assert "ab12__mypyc" in project.install(wheel).run("import demo").stderr
    assert "imports ab12__mypyc, which the wheel lacks" in check(wheel, expect=1).says(RULE)
    shared = extension(project.build / "ab12__mypyc.so", VALUE)
    assert not found(packed(project, files | {f"ab12__mypyc{OWN}": shared}))


@pytest.mark.parametrize(
    ("python", "count"), [("cp314-none", 1), ("cp314-cp314", 0), ("cp312-none", 0)]
)
def test_a_tag_with_no_abi_admits_the_free_threaded_build(project, python, count):
    wheel = packed(project, {"demo/core.so": project.module(VALUE)}, python=python)
    assert found(wheel) == [("warning", None)] * count
    version = (3, int(python[3:5]))
    admitted = tags.cpython_tags(version, [f"cp3{version[1]}t"], [HOST.tag])
    assert (tags.Tag(*python.split("-"), HOST.tag) in set(admitted)) == python.endswith("none")


@pytest.mark.parametrize("source", ["", "try: from . import old\nexcept ImportError: pass"])
def test_a_stale_module_that_nothing_needs_does_not_narrow_the_tag(project, source):
    files = {"demo/__init__.py": source, "demo/core.abi3.so": project.module(VALUE)}
    files[f"demo/old{STALE}"] = project.module(VALUE, name="old")
    outcome = repair(project.wheel(files, python="cp39-abi3"))
    assert "-cp39-abi3-" in outcome.output.name
    assert outcome.found(RULE, "warning")
    assert project.value(outcome.output) == "42"


def test_an_import_outranks_a_string_beside_ctypes(project):
    source = "from . import core\n__all__ = ['core']\ndef load(): import ctypes; ctypes.CDLL(None)"
    files = {"demo/__init__.py": source, f"demo/core{STALE}": project.module(VALUE)}
    assert found(packed(project, files), expect=1) == [("error", f"demo/core{STALE}")]
