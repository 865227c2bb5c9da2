"""--ignore, --strict and a policy's [rules] apply to every finding, and to no refusal."""

from dataclasses import replace

import pytest

from tests.support.made_up import File, elf, findings, fixes, linkages, macho, wheel
from wheelfix.formats.macho.image import Signature
from wheelfix.judging.verdict import findings_on
from wheelfix.judging.weighing import weigh
from wheelfix.model.fixes import DropSearchPath, Rewrite
from wheelfix.rules import external_library
from wheelfix.rules.shared import topics
from wheelfix.systems.elf.fixes import ClearStack

CORE, PLUGIN, FOO = "demo/core.so", "demo/plugins/extra.so", "libfoo.so.1"
UNSAFE, STACK, UNUSED = "unsafe-search-path", "executable-stack", "unused-option"
TWO_UNSAFE = wheel(elf(CORE, rpath=["build"]), elf(PLUGIN, rpath=["build"]))


def level(machine, rule, weight):
    return machine.policy(f'[rules]\n{rule} = "{weight}"')


def severities(verdict, rule=None):
    return [severity for _, severity, _ in findings(verdict, rule)]


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ([], [CORE, PLUGIN]),
        ([UNSAFE], []),
        ([STACK], [CORE, PLUGIN]),
        ([f"{UNSAFE}:*plugin*"], [CORE]),
        ([f"{UNSAFE}:{CORE}"], [PLUGIN]),
        ([f"{UNSAFE}:extra.so"], [CORE]),
        ([f"{UNSAFE}:extra"], [CORE, PLUGIN]),
        ([f"{UNSAFE}:core.*", f"{UNSAFE}:extra.*"], []),
    ],
)
def test_ignore_switches_off_a_rule_and_its_repairs_for_all_files_or_some(machine, ignore, left):
    verdict = machine.judge(TWO_UNSAFE, ignore=ignore)
    assert findings(verdict) == [(UNSAFE, "error", file) for file in left]
    assert fixes(verdict) == [DropSearchPath] * len(left)


@pytest.mark.parametrize(
    ("weight", "strict", "of_error_warning_and_note"),
    [
        ("auto", False, ["error", "warning", "note"]),
        ("auto", True, ["error", "error", "note"]),
        ("error", False, ["error", "error", "note"]),
        ("warning", False, ["warning", "warning", "note"]),
        ("warning", True, ["error", "error", "note"]),
        ("note", True, ["note", "note", "note"]),
        ("off", True, []),
    ],
)
def test_a_policy_weighs_faults_and_then_strict_raises_the_warnings(
    machine, weight, strict, of_error_warning_and_note
):
    rule = external_library.RULE
    context = machine.context(wheel(), policy=level(machine, rule.name, weight), strict=strict)
    proposals = [
        rule.error(CORE, "fails"),
        rule.warning(CORE, "may fail"),
        rule.note(CORE, "is so"),
    ]
    assert [p.finding.severity for p in weigh(context, proposals)] == of_error_warning_and_note


def test_a_lighter_rule_is_still_repaired(machine):
    verdict = machine.judge(TWO_UNSAFE, policy=level(machine, UNSAFE, "note"))
    assert (severities(verdict), fixes(verdict)) == (["note"] * 2, [DropSearchPath] * 2)


def test_ignore_wins_over_a_policy_and_strict(machine):
    policy = level(machine, UNSAFE, "error")
    assert findings(machine.judge(TWO_UNSAFE, policy=policy, strict=True, ignore=UNSAFE)) == []


def test_an_edit_that_an_option_asks_for_outlives_its_rule(machine):
    package = wheel(elf(CORE, executable_stack=True))
    for off in ({"ignore": STACK}, {"policy": level(machine, STACK, "off")}):
        verdict = machine.judge(package, clear_execstack=True, strict=True, **off)
        assert (severities(verdict), fixes(verdict)) == (["note"], [ClearStack])
        assert findings(machine.judge(package, **off)) == []


def test_a_file_that_is_named_is_spared_even_that(machine):
    package = wheel(elf(CORE, executable_stack=True), elf(PLUGIN, executable_stack=True))
    plan = machine.plan(package, clear_execstack=True, ignore=[STACK, f"{STACK}:*plugins*"])
    assert {name: k.executable_stack for name, k in linkages(plan).items()} == {CORE: False}


def test_the_path_to_a_library_whose_finding_is_off_is_kept(machine):
    used, unused = machine.install("used", elf(FOO)), machine.install("unused")
    plan = machine.plan(wheel(elf(CORE, [FOO], rpath=[unused, used])), ignore="external-library")
    assert {name: k.search_paths for name, k in linkages(plan).items()} == {CORE: (used,)}


def test_the_slices_of_a_file_share_one_finding_and_keep_their_fixes(machine):
    core = macho(CORE, rpath=["@loader_path"] * 2, archs=["x86_64", "arm64"])
    verdict = machine.judge(wheel(core, tag="macosx_11_0_universal2"))
    assert findings(verdict) == [("duplicate-rpath", "error", CORE)]
    assert fixes(verdict) == [Rewrite, Rewrite]


def test_only_an_error_with_no_fix_is_unfixable(machine):
    verdict = machine.judge(wheel(elf(CORE, [FOO], rpath=["build"], executable_stack=True)))
    fixable = {proposal.finding.rule: proposal.finding.fixable for proposal in verdict.proposals}
    assert fixable == {"missing-library": False, UNSAFE: True, STACK: False}
    assert [finding.rule for finding in verdict.unfixable] == ["missing-library"]


