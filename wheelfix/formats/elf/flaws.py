"""The defects in an ELF file's own headers and tables that make a loader refuse it or crash."""

from enum import Enum


class Flaw(Enum):
    """A defect in an ELF file. Each value continues a sentence that starts with the file name."""

    HEADER = "has a version or padding in its ELF header that glibc refuses"
    NO_SEGMENTS = "has no loadable segment"
    SEGMENT_ORDER = "has its loadable segments out of order, so glibc maps too little"
    SEGMENT_SIZE = "has a segment that is larger in the file than in memory, which Linux refuses"
    PROGRAM_HEADERS = "has a PT_PHDR that does not lead to its program headers"
    INTERPRETER = "has a PT_INTERP that is not a whole path, which Linux refuses"
    RELRO = "has a PT_GNU_RELRO outside its segments"
    NO_DYNAMIC = "has no dynamic section"
    DYNAMIC_NOT_WRITABLE = "has its dynamic section in a read-only segment, where the loader writes"
    NO_SYMBOLS = "has no dynamic symbol table or string table"
    NO_HASH = "has no hash table, so none of its symbols can be found"
    BLOOM_FILTER = "has a DT_GNU_HASH whose filter is not a power of two in size"
    TABLE_ADDRESS = "has a dynamic entry that points outside its segments"
    ENTRY_SIZE = "states a size or kind for its relocations that glibc aborts on"
    ENTRY_POINT = "has an entry point outside its code"
    INITIALISER = "has a DT_INIT or DT_FINI outside its code, so it crashes when that is called"
    VERSION_TABLE = "has a table of symbol versions that glibc cannot read"
    VERSION_HASH = "has a symbol version whose name does not match its hash"
    FOREIGN_RELOCATIONS = "has relocations in a packed form that Linux's loaders pass over"
    RELOCATION_TYPE = "has a relocation of a type that the loader does not know"
    GLIBC_RELOCATION = "has a relocation that musl does not know, as an ifunc makes"
    TEXT_RELOCATION = "has a relocation in a read-only segment, and no DT_TEXTREL"
    STATIC_WITH_SEARCH_PATH = "is a static program with a search path, so it crashes as it starts"
    # Whether the flaws below matter depends on how the file is used.
    PROGRAM = "is a program, which glibc refuses to import as a module"
    NO_DLOPEN = "was linked with -z nodlopen, so glibc refuses it below an import or a dlopen"
    NO_DEFAULT_DIRECTORIES = "was linked with -z nodefaultlib, so it finds no system library"
    READ_ONLY_DYNAMIC = "has a read-only dynamic section, which glibc before 2.35 crashes on"


# The kernel maps a program and the dynamic loader maps a library, and each refuses different flaws.
ONLY_IN_PROGRAMS = frozenset(
    {Flaw.SEGMENT_SIZE, Flaw.PROGRAM_HEADERS, Flaw.INTERPRETER, Flaw.ENTRY_POINT}
)
ONLY_IN_LIBRARIES = frozenset({Flaw.HEADER, Flaw.SEGMENT_ORDER, Flaw.NO_DYNAMIC})
# A repair fixes these flaws, since each needs only a harmless change to a header or dynamic entry.
MENDABLE = frozenset(
    {Flaw.HEADER, Flaw.SEGMENT_ORDER, Flaw.NO_DEFAULT_DIRECTORIES, Flaw.STATIC_WITH_SEARCH_PATH}
)
