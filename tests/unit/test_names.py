"""Lists of names in messages."""

import pytest

from wheelfix.names import listing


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
