"""The hook's place in a source file, and what is read from source, against Python's own parser."""

import ast
import codecs
import os
import random
import symtable

import pytest

from wheelfix.archives.wheel.hook import Extras, split_hook, with_hook
from wheelfix.archives.wheel.python_source import read_python
from wheelfix.archives.wheel.python_variables import Usage, usage_of, with_variables_renamed
from wheelfix.model.sources import Call, Hook, NameSource, Setting
from wheelfix.systems.windows.hook import AFTER_SETTINGS, WITH_FOLDERS

PATH = "/site/demo/__init__.py"
HOOK = Hook(
    (Setting(("FOO_DATA",), "/site/demo.libs/it's é", ("W7K2DATA",), True, ("~/.foo",)),),
    ("/site/demo.libs/load-libfoo.so",),
    readers=(("FOO_DATA", "libfoo-"),),
    redirects=(("libfoo.so", ("/site/libfoo.so", "/site/demo.libs/load-libfoo.so")),),
)
HEADS = ["", "#!/usr/bin/env python\n", "# é\n\n", "\n\x0c\n"]
DOCSTRINGS = ["", '"""é\n\nfrom x import y\n"""', "r'a' 'b'", '("a"\n  "b")', "u'a'"]
FUTURES = ["from __future__ import annotations", "from __future__ import (\n  division,  # ;\n)"]
BODIES = ["", "x = 1", "'a'.join('b')", "from os import sep", "(x) = 1", "'é'; y = 2", "f'{1}'"]
JOINTS = ["\n", "; ", ";\n", "  # é\n\n# b\n", " \\\n  ;"]


def made_up_source(generator):
    pick = generator.choice
    parts = [pick(DOCSTRINGS), *generator.sample(FUTURES, generator.randrange(3)), pick(BODIES)]
    parts = [part for part in parts if part]
    text = "".join(part + pick(JOINTS) for part in parts[:-1]) + "".join(parts[-1:])
    text = pick(HEADS) + text + pick(["", "\n", "\nif x := 0:\n    pass\n"])
    encoding, cookie = pick([("utf-8", ""), ("utf-8-sig", ""), ("latin-1", "# coding: latin-1\n")])
    return (cookie + text).replace("\n", pick(["\n", "\r\n"])).encode(encoding)


def read_hook(source, path):
    return split_hook(source, path)[0]


def statements(source):
    return [ast.dump(node) for node in ast.parse(source).body]


@pytest.mark.parametrize("seed", range(4))
def test_the_hook_comes_first_and_changes_nothing_else(seed):
    generator = random.Random(seed)
    for _ in range(80):
        source = made_up_source(generator)
        hooked = with_hook(source, PATH, HOOK)
        compile(hooked, PATH, "exec")
        tree, old, new = ast.parse(source), statements(source), ast.parse(hooked).body
        has_docstring = ast.get_docstring(tree) is not None
        at = has_docstring + sum("__future__" in statement for statement in old)
        assert new[at].name == "_wheelfix_hook", source
        assert list(map(ast.dump, new[:at] + new[at + 3 :])) == old, source
        assert hooked.startswith(codecs.BOM_UTF8) == source.startswith(codecs.BOM_UTF8)
        assert b"\r" not in source or b"\n" not in hooked.replace(b"\r\n", b"")
        assert read_hook(hooked, PATH) == HOOK
        again = with_hook(hooked, PATH, HOOK)
        assert again == hooked or statements(again) == statements(hooked)


def test_syntax_that_is_newer_than_this_python():
    source = b'"""Doc."""\nlazy import os\ntype X[T] = t"{T}"\n'
    hooked = with_hook(source, PATH, HOOK)
    assert hooked.startswith(b'"""Doc."""\n# wheelfix: begin')
    assert hooked.endswith(b'# wheelfix: end\nlazy import os\ntype X[T] = t"{T}"\n')


def test_it_suits_old_pythons_and_leaves_no_name_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    path = f"{tmp_path}/demo/__init__.py"
    setting = Setting(("FOO_DATA",), str(tmp_path), ("W7K2DATA",))
    hooked = with_hook(b"", path, Hook((setting,), ("/nowhere",)))
    names = {"__file__": path}
    exec(compile(ast.parse(hooked, feature_version=(3, 4)), path, "exec"), names)
    assert set(names) == {"__file__", "__builtins__"}
    assert os.environ == {"W7K2DATA": str(tmp_path)}


@pytest.mark.parametrize("folders", [(), ("/site/demo.libs",)])
def test_it_depends_on_no_name_that_the_package_could_bind(folders):
    extras = Extras(AFTER_SETTINGS, WITH_FOLDERS, "_demo.collect", ["/site/demo"], True)
    hooked = with_hook(b"", PATH, HOOK._replace(folders=folders), extras)
    tables, names = symtable.symtable(hooked.decode(), PATH, "exec").get_children(), set()
    for table in tables:
        names.update(each.get_name() for each in table.get_symbols() if each.is_global())
        tables += table.get_children()
    assert names == {"__file__"}


A_HOOK = with_hook(b"", PATH, HOOK)


