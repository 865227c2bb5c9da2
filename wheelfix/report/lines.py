"""Lay text out for a terminal or a log."""

import re
import textwrap

from wheelfix.report.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 36}
_QUOTED_OPTION = r"""--[a-z-]+[ =](?:'[^']*'|"'")+"""
_UNBROKEN_SPACE = "\0"  # stands in for a space that must not end a line


class Lines:
    """A buffer of wrapped, optionally coloured lines of output. `str` gives the whole text."""

    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self._width, self._colour = width, colour
        self._lines: list[str] = []

    def add(self, text: str = "", indent: int = 0, style: str = "", hang: int = 0) -> None:
        """Add a paragraph, wrapped to the width, with its later lines indented by `hang` more.

        `style` is a key of _STYLES, such as "bold" or "red". Lines break only at spaces, and never
        within an option's quoted value, so that the option can be copied into a shell.
        """
        text = printable(text)
        lines = textwrap.wrap(
            re.sub(_QUOTED_OPTION, lambda found: found[0].replace(" ", _UNBROKEN_SPACE), text),
            self._width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines or [""]:
            self.add_verbatim(line.replace(_UNBROKEN_SPACE, " "), style)

    def add_verbatim(self, text: str, style: str = "") -> None:
        """Add one line without wrapping it. Control characters and CI commands are escaped."""
        text = printable(text)
        if text.lstrip().startswith("::"):  # GitHub's runner would obey this line as a command
            text = text.replace("::", r"\x3a:", 1)
        if self._colour and style:
            text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
        self._lines.append(text)

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)
