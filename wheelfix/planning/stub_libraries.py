"""Plan stub libraries, which have no code and only load another library."""

import posixpath

from wheelfix.model.binary import Image, Linkage
from wheelfix.model.plan import GeneratedFile
from wheelfix.planning.draft import relative_entry
from wheelfix.planning.drafts import Drafts


def forwarder(drafts: Drafts, alias: str, target: str, like: Image) -> GeneratedFile:
    """Return a stub library at `alias` that loads `target`, since wheels cannot hold symlinks.

    Both are installed paths.
    """
    return stub_for(drafts, alias, posixpath.basename(alias), target, like)


def stub_for(
    drafts: Drafts, path: str, name: str | None, target: str, like: Image
) -> GeneratedFile:
    """Return a stub library at `path`, with the SONAME `name`, that only loads `target`.

    It finds `target` by a relative search path, and is built for the CPU of `like`.
    """
    directory, needed = posixpath.split(target)
    entry = relative_entry(drafts.context.loader.origin, posixpath.dirname(path), directory)
    return empty_library(drafts, path, Linkage(name, (needed,), (entry,)), like)


def empty_library(drafts: Drafts, path: str, linkage: Linkage, like: Image) -> GeneratedFile:
    """Return a file to add at `path`: a library with no code, for the CPU of `like`.

    `linkage` gives its SONAME, needed libraries and search paths.
    """
    return GeneratedFile(
        drafts.new_member(path),
        lambda _: drafts.empty_library(drafts.context, like, linkage),
        purpose=f"loads {linkage.needed[0]}",
    )
