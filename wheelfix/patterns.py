"""Regular expressions that are compiled when first used, since most runs use few of them."""

import re
from typing import AnyStr, cast


class _Lazy:
    def __init__(self, text: str | bytes, flags: int) -> None:
        self._text, self._flags = text, flags

    def __getattr__(self, name: str) -> object:
        found = getattr(re.compile(self._text, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """For a module's constants. Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Lazy(text, flags))
