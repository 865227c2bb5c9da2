"""An excerpt of Python source says the same of its imports and strings as the whole file."""

import random
import sysconfig
from pathlib import Path

import pytest

from wheelfix.archives.wheel.python_imports import read_uses, read_uses_in_part
from wheelfix.model.sources import FailureEffect

LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


def differences(source, word):
    def wanted(uses):
        if word is None:
            return {use for use in uses if use.is_import}
        return {use[:2] for use in uses if not use.is_import and word in use.name}

    part = read_uses_in_part(source, "demo", word and word.encode())
    return wanted(read_uses(source, "demo")) ^ wanted(part)


@pytest.mark.parametrize("word", [None, "file"])
def test_the_standard_library(word):
    for path in random.Random(0).sample(LIBRARY, 25):
        assert not differences(path.read_bytes(), word), path


AWKWARD = '''
s = """
import absent
"""; t = "#(" # )"
@decorated(
"liba.so")
def inner(): load("libb.so")
def outer():
\tif s: inner()
\telse:
\t\tpass
try: outer()
except OSError:
    log()
    raise
try:
    x = 1 + \\
2; load("libc.so")
except OSError: pass
match s:
    case "libd.so":
        import e
    case _:
        x = 1
match load("libf.so"):
    case 1:
        x = 1
'''


@pytest.mark.parametrize("word", [None, "lib"])
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("\f", "\r")])
def test_as_people_save_it(start, newline, word):
    assert not differences((start + AWKWARD.replace("\n", newline)).encode(), word)


def test_a_large_table_keeps_its_strings_and_its_calls():
    rows = "    (1, 'two', not (3)),\n" * 30_000
    source = f"def f():\n    return 'libf.so'\nT = [\n{rows}'libt.so', f()]\n".encode()
    assert read_uses(source, "") is None
    uses = read_uses_in_part(source, "", b"lib")
    assert {use.name for use in uses if use.failure_effect is FailureEffect.REQUIRED} == {
        "libf.so",
        "libt.so",
    }
