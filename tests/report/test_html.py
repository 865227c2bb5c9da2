"""The HTML report, as the real browser shows it."""

from dataclasses import replace
from itertools import combinations

import pytest
from selenium.webdriver import ActionChains

from tests.support import conda, macho, reports
from tests.support.browser import Browser
from tests.support.cli import run
from tests.support.linux import library, returns
from tests.support.reports import binary, need, package, report
from wheelfix.report.html.page import render_html

PHONE = {"width": 375, "height": 667}
BOUNDS = "e.getBoundingClientRect().toJSON()"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser):
    def show(*packages, command="repair", dry_run=False, **screen):
        html = render_html(report(*packages, command=command, dry_run=dry_run))
        return browser.open(html, **screen)

    return show


@pytest.fixture
def after(browser, tmp_path):
    """The page that a real run writes."""

    def after(*arguments, expect=0):
        result = run(*arguments, "--report", tmp_path / "report.html")
        assert result.returncode == expect, result.stdout + result.stderr
        return browser.open((tmp_path / "report.html").read_text(encoding="utf-8"))

    return after


def boxes(page):
    return dict(zip(page.texts(".box .name"), page.texts(".box .caption"), strict=True))


def arrows(page, kind):
    return sorted(title.partition(":")[0] for title in page.texts(f".graph .arrow.{kind} title"))


def scrolls_sideways(page):
    return page.run("const e = document.documentElement; return e.scrollWidth > e.clientWidth")


def assert_tidy(page):
    """No box covers another or leaves the picture, and each holds its text."""
    (picture,) = page.each(".graph", BOUNDS)
    frames = page.each(".box rect:not(.stacked)", BOUNDS)
    sides = (("left", "right"), ("top", "bottom"))
    for a, b in combinations(frames, 2):
        assert any(a[end] <= b[start] or b[end] <= a[start] for start, end in sides)
    inside = [(frame, picture) for frame in frames]
    for text in (".name", ".caption"):
        inside += zip(page.each(f".box {text}", BOUNDS), frames, strict=True)
    for inner, outer in inside:
        assert all(outer[start] <= inner[start] < inner[end] <= outer[end] for start, end in sides)


@pytest.mark.parametrize(
    ("packages", "dry_run", "verdict"),
    [
        ([package()], False, "OK"),
        ([reports.repaired()], False, "Repaired: 1 fixed, 1 warning left"),
        ([reports.repaired()], True, "Would be repaired: 1 fixed, 1 warning left"),
        ([reports.failed()], False, "Failed: 1 error blocks the repair"),
        ([reports.damaged()], False, "Could not be processed"),
        ([package(), reports.failed()], False, "2 packages: 1 failed, 1 OK"),
    ],
)
def test_the_verdict_comes_first(show, packages, dry_run, verdict):
    page = show(*packages, dry_run=dry_run, **PHONE)
    _sign, first, *_ = page.visible_text().splitlines()
    assert first == verdict
    assert page.driver.title.startswith(verdict)
    assert not scrolls_sideways(page.unfold())


def test_of_several_packages_the_failures_are_first_and_unfolded(show):
    page = show(reports.repaired("a.whl"), reports.failed("b.whl"), reports.damaged("c.whl"))
    assert page.texts(".package > summary code") == ["c.whl", "b.whl", "a.whl"]
    assert "it is not a zip file" in page.visible_text()
    assert "libgone.so.3" in page.visible_text()
    assert "libfoo" not in page.visible_text()
    page.find(".package > summary")[2].click()
    assert "libfoo" in page.visible_text()
    ids = page.each("[id]", "e.id")
    assert len(set(ids)) == len(ids) == 6


def test_the_graph_marks_what_changed_and_what_is_left(show):
    page = show(reports.repaired())
    assert boxes(page) == {
        "core.so": "✓ edited",
        "libfoo.so.1": "+ copied in",
        "libouter.so": "! warning",
        "libinner.so": "library",
        "libplugin.so": "library",
    }
    assert arrows(page, "fixed") == ["libfoo.so.1"]
    assert arrows(page, "fragile") == ["libinner.so"]
    assert arrows(page, "dlopen") == ["libplugin.so"]
    assert_tidy(page)


