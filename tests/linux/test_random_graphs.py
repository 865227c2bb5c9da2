"""On random graphs of libraries, the model and the real loader agree, and repairs load."""

import random
import re
from dataclasses import dataclass, field

import pytest

import wheelfix
from tests.support.linux import HOST, MUSL
from wheelfix.pipeline.judge import judge
from wheelfix.pipeline.run import Run
from wheelfix.settings.policy import Settings

FOLDERS = ("a", "b", "c")
NAMES = [f"libg_{letter}.so" for letter in "pqrst"]


@dataclass
class Node:
    file: str
    needs: list
    opens: list = field(default_factory=list)
    paths: dict = field(default_factory=dict)

    def source(self, owner=""):
        """Each file says when it is loaded. The module opens its library once it is called."""
        opened = "".join(f'failed += !dlopen("{name}", RTLD_NOW);' for name in self.opens)
        is_module = self.file == "demo/core.so"
        return (
            f"""
            #include <dlfcn.h>
            #include <stdio.h>
            static int open_all(void) {{ int failed = 0; {opened} return failed; }}
            __attribute__((constructor)) static void hello(void) {{
                fputs("<{owner}{self.file}>", stderr);
                if (!{is_module:d} && open_all()) fputs("<failed>", stderr);
            }}
        """
            + is_module * "void PyInit_core(void) {} int value(void) { return open_all(); }"
        )


def random_graph(seed, with_dlopen):
    """One module, and libraries in three folders, some of them namesakes. Cycles are likely."""
    rng = random.Random(seed)
    files = [f"demo/{rng.choice(FOLDERS)}/{name}" for name in NAMES]
    files += [
        f"demo/{rng.choice(FOLDERS)}/{rng.choice(NAMES)}" for _ in range(rng.choice([0, 0, 1, 2]))
    ]

    def node(file, up, least):
        others = [name for name in NAMES if not file.endswith(name)]
        folders = rng.sample(FOLDERS, rng.choice([1, 2, 3, 3]))
        kind = rng.choice(
            ["rpath", "rpath", "runpath", None] if up else ["rpath", "rpath", "runpath"]
        )
        entries = ":".join(f"$ORIGIN/{up}{folder}" for folder in folders)
        return Node(
            file, rng.sample(others, rng.randint(least, 2)), [], {kind: entries} if kind else {}
        )

    nodes = [node("demo/core.so", "", 1), *(node(file, "../", 0) for file in dict.fromkeys(files))]
    # One dlopen in a graph: with more, what loads depends on which runs first.
    if with_dlopen and rng.random() < 0.6:
        opener = rng.choice(nodes[:3])
        opener.opens = [rng.choice([name for name in NAMES if not opener.file.endswith(name)])]
    return nodes


def build(project, toolchain, nodes, owner=""):
    stubs = {name: toolchain.library(project.build / "stubs" / name, "") for name in NAMES}
    files = {}
    for node in nodes:
        links = [stubs[name] for name in node.needs]
        files[node.file] = toolchain.library(
            project.build / node.file, node.source(owner), *links, **node.paths
        )
    return project.wheel(files, platform=toolchain.tag)


def really_loads(toolchain, *roots):
    """The files that the real loader loads, or None if a module or a dlopen fails."""
    result = toolchain.run(toolchain.loader(), "value", *(root / "demo/core.so" for root in roots))
    loaded = set(re.findall("<(.*?)>", result.stderr))
    return loaded if result.stdout == "0\n" and "failed" not in loaded else None


def modelled(wheel):
    run = Run(Settings({}), {})
    with run.open(wheel) as package:
        graph = judge(run, package.contents).graph
    loads = [load for load in graph.groups if load.root.label == "demo/core.so"]
    scope = {module for load in loads for module in load.scope}
    links = [link for load in loads for link in (*load.links, *load.opens)]
    if any(link.route.fails for link in links):
        return None
    return {module.label for module in scope}


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["glibc", "musl"])
def test_the_model_agrees_with_the_loader_and_repairs_load(project, toolchain, seed):
    nodes = random_graph(seed, with_dlopen=toolchain is HOST)
    wheel = build(project, toolchain, nodes)
    project.delete_build()
    truth = really_loads(toolchain, project.unpack(wheel))
    assert modelled(wheel) == truth

    (package,) = wheelfix.repair(wheel).packages
    if package.output:
        assert really_loads(toolchain, project.unpack(package.output))
    else:
        # The one fault that a repair may be unable to cure here.
        assert len(nodes) > len(NAMES) + 1
        assert "soname-clash" in {finding.rule for finding in package.findings}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["glibc", "musl"])
