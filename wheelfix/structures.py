"""Dataclasses that cost a third as much to define, for the types that are not public.

`dataclass(frozen=True)` compiles six methods for each class whenever wheelfix starts. Here only
`__init__` is compiled, and it is mypy that refuses an assignment to a field.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def structure(
    *, eq: bool = True, kw_only: bool = False, slots: bool = False
) -> Callable[[Class], Class]:
    """Return a class decorator that makes a dataclass which is quick to define.

    Only mypy treats the class as frozen. The options are `dataclass`'s, and with `eq` its instances
    are also hashed by their fields.
    """

    def define(plain: Class) -> Class:
        # Given no docstring, dataclass would spend time on building one from the signature.
        plain.__doc__ = plain.__doc__ or plain.__name__
        made: Any = dataclass(plain, eq=False, repr=False, kw_only=kw_only, slots=slots)
        made.__repr__ = _describe
        if eq:
            values = attrgetter(*(each.name for each in fields(made)))
            made.__eq__ = lambda a, b: type(a) is type(b) and values(a) == values(b)
            made.__hash__ = lambda self: hash(values(self))
        defined: Class = made
        return defined

    return define


def _describe(value: Any) -> str:
    shown = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__name__}({', '.join(shown)})"
