"""Thread-local storage that a process which has started has no room for."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import ElfImage
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.group_query import binaries_where
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule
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

# The static TLS that libc keeps spare for dlopen. glibc has 1,664 bytes and some padding.
_SPARE_BYTES = {"glibc": 1792, "musl": 0}


@RULE.check(topics.FILES)
def too_much_for_an_import(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each extension module that loads more static TLS than libc keeps spare for dlopen.

    The finding names the binary with the most. Only extension modules are judged, since a library
    by itself may be meant for LD_PRELOAD.
    """
    libc = linux(context).libc
    static = binaries_where(_makes_storage_static)
    holders = binaries_where(_bears_on_static_storage)
    for group in graph.groups:
        if not group.entry.is_module or not static.of(group):
            continue
        sizes = _static_sizes(holders.of(group))
        if sum(sizes.values()) > _SPARE_BYTES[libc]:
            largest = max(sizes, key=sizes.__getitem__)
            problem = (
                f"has {sizes[largest]:,} bytes of static thread-local storage, and {libc} has no "
                "room for that once Python has started"
            )
            remedy = "Build it and its users with -ftls-model=global-dynamic."
            yield RULE.error(largest, problem, remedy)


def _makes_storage_static(binary: SharedObject) -> bool:
    block = binary.image.thread_local if isinstance(binary.image, ElfImage) else None
    return block is not None and (block.is_static or bool(block.static_imports))


def _bears_on_static_storage(binary: SharedObject) -> bool:
    return isinstance(binary.image, ElfImage) and any(binary.image.thread_local)


def _static_sizes(holders: list[SharedObject]) -> dict[SharedObject, int]:
    """Return the size of each binary's thread-local block, for those that must be in static TLS.

    A block must be if its own binary, or another of `holders`, uses the initial-exec model on it.
    libc's is left out.
    """
    blocks = {b: b.image.thread_local for b in holders if isinstance(b.image, ElfImage)}
    pinned = {name for block in blocks.values() for name in block.static_imports}
    sizes = {}
    for binary, block in blocks.items():
        is_static = block.is_static or any(name in binary.image.exports for name in pinned)
        if is_static and not is_libc(binary.file_name):
            sizes[binary] = block.size
    return sizes
