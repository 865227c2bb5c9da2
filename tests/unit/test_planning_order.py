"""The order of the findings has no bearing on the plan."""

import random

import pytest

from tests.support.made_up import conda_package, elf, macho, symlink, wheel
from wheelfix.planning import planner
from wheelfix.planning.changes import list_changes

KINDS = ["manylinux", "local", "macos", "conda"]
SEEDS = range(10)


def random_verdict(machine, kind, rng):
    """Three binaries that each need libraries from several directories, and have no way to any."""
    is_macos = kind == "macos"
    names = [f"lib{letter}.{'dylib' if is_macos else 'so.1'}" for letter in "pqrstuvw"]
    rng.shuffle(names)
    inside, outside, included = names[:4], names[4:6], names[6:]

    def binary(name, needs, **details):
        rpath = rng.sample(["build", machine.path("absent")], rng.randint(0, 2))
        if is_macos:
            return macho(name, [f"@rpath/{need}" for need in needs], rpath=rpath)
        return elf(name, needs, rpath=rpath, **details)

    def library(directory, name, among):
        later = among[among.index(name) + 1 :]
        return binary(f"{directory}{name}", rng.sample(later, rng.randint(0, len(later))))

    files = [library(f"demo/{name[3]}/", name, inside) for name in inside]
    for name in ("demo/a.so", "demo/sub/b.so", "demo-1.0.data/scripts/tool"):
        opened, *needs = rng.sample(inside, 4)
        needs += rng.sample(outside, rng.randint(0, 2))
        rng.shuffle(needs)
        files.append(binary(name, needs, opens=[opened]))
    directories = [machine.install(name[3], library("", name, outside)) for name in outside]
    if kind == "conda":
        for name in ("libx.so.1", "liby.so.1"):
            files += elf(f"lib/{name}.0", soname=name), elf(f"bin/{name[3]}", [name])
        # It is loaded from two directories, and needs a way into the prefix from each.
        files += elf("real/libo.so", ["libelse.so"]), symlink("lib/libo.so", "../real/libo.so")
        return machine.judge(conda_package(*files), lib_path=directories)
    extras = [*(binary(name, []) for name in included), symlink("libalias.so", included[0])]
    options = {
        "include": [file.name for file in extras],
        "lib_path": [*directories, machine.install("included", *extras)],
    }
    return machine.judge(wheel(*files), policy=kind, **options)


def outcome(machine, verdict, proposals):
    """All of a plan that reaches the package or the report."""
    plan, _ = machine.plan_for(verdict._replace(proposals=proposals))
    return {
        "edits": [(edit.member, edit.wanted) for edit in plan.edits],
        "files": [(file.member, file.render(b"")) for file in plan.files],
        "revision": plan.revision,
        "expectations": plan.expectations,
        "changes": list(list_changes(verdict.context.contents, plan, {})),
    }


def outcomes(machine, kind, seed):
    """For the proposals as they were found, then reversed, then shuffled."""
    rng = random.Random(f"{kind} {seed}")
    verdict = random_verdict(machine, kind, rng)
    found = list(verdict.proposals)
    backwards = [proposal._replace(fixes=proposal.fixes[::-1]) for proposal in reversed(found)]
    orders = [found, backwards, rng.sample(found, len(found)), rng.sample(found, len(found))]
    return [outcome(machine, verdict, proposals) for proposals in orders]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_order_of_the_proposals_gives_the_same_plan(machine, kind, seed):
    first, *others = outcomes(machine, kind, seed)
    wanted = [linkage for _, each in first["edits"] for linkage in each.values()]
    assert max(len(k.needed if kind == "macos" else k.search_paths) for k in wanted) >= 3
    for other in others:
        assert other == first


@pytest.mark.parametrize("kind", KINDS)
def test_without_the_canonical_order_these_packages_get_other_plans(machine, kind, monkeypatch):
    monkeypatch.setattr(planner, "in_canonical_order", lambda fixes, graph: list(fixes))
    first, backwards, *_ = outcomes(machine, kind, SEEDS[0])
    assert backwards["edits"] != first["edits"]
    assert backwards["changes"] != first["changes"]