def test_an_arrow_is_fixed_only_if_the_repair_fixed_it(show):
    whole = reports.repaired()
    page = show(replace(whole, findings=whole.findings[1:], changes=whole.changes[2:]))
    assert arrows(page, "broken") == ["libfoo.so.1"]
    assert boxes(page)["libfoo.so.1"] == "not in the package"


def test_a_dry_run_does_not_claim_to_have_done_anything(show):
    page = show(replace(reports.repaired(), output=None), dry_run=True)
    assert boxes(page)["libfoo.so.1"] == "+ to be copied in"
    assert "Planned edits" in page.texts("h2")
    assert "nothing: this was a dry run" in page.visible_text()


def test_arrows_differ_in_more_than_colour(show):
    page = show(reports.repaired(), reports.failed()).unfold()
    shape = "['strokeWidth', 'strokeDasharray'].map(name => getComputedStyle(e)[name]).join()"
    kinds = ("broken", "fragile", "fixed", "sound")
    assert len({page.each(f".graph .{kind} .line", shape)[0] for kind in kinds}) == len(kinds)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(show, scheme):
    def luminance(colour):
        channels = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    page = show(reports.repaired(), reports.failed(), scheme=scheme).unfold()
    pairs = page.each(
        "body, .card, .badge, .sign, del, ins",
        "[getComputedStyle(e).color, getComputedStyle(e).backgroundColor]",
    )
    assert (luminance(pairs[0][1]) < 0.5) == (scheme == "dark")
    pairs += page.each(
        ".box text",
        "[e, e.parentNode.querySelector('rect')].map(part => getComputedStyle(part).fill)",
    )
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert lighter / darker >= 4.5, pair


def test_a_box_shows_its_arrows_and_leads_to_its_details(show):
    page = show(reports.repaired())
    traces = "getComputedStyle(e).display != 'none'"
    assert not any(page.each(".trace", traces))
    (box,) = page.find(".box.edited rect")
    ActionChains(page.driver, duration=0).move_to_element(box).perform()
    assert sum(page.each(".trace", traces)) == 1
    assert "libc.so.6" not in page.visible_text()
    ActionChains(page.driver).click().perform()
    assert page.texts(":target b") == ["demo/core.so"]
    assert "libc.so.6" in page.visible_text()


def test_findings_edits_and_sizes_are_told(show):
    page = show(reports.repaired())
    assert page.texts(".badge") == ["! warning", "✓ fixed"]
    assert page.texts(".remedy") == ["Link again.", "wheelfix repair copies it from /build."]
    edits = page.each(".entry .edit", "[...e.children].map(cell => cell.textContent)")
    assert ["needed", "libfoo.so.1", "libfoo-0123abcd.so.1"] in edits
    assert ["search-path", "none", "RPATH $ORIGIN/../demo.libs"] in edits
    assert "-0123abcd" in page.texts("ins b")
    assert "100.0 kB → 400.0 kB (+300.0 kB)" in page.visible_text()
    assert page.texts(".bar .figure") == ["+301.0 kB", "-1.0 kB"]
    grown, shrunk = page.each(".bar rect", "e.getBoundingClientRect().width")
    assert grown > 100 * shrunk > 0


def test_a_remedy_is_in_sight_where_a_list_is_folded(show):
    findings = [reports.missing("core.so", f"lib{number}.so") for number in range(30)]
    text = show(package("failed", findings=findings)).visible_text()
    assert "lib29.so" not in text
    assert "Pass --lib-path DIR." in text


def test_binaries_that_fare_alike_share_a_box(show):
    modules = [binary(f"m{n}.so", need("libblas.so"), role="extension") for n in range(100)]
    page = show(
        package(
            "failed",
            binaries=[*modules, binary("libblas.so")],
            findings=[reports.finding("m7.so", "uses dgemm, which nothing defines")],
        )
    )
    assert boxes(page) == {
        "99 extensions": "such as m0.so",
        "m7.so": "✕ error",
        "libblas.so": "library",
    }


