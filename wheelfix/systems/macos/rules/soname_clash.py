"""Two binaries whose paths differ only in case, and so are one file on a Mac's usual disk."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.rule import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context import Context
from wheelfix.rules.soname_clash import RULE


@RULE.check(topics.NAMESAKES)
def one_file_on_disk(context: Context, graph: Graph) -> Iterator[Proposal]:
    members = {binary.path: binary.member for binary in context.files.own}.values()
    for first, *others in grouped(members, lambda m: context.naming.on_disk(m.path)).values():
        for other in others:
            if other.sha256 != first.sha256:
                problem = f"differs from {first.name} only in case, so one overwrites the other"
                yield RULE.error(other.name, problem, "Rename one of them.", subject=first.name)
