"""A Python that wheels are fetched for, which this machine need not have."""

from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.requirements import Requirement

from wheelfix.archives.wheel.metadata import WheelName
from wheelfix.names import dotted


class TargetPython(NamedTuple):
    """A Python version that wheels are fetched for."""

    version: tuple[int, ...]  # as many parts as were given

    @classmethod
    def parse(cls, text: str) -> "TargetPython":
        """Parse a value of --python as pip does, so that both 311 and 3.11 mean 3.11."""
        return cls(tuple(map(int, [text[0], *text[1:].removeprefix(".").split(".")])))

    def __str__(self) -> str:
        return dotted(self.version)

    @property
    def full_version(self) -> str:
        """The version in three parts: 3.11 gives 3.11.0, as pip takes it for Requires-Python."""
        return dotted((*self.version, 0)[:3])

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        """Return whether the requirement's marker, if any, holds for this Python and `extra`."""
        facts = {
            "python_version": dotted(self.version[:2]),
            "python_full_version": self.full_version,
            "implementation_version": self.full_version,
            "extra": extra,
        }
        return not requirement.marker or requirement.marker.evaluate(facts)

    def accepts(self, wheel: Path) -> bool:
        """Return whether a wheel's Python and ABI tags fit this Python. Its platform is ignored."""
        version = self.version[:2]
        supported = [
            *tags.cpython_tags(version, platforms=["any"]),
            *tags.compatible_tags(version, platforms=["any"]),
        ]
        accepted = {f"{tag.interpreter}-{tag.abi}" for tag in supported}
        return not accepted.isdisjoint(WheelName.parse(wheel.name).interpreters)
