"""A Python that wheels are fetched for, which this machine need not have."""

from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.requirements import Requirement

from wheelfix.archives.wheel.metadata import WheelName
from wheelfix.names import dotted


class TargetPython(NamedTuple):
    version: tuple[int, ...]  # as many parts as were given

    @classmethod
    def parse(cls, text: str) -> "TargetPython":
        """As pip reads it: 311 is 3.11."""
        return cls(tuple(map(int, [text[0], *text[1:].removeprefix(".").split(".")])))

    def __str__(self) -> str:
        return dotted(self.version)

    @property
    def full_version(self) -> str:
        """pip also takes 3.11 for 3.11.0, when it reads Requires-Python."""
        return dotted((*self.version, 0)[:3])

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        facts = {
            "python_version": dotted(self.version[:2]),
            "python_full_version": self.full_version,
            "implementation_version": self.full_version,
            "extra": extra,
        }
        return not requirement.marker or requirement.marker.evaluate(facts)

    def accepts(self, wheel: Path) -> bool:
        """Whatever its platform."""
        version = self.version[:2]
        supported = [
            *tags.cpython_tags(version, platforms=["any"]),
            *tags.compatible_tags(version, platforms=["any"]),
        ]
        accepted = {f"{tag.interpreter}-{tag.abi}" for tag in supported}
        return not accepted.isdisjoint(WheelName.parse(wheel.name).interpreters)
