"""The options that are set, and that do not apply to a package's system or to its kind."""

from collections.abc import Iterator

from wheelfix.host.paths import real_path
from wheelfix.resolving.context.context import Context
from wheelfix.settings.options import SPECS
from wheelfix.settings.policy import Outside

Idle = tuple[str, str]  # an option's name, and a reason that reads on from "The package"


def is_set(context: Context, name: str) -> bool:
    """Not by a variable, which a build image sets for every command."""
    spec, value = SPECS[name], getattr(context.options, name)
    if value == spec.default:
        return False
    is_in_the_environment = spec.variable and context.environ.get(spec.variable)
    return name in context.policy.explicit_options or not is_in_the_environment


def idle_options(context: Context) -> dict[str, str]:
    """Each with its first reason."""
    found: dict[str, str] = {}
    for reasons in (_for_another_system, _for_another_kind, _for_want_of_another_option):
        for name, reason in reasons(context):
            if is_set(context, name):
                found.setdefault(name, reason)
    return found


def has_python_company(context: Context) -> bool:
    """Is it a wheel, or an environment that wheels could join?"""
    contents = context.contents
    is_an_environment = contents.environment and not context.traits.is_one_file
    return bool(contents.site_packages or contents.import_paths or is_an_environment)


def _each(reason: str, *names: str) -> Iterator[Idle]:
    return ((name, reason) for name in names)


def _for_another_system(context: Context) -> Iterator[Idle]:
    if not (target := context.target):
        return  # a pure wheel is among the inputs of any build
    reason = f"is for {target.name}"
    others = (spec.name for spec in SPECS.values() if spec.system not in ("", target.name))
    yield from _each(reason, *others)
    if not context.loader.has_search_paths:
        yield from _each(reason, "sysroot", "sanitize_rpaths", "link_duplicates")


def _for_another_kind(context: Context) -> Iterator[Idle]:
    contents, traits = context.contents, context.traits
    reason = f"is a {traits.noun}"
    if not traits.has_tags:
        yield from _each(reason, "only_plat", "update_tags", "allow_pure_python_wheel", "licences")
    if not traits.has_editable_metadata:
        yield from _each(reason, "add_requirement")
    if traits.is_one_file and traits.declares_requirements:
        yield from _each(reason, "override_frozen", "break_system_packages")
    if not traits.allows_symlinks:
        yield from _each(reason, "link_duplicates")
    if traits.is_one_file:
        yield from _each(reason, "package")
    else:
        yield from _each(reason, "zip_compression_level")
    if not has_python_company(context):
        yield from _each(reason, "with_wheels", "together")
    if not contents.site_packages and context.policy.outside is not Outside.COPY:
        for_copies = (
            "lib_sdir",
            "only_from",
            "no_mangle_all",
            "include_symbols",
            "include_imports",
        )
        yield from _each("gets no copies of libraries", *for_copies)
    if not contents.environment:
        yield from _each(reason, "prefix")
    elif real_path(contents.environment.top) != real_path(context.options.prefix or ""):
        yield from _each("is in an environment of its own", "prefix")


def _for_want_of_another_option(context: Context) -> Iterator[Idle]:
    options = context.options
    if not options.tests:
        yield from _each(
            "is not tested without --test", "test_python", "test_root", "test_requires"
        )
    if options.in_place:
        yield from _each("is repaired in place", "wheel_dir")
    if not options.ignore_existing:
        yield from _each("is judged without --ignore-existing", "with_mangle")