def test_no_setting_lets_a_refusal_pass(machine):
    rule = external_library.RULE
    contexts = [machine.context(wheel(), ignore=spec) for spec in (rule.name, f"{rule.name}:*")]
    contexts += [
        machine.context(wheel(), policy=level(machine, rule.name, w)) for w in ("off", "note")
    ]
    for context in contexts:
        (weighed,) = weigh(context, [rule.refusal(CORE, "cannot be edited")])
        assert weighed.finding.severity == "error"


# The findings that a repair itself raises.


def on_the_plan(machine, package, **options):
    verdict = machine.judge(package, **options)
    return findings_on(verdict.context, topics.PLAN, machine.plan_for(verdict)[0])


def dropped_signature(machine, **options):
    package = replace(TWO_UNSAFE, signatures=("demo-1.0.dist-info/RECORD.jws",))
    return on_the_plan(machine, package, **options)


def replaced_identity(machine, **options):
    core = macho(CORE, rpath=["build"], signature=Signature.IDENTITY)
    untouched = macho(PLUGIN, signature=Signature.IDENTITY)
    return on_the_plan(machine, wheel(core, untouched), **options)


def new_outside_directory(machine, **options):
    lib = machine.install("lib", elf(FOO))
    return on_the_plan(machine, wheel(elf(CORE, [FOO])), add_rpath=lib, **options)


def result_of_reaching_foo(machine, paths_in_the_result, **options):
    """With a header and a symbol version, the library keeps its name."""
    name = "libfoo.so"
    others = [elf(f"{folder}/{name}", exports={"foo": ("V1",)}) for folder in ("demo", "other")]
    others.append(File("demo/foo.h"))
    plan = machine.plan(wheel(elf(CORE, [name]), *others), **options)
    after = machine.judge(wheel(elf(CORE, [name], rpath=paths_in_the_result), *others), **options)
    return findings_on(after.context, topics.RESULT, topics.Result(plan, after.graph))


def misdirected_link(machine, **options):
    return result_of_reaching_foo(machine, ["$ORIGIN/../other", "$ORIGIN"], **options)


@pytest.mark.parametrize(
    ("raised_by", "rule", "severity"),
    [
        (dropped_signature, "stale-metadata", "warning"),
        (replaced_identity, "code-signature", "warning"),
        (new_outside_directory, "external-library", "warning"),
    ],
)
def test_what_a_repair_raises_is_weighed_like_the_rest(machine, raised_by, rule, severity):
    def weighed(**options):
        return [(finding.rule, finding.severity) for finding in raised_by(machine, **options)]

    assert weighed() == [(rule, severity)]
    assert weighed(strict=True) == [(rule, "error")]
    assert weighed(strict=True, ignore=rule) == []
    assert weighed(strict=True, policy=level(machine, rule, "note")) == [(rule, "note")]
    assert weighed(policy=level(machine, rule, "off")) == []


def test_a_result_that_loads_what_was_meant_raises_nothing(machine):
    assert result_of_reaching_foo(machine, ["$ORIGIN", "$ORIGIN/../other"]) == []


# Options with no effect.


def with_option(machine, option, *, has_effect, **options):
    """The verdict on a wheel that the option does, or does not, bear on."""
    lib = machine.install("lib", elf(FOO, defines=["foo"]))
    idle, affected = wheel(elf(CORE)), wheel(elf(CORE, [FOO]))
    match option:
        case "exclude":
            options |= {"exclude": "libfoo.*"}
        case "add-rpath":
            options |= {"add_rpath": lib}
        case "add-needed":
            options |= {"add_needed": FOO, "lib_path": lib}
            affected = wheel(elf(CORE, uses=["foo"]))
        case "use-system":
            options = {"policy": "local", "use_system": "libfoo*", "lib_path": lib} | options
            affected = wheel(elf(CORE), elf("demo.libs/libfoo-0123abcd.so.1"))
        case "include":
            options |= {"include": FOO, "lib_path": lib}
            idle, affected = wheel(File("demo.py"), tag="any"), wheel(File("demo.py"))
    return machine.judge(affected if has_effect else idle, **options)


RELATED_RULES = {
    "exclude": "external-library",
    "add-rpath": "external-library",
    "add-needed": "undefined-symbol",
    "use-system": "bundled-library",
    "include": "dlopen-library",
}


@pytest.mark.parametrize("option", RELATED_RULES)
def test_an_option_is_reported_only_where_it_has_no_effect(machine, option):
    idle = with_option(machine, option, has_effect=False)
    assert findings(idle) == [(UNUSED, "warning", None)]
    assert f"--{option}" in idle.proposals[0].finding.problem
    assert severities(with_option(machine, option, has_effect=False, strict=True)) == ["error"]
    assert findings(with_option(machine, option, has_effect=True), UNUSED) == []


@pytest.mark.parametrize(("option", "related"), RELATED_RULES.items())
def test_only_its_own_rule_silences_it(machine, option, related):
    extends = 'extends = "local"\n' if option == "use-system" else ""
    for rule, left in ((UNUSED, []), (related, ["warning"])):
        policy = machine.policy(f'{extends}[rules]\n{rule} = "off"')
        assert severities(with_option(machine, option, has_effect=False, ignore=rule)) == left
        assert severities(with_option(machine, option, has_effect=False, policy=policy)) == left


def test_silencing_it_leaves_copying_on(machine):
    lib = machine.install("lib", elf(FOO))
    verdict = machine.judge(
        wheel(elf(CORE, [FOO])), lib_path=lib, exclude="libtypo*", ignore=UNUSED
    )
    assert findings(verdict) == [("external-library", "error", CORE)]
    plan, _ = machine.plan_for(verdict)
    assert {edit.source.label for edit in plan.edits} == {CORE, f"{lib}/{FOO}"}


def test_no_setting_lets_a_misdirected_link_pass(machine):
    (finding,) = misdirected_link(machine, ignore="soname-clash")
    assert (finding.rule, finding.severity) == ("soname-clash", "error")