def test_names_are_shortened_only_while_they_stay_distinct(show):
    files = ["libz-0123abcd.so.1.3", "libq-0123abcd.so.5", "libq-4567abcd.so.5", "a/x.so", "b/x.so"]
    module = binary("_core.cpython-311-x86_64-linux-gnu.so", *map(need, files))
    page = show(package(binaries=[module, *map(binary, files)]))
    assert set(boxes(page)) == {"_core", "libz.so.1", *files[1:]}


def test_a_thicket_loses_only_sound_arrows_that_a_path_implies(show):
    files = [f"lib{number}.so" for number in range(8)]
    binaries = [binary(file, *map(need, files[n + 1 :])) for n, file in enumerate(files)]
    binaries.append(binary("tool", need(files[0]), need(files[7], "unreachable")))
    page = show(package("failed", binaries=binaries))
    assert arrows(page, "sound") == files
    assert arrows(page, "broken") == ["lib7.so"]
    assert "21 arrows that a longer path implies" in page.visible_text()


def test_a_cycle_is_drawn_whole(show):
    ring = [binary(a, need(b), need(a)) for a, b in ("ab", "bc", "ca")]
    page = show(package(binaries=ring))
    assert arrows(page, "sound") == ["a", "b", "c"]
    assert_tidy(page)


@pytest.mark.parametrize(
    ("route", "headings"), [("own-path", ["arm64 and x86_64"]), ("missing", ["arm64", "x86_64"])]
)
def test_slices_get_a_graph_each_only_where_they_differ(show, route, headings):
    binaries = [
        each
        for arch, how in (("x86_64", "own-path"), ("arm64", route))
        for each in (binary("m.so", need("z.dylib", how), arch=arch), binary("z.dylib", arch=arch))
    ]
    page = show(package(binaries=binaries))
    assert page.texts("h3") == headings
    assert len(page.find(".graph")) == len(headings)


@pytest.mark.parametrize(
    "name",
    [
        "<script>document.title = 'ran'</script>",
        "\"'><img src=x onerror=\"document.title = 'ran'\">",
        "</title></style></svg><iframe src=x>&lt;",
        "x" * 1500,
    ],
    ids=["script", "attribute", "closing tags", "long"],
)
@pytest.mark.parametrize("count", [1, 2])
def test_names_stay_text(show, name, count):
    elements = "e.tagName + ' ' + e.getAttributeNames()"
    harmless = show(*reports.named("plain")[:count]).unfold().each("*", elements)
    page = show(*reports.named(name)[:count], **PHONE).unfold()
    assert page.each("*", elements) == harmless
    assert f"Pass {name}" in page.texts(".remedy")
    assert page.driver.title != "ran"
    assert not page.complaints()
    assert not scrolls_sideways(page)


def test_what_cannot_be_printed_is_spelled_out(show):
    page = show(*reports.named("a\udcff\0\x1b\u202eb"))
    assert r"Pass a\udcff\x00\x1b\u202eb" in page.texts(".remedy")


def test_the_page_asks_for_nothing(show):
    page = show(reports.repaired(), reports.failed()).unfold()
    assert page.requests() == [page.driver.current_url]
    assert not page.complaints()


def test_markup_that_slipped_through_could_neither_run_nor_load(browser, tmp_path):
    (sheet := tmp_path / "hide.css").write_text("h1 { display: none !important }")
    slipped = (
        f"<script>document.title = 'ran'</script><link rel=stylesheet href='{sheet.as_uri()}'>"
    )
    page = browser.open(render_html(report(package())).replace("<main>", f"<main>{slipped}"))
    assert page.driver.title != "ran"
    assert page.find("h1")[0].is_displayed()
    assert sum("Content Security Policy" in text for text in page.complaints()) == 2


