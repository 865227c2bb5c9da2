"""Thread-local storage that a process which has started has no room for."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.rule import Rule
from wheelfix.model.binary import Role
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, LoadGroup, SharedObject
from wheelfix.resolving.context import Context
from wheelfix.systems.linux.elf.image import ElfImage
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.symbols import is_libc

RULE = Rule(
    name="static-tls",
    summary="More static thread-local storage than an extension module can be given",
    scope="That is over 1,792 bytes with glibc, and any with musl.",
    symptom=(
        "cannot allocate memory in static TLS block; on musl, initial-exec TLS resolves to "
        "dynamic definition."
    ),
    cause=(
        "A library, often an allocator such as jemalloc, was built for the initial-exec TLS model."
    ),
    fix="Build it with -ftls-model=global-dynamic. Ignore the rule if your users preload it.",
    rank=130,
)

# What is kept for libraries that are opened later. glibc has 1,664 bytes and some padding.
_SPARE_BYTES = {"glibc": 1792, "musl": 0}


@RULE.check(topics.FILES)
def too_much_for_an_import(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Only an import is judged: a library by itself may be meant for LD_PRELOAD."""
    libc = linux(context).libc
    for group in graph.groups:
        if group.entry.image.role is not Role.EXTENSION:
            continue
        sizes = _static_sizes(group)
        if sum(sizes.values()) > _SPARE_BYTES[libc]:
            largest = max(sizes, key=sizes.__getitem__)
            problem = (
                f"has {sizes[largest]:,} bytes of static thread-local storage, and {libc} has no "
                "room for that once Python has started"
            )
            remedy = "Build it and its users with -ftls-model=global-dynamic."
            yield RULE.error(largest, problem, remedy)


def _static_sizes(group: LoadGroup) -> dict[SharedObject, int]:
    blocks = {b: b.image.thread_local for b in group.scope if isinstance(b.image, ElfImage)}
    pinned = {name for block in blocks.values() for name in block.static_imports}
    sizes = {}
    for binary, block in blocks.items():
        is_static = block.is_static or any(name in binary.image.exports for name in pinned)
        if is_static and not is_libc(binary.file_name):
            sizes[binary] = block.size
    return sizes
