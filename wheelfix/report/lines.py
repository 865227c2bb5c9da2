"""Lay text out for a terminal or a log."""

import textwrap

from wheelfix.patterns import lazy_pattern
from wheelfix.report.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 36}
_QUOTED_OPTION = lazy_pattern(r"""--[a-z-]+[ =](?:'[^']*'|"'")+""")
_UNBROKEN_SPACE = "\0"  # which no printable text has


class Lines:
    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self._width, self._colour = width, colour
        self._lines: list[str] = []

    def add(self, text: str = "", indent: int = 0, style: str = "", hang: int = 0) -> None:
        """Wrap at spaces only, and never within quotes, so that an option can be copied."""
        lines = textwrap.wrap(
            _QUOTED_OPTION.sub(
                lambda found: found[0].replace(" ", _UNBROKEN_SPACE), printable(text)
            ),
            self._width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines or [""]:
            self.add_verbatim(line.replace(_UNBROKEN_SPACE, " "), style)

    def add_verbatim(self, text: str, style: str = "") -> None:
        text = printable(text)
        if text.lstrip().startswith("::"):  # a command to GitHub's runner
            text = text.replace("::", r"\x3a:", 1)
        self._lines.append(
            f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour and style else text
        )

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)
