"""The HTML report: one page that needs no network and runs no script."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files

from wheelfix.model.report import PackageReport, Report, Status
from wheelfix.report import digest
from wheelfix.report.html import binaries as html_binaries
from wheelfix.report.html import sections as html_sections
from wheelfix.report.html.markup import Markup, code, folded, join, tag
from wheelfix.version import __version__

_SIGNS = {Status.OK: "✓", Status.REPAIRED: "✓", Status.FAILED: "✕", Status.ERROR: "!"}
_MOST_OPEN = 3  # of several packages, this many failures start unfolded
_MOST_REASONS = 20


def render_html(report: Report) -> str:
    """Return the report as one self-contained HTML page."""
    packages = digest.worst_first(report)
    if len(packages) == 1:
        title = f"{digest.headline(packages[0], report)} · {packages[0].input.name}"
        body = _one_package(packages[0], report)
    else:
        title, body = digest.totals(report), _several_packages(packages, report)
    footer = tag("footer", f"wheelfix {__version__} · {report.command}")
    page = tag("html", _head(title), tag("body", tag("main", body), footer), lang="en")
    return f"<!doctype html>\n{page}\n"


def _head(title: str) -> Markup:
    style = (files("wheelfix.report.html") / "report.css").read_text(encoding="utf-8")
    digest_of_style = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest_of_style}'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    settings = Markup(
        '<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<link rel="icon" href="data:,">'  # stops a browser from requesting favicon.ico
    )
    return tag("head", settings, tag("title", title), tag("style", Markup(style)))


def _sign(status: Status) -> Markup:
    return tag(f"span.sign.{status}", _SIGNS[status], aria_hidden="true")


def _one_package(package: PackageReport, report: Report) -> Markup:
    header = tag(
        "header",
        tag("h1", _sign(package.status), tag("span", digest.headline(package, report))),
        tag("p.input", code(package.input)),
    )
    return join(header, _details(package, report, "package"))


def _several_packages(packages: Sequence[PackageReport], report: Report) -> Markup:
    """Render each package as a line that unfolds, so that the lines are a table of contents too."""
    worst = packages[0].status if packages else Status.OK
    header = tag("header", tag("h1", _sign(worst), tag("span", digest.totals(report))))
    folds = (
        tag(
            "details.package",
            tag(
                "summary",
                _sign(package.status),
                tag("span", tag("b", digest.headline(package, report)), code(package.input)),
            ),
            _details(package, report, f"package-{number}"),
            open=number < _MOST_OPEN and package.exit_status != 0,
        )
        for number, package in enumerate(packages)
    )
    return join(header, folds)


def _details(package: PackageReport, report: Report, prefix: str) -> Markup:
    problem = tag("p.card.problem", html_sections.prose(package.error)) if package.error else None
    sections = (
        tag("section", tag("h2", h), body) for h, body in _sections(package, report, prefix)
    )
    return join(problem, _facts(package, report), sections)


def _facts(package: PackageReport, report: Report) -> Markup:
    rows = (
        tag("div.wide" if name in ("Wrote", "Warning") else "div", tag("dt", name), tag("dd", text))
        for name, text in digest.facts(package, report)
    )
    reasons = html_sections.name_list(package.best_tag_reasons, _MOST_REASONS)
    why = folded(f"What rules out a tag older than {package.best_tag}", reasons)
    return join(tag("dl.facts", rows), why if package.best_tag_reasons else None)


def _sections(package: PackageReport, report: Report, prefix: str) -> Iterator[tuple[str, Markup]]:
    """Yield the heading and the body of each section of a package's report."""
    if package.searches:
        yield "Where the loader looks", html_binaries.searches(package)
    # For a failed package, the findings and their remedies are what the reader wants first.
    findings_first = package.status is Status.FAILED
    if findings_first:
        yield "Findings", html_sections.findings(package)
    if package.binaries:
        yield "Dependencies", html_binaries.dependencies(package, report.dry_run, prefix)
    if package.findings and not findings_first:
        yield "Findings", html_sections.findings(package)
    if package.changes:
        yield "Planned edits" if report.dry_run else "Edits", html_sections.edits(package)
    if any(each.before != each.after for each in package.sizes):
        is_wheel = package.input.suffix == ".whl" or report.command == "unmanylinuxize"
        yield "Where the size went", html_sections.growth(package, is_wheel)
    elif any(binary.in_package for binary in package.binaries):
        yield "Largest binaries", html_sections.largest(package)
