"""What the readers of CUDA and HIP code return."""

from typing import NamedTuple


class Container(NamedTuple):
    """The GPU code of one object file: a CUDA fat binary or a HIP offload bundle."""

    end: int  # the offset in the file
    targets: tuple[str, ...]  # one for each entry
    has_kernels: bool = True
    unread: str = ""  # why `targets` may be incomplete
