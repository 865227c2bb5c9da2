"""The Markdown report, as an independent parser reads it."""

import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.support import reports
from tests.support.cli import run
from tests.support.reports import package, report
from wheelfix.report.markdown import render_markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def lines(markdown):
    """The text of each heading, paragraph, list item and cell."""
    blocks = (token for token in PARSER.parse(markdown) if token.type == "inline")
    return ["".join(child.content for child in block.children) for block in blocks]


def outline(markdown):
    """All but the text and the code spans: what a name must not be able to change."""
    return [
        (each.type, each.content * each.type.startswith("html"))
        for token in PARSER.parse(markdown)
        for each in token.children or [token]
        if each.type not in ("text", "code_inline")
    ]


def outside_code(markdown):
    children = (child for token in PARSER.parse(markdown) for child in token.children or ())
    return " ".join(child.content for child in children if child.type == "text")


def test_a_repair_is_told_verdict_first():
    told = lines(render_markdown(report(reports.repaired())))
    assert told[0] == "✅ Repaired: 1 fixed, 1 warning left"
    assert "Tag: linux_x86_64 → manylinux_2_28_x86_64" in told
    assert "Size: 100.0 kB → 400.0 kB (+300.0 kB)" in told
    assert "demo/core.so needs libfoo.so.1, which is not in the wheel." in told
    assert "→ wheelfix repair copies it from /build." in told
    assert "demo/core.so|needed|libfoo.so.1|libfoo-0123abcd.so.1" in "|".join(told)
    assert "demo.libs/libfoo-0123abcd.so.1|0 B|301.0 kB|+301.0 kB" in "|".join(told)


def test_what_is_left_to_do_is_not_folded_away():
    unfolded = render_markdown(report(reports.repaired())).partition("<details>")[0]
    assert "only by luck" in unfolded
    assert "not in the wheel" not in unfolded


def test_a_dry_run_says_so():
    markdown = render_markdown(report(replace(reports.repaired(), output=None), dry_run=True))
    assert lines(markdown)[0].startswith("✅ Would be repaired")
    assert "4 planned edits" in markdown


def test_several_packages_are_listed_worst_first():
    packages = package(name="a.whl"), reports.failed("b.whl"), reports.damaged("c.whl")
    told = lines(render_markdown(report(*packages, command="check")))
    assert told[0] == "❌ 3 packages: 1 could not be processed, 1 failed, 1 OK"
    assert told[3:9:2] == ["c.whl", "b.whl", "a.whl"]
    assert "Error: c.whl: it is not a zip file. Build it again." in told


def test_one_problem_in_many_files_is_told_once():
    findings = [reports.missing(f"m{number}.so", "libz.so") for number in range(50)]
    told = lines(render_markdown(report(package("failed", findings=findings))))
    assert [line for line in told if "libz.so" in line] == [
        "Each of m0.so, m1.so, m2.so and 47 more needs libz.so, which is nowhere to be found."
    ]


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("<img src=x> </details> <!-- &amp;", None),
        ("[a](https://example.invalid) ![b](c) www.example.invalid a@example.invalid", None),
        ("@octocat #1 GH-2 :tada: $x$ *a* _b_ ~~c~~ [^1] \\", None),
        ("1. a", None),
        ("a | b \\| c", r"a \x7c b \\x7c c"),
        ("` <b> ``` `wheelfix a`<b>", r"\x60 <b> \x60\x60\x60 \x60wheelfix a\x60<b>"),
        ("a\n\n# b\r\udcff", r"a\n\n# b\r\udcff"),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_names_stay_text(name, spelled, count):
    markdown = render_markdown(report(*reports.named(name)[:count]))
    assert outline(markdown) == outline(render_markdown(report(*reports.named("plain")[:count])))
    assert f"→ Pass {spelled or name}" in lines(markdown)
    # GitHub would act on these in any text, escaped or not.
    assert not re.search(r"[@#$<&\[]|GH-|:\w|example", outside_code(markdown))


def test_long_lists_are_cut_with_a_count():
    markdown = render_markdown(report(reports.tangled(3000), command="check"))
    assert len(markdown) < 20_000
    assert "demo/lib02999.so needs libgone.so.3, which is nowhere to be found." in lines(markdown)
    assert "Left out here: 2,980 more" in markdown


def test_it_fits_githubs_limit_and_keeps_the_failure():
    wordy = reports.named("名" * 900)[0]
    markdown = render_markdown(report(*[wordy] * 40, reports.failed()))
    assert 900_000 < len(markdown.encode()) <= 2**20
    assert "libgone.so.3" in markdown
    assert markdown.count("<details>") == markdown.count("</details>")
    assert lines(markdown)[-1].startswith("The rest does not fit")


def test_a_real_run_writes_it(project):
    path = project.root / "summary.md"
    assert run("repair", project.simple(), "-l", project.libs, "--report", path).returncode == 0
    told = lines(path.read_text(encoding="utf-8"))
    assert told[0] == "✅ Repaired: 3 fixed"
    assert "demo/core.so needs libfoo.so.1, which is not in the wheel." in told
