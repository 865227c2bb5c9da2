"""Find where a wheel creates its cffi FFI objects, whose dlopen the import hook has to wrap."""

from functools import cached_property

from wheelfix.archives.wheel.python_source import is_python
from wheelfix.model.binary import Role
from wheelfix.model.package import Contents, Member
from wheelfix.names import is_in_tests


class CffiUse:
    """Finds where a wheel creates its cffi FFI objects, whose dlopen the import hook must wrap.

    The answers are cached, since each takes decompressing many files.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @cached_property
    def has_a_compiled_dlopen(self) -> bool:
        """Whether the wheel may call dlopen on a cffi FFI object that its source does not create.

        Such an object comes from a compiled cffi module, for example. The import hook cannot wrap
        its dlopen.
        """
        contents = self._contents
        if not contents.calls_dlopen:
            return False
        assert contents.read_member
        for member in contents.members.values():
            is_a_module = member.binary and member.binary.images[0].role is Role.EXTENSION
            if is_a_module and b"_cffi_backend" in contents.read_member(member):
                return True
        return not self.ffi_makers

    @cached_property
    def ffi_makers(self) -> list[Member]:
        """The Python files, outside the wheel's tests, that create a cffi FFI object.

        The list is empty if no Python source in the wheel calls dlopen.
        """
        contents, read, makers = self._contents, self._contents.read_member, []
        for path, member in contents.members.items() if contents.calls_dlopen else ():
            is_source = is_python(path, member.size) and contents.in_site_packages(path)
            if read and is_source and not is_in_tests(path) and b"FFI(" in read(member):
                makers.append(member)
        return makers
