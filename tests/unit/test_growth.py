"""The cost of judging grows as the package does, and sharing the work changes no verdict."""

import random
import re
import sys

import pytest

from tests.support.made_up import (
    SYSTEM,
    File,
    Machine,
    conda_package,
    dll,
    elf,
    findings,
    link_to,
    linkages,
    macho,
    wheel,
)
from tests.support.random_packages import random_package
from wheelfix.errors import UnfixableError
from wheelfix.formats.unix_names import original_names
from wheelfix.judging.verdict import verdict_on
from wheelfix.model.closure import components, reachable
from wheelfix.model.dlopen_names import DlopenName, DlopenNameIndex
from wheelfix.model.report import Route
from wheelfix.planning.changes import list_changes
from wheelfix.resolving.search.resolver import Resolver
from wheelfix.resolving.walk.sharing import SharedWalks

OWN = ["$ORIGIN"]


def below(number, width, spelling="lib{}.so"):
    return [spelling.format(each) for each in range(max(0, number - width), number)]


def layers(count, folder="", width=2, each=lambda _: {}, **details):
    return [
        elf(f"{folder}lib{n}.so", [*below(n, width), "libc.so.6"], **details, **each(n))
        for n in range(count)
    ]


def modules(count, **details):
    return [elf(f"demo/m{n}.so", [f"lib{count - 1 - n}.so"], **details) for n in range(count)]


def namesakes(count, **details):
    for n in range(count):
        yield elf(f"demo/{n}/liba.so", defines=["a"])
        yield elf(f"demo/{n}/core.so", ["liba.so"], uses=["a"], **details)


def layered_directory(machine, count):
    return machine.directory(*layers(count, rpath=OWN)), {}


def directory_without_paths(machine, count):
    return machine.directory(*layers(count)), {}


def undefined_symbols(machine, count):
    def symbols(n):
        return {"defines": [f"s{n}"], "uses": [f"s{n // 2}", f"absent{n}"]}

    return machine.directory(*layers(count, runpath=OWN, each=symbols)), {}


def missing_libraries(machine, count):
    files = (elf(f"lib{n}.so", [*below(n, 1), f"libgone{n}.so"], rpath=OWN) for n in range(count))
    return machine.directory(*files), {}


def chain_through_folders(machine, count):
    """Each hands down another path, and the last needs a library that none of them has."""
    files = (
        elf(f"{n}/lib{n}.so", [f"lib{n + 1}.so", "libc.so.6"], rpath=[f"$ORIGIN/../{n + 1}"])
        for n in range(count)
    )
    return machine.directory(*files), {}


def programs_on_one_graph(machine, count):
    tools = (elf(f"bin/t{n}", [f"lib{n}.so"], rpath=["$ORIGIN/../lib"]) for n in range(count))
    return conda_package(*layers(count, "lib/", runpath=OWN), *tools), {}


def modules_that_hand_down_a_path(machine, count):
    return wheel(*layers(count, "demo/libs/"), *modules(count, rpath=["$ORIGIN/libs"])), {}


def modules_on_a_graph_to_copy(machine, count):
    outside = machine.install("outside", *layers(count, rpath=OWN))
    return wheel(*modules(count)), {"lib_path": [outside]}


def namesakes_out_of_reach(machine, count):
    return wheel(*namesakes(count)), {}


def many_opened_names(machine, count):
    opener = elf("demo/core.so", opens=[f"libp_{n}.so" for n in range(count)], rpath=OWN)
    return wheel(opener, *(elf(f"demo/libp_{n}.so") for n in range(count))), {}


def layers_on_macos(machine, count):
    files = (
        macho(f"lib{n}.dylib", below(n, 2, "@rpath/lib{}.dylib"), rpath=["@loader_path"])
        for n in range(count)
    )
    return machine.directory(*files), {}


def dlls_to_copy(machine, count):
    dlls = (dll(f"lib{n}.dll", below(n, 2, "lib{}.dll")) for n in range(count))
    users = (dll(f"demo/m{n}.pyd", [f"lib{n}.dll"]) for n in range(count))
    package = wheel(File("demo/__init__.py"), *users, tag="win_amd64")
    return package, {"lib_path": [machine.install("outside", *dlls)]}


def calls_to_plan(top, shape, count):
    machine = Machine(top / str(count))
    machine.install(SYSTEM, elf("libc.so.6"))
    package, options = shape(machine, count)
    context, calls = machine.context(package, **options), 0

    def count_call(_frame, _event, _argument):
        nonlocal calls
        calls += 1

    earlier = sys.gettrace()
    sys.settrace(count_call)
    try:
        machine.plan_for(verdict_on(context))
    finally:
        sys.settrace(earlier)
    return calls