@pytest.mark.parametrize(
    "source",
    [
        b'"""From `# wheelfix: begin`."""\nVERSION = 7\n"""To `# wheelfix: end`."""\n',
        b"x = 0\n# wheelfix: begin\nVERSION = 7\n# wheelfix: end\n",
        b"x = 0\nEXAMPLE = '''\n" + A_HOOK + b"'''\n",
        b"x = 0\n" + A_HOOK.replace(b"\ndel ", b"\nVERSION = 7\ndel "),
        b'"""Write this:\n# wheelfix: patch\n"""\n',
    ],
    ids=["markers", "comments", "quoted", "edited", "patch"],
)
def test_the_users_text_is_never_taken_for_a_hook(source):
    assert read_hook(source, PATH) == Hook()
    hooked = with_hook(source, PATH, HOOK, at_marker=True)
    assert split_hook(hooked, PATH) == (HOOK, source)
    assert ast.get_docstring(ast.parse(hooked)) == ast.get_docstring(ast.parse(source))


@pytest.mark.parametrize(
    ("code", "usage"),
    [
        ("os.environ['A_B']", Usage.PLAIN),
        ('environ.get(\n  "A_B", os.getenv("A_B"))', Usage.PLAIN),
        ("'A_B' not in os.environ and os.environb[b'A_B'] == x", Usage.PLAIN),
        ("os.environ['A_B_C'], A_B == 1", Usage.NONE),
        ("f'set A_B to {x}'  # os.getenv('A_B')", Usage.NONE),
        ("\"os.environ['A_B']\"", Usage.NONE),
        ("os.environ['A_B'] = x; os.environ.pop('A_B'); os.environ.update({'A_B': x})", Usage.NONE),
        ("child_environ['A_B']", Usage.UNCLEAR),
        ("KEY = 'A_B'; os.getenv('A_B')", Usage.UNCLEAR),
        ("f\"{os.environ['A_B']}\" if 'A_B' in os.environ else ''", Usage.UNCLEAR),
    ],
)
def test_what_source_does_with_a_variable(code, usage):
    assert usage_of("A_B", code.encode()) is usage
    if usage is not Usage.UNCLEAR:
        renamed = with_variables_renamed(code.encode(), {"A_B": "X1B"}).decode()
        assert renamed == (code.replace("A_B", "X1B") if usage is Usage.PLAIN else code)


def test_a_later_hook_replaces_the_earlier_one():
    more = HOOK.joined(Hook((Setting(("BAR",), "/site/bar"),)))
    hooked = with_hook(with_hook(b"x = 1\n", PATH, HOOK), PATH, more)
    assert hooked.count(b"wheelfix: begin") == 1
    assert read_hook(hooked, PATH) == more != HOOK


@pytest.mark.parametrize(
    "arguments", ["1, 2", "[1], []", "[(['A'], 1)], []", "[([], 'a')], []", "x, y", "(" * 500]
)
def test_a_damaged_hook_is_none(arguments):
    start, _, end = A_HOOK.decode().partition("\n_wheelfix_hook(")
    source = f"{start}\n_wheelfix_hook({arguments})\ndel {end.partition('del ')[2]}"
    assert read_hook(source.replace(f"({arguments})", "([], ['x'])").encode(), PATH).loads
    assert read_hook(source.encode(), PATH) == Hook()


@pytest.mark.parametrize(
    ("code", "calls"),
    [
        ("lib = ctypes.CDLL('liba.so')", [("liba.so", NameSource.ALWAYS)]),
        ('lib: CDLL = ffi.dlopen(\n  "liba.so",\n  flags)', [("liba.so", NameSource.ALWAYS)]),
        ("if x: ctypes.PyDLL(name=b'liba.so')", [("liba.so", NameSource.DIRECTLY)]),
        ("def f():\n  return cdll.LoadLibrary('a.so')", [("a.so", NameSource.DIRECTLY)]),
        ("f = lambda: CDLL('liba.so')", [("liba.so", NameSource.DIRECTLY)]),
        ("CDLL(n); n = 'liba.so'", [("", NameSource.COMPUTED), ("liba.so", NameSource.NEARBY)]),
        ("CDLL('lib' + n)", [("", NameSource.COMPUTED)]),
        ("CDLL(os.path.join(d, 'liba.so'))", [("liba.so", NameSource.NEARBY)]),
        ("CDLL(find_library('a'))", [("a", NameSource.OF_THE_SYSTEM)]),
        ("CDLL(None)", []),
        ("n = 'liba.so'  # CDLL(n)", []),
        ("s = '\\' CDLL(\"liba.so\")'; t = '''\n'CDLL('liba.so')'''", []),
    ],
)
def test_calls(code, calls):
    found = read_python(f"import ctypes\n{code}".encode(), PATH)
    assert list(found.calls if found else []) == [Call(*call) for call in calls]


def test_any_bytes_can_be_read():
    generator = random.Random(0)
    pieces = [
        b"ctypes",
        b"CDLL(",
        b"'",
        b'"',
        b"'''",
        b"\\",
        b"#",
        b"\n",
        b"\xff",
        b"liba.so",
        b")",
    ]
    for _ in range(2000):
        found = read_python(b"".join(generator.choices(pieces, k=20)), PATH)
        assert found is None or all(call.name.isascii() for call in found.calls)
