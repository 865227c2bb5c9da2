"""The tags that a Linux wheel has, those that were asked for, and those that it is to get."""

from functools import cached_property

from wheelfix.model.fixes import Retag
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.systems.linux.baselines import FAMILIES, Baseline, baseline_for, parse_linux_tag
from wheelfix.systems.linux.platform import linux


class Tags:
    """Decides which platform tags a Linux wheel is to have, from its binaries, tags and options."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph, self._platform = context, graph, linux(context)
        self.fit, self.asked = self._platform.fit(graph), self._platform.asked
        self.plat = context.options.plat or ""
        self.claimed = context.contents.platforms if context.traits.has_tags else ()

    @property
    def _earns_a_tag(self) -> bool:
        # A wheel with no binary has nothing to base a tag on.
        earns_one = bool(self._graph.shipped) or self._asks_for_linux
        return earns_one and self._context.policy.tags != "none"

    @property
    def plat_is_for_another_cpu(self) -> bool:
        """Does --plat name another CPU than the package's, or no Linux tag at all?"""
        if not self._earns_a_tag or self.plat in ("", "auto"):
            return False
        tag = parse_linux_tag(self.plat)
        return tag is None or tag.arch not in ("", self._platform.arch)

    @property
    def impossible_family(self) -> str:
        """The tag family that --plat or the policy asks for, if it is for the other libc.

        That is "manylinux" for a musl wheel, or "musllinux" for a glibc wheel. Otherwise it is
        empty.
        """
        if not self._earns_a_tag or self.plat_is_for_another_cpu:
            return ""
        tag = parse_linux_tag(self.plat)
        for family in (tag.family if tag else "", self._context.policy.tags):
            if family in FAMILIES.values() and family != self._platform.family:
                return family
        return ""

    @property
    def can_be_judged(self) -> bool:
        """Is there a Linux tag to check the wheel against?

        There is none under a policy without tags, or if --plat or the policy asks for another CPU
        or libc. Nor is there for a wheel with no binaries, unless --plat asks for linux_*.
        """
        return self._earns_a_tag and not self.plat_is_for_another_cpu and not self.impossible_family

    @property
    def _asks_for_linux(self) -> bool:
        return self.plat.startswith("linux")

    @property
    def may_be_linux(self) -> bool:
        """May the wheel have a plain linux_* tag, and no manylinux or musllinux one?

        It may if --plat or the policy asks for that, or if it is a Raspberry Pi wheel that no other
        tag fits.
        """
        has_no_other = self.claimed == ("linux_armv6l",) or not self.fit.best
        is_for_pi = self.pypi_takes_linux and has_no_other
        return self._asks_for_linux or self._context.policy.tags == "local" or is_for_pi

    @property
    def pypi_takes_linux(self) -> bool:
        """Is the wheel's tag one of the two linux_* tags that PyPI accepts, for Raspberry Pi?"""
        return self.claimed in (("linux_armv6l",), ("linux_armv7l",))

    @cached_property
    def wanted(self) -> tuple[str, ...]:
        """The platform tags that the repaired wheel is to have; empty if none fits its binaries."""
        true = tuple(tag for tag in self.claimed if not self.fit.violation(tag))
        portable = tuple(tag for tag in true if not tag.startswith("linux"))
        if self._asks_for_linux:
            return self._with_linux(portable)
        if self.may_be_linux and not self.asked:
            return self.claimed if true == self.claimed else self._with_linux(portable)
        return self._with_earned(portable)

    def _with_linux(self, portable: tuple[str, ...]) -> tuple[str, ...]:
        kept = () if self._context.sees_this_machine else portable
        return (*kept, f"linux_{self._platform.arch}")

    def _with_earned(self, portable: tuple[str, ...]) -> tuple[str, ...]:
        asked = self.asked.tags if self.asked else ()
        has_what_is_asked = not asked or not set(asked).isdisjoint(self.claimed)
        if portable == self.claimed and has_what_is_asked:
            return self.claimed
        wanted = {*portable, *asked}
        if self.fit.best and not (asked and self._context.options.only_plat):
            wanted.update(self.fit.best.tags)
        return tuple(sorted(wanted))

    @property
    def retag(self) -> tuple[Retag, ...]:
        """The fix that writes the `wanted` tags, in a tuple of one.

        The tuple is empty if no tag fits, or if the options forbid changing the tags.
        """
        return (Retag(self.wanted),) if self.wanted and self._context.options.update_tags else ()

    @property
    def promised(self) -> Baseline | None:
        """The baseline that the binaries are checked against, or None if no portable tag applies.

        It is that of --plat, or else of the wheel's oldest tag, or else of the tag that it would
        get. For a package that is meant only for this machine, only --plat gives one.
        """
        platform = self._platform
        if self.asked or not platform.known or self._context.sees_this_machine:
            return self.asked
        tags = [t for t in map(parse_linux_tag, self.claimed) if t and t.family == platform.family]
        if tags:
            return baseline_for(min(tags), platform.arch)
        if self.may_be_linux:
            return None
        return self.fit.best or platform.known[-1]
