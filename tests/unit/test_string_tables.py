"""Names are read from as little of their table as holds them."""

import pytest

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.strings import names_at
from wheelfix.host.source import BytesSource


@pytest.mark.parametrize("length", [0, 4095, 4096, 100_000])
def test_the_last_name_is_whole_however_long_it_is(length):
    table = b"skipped\0one\0" + b"x" * length + b"\0more\0"
    assert names_at(BytesSource(b"head" + table), 4, len(table), [12, 8]) == ["x" * length, "one"]


@pytest.mark.parametrize("offset", [4, 7, 5000])
def test_a_name_that_leaves_the_table_is_damage(offset):
    with pytest.raises(DamagedBinaryError, match="outside its string table"):
        names_at(BytesSource(b"one\0two\0"), 0, 7, [0, offset])
