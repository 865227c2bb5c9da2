"""The defects in a Mach-O file's own headers that make dyld refuse to load it."""

from enum import Enum


class Flaw(Enum):
    """A defect in a Mach-O file. Each value continues a sentence that starts with the file name."""

    COMMAND_SIZE = "has a load command of the wrong size"
    UNKNOWN_COMMAND = "has a required load command that dyld does not know"
    NO_UUID = "has no LC_UUID"
    NAMED_BUNDLE = "has an LC_ID_DYLIB, and is no library"
    NO_DLOPEN = "is a module that is marked as not for dlopen"
    NO_LIBRARIES = "links no library, not even libSystem"
    LINKED_TWICE = "links one library twice"
    SLICE_ALIGNMENT = "has an arm64 slice that does not start on a 16K page"
    NO_TEXT = "has no __TEXT segment at its start"
    SEGMENT_SIZE = "has a segment that is larger in the file than in memory"
    SEGMENT_RIGHTS = "has a segment with the wrong rights"
    WRITABLE_CONSTANTS = "has a __DATA_CONST segment without SG_READ_ONLY"
    SECTION_ADDRESS = "has a section outside its segment"
    OVERLAP = "has segments that overlap"
    SEGMENT_NAME = "has two segments of one name"
    SEGMENT_ORDER = "has its segments out of order"
    ENTRY_POINT = "is a program with no entry point, or with two"


# Any edit fixes these: each needs only a change to the load commands, or to the table of slices.
MENDABLE = frozenset({Flaw.NO_UUID, Flaw.NAMED_BUNDLE, Flaw.LINKED_TWICE, Flaw.SLICE_ALIGNMENT})
