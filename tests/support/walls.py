"""The rules of docs/architecture.md, as guards on a file's syntax tree.

Each guard takes a Source and yields what is wrong with it. The order of imports is not here:
import-linter holds that, by the contracts in pyproject.toml.
"""

import ast
import re
from importlib.util import resolve_name

from tests.support.plain_code import functions_are_simple, public_names_have_docstrings

_SYSTEM_WORDS = re.compile(
    r"(?i)(?<![a-z])(elf|mach-?o|glibc|musl(linux)?|dyld|(many)?linux|mac_?osx?|osx|windows)"
    r"(?![a-z])"
    r"|\$\{?ORIGIN|@(rpath|loader_path|executable_path)|\.(so|dylib|dll|pyd)\b"
    r"|\b(DT|LC)_(?!ALL|CTYPE|MESSAGES)|LD_LIBRARY_PATH"
)
_WORD_BREAK = re.compile(r"(?<=[A-Za-z])(?=[A-Z][a-z])")  # in a class's name
_MAY_NAME_A_SYSTEM = (
    "wheelfix.settings.systems",
    "wheelfix.commands.doctor",  # these three commands are each for one system
    "wheelfix.commands.merge",
    "wheelfix.commands.unmanylinuxize",
    "wheelfix.settings.options",  # the flags and their help are the public interface
    "wheelfix.cli.table",  # and so are the commands
    "wheelfix.archives.conda.recipe_yaml",  # conda's own selectors
    "wheelfix.archives.wheel.dll_setup",  # what Python source says, whichever system it runs on
)
_LIBRARY_NAME = re.compile(r"\blib[\w+-]*\\?\.(so|dylib)\b")
_MAY_NAME_A_LIBRARY = {
    "wheelfix.formats.elf.image",  # tells the two C libraries apart
    "wheelfix.systems.elf.doctor",  # makes up the libraries of its probe
}
_HOST_MODULES = {"fcntl", "signal", "msvcrt", "resource", "pwd", "grp"}
_HOST_CALLS = re.compile(
    r"os\.(pread|pwrite|pathsep|gete?uid|l?chown|\w+xattr|confstr|sched_\w+|name)|sys\.platform"
)


class Source:
    def __init__(self, path, text):
        """`path` is from the top of the checkout, as in wheelfix/model/graph.py."""
        parts = path.removesuffix(".py").split("/")
        self.layer, self.package = parts[1], ".".join(parts[:-1])
        self.module = ".".join(parts).removesuffix(".__init__")
        self.tree = ast.parse(text)
        self.nodes = list(ast.walk(self.tree))

    def imports(self):
        """The full name of all that is imported, in any form, but not only for annotations."""
        for_types = {
            inner
            for node in self.nodes
            if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
            for inner in ast.walk(node)
        }
        for node in self.nodes:
            for name in self._imported_by(node):
                yield name, node in for_types

    def imports_at_start(self):
        """Those of `imports` that are made while the file itself is being imported."""
        nodes = [self.tree]
        for node in nodes:
            yield from self._imported_by(node)
            if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
                nodes += node.orelse
            elif not isinstance(node, (ast.FunctionDef, ast.Lambda)):
                nodes += ast.iter_child_nodes(node)

    def _imported_by(self, node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), self.package)
            return [f"{module}.{alias.name}" for alias in node.names]
        is_dynamic = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        )
        if is_dynamic and isinstance(node.args[0], ast.Constant):
            return [resolve_name(node.args[0].value, self.package)]
        return []

    def calls(self, name):
        calls = (node for node in self.nodes if isinstance(node, ast.Call))
        return [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == name]

    def words(self):
        """Its names and strings. Docstrings and a rule's texts are prose, and may name anything."""
        prose = {node.value for node in self.nodes if isinstance(node, ast.Expr)}
        prose = {node for node in prose if isinstance(node, ast.Constant)}
        prose.update(node for call in self.calls("Rule") for node in ast.walk(call))
        for node in self.nodes:
            if node in prose:
                continue
            for field in ("id", "attr", "name", "arg", "value"):
                if isinstance(text := getattr(node, field, None), bytes):
                    yield text.decode("latin-1")
                elif isinstance(text, str):
                    yield _WORD_BREAK.sub(" ", text)


def the_core_names_no_system(source):
    # host/ speaks of this machine, and not of the one that a package is for.
    if source.layer in ("formats", "systems", "host") or source.module.startswith(
        _MAY_NAME_A_SYSTEM
    ):
        return
    for word in source.words():
        if _SYSTEM_WORDS.search(word):
            yield f"names a system: {word!r}"


def no_code_names_a_library(source):
    if source.module not in _MAY_NAME_A_LIBRARY:
        yield from (f"names a library: {w!r}" for w in source.words() if _LIBRARY_NAME.search(w))


def the_core_does_not_ask_for_the_kind(source):
    if source.layer == "archives":
        return
    for name, _ in source.imports():
        if name.startswith("wheelfix.archives.traits"):
            yield f"imports {name}, where a trait would do"
    for node in source.nodes:
        if isinstance(node, ast.Compare) and ".noun" in ast.unparse(node):
            yield f"asks for the kind: {ast.unparse(node)}"


def one_file_knows_the_host(source):
    if source.module == "wheelfix.host.os_calls":
        return
    used = [name for name, _ in source.imports()]
    used += [ast.unparse(node) for node in source.nodes if isinstance(node, ast.Attribute)]
    for name in used:
        is_module = name.partition(".")[0] in _HOST_MODULES
        if is_module or _HOST_CALLS.fullmatch(name):
            yield f"uses {name}, which differs by host"


def findings_come_from_rules(source):
    if source.calls("Finding") and source.module != "wheelfix.rules.shared.rule":
        yield "makes a Finding without a Rule"
    for call in source.calls("replace"):
        sets_severity = any(keyword.arg == "severity" for keyword in call.keywords)
        if sets_severity and source.module != "wheelfix.judging.weighing":
            yield "changes a finding's severity"


def a_rule_is_one_file(source):
    """And one more of that name for each system that adds checks to it."""
    file = source.module.rpartition(".")[2]
    in_rules = source.package.endswith(".rules")
    for call in source.calls("Rule"):
        name = next(keyword.value.value for keyword in call.keywords if keyword.arg == "name")
        if not in_rules or name.replace("-", "_") != file:
            yield f"defines the rule {name}"
    for name, _ in source.imports():
        if in_rules and name.endswith(".RULE") and name != f"wheelfix.rules.{file}.RULE":
            yield f"takes {name} for its own"
    for call in (*source.calls("check"), *source.calls("check_each")):
        if not in_rules or ast.unparse(call.func).partition(".")[0] != "RULE":
            yield f"has a check for another rule: {ast.unparse(call)}"


GUARDS = (
    the_core_names_no_system,
    no_code_names_a_library,
    the_core_does_not_ask_for_the_kind,
    one_file_knows_the_host,
    findings_come_from_rules,
    a_rule_is_one_file,
    functions_are_simple,
    public_names_have_docstrings,
)
