"""Which of a binary's functions seem to use an instruction set."""

from collections.abc import Iterable
from functools import cached_property

from wheelfix.formats.cpu_tests import exports_kernels, may_test_cpu
from wheelfix.formats.encodings import Encoding
from wheelfix.formats.machine_code import Function, MachineCode
from wheelfix.model.binary import Image, Role

FEW, MANY = 3, 10  # functions


class Usage:
    """A binary's code, with what is known of its means to test the CPU."""

    def __init__(self, code: MachineCode, image: Image) -> None:
        self.code, self.image = code, image
        self.is_library = image.role is Role.LIBRARY

    @cached_property
    def may_dispatch(self) -> bool:
        """Whether the binary has any means to choose code by the CPU."""
        return may_test_cpu(self.code, self.image)

    def exported_with(self, encoding: Encoding) -> list[Function]:
        """Return the exported functions that use an instruction set, if most of them do.

        They show the project's own code where a static library is most of the file.
        """
        exported = self.code.exported_functions
        new, old = users_of(encoding, exported)
        # Up to half may be kernels, beside their fallbacks.
        if 2 * len(new) <= len(exported) or len(new) < 8 * len(old):
            return []
        # What a module exports beside its init function may be a static library's kernels.
        is_enough = (len(new) >= FEW and self.is_library) or not self.may_dispatch
        return new if is_enough and not exports_kernels(self.image) else []


def users_of(
    encoding: Encoding, functions: Iterable[Function]
) -> tuple[list[Function], list[Function]]:
    """Return the functions that use only the new encoding, and those that use only the old one.

    One that uses both makes its own test of the CPU, as does one with a guard.
    """
    new, old = [], []
    for function in functions:
        is_old = bool(encoding.old and encoding.old.is_in(function.code))
        if encoding.new.is_in(function.code):
            if not is_old and not (encoding.guard and encoding.guard.is_in(function.code)):
                new.append(function)
        elif is_old:
            old.append(function)
    return new, old
