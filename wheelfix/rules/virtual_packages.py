"""Do a conda package's __glibc and __osx cover what its binaries need?"""

from collections.abc import Iterator

from wheelfix.model.fixes import Diagnosis
from wheelfix.names import dotted, listing, lower_bound
from wheelfix.platforms.baselines import glibc_release
from wheelfix.platforms.macos import MacTag
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.base import error_if, grouped
from wheelfix.rules.linux_fit import Shortfall, newest_first, system_links, unstated_needs
from wheelfix.rules.macos_tags import minimums

# What conda-forge takes for granted of a package that says nothing.
_OLDEST_CONDA_GLIBC = (2, 17)
_OLDEST_CONDA_MACOS = (11, 0)


def virtual_packages(analysis: Analysis) -> Iterator[Diagnosis]:
    conda = analysis.scene.contents.conda
    if conda and conda.declares_dependencies:
        yield from _glibc(analysis)
        yield from _osx(analysis)


def _glibc(analysis: Analysis) -> Iterator[Diagnosis]:
    contents = analysis.scene.contents
    declared = lower_bound(contents.requirements, "__glibc")
    floor = declared or _OLDEST_CONDA_GLIBC
    needs = unstated_needs(analysis) + [
        Shortfall(link.module, link.name, version)
        for link, image in system_links(analysis)
        for version in image.versions_needed.get(link.name, ())
    ]
    too_new = [need for need in needs if glibc_release(need.version) > floor[:2]]
    for module, found in grouped(newest_first(too_new), lambda s: s.module).items():
        says = f"allows glibc {dotted(floor)}" if declared else "has no __glibc"
        problem = f"needs {listing(map(str, found), 3)}, but depends {says}"
        remedy = (
            f"Add `__glibc >={dotted(glibc_release(found[0].version))}` to the run requirements."
        )
        yield error_if(declared)(
            "symbol-version", module, problem, remedy, subject=found[0].version
        )


def _osx(analysis: Analysis) -> Iterator[Diagnosis]:
    declared = lower_bound(analysis.scene.contents.requirements, "__osx")
    major, minor, *_ = *(declared or _OLDEST_CONDA_MACOS), 0
    for module, minimum in minimums(analysis):
        if minimum > MacTag((major, minor), ()).oldest_system(module.image.arch):
            says = f"allows {dotted(declared)}" if declared else "has no __osx"
            problem = f"needs macOS {dotted(minimum)}, but depends {says}"
            remedy = f"Add `__osx >={dotted(minimum)}` to the run requirements."
            yield error_if(declared)(
                "deployment-target", module, problem, remedy, subject=module.image.arch
            )
