"""Which release series a requirement admits, against what `packaging` says of each release."""

import random
import sys
from itertools import product

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfix.settings.release_series import (
    admits,
    admits_several,
    admitted,
    applicable,
    narrowed,
    python_for,
    series_of,
)

# A clause names numbers up to 2, so these lie on both sides of each, and between any two.
RELEASES = [Version(".".join(map(str, n))) for n in product(range(5), range(5), range(4), (0, 1))]


def random_specifiers(seed, count=60):
    chance = random.Random(seed)

    def clause():
        operator = chance.choice([">=", ">=", ">", "<", "<=", "==", "!=", "!=", "~="])
        parts = chance.randint(2 if operator == "~=" else 1, 3)
        version = ".".join(str(chance.randint(0, 2)) for _ in range(parts))
        return operator + version + ".*" * (operator in ("==", "!=") and chance.random() < 0.6)

    return [
        SpecifierSet(",".join(clause() for _ in range(chance.randint(0, 3)))) for _ in range(count)
    ]


def series(releases, parts):
    return {".".join(map(str, release.release[:parts])) for release in releases}


@pytest.mark.parametrize("parts", [1, 2])
def test_a_series_is_admitted_if_any_of_its_releases_is(parts):
    for versions in random_specifiers(parts):
        expected = series(versions.filter(RELEASES), parts)
        found = {each for each in series(RELEASES, parts) if admits(versions, each)}
        assert found == expected, versions
        assert admits_several(versions, parts) == (len(expected) > 1), versions


@pytest.mark.parametrize("parts", [1, 2])
def test_narrowing_keeps_exactly_the_admitted_releases_in_the_range(parts):
    chance = random.Random(parts)
    for versions in random_specifiers(10 + parts):
        first, last = sorted(tuple(chance.choices(range(3), k=parts)) for _ in range(2))
        last = chance.choice([first, last, None])
        ends = [end and ".".join(map(str, end)) for end in (first, last)]
        result = Requirement(narrowed(Requirement(f"x{versions}"), *ends)).specifier
        inside = [each for each in RELEASES if first <= each.release[:parts] <= (last or (9,))]
        assert [*result.filter(RELEASES)] == [*versions.filter(inside)], (versions, ends, result)


@pytest.mark.parametrize(
    ("requirement", "pinned"),
    [
        ("torch", "torch==2.13.*"),
        ("Torch (>=2, <3)", "Torch==2.13.*"),
        ("torch>=2.13.1", "torch==2.13.*,>=2.13.1"),
        ("torch>=2.0.0a0,!=2.12.1", "torch==2.13.*"),
        ("torch[opt]>=2; extra == 'gpu'", 'torch[opt]==2.13.*; extra == "gpu"'),
    ],
)
def test_a_pin_keeps_only_what_still_matters(requirement, pinned):
    assert narrowed(Requirement(requirement), "2.13", "2.13") == pinned


@pytest.mark.parametrize(
    "versions", ["==2.13.0+cpu", "===2.13.0", "==2.13.0rc1", "~=2.13.0", "==2.13.0.dev20260101"]
)
def test_a_pin_to_an_unusual_release_admits_its_series_alone(versions):
    assert admits(SpecifierSet(versions), "2.13")
    assert not admits_several(SpecifierSet(versions), 2)


@pytest.mark.parametrize(
    ("versions", "expected"),
    [("", "2.9 2.10 3.0"), (">2.9.1,<3", "2.9 2.10"), (">=4", "3.0"), ("<2", "2.9")],
)
def test_the_nearest_known_series_stands_for_those_beyond_the_table(versions, expected):
    assert admitted(SpecifierSet(versions), ["2.9", "2.10", "3.0"]) == expected.split()


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.13.0+cpu", "2.13"), ("2.14.0a0+git1234", "2.14"), ("21", "21.0"), ("2+cu128", "2.0"),
     ("2.1rc3", "2.1"), ("3rc1", "3.0")],
)  # fmt: skip
def test_the_series_of_a_version(version, expected):
    assert series_of(version) == expected


@pytest.mark.parametrize(
    ("text", "extras", "applies"),
    [
        ("x; sys_platform == 'linux'", (), True),
        ("x; sys_platform == 'win32'", (), False),
        ("x; extra == 'gpu'", (), False),
        ("x; extra == 'GPU' and sys_platform == 'linux'", ("gpu",), True),
        ("x >>> 1", (), False),
        ("x; 'a' ~= 'b'", (), False),
    ],
)
def test_a_requirement_applies_if_it_is_valid_and_its_marker_holds(text, extras, applies):
    assert bool(applicable(text, {"sys_platform": "linux"}, extras)) == applies


@pytest.mark.parametrize(
    ("tags", "requires_python", "expected"),
    [
        (["cp39-cp39"], "", "3.9"),
        (["cp38-abi3"], "nonsense", f"3.{sys.version_info.minor}"),
        (["cp340-abi3"], "", "3.40"),
        (["py3-none"], ">=3.40", "3.40"),
    ],
)
def test_markers_are_evaluated_for_a_python_that_can_install_it(tags, requires_python, expected):
    assert python_for(tags, requires_python) == expected
