"""Tell from the share of its functions that use AVX whether a binary was compiled for it.

A compiler that may use AVX writes no more SSE, so the two counts tell how it was called.
"""

from wheelfix.formats.cpu_tests import exports_kernels
from wheelfix.formats.encodings import AVX
from wheelfix.formats.machine_code import Function
from wheelfix.formats.usage import FEW, MANY, Usage, users_of

# How many times as many functions must use AVX as use SSE. Among published modules that choose at
# run time, the most is 2. But a library, or a binary that has ifuncs or exports both kinds of
# function, may have any number of kernels for each fallback.
_RATIO, _RATIO_WITH_KERNELS = 3, 10
_MOST_COUNTED = 1000  # functions


def functions_built_for_avx(usage: Usage) -> list[Function]:
    """Return functions that seem to show a build for AVX. There are none if the binary chooses."""
    code = usage.code
    windows = sum(AVX.new.is_in(window.code) for window in code.sample)
    if windows and _is_worth_counting(usage, windows):
        sampled = code.functions_in(code.sample)
        if windows > MANY:  # then a part of the functions tells as much as all
            sampled = sampled[:: len(sampled) // _MOST_COUNTED + 1]
        avx, sse = users_of(AVX, sampled)
        if found := _nearly_all(usage, avx, len(sse), len(sampled)) or _many(usage, avx, sse):
            return found
    if not windows and not code.is_sampled:
        return []
    return usage.exported_with(AVX) or _called_by_exports(usage)


def _is_worth_counting(usage: Usage, windows: int) -> bool:
    """Might enough functions use AVX, if this many windows of the sample have it?

    This clears most binaries, and is much quicker than a count of their functions.
    """
    assert AVX.old
    if windows >= sum(AVX.old.is_in(window.code) for window in usage.code.sample) // 8:
        return True
    return windows > 1 and not usage.is_library and not usage.may_dispatch


def _nearly_all(usage: Usage, avx: list[Function], sse: int, total: int) -> list[Function]:
    """Return the functions that use AVX, if too few with SSE are left to fall back on."""
    if len(avx) < max(1, _RATIO * sse):
        return []
    if not usage.may_dispatch or (not sse and len(avx) > max(MANY, total // 2)):
        return avx
    ordinary = list(filter(usage.code.makes_calls, avx))
    return ordinary if not sse and len(ordinary) >= FEW else []


def _many(usage: Usage, avx: list[Function], sse: list[Function]) -> list[Function]:
    """Return the ordinary functions that use AVX, if they are not just kernels.

    The others may be those of a static runtime, such as Rust's.
    """
    ordinary = list(filter(usage.code.makes_calls, avx))
    if len(ordinary) < FEW:
        return []
    others = sum(map(usage.code.makes_calls, sse))
    exported_avx, exported_sse = users_of(AVX, usage.code.exported_functions)
    offers_both = len(exported_sse) >= FEW
    has_kernels = offers_both or usage.is_library or usage.code.has_ifuncs
    if len(ordinary) >= max(MANY, (_RATIO_WITH_KERNELS if has_kernels else _RATIO) * others):
        return ordinary
    # Only a library's callers could choose for it.
    if not (offers_both and usage.is_library) and not usage.may_dispatch:
        return ordinary
    is_at_the_front = exported_avx and not exported_sse and not exports_kernels(usage.image)
    return ordinary if len(ordinary) >= max(MANY, others) and is_at_the_front else []


def _called_by_exports(usage: Usage) -> list[Function]:
    """Return the functions near the exported ones that use AVX, if most do."""
    avx, sse = users_of(AVX, usage.code.exported_functions)
    if len(sse) > len(avx):
        return []
    ratio = 1 if avx and not sse else _RATIO
    avx, sse = users_of(AVX, usage.code.exported_and_called)
    return avx if len(avx) >= max(1, ratio * len(sse)) and not usage.may_dispatch else []
