"""Word the findings on libraries that come only with a compiler, and may not be passed on."""

from wheelfix.model.graph import Link
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.unmet_needs import needs_or_opens
from wheelfix.settings.libraries import Family, LibraryRole

_ROLES = (LibraryRole.DEBUG_RUNTIME, LibraryRole.NOT_REDISTRIBUTABLE)


def developers_family(context: Context, *names: str) -> Family | None:
    """Return the entry of a library with one of these names, if it may not be redistributed."""
    families = context.policy.libraries.families_of(names)
    return next((family for family in families if family.role in _ROLES), None)


def why_users_lack(context: Context, link: Link) -> tuple[str, str] | None:
    """Return the problem and the remedy if only developers have a needed library, or else None."""
    if not (family := developers_family(context, link.name)):
        return None
    needs = f"{needs_or_opens(link)} {link.name}, which users lack and which may not be passed on"
    if family.role != LibraryRole.DEBUG_RUNTIME:
        return needs, family.advice
    for_developers = f"If only developers will use it, pass {option('--exclude', link.name)}."
    return f"is a debug build: it {needs}", f"{family.advice} {for_developers}".lstrip()