@pytest.mark.parametrize(
    "shape",
    [
        layered_directory,
        directory_without_paths,
        undefined_symbols,
        missing_libraries,
        chain_through_folders,
        programs_on_one_graph,
        modules_that_hand_down_a_path,
        modules_on_a_graph_to_copy,
        namesakes_out_of_reach,
        many_opened_names,
        layers_on_macos,
        dlls_to_copy,
    ],
)
def test_four_times_the_package_takes_four_times_the_calls(tmp_path, shape):
    _, small, large = (calls_to_plan(tmp_path, shape, count) for count in (3, 30, 120))
    assert large < 4.6 * small


def test_a_chain_deeper_than_pythons_stack_is_copied_under_distinct_names(machine):
    count = sys.getrecursionlimit() + 100
    outside = machine.install("outside", *layers(count, width=1))
    plan = machine.plan(wheel(elf("demo/core.so", [f"lib{count - 1}.so"])), lib_path=[outside])
    assert len({linkage.name for linkage in linkages(plan).values()}) == count + 1


def test_a_change_at_the_bottom_of_a_large_graph_renames_the_top(tmp_path):
    def name_of_the_top(code):
        machine = Machine(tmp_path / code)
        files = layers(60, width=12, each=lambda n: {"code": code if n == 0 else f"same{n}"})
        package, outside = wheel(elf("demo/core.so", ["lib59.so"])), machine.install("o", *files)
        return linkages(machine.plan(package, lib_path=[outside]))["demo/core.so"].needed

    assert name_of_the_top("one") != name_of_the_top("another")


def test_a_chain_of_dlopen_deeper_than_pythons_stack_is_followed(machine):
    count = sys.getrecursionlimit() + 100
    files = [elf(f"demo/libp_{n}.so", opens=[f"libp_{n + 1}.so"], rpath=OWN) for n in range(count)]
    last = machine.judge(wheel(*files)).graph.groups[-1]
    assert (len(last.chain), last.root.label) == (count, "demo/libp_0.so")


def test_a_path_does_not_grow_down_a_chain(machine):
    files = layers(400, "demo/", width=1, rpath=["$ORIGIN/../demo"])
    verdict = machine.judge(wheel(*files))
    assert findings(verdict) == []
    assert max(len(link.requester.path) for link in verdict.graph.links) < 1100
    assert max(len(link.attempts) for link in verdict.graph.links) <= 3


def test_each_namesake_is_named_once_and_renamed(machine):
    verdict = machine.judge(wheel(*namesakes(30, rpath=OWN)))
    assert sorted(findings(verdict)) == sorted(
        ("soname-clash", "error", f"demo/{n}/core.so") for n in range(30)
    )
    names = {linkage.name for linkage in linkages(machine.plan_for(verdict)[0]).values()}
    assert len(names - {None, "liba.so"}) == 30


def test_of_many_namesakes_the_nearest_that_has_the_symbols_is_meant(machine):
    files = [elf(f"demo/{n}/liba.so", defines=["a"] * (n % 2)) for n in range(30)]
    files += [
        elf("demo/8/far/liba.so", defines=["a"]),
        elf("demo/8/far/off/liba.so", defines=["a"]),
    ]
    verdict = machine.judge(wheel(*files, elf("demo/8/core.so", ["liba.so"], uses=["a"])))
    assert link_to(verdict, "liba.so").library.label == "demo/8/far/liba.so"


def test_far_down_a_chain_an_inherited_path_still_hides_the_systems_library(machine):
    files = layers(60, "demo/libs/", width=1, rpath=OWN)
    files[0] = elf("demo/libs/lib0.so", ["libz.so.1"])
    module = elf("demo/core.so", ["lib59.so"], rpath=["$ORIGIN/libs", "$ORIGIN/z"])
    verdict = machine.judge(wheel(*files, module, elf("demo/z/libz.so.1")))
    assert link_to(verdict, "libz.so.1").library.label == "demo/z/libz.so.1"


def test_a_namesake_that_is_never_loaded_opens_nothing(machine):
    other = machine.install("other", elf("liba.so", defines=["new"], opens=["libb.so"]))
    outside = machine.install("outside", elf("libb.so", ["liba.so"], uses=["new"], runpath=[other]))
    package = wheel(elf("demo/core.so", ["liba.so", "libb.so"], runpath=OWN), elf("demo/liba.so"))
    assert findings(machine.judge(package, lib_path=[outside]), "dlopen-library") == []


def test_a_damaged_plugin_of_a_namesake_that_is_never_loaded_is_not_read(machine):
    plugin = elf("libfoo_x.so", damage="cut short")
    other = machine.install("other", elf("libfoo.so", opens=[plugin.name]), plugin)
    outside = machine.install("outside", elf("libb.so", ["libfoo.so"], runpath=[other]))
    module = elf("demo/core.so", ["libfoo.so", "libb.so"], runpath=[*OWN, outside])
    verdict = machine.judge(wheel(module, elf("demo/libfoo.so")), policy="local")
    assert link_to(verdict, "libfoo.so", by="libb.so").library.label == "demo/libfoo.so"


