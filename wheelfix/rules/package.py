"""Rules about the package as a whole, which apply whether or not it has binaries."""

from collections.abc import Iterator

from wheelfix.model.fixes import Diagnosis, RewriteMetadata
from wheelfix.model.package import Contents, Kind
from wheelfix.names import listing
from wheelfix.platforms.target import Target
from wheelfix.rules.base import error, unverified, warning
from wheelfix.settings.options import Options


def whole_package(
    contents: Contents, target: Target | None, options: Options
) -> Iterator[Diagnosis]:
    binaries = [member.name for member in contents.members.values() if member.binary]
    platforms = listing(contents.platforms)
    if target is None and platforms not in ("", "any", "noarch"):
        what = "DLLs" if platforms.startswith("win") else "binaries"
        problem = f"is for {platforms}, so its {what} were not examined"
        yield unverified("platform-tag", None, problem)
        return
    if target is None and binaries:
        problem = f"is for any platform, so {listing(binaries, 2)} went unexamined"
        remedy = "If that must load, pass --plat." * (contents.kind is Kind.WHEEL)
        yield unverified("platform-tag", None, problem, remedy)
    if (
        target
        and not binaries
        and contents.kind is Kind.WHEEL
        and not (options.allow_pure_python_wheel or options.include)
    ):
        problem = f"is tagged {platforms}, but holds no binary"
        remedy = "If the build was meant to make none, pass --allow-pure-python-wheel."
        yield error("platform-tag", None, problem, remedy)
    if target is None and options.include:
        problem = "is for any platform, so --include has no effect"
        yield warning("dlopen-library", None, problem, "Tag it for its platform first.")
    for name, fault in contents.stale.items():
        remedy = "`wheelfix repair` writes the metadata again."
        yield warning("stale-metadata", name, fault, remedy, RewriteMetadata())
