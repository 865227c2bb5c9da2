"""Which Pythons a package admits, and which names and releases of NumPy suit them."""

import importlib.machinery
import sys

import pytest

from tests.support.made_up import conda_package, elf, findings, wheel
from wheelfix.model.binary import ApiUse
from wheelfix.model.pythons import admitted_by
from wheelfix.systems.linux.system import Linux

RULE, GNU = "python-module", "x86_64-linux-gnu.so"
FOR_NUMPY_1 = (ApiUse("numpy", "", 0),)


def module(name, **fields):
    return elf(name, defines=["PyInit_core"], **fields)


def severities(machine, package):
    return [severity for _, severity, _ in findings(machine.judge(package), RULE)]


def test_the_suffixes_are_those_of_this_python():
    (python,) = admitted_by(f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}")
    own = importlib.machinery.EXTENSION_SUFFIXES
    assert Linux("x86_64", "glibc").module_suffixes(python) == own


@pytest.mark.parametrize(
    ("tag", "requires_python", "suffixes", "expected"),
    [
        ("cp37-cp37m", "", [f"cpython-37m-{GNU}"], []),
        ("cp311-cp311", "", ["cpython-311-aarch64-linux-gnu.so"], ["error"]),
        ("cp311-cp311d", "", [f"cpython-311-{GNU}"], []),
        ("cp311-cp311", "", [f"cpython-311d-{GNU}"], ["error"]),
        ("cp313-cp313t", "", [f"cpython-313-{GNU}"], ["error"]),
        ("cp313-cp313t", "", [f"cpython-313t-{GNU}"], []),
        ("cp315-cp315t", "", ["abi3.so"], ["error"]),
        ("cp315-abi3.abi3t", "", ["abi3t.so"], []),
        ("cp315-abi3.abi3t", "", ["abi3.so"], ["error"]),
        ("cp315-abi3", "", [f"abi3-{GNU}"], []),
        ("cp311-abi3", "", [f"abi3-{GNU}"], ["error"]),
        ("cp311-abi3", "", [f"cpython-311-{GNU}"], ["error"]),
        ("cp311-abi3", "<3.12", [f"cpython-311-{GNU}"], []),
        ("cp311-none", "", [f"cpython-311-{GNU}"], []),
        ("py311-none", "", [f"cpython-311-{GNU}"], ["warning"]),
        ("py3-none", ">=3.13", [f"cpython-314-{GNU}", f"cpython-315-{GNU}"], ["error"]),
        ("py3-none", ">=3.14", [f"cpython-314-{GNU}", f"cpython-315-{GNU}"], ["warning"]),
        ("py3-none", "", ["so"], []),
        ("pp310-pypy310_pp73", "", [f"pypy310-pp73-{GNU}"], []),
        ("pp310-pypy310_pp73", "", ["so"], ["error"]),
        ("graalpy311-graalpy242_311_native", "", ["graalpy242-311-native-x86_64-linux.so"], []),
        ("cp34-cp34m", "", ["cpython-34m.so"], ["note"]),
    ],
)
def test_each_admitted_python_needs_one_file(machine, tag, requires_python, suffixes, expected):
    python, abis = tag.split("-")
    interpreters = tuple(f"{python}-{abi}" for abi in abis.split("."))
    files = [module(f"demo/core.{suffix}") for suffix in suffixes]
    package = wheel(*files, interpreters=interpreters, requires_python=requires_python)
    assert severities(machine, package) == expected


@pytest.mark.parametrize(
    ("tag", "requirements", "expected"),
    [
        ("cp311-cp311", ["numpy"], ["error"]),
        ("cp311-cp311", ["numpy>=1.20,<3"], ["error"]),
        ("cp311-cp311", ["numpy>=2.1,<2.2"], ["error"]),
        ("cp311-cp311", ["numpy>=1.20", "numpy<2.0.0a0"], []),
        ("cp311-cp311", ["numpy~=1.24"], []),
        ("cp311-cp311", ["numpy; extra == 'arrays'"], ["warning"]),
        ("cp311-cp311", [], ["warning"]),
        ("cp38-cp38", ["numpy"], []),
        ("cp38-abi3", ["numpy"], ["error"]),
        ("cp311-cp311", ["numpy<2; python_version<'3.12'", "numpy; python_version>='3.12'"], []),
        (
            "cp311-abi3",
            ["numpy<2; python_version<'3.12'", "numpy; python_version>='3.12'"],
            ["error"],
        ),
    ],
)
def test_a_module_for_numpy_1(machine, tag, requirements, expected):
    core = module("demo/core.so", api_uses=FOR_NUMPY_1)
    package = wheel(core, interpreters=(tag,), requirements=tuple(requirements))
    assert severities(machine, package) == expected


def test_one_module_may_need_a_newer_numpy_than_the_others(machine):
    newer = module("demo/new/core.so", api_uses=(ApiUse("numpy", "2.0", None),))
    older = module("demo/core.so", api_uses=(ApiUse("numpy", "1.21", None),))
    assert severities(machine, wheel(newer, requirements=("numpy",))) == ["warning"]
    assert severities(machine, wheel(newer, older, requirements=("numpy",))) == []


@pytest.mark.parametrize(
    ("suffix", "numpy", "expected"),
    [
        (f"cpython-311-{GNU}", "numpy >=1.23.5,<2.0a0", []),
        (f"cpython-311-{GNU}", "numpy 1.26.*", []),
        (f"cpython-311-{GNU}", "numpy", ["error"]),
        (f"cpython-310-{GNU}", "numpy <2", ["error"]),
    ],
)
def test_a_conda_package_is_judged_by_its_depends(machine, suffix, numpy, expected):
    core = module(f"lib/python3.11/site-packages/demo/core.{suffix}", api_uses=FOR_NUMPY_1)
    package = conda_package(core, requirements=("python_abi 3.11.* *_cp311", numpy))
    assert severities(machine, package) == expected