def test_a_library_that_opens_another_is_still_searched_for_once(machine, monkeypatch):
    files = layers(40, width=5, rpath=OWN)
    files[0] = elf("lib0.so", opens=["lib0_x.so"], rpath=OWN)
    asked, link = [], Resolver.link
    monkeypatch.setattr(Resolver, "link", lambda *a, **k: asked.append(a) or link(*a, **k))
    graph = machine.judge(machine.directory(*files, elf("lib0_x.so", ["lib0.so"], rpath=OWN))).graph
    assert sum(group.entry.label == "lib0_x.so" for group in graph.groups) == 41
    assert len(asked) < 10 * len(files)


def test_a_dlopen_in_a_shared_library_inherits_from_each_entry_point(machine):
    package = wheel(
        elf("demo/libs/libp.so", opens=["libp_x.so"], rpath=OWN),
        elf("demo/deep/libp_x.so"),
        elf("demo/first.so", ["libp.so"], rpath=["$ORIGIN/libs", "$ORIGIN/deep"]),
        elf("demo/second.so", ["libp.so"], rpath=["$ORIGIN/libs"]),
    )
    groups = machine.judge(package).graph.groups
    routes = {group.root.file_name: link.route for group in groups for link in group.opens}
    assert routes == {"first.so": Route.INHERITED, "second.so": Route.UNREACHABLE}


def outcome(machine, package, options):
    verdict = machine.judge(package, **options)
    loads = [
        (group.entry.label, [(k.name, k.route, k.library and k.library.label) for k in group.links])
        for group in verdict.graph.groups
    ]
    try:
        changes = set(list_changes(package, machine.plan_for(verdict)[0], {}))
    except UnfixableError as refusal:
        changes = str(refusal)
    told = (proposal.finding for proposal in verdict.proposals)
    shared = sum(group.is_shared for group in verdict.graph.groups)
    return (loads, {(f.rule, f.severity, f.file, f.subject) for f in told}, changes), shared


def test_sharing_changes_no_link_finding_or_edit(tmp_path, monkeypatch):
    groups_shared = 0
    for seed in range(100):
        machine = Machine(tmp_path / str(seed))
        package, options = random_package(machine, seed)
        together, shared = outcome(machine, package, options)
        with monkeypatch.context() as patch:
            patch.setattr(SharedWalks, "load", lambda *_: None)
            assert outcome(machine, package, options) == (together, 0), seed
        groups_shared += shared
    assert groups_shared > 300


def test_components_are_the_sets_that_reach_each_other_from_the_lowest():
    rng = random.Random(0)
    for _ in range(300):
        graph = {node: rng.sample(range(8), rng.randint(0, 2)) for node in range(8)}
        reached = {node: reachable([node], graph.get) for node in graph}
        so_far = set()
        for component in components(graph, graph.get):
            first = component[0]
            assert sorted(component) == sorted(n for n in reached[first] if first in reached[n])
            so_far.update(component)
            assert reached[first] <= so_far
        assert so_far == set(graph)


def text_of(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(1, most)))


def test_a_name_with_placeholders_matches_as_its_pattern_does():
    rng, matches = random.Random(0), 0
    for _ in range(300):
        dlopen_name = DlopenName(text_of(rng, ["a", "b", ".", "1", "%s", "%lu", "%"], 5))
        literals = re.split(r"%[a-z]*?[dsui]", dlopen_name.name.rstrip("."))
        pattern = r"[\w.+-]+".join(map(re.escape, literals)) + r"(\.\d+)*"
        names = sorted({text_of(rng, ["a", "b", ".", ".1", "%"], 6) for _ in range(60)})
        expected = [name for name in names if re.fullmatch(pattern, name)]
        assert list(filter(dlopen_name.may_be, names)) == list(dlopen_name.among(names)) == expected
        assert list(filter(DlopenNameIndex([dlopen_name]).may_name, names)) == expected
        matches += len(expected)
    assert matches > 500


def test_many_placeholders_do_not_backtrack():
    dlopen_name = DlopenName(f"libfoo_{'%s' * 40}x.so")
    assert not dlopen_name.may_be(f"libfoo_{'a' * 200}.so")
    assert dlopen_name.may_be(f"libfoo_{'a' * 200}x.so.1")


@pytest.mark.parametrize(
    ("name", "originals"),
    [
        ("libpq-a17e3caa.so.5.17", ["libpq.so.5.17", "libpq.so.5"]),
        ("liba.so.1-2.3", ["liba.so.1-2.3"]),
        ("liba.so.so.1", ["liba.so.so.1", "liba.so.so"]),
        ("liba" + ".so" * 3000 + "-", ["liba" + ".so" * 3000 + "-"]),
    ],
    ids=["hashed", "no version", "twice", "long"],
)
def test_original_names(name, originals):
    assert original_names(name) == originals
