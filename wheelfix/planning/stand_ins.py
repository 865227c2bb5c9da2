"""Libraries with no code, each of which only loads another."""

import posixpath

from wheelfix.model.binary import Image, Linkage
from wheelfix.model.plan import GeneratedFile
from wheelfix.planning.draft import relative_entry
from wheelfix.planning.drafts import Drafts


def forwarder(drafts: Drafts, alias: str, target: str, like: Image) -> GeneratedFile:
    """It takes the place of a symlink, which a wheel cannot hold. Both are installed paths."""
    return stand_in(drafts, alias, posixpath.basename(alias), target, like)


def stand_in(
    drafts: Drafts, path: str, name: str | None, target: str, like: Image
) -> GeneratedFile:
    context = drafts.context
    directory, needed = posixpath.split(target)
    entry = relative_entry(context.loader.origin, posixpath.dirname(path), directory)
    return empty_library(drafts, path, Linkage(name, (needed,), (entry,)), like)


def empty_library(drafts: Drafts, path: str, linkage: Linkage, like: Image) -> GeneratedFile:
    context = drafts.context
    return GeneratedFile(
        drafts.new_member(path),
        lambda _: drafts.empty_library(context, like, linkage),
        purpose=f"loads {linkage.needed[0]}",
    )
