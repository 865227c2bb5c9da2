"""Path lookup as the kernel does it, over packages' files laid on top of real directories."""

import os
import posixpath
from collections.abc import Collection, Mapping, Sequence

from wheelfix.host.paths import is_absolute, real_path, slashed
from wheelfix.host.source import names_in
from wheelfix.model.package import PREFIX, Environment, Member

_MOST_SYMLINKS = 40


def is_under(path: str, directory: str) -> bool:
    """Return whether a path is the directory or lies below it, judging by the text alone."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def _is_there(path: str) -> bool:
    # lexists would say no to a name that the locale cannot spell.
    return os.path.lexists(os.fsencode(path))


class Tree:
    """A virtual file system: the files of packages, laid over this machine's directories."""

    def __init__(
        self,
        members: Mapping[str, Member],
        environment: Environment | None = None,
        sysroot: str | None = None,
        vacated: Collection[str] = (),
    ) -> None:
        """Build the tree from `members`, by installed path, with `environment` under PREFIX.

        Absolute symlinks in `sysroot` are kept inside it. `vacated` are folders that count as
        absent, because the installer moves their files elsewhere.
        """
        self.members, self._environment = members, environment
        self._prefix = environment.top if environment else None
        # Map the real path of each member that was read through a symlink to the member's path, so
        # that both paths resolve to one file.
        linked = {member.real_path: path for path, member in members.items() if member.real_path}
        others = environment.linked.items() if environment else ()
        self._linked = {real: path for real, path in others if path not in members} | linked
        self._sysroot = sysroot and real_path(sysroot)
        self._resolved: dict[str, str | None] = {"": ""}
        self._vacated = vacated
        self._listings: dict[str, list[str]] = {}
        self._children: dict[str, set[str]] = {}
        for path in members:
            while path:
                path, _, name = path.rpartition("/")
                known = path in self._children
                self._children.setdefault(path, set()).add(name)
                if known:
                    break

    def on_disk(self, path: str) -> str | None:
        """Return the path on this machine behind a path of the tree, or None if there is none."""
        if not is_under(path, PREFIX):
            # "" stands for the root, and "C:" for that of a drive.
            return path if is_absolute(path) else f"{path}/"
        return self._prefix and self._prefix + path.removeprefix(PREFIX)

    def resolve(self, path: str, depth: int = 0) -> str | None:
        """Return the path with its symlinks, "." and ".." resolved, or None if nothing is there.

        `depth` counts the symlinks that have been followed so far, so that a loop ends.
        """
        if path in self._resolved:
            return self._resolved[path]
        directory, _, last = path.rpartition("/")
        if directory and directory in self._resolved and "\0" not in last:
            above = self._resolved[directory]
            resolved = None if above is None else self._step(above, last, depth)
        else:
            resolved = self._from_the_top(path, depth)
        self._resolved[path] = resolved
        return resolved

    def _from_the_top(self, path: str, depth: int) -> str | None:
        drive, rest = os.path.splitdrive(path)
        if "\0" in path or not (rest.startswith("/") or (drive and not rest)):
            return None
        *folders, last = rest.split("/")
        above: str | None = drive
        for name in folders:
            if above is not None:
                above = self._step(above, name, depth)
        if len(folders) > 1 and not depth:
            self._resolved[path.rpartition("/")[0]] = above
        return None if above is None else self._step(above, last, depth)

    def _step(self, directory: str, name: str, depth: int) -> str | None:
        """Resolve `name` in the already resolved `directory`. Return None if nothing is there."""
        if name in ("", "."):
            return directory
        if name == "..":
            return self._parent(directory)
        path = f"{directory}/{name}"
        if self._resolved.get(path) == path or path in self._children:
            return path
        if path in self._vacated:
            return None
        if path in self._linked:
            return self._linked[path]
        if member := self.members.get(path):
            target = member.link
        elif (real := self.on_disk(path)) and _is_there(real):
            target = slashed(os.readlink(real)) if os.path.islink(real) else None
            if target and self._stands_for_a_file(real, target):
                target = None
        else:
            return None
        if target is None:
            self._resolved[path] = path
            return path
        if depth >= _MOST_SYMLINKS:
            return None
        return self.resolve(self._link_target(directory, target), depth + 1)

    def _parent(self, directory: str) -> str | None:
        if self._linked and os.path.islink(directory):
            directory = real_path(directory)  # a linked folder, whose files are members
        # Nothing is known about what surrounds an installed archive.
        return None if directory == PREFIX else directory.rpartition("/")[0]

    def _stands_for_a_file(self, link: str, target: str) -> bool:
        """Return whether an installer made this symlink in place of copying a package's file."""
        if not (environment := self._environment):
            return False
        if member := environment.read.get(link):
            return member.link is None
        name, other = (path.removeprefix(f"{environment.top}/") for path in (link, target))
        is_alike = is_absolute(target) and posixpath.basename(name) == posixpath.basename(other)
        is_only_listed = name in environment.owners and other not in environment.owners
        return is_alike and is_only_listed and os.path.isfile(link)

    def _link_target(self, directory: str, target: str) -> str:
        if self._prefix and is_under(directory, PREFIX) and is_under(target, self._prefix):
            return PREFIX + target.removeprefix(self._prefix)
        root = self._sysroot
        if root and is_under(directory, root) and target.startswith("/"):
            leaves_the_sysroot = not os.path.realpath(posixpath.dirname(target)).startswith(root)
            if leaves_the_sysroot:
                return root + target
        return target if is_absolute(target) else f"{directory}/{target}"

    def tidy(self, directory: str) -> str:
        """Return the path with "." and ".." removed, and its symlinks kept.

        If that would name another directory, because ".." follows a symlink, return the real path.
        """
        plain, real = posixpath.normpath(directory), self.resolve(directory)
        return plain if real is None or real == self.resolve(plain) else real

    def is_directory(self, path: str) -> bool:
        """Return whether a path leads to a directory, of a package or on this machine."""
        resolved = self.resolve(path)
        if resolved is None:
            return False
        return resolved in self._children or os.path.isdir(self.on_disk(resolved) or "")

    def names_in(self, directory: str) -> Sequence[str]:
        """Return the sorted names in a directory; none if it does not exist."""
        resolved = self.resolve(directory)
        if resolved is None:
            return []
        if resolved not in self._listings:
            names = {*self._children.get(resolved, ()), *names_in(self.on_disk(resolved) or "")}
            self._listings[resolved] = sorted(names)
        return self._listings[resolved]
