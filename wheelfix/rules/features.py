"""What an ELF file asks of its loader besides libraries and symbols."""

from collections.abc import Iterator

from wheelfix.model.binary import ElfImage, Role
from wheelfix.model.fixes import Diagnosis
from wheelfix.platforms.baselines import RELR_VERSION
from wheelfix.platforms.symbols import is_libc
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.base import error

# What is kept for libraries that are opened later. glibc has 1,664 bytes and some padding.
_SPARE_STATIC_TLS = {"glibc": 1792, "musl": 0}


def static_tls(analysis: Analysis) -> Iterator[Diagnosis]:
    """Only an import is judged: a library by itself may be meant for LD_PRELOAD."""
    libc = analysis.scene.target.libc
    for load in (load for load in analysis.graph.loads if load.entry.image.role is Role.EXTENSION):
        blocks = {m: m.image.thread_local for m in load.scope if isinstance(m.image, ElfImage)}
        pinned = {name for block in blocks.values() for name in block.static_imports}
        sizes = {
            module: block.size
            for module, block in blocks.items()
            if block.is_static or any(name in module.image.exports for name in pinned)
            if not is_libc(module.file_name)
        }
        if sizes and sum(sizes.values()) > _SPARE_STATIC_TLS[libc]:
            module = max(sizes, key=sizes.__getitem__)
            problem = (
                f"has {sizes[module]:,} bytes of static thread-local storage, and {libc} has no "
                "room for that once Python has started"
            )
            remedy = "Build it and its users with -ftls-model=global-dynamic."
            yield error("static-tls", module, problem, remedy)


def packed_relocations(analysis: Analysis) -> Iterator[Diagnosis]:
    for module in analysis.graph.shipped:
        image = module.image
        if not (isinstance(image, ElfImage) and image.packed_relocations and image.versions_needed):
            continue
        declared = RELR_VERSION in image.versions_needed.get("libc.so.6", ())
        if "libc.so.6" in image.linkage.needed and not declared:
            problem = f"has packed relocations without {RELR_VERSION}, so no glibc can load it"
            remedy = "Link it with -Wl,-z,pack-relative-relocs and a newer linker, or without them."
            yield error("symbol-version", module, problem, remedy, subject=RELR_VERSION)
