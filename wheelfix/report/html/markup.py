"""Build HTML and SVG so that text is escaped unless it is known to be markup."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TypeAlias, TypeVar

from wheelfix.report.digest import left_out, shown

Item = TypeVar("Item")


class Markup(str):
    """A string of HTML that goes into a page without being escaped."""


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*children: Content) -> Markup:
    """Concatenate content as HTML: escape plain text, flatten iterables, and skip None."""
    return Markup("".join(map(_markup, children)))


def _markup(child: Content) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Markup) else escape(shown(child))
    return join(*child or ())


def tag(selector: str, *children: Content, **attributes: object) -> Markup:
    """Build an HTML element. `selector` is its name and classes, as in "td.old".

    Children that are not Markup are escaped. An attribute that is None or False is left out, and
    "_" in its name becomes "-".
    """
    name, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"'
        for key, value in given.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def code(text: object) -> Markup:
    """Return text, escaped, in a <code> element."""
    return tag("code", str(text))


def folded(summary: Content, *children: Content) -> Markup:
    """Return a closed <details> element, which shows only `summary` until it is opened."""
    return tag("details", tag("summary", summary), children)


def long_list(
    items: Sequence[Item], render: Callable[[Item], Markup], visible: int, most: int
) -> Markup:
    """Render the first `visible` items, and the others in a closed <details> element.

    Items after the first `most` are not rendered, but only counted.
    """
    if len(items) <= visible:
        return join(map(render, items))
    rest = tag("p.aside", left_out(len(items) - most)) if len(items) > most else None
    hidden = folded(f"{len(items) - visible:,} more", map(render, items[visible:most]), rest)
    return join(map(render, items[:visible]), tag("div.more", hidden))
