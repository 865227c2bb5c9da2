"""Lists of names in messages, and the short cuts in matching names."""

import random
import re
from fnmatch import fnmatchcase

import pytest
from packaging.utils import parse_wheel_filename

from wheelfix.archives.wheel.metadata import USUAL_NAME
from wheelfix.names import listing, matches_any


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a"], "a"),
        (["a", "b", "a"], "a and b"),
        (["a", "b", "c"], "a, b and c"),  # "and 1 more" would be no shorter
        (["a", "b", "c", "d"], "a, b and 2 more"),
    ],
)
def test_a_listing_names_the_first_few_and_counts_the_rest(names, expected):
    assert listing(names, most=2) == expected


def test_globs_match_as_in_fnmatch():
    rng, answers = random.Random(0), set()

    def word(pieces):
        return "".join(rng.choices(pieces, k=rng.randrange(5)))

    for _ in range(3000):
        globs = [word(["a", "b", ".", "*", "*", "?", "[ab]", "[!a]", "["]) for _ in range(3)]
        name = word("ab.[\n")
        answers.add(expected := any(fnmatchcase(name, glob) for glob in globs))
        assert matches_any(name, globs) == expected, (name, globs)
    assert answers == {True, False}


def test_packaging_takes_each_wheel_name_that_it_is_not_asked_about():
    rng, taken = random.Random(0), 0
    for _ in range(5000):
        letters = list("a_b-1.0-py2.py3-none-linux_x86_64.any")
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(letters))
            letters[at : at + rng.randrange(2)] = rng.choice(["", *"a1_.-+!A\u0663\u00e9 \n"])
        if re.fullmatch(USUAL_NAME, name := "".join(letters) + ".whl"):
            taken += 1
            assert parse_wheel_filename(name)[3], name
    assert 500 < taken < 4500
