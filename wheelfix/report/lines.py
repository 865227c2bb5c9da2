"""Lay text out for a terminal or a log."""

import textwrap

from wheelfix.report.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 36}


class Lines:
    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self._width, self._colour = width, colour
        self._lines: list[str] = []

    def add(self, text: str = "", indent: int = 0, style: str = "", hang: int = 0) -> None:
        """Wrap at spaces only, so that a name or a command can be copied."""
        lines = textwrap.wrap(
            printable(text),
            self._width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines or [""]:
            self.add_verbatim(line, style)

    def add_verbatim(self, text: str, style: str = "") -> None:
        text = printable(text)
        if text.lstrip().startswith("::"):  # a command to GitHub's runner
            text = text.replace("::", r"\x3a:", 1)
        self._lines.append(
            f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour and style else text
        )

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)
