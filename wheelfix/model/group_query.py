"""Query every load group without walking the libraries that they share again for each."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from wheelfix.model.graph import Link, LoadGroup, SharedNeeds, SharedObject

Key = TypeVar("Key", bound=Hashable)
KeysOf = Callable[[SharedObject, Sequence[Link]], Iterable[Key]]


class _Masks(Generic[Key]):
    """Bit sets that record, for each binary, its keys and those of all that it loads."""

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
    """Collects keys from all the binaries of a load group, with shared work done once.

    `keys_of` gives the keys that a binary, with its links, contributes to any group that has it.
    """

    def __init__(self, keys_of: KeysOf[Key]) -> None:
        self._keys_of = keys_of
        self._masks: dict[int, _Masks[Key]] = {}

    def of(self, group: LoadGroup) -> list[Key]:
        """Return the keys that the group's binaries contribute, without repeats."""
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
        """Return whether any binary of the group contributes the key."""
        if not (masks := self._masks_for(group)):
            return key in self.of(group)
        return key in masks.bits and bool(masks.below[group.entry] >> masks.bits[key] & 1)

    def settle(self, group: LoadGroup, key: Key) -> None:
        """Mark a key as dealt with, so that `of` omits it for groups with these shared needs."""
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
    """Make a query for the binaries of a group that pass a test."""
    return GroupQuery(lambda binary, _: [binary] if test(binary) else [])


def from_links(key_of: Callable[[Link], Key | None]) -> GroupQuery[Key]:
    """Make a query for the keys of a group's links. A link whose key is None is skipped."""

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
