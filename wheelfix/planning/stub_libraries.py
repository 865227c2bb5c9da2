"""Plan stub libraries, which have no code and only load another library."""

import posixpath

from wheelfix.model.binary import Image, Linkage
from wheelfix.model.plan import GeneratedFile
from wheelfix.planning.draft import relative_entry
from wheelfix.planning.drafts import Drafts


def forwarder(drafts: Drafts, alias: str, target: str, like: Image) -> GeneratedFile:
    """Return a stub at `alias` that loads `target`, in place of a symlink, which wheels lack.

    Both are installed paths.
    """
    return stub_for(drafts, alias, posixpath.basename(alias), target, like)


def stub_for(
    drafts: Drafts, path: str, name: str | None, target: str, like: Image
) -> GeneratedFile:
    """Return a stub at `path`, with the SONAME `name`, that loads the library at `target`."""
    directory, needed = posixpath.split(target)
    entry = relative_entry(drafts.context.loader.origin, posixpath.dirname(path), directory)
    return empty_library(drafts, path, Linkage(name, (needed,), (entry,)), like)


def empty_library(drafts: Drafts, path: str, linkage: Linkage, like: Image) -> GeneratedFile:
    """Return a new member that is a stub library with this linkage, for the CPU of `like`."""
    return GeneratedFile(
        drafts.new_member(path),
        lambda _: drafts.empty_library(drafts.context, like, linkage),
        purpose=f"loads {linkage.needed[0]}",
    )
