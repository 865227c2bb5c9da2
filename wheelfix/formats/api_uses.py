"""Tell from a binary's strings which projects' C APIs it uses, and how it was built for them."""

import re
from collections.abc import Iterator, Sequence

from wheelfix.host.source import CHUNK_BYTES, Source
from wheelfix.model.binary import ApiUse
from wheelfix.settings.c_apis import CApi, c_apis

_LONGEST_STRING = 128


def read_api_uses(source: Source, ranges: Sequence[tuple[int, int]]) -> tuple[ApiUse, ...]:
    """Return the uses that the strings show. `ranges` has each (offset, size) to search."""
    return tuple(
        _use_of(project, api, _pieces(source, ranges))
        for project, api in c_apis().items()
        if any(re.search(api.anchor.encode(), piece) for piece in _pieces(source, ranges))
    )


def _use_of(project: str, api: CApi, pieces: Iterator[bytes]) -> ApiUse:
    sought = {text for build in api.builds for text in (*build.has, *build.lacks)}
    found, needs = set[str](), ""
    for piece in pieces:
        found |= {text for text in sought - found if text.encode() in piece}
        if not needs and (release := re.search(api.needs.encode(), piece)):
            needs = release[1].decode()
    for number, build in enumerate(api.builds):
        if found.issuperset(build.has) and found.isdisjoint(build.lacks):
            return ApiUse(project, needs, number)
    return ApiUse(project, needs, None)


def _pieces(source: Source, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    """Yield the ranges in pieces that overlap, so that each string is whole in one."""
    for offset, size in ranges:
        end = min(offset + size, source.size)
        for start in range(offset, end, CHUNK_BYTES):
            yield source.read(start, min(CHUNK_BYTES + _LONGEST_STRING, end - start))