def test_two_repaired_wheels_keep_their_own_libraries_in_one_process(project, toolchain, seed):
    roots = []
    for number, owner in enumerate(("one/", "two/")):
        module, *libraries = random_graph(2 * seed + number, with_dlopen=False)
        module.paths = {"rpath": "/the/build/tree"}
        wheel = build(project, toolchain, [module, *libraries[: len(NAMES)]], owner)
        project.delete_build()
        (package,) = wheelfix.repair(wheel).packages
        roots.append(project.unpack(package.output))
    one, two = (really_loads(toolchain, root) for root in roots)
    assert really_loads(toolchain, *roots) == really_loads(toolchain, *reversed(roots)) == one | two


# How a library may define its function: the version script, and the name that the code gives it.
DEFINITIONS = [
    (None, "{f}"),
    ("V1 {{ {f}; }};", "{f}"),
    ("V1 {{ {f}; }}; V2 {{}} V1;", "{f}"),
    ("V1 {{}}; V2 {{ {f}; }} V1;", "{f}"),
    ("V1 {{}}; V2 {{}} V1;", "{f}@V1"),
    ("V1 {{}}; V2 {{}} V1;", "{f}@V2"),
]
FLAGS = [[]] * 12 + [["-Wl,-z,nodlopen"], ["-Wl,-z,nodefaultlib"], ["-Wl,-z,nodefaultlib"]]


def with_versions(toolchain, path, definition, source="", links=(), flags=()):
    script, name = (text and text.format(f=path.stem) for text in definition)
    if "@" in name:
        source += f'void code(void) {{}} __asm__(".symver code, {name}");'
    else:
        source += f"void {name}(void) {{}}"
    return toolchain.library(path, source, *links, flags=flags, versions=script, rpath="$ORIGIN")


def versions_and_flags(project, toolchain, seed):
    """Every library is found. It may not be the build that its users were linked with."""
    rng = random.Random(seed)
    names = ["core.so", *NAMES[:3]]
    shipped = {name: rng.choice(DEFINITIONS) for name in names}
    files = {}
    for index, name in enumerate(names):
        later = names[index + 1 :]
        needs = dict.fromkeys([*later[:1], *rng.sample(later, len(later) // 2)])
        links, source = [], ""
        for need in needs:
            is_the_same = rng.random() < 0.6 and shipped[need] in DEFINITIONS[:4]
            linked = shipped[need] if is_the_same else rng.choice(DEFINITIONS[:4])
            links.append(with_versions(toolchain, project.build / "linked" / need, linked))
            source += f"void {need[:-3]}(void), *use_{need[:-3]} = {need[:-3]};"
        if toolchain is HOST and rng.random() < 0.4:
            links.append("-l:libresolv.so.2")
        source += (name == "core.so") * "void PyInit_core(void) {} int value(void) { return 0; }"
        path = project.libs / name
        files[f"demo/{name}"] = with_versions(
            toolchain, path, shipped[name], source, links, rng.choice(FLAGS)
        )
    return project.wheel(files, platform=toolchain.tag)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("toolchain", [HOST, MUSL], ids=["glibc", "musl"])
def test_with_symbol_versions_and_flags_the_verdict_is_the_loaders(project, toolchain, seed):
    wheel = versions_and_flags(project, toolchain, seed)
    project.delete_build()
    truth = toolchain.call(project.unpack(wheel) / "demo/core.so")
    (checked,) = wheelfix.check(wheel).packages
    errors = [finding.message for finding in checked.findings if finding.severity == "error"]
    assert bool(errors) == (truth != 0), (errors, truth)

    (package,) = wheelfix.repair(wheel).packages
    if package.output:
        assert toolchain.call(project.unpack(package.output) / "demo/core.so") == 0