def test_thousands_of_binaries_make_a_page_of_bounded_size_that_shows_the_error(show):
    small, large = reports.tangled(500), reports.tangled(5000)
    sizes = [len(render_html(report(each))) for each in (small, large)]
    assert sizes[1] < min(1.2 * sizes[0], 1_000_000)
    page = show(large)
    assert boxes(page)["libgone.so.3"] == "✕ not found"
    assert arrows(page, "broken") == ["libgone.so.3"]
    assert f"{5001 - len(boxes(page)):,} more files" in page.visible_text()
    assert "demo/lib04999.so needs libgone.so.3" in page.visible_text()
    assert page.texts("h2")[:2] == ["Findings", "Dependencies"]
    assert page.run("return document.body.scrollHeight") < 3500
    (canvas,) = page.each(".canvas", BOUNDS)
    assert [box["bottom"] < canvas["bottom"] for box in page.each(".box.error", BOUNDS)] == [
        True
    ] * 2
    assert not scrolls_sideways(page)
    assert all(page.each(".box[href]", "!!document.querySelector(e.getAttribute('href'))"))
    assert_tidy(page)
    assert "Left out here: 4,700 more" in page.unfold().visible_text()


@pytest.mark.parametrize("count", [5, 20, 59])
def test_any_tangle_of_cycles_is_drawn_tidily(show, count):
    page = show(reports.tangled(count))
    assert arrows(page, "broken") == ["libgone.so.3"]
    assert_tidy(page)


def test_more_broken_arrows_than_can_be_drawn_are_counted(show):
    files = [f"lib{number}.so" for number in range(30)]
    binaries = [binary(file, *(need(other, "unreachable") for other in files)) for file in files]
    page = show(package("failed", binaries=binaries))
    assert f"{30 * 29 - len(arrows(page, 'broken'))} more arrows" in page.visible_text()


def test_a_real_wheel_from_failure_to_repair(project, after):
    wheel = project.simple()
    page = after("repair", wheel, expect=1)
    assert boxes(page) == {"core.so": "✕ error", "libfoo.so.1": "✕ not found"}
    assert arrows(page, "broken") == ["libfoo.so.1"]

    page = after("repair", wheel, "-l", project.libs)
    copies = dict.fromkeys(["libbar.so.2", "libfoo.so.1"], "+ copied in")
    assert boxes(page) == {"core.so": "✓ edited"} | copies
    assert arrows(page, "fixed") == list(copies)
    assert "as compressed in the wheel" in page.visible_text()

    page = after("why", "libfoo", wheel)
    assert "demo/core.so needs libfoo.so.1: not found" in page.visible_text()


def test_a_real_conda_package_and_directory(project, after):
    bar = library(project.build / "private/libbar.so.2", returns("bar", 40))
    foo = library(project.libs / "libfoo.so.1", returns("foo", "bar()", "bar"), bar)
    files = {"lib/libfoo.so.1": foo, "private/libbar.so.2": bar}
    for target in ([conda.build(project.root, files=files)], [project.build, "--in-place"]):
        page = after("repair", *target)
        assert boxes(page)["libfoo.so.1"] == "✓ edited"
        assert arrows(page, "fixed") == ["libbar.so.2"]
        assert "before any compression" in page.visible_text()


def test_a_real_universal2_wheel(project, after):
    slices = [macho.bundle(project.build / f"core.{a}.so", arch=a) for a in ("x86_64", "arm64")]
    files = {"demo/core.so": macho.fat(project.build / "core.so", *slices)}
    page = after("show", project.wheel(files, platform="macosx_11_0_universal2"))
    assert "arm64 and x86_64" in page.texts("h3")
    assert page.texts(".bar code") == ["demo/core.so"]


def test_the_same_run_gives_the_same_page(project):
    arguments = ["repair", project.simple(), "-l", project.libs, "--report"]
    pages = [project.root / f"{seed}.html" for seed in range(3)]
    for page in pages:
        assert run(*arguments, page, env={"PYTHONHASHSEED": page.stem}).returncode == 0
    assert len({page.read_bytes() for page in pages}) == 1
