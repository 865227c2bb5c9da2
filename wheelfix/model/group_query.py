"""Query every load group without walking the libraries that they share again for each."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from wheelfix.model.graph import Link, LoadGroup, SharedNeeds, SharedObject

Key = TypeVar("Key", bound=Hashable)
KeysOf = Callable[[SharedObject, Sequence[Link]], Iterable[Key]]


class _Masks(Generic[Key]):
    """A GroupQuery's cache: for each binary, a bit set of its keys and those of all it loads."""

    def __init__(self, needs: SharedNeeds, keys_of: KeysOf[Key]) -> None:
        self.bits: dict[Key, int] = {}
        own = {}
        for binary, links in needs.items():
            own[binary] = [self.bits.setdefault(k, len(self.bits)) for k in keys_of(binary, links)]
        self.keys = list(self.bits)
        self.wanted = (1 << len(self.keys)) - 1
        self.below: dict[SharedObject, int] = {}
        for component in needs.components if self.keys else ():
            mask = 0
            for binary in component:
                for bit in own[binary]:
                    mask |= 1 << bit
                for library in needs.libraries[binary]:
                    mask |= self.below.get(library, 0)
            self.below.update(dict.fromkeys(component, mask))


class GroupQuery(Generic[Key]):
    """Collects values, called keys, from all the binaries of a load group.

    `keys_of` gives the keys of one binary from it and its links. Binaries that many groups share
    are asked only once, and not again for each group.
    """

    def __init__(self, keys_of: KeysOf[Key]) -> None:
        self._keys_of = keys_of
        self._masks: dict[int, _Masks[Key]] = {}

    def of(self, group: LoadGroup) -> list[Key]:
        """Return all that `keys_of` gives for the binaries of the group, without repeats.

        Keys that were passed to `settle` may be left out.
        """
        if not (masks := self._masks_for(group)):
            every = (self._keys_of(binary, links) for binary, links in group.needs.items())
            return list(dict.fromkeys(key for keys in every for key in keys))
        keys, mask = [], masks.below.get(group.entry, 0) & masks.wanted
        while mask:
            lowest = mask & -mask
            keys.append(masks.keys[lowest.bit_length() - 1])
            mask ^= lowest
        return keys

    def has(self, group: LoadGroup, key: Key) -> bool:
        """Return whether `keys_of` gives `key` for any binary of the group."""
        if not (masks := self._masks_for(group)):
            return key in self.of(group)
        return key in masks.bits and bool(masks.below[group.entry] >> masks.bits[key] & 1)

    def settle(self, group: LoadGroup, key: Key) -> None:
        """Stop `of` from returning `key` for any load group that shares this one's `SharedNeeds`.

        A caller that has finished with a key uses this so as not to meet it again in every group.
        It does nothing if `group.needs` is not a `SharedNeeds`.
        """
        if masks := self._masks_for(group):
            masks.wanted &= ~(1 << masks.bits[key])

    def _masks_for(self, group: LoadGroup) -> _Masks[Key] | None:
        needs = group.needs
        if not isinstance(needs, SharedNeeds):
            return None
        if id(needs) not in self._masks:
            self._masks[id(needs)] = _Masks(needs, self._keys_of)
        return self._masks[id(needs)]


def binaries_where(test: Callable[[SharedObject], object]) -> GroupQuery[SharedObject]:
    """Return a GroupQuery whose `of(group)` lists the group's binaries that pass `test`."""
    return GroupQuery(lambda binary, _: [binary] if test(binary) else [])


def from_links(key_of: Callable[[Link], Key | None]) -> GroupQuery[Key]:
    """Return a GroupQuery whose `of(group)` lists `key_of(link)` for the group's links.

    Results that are None are left out.
    """

    def keys_of(_: SharedObject, links: Sequence[Link]) -> Iterator[Key]:
        return (key for key in map(key_of, links) if key is not None)

    return GroupQuery(keys_of)


class Scopes:
    """Tests whether a binary is in a load group's symbol scope, without listing the scope."""

    def __init__(self) -> None:
        self._members = binaries_where(lambda _: True)

    def has(self, group: LoadGroup, binary: SharedObject) -> bool:
        """Return whether the binary is the group's entry point or is loaded along with it."""
        if binary not in group.needs:
            return False
        return not group.is_shared or self._members.has(group, binary)
