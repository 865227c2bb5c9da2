"""Find the options that are set but do not apply to a package's system or to its kind."""

from collections.abc import Iterator

from wheelfix.host.paths import real_path
from wheelfix.resolving.context.context import Context
from wheelfix.settings.options import SPECS

# A reason that reads on from "The package", followed by the names of the options it rules out.
_Reasons = Iterator[tuple[str, ...]]


def is_set(context: Context, name: str) -> bool:
    """Does the option have a value other than its default, from a flag or a settings file?

    A value from an environment variable does not count, since a build image may set that for every
    command.
    """
    spec, value = SPECS[name], getattr(context.options, name)
    if value == spec.default:
        return False
    is_in_the_environment = spec.variable and context.environ.get(spec.variable)
    return name in context.policy.explicit_options or not is_in_the_environment


def inapplicable_options(context: Context) -> dict[str, str]:
    """Map the name of each option that is set but cannot affect this package to the reason.

    A reason reads on from "The package", such as "is repaired in place".
    """
    found: dict[str, str] = {}
    for reasons in (_for_another_system, _for_another_kind, _for_want_of_another_option):
        for reason, *names in reasons(context):
            for name in names:
                if is_set(context, name):
                    found.setdefault(name, reason)
    return found


def is_or_takes_wheels(context: Context) -> bool:
    """Is the package a wheel, or an environment that wheels could be installed into?"""
    contents = context.contents
    is_an_environment = contents.environment and not context.traits.is_one_file
    return bool(contents.site_packages or contents.import_paths or is_an_environment)


def _for_another_system(context: Context) -> _Reasons:
    if not (target := context.target):
        # Any build may produce a pure wheel beside its others, so no system's option is reported
        # for one.
        return
    reason = f"is for {target.name}"
    yield reason, *(spec.name for spec in SPECS.values() if spec.system not in ("", target.name))
    if not context.loader.has_search_paths:
        yield reason, "sysroot", "sanitize_rpaths", "link_duplicates"


def _for_another_kind(context: Context) -> _Reasons:
    contents, traits = context.contents, context.traits
    reason = f"is a {traits.noun}"
    if not traits.has_tags:
        yield reason, "only_plat", "update_tags", "allow_pure_python_wheel", "licences"
    if not traits.has_editable_metadata:
        yield reason, "add_requirement", "pin_linked", "deps"
    if traits.is_one_file and traits.declares_requirements:
        yield reason, "override_frozen", "break_system_packages"
    if not traits.allows_symlinks:
        yield reason, "link_duplicates"
    yield reason, "package" if traits.is_one_file else "zip_compression_level"
    if not is_or_takes_wheels(context):
        yield reason, "with_wheels", "together"
    if not contents.site_packages and not context.copies_libraries:
        no_copies = "gets no copies of libraries"
        yield no_copies, "lib_sdir", "only_from", "no_mangle_all"
        yield no_copies, "include_symbols", "include_imports"
    if not contents.environment:
        yield reason, "prefix"
    elif real_path(contents.environment.top) != real_path(context.options.prefix or ""):
        yield "is in an environment of its own", "prefix"


def _for_want_of_another_option(context: Context) -> _Reasons:
    if not context.options.tests:
        yield "is not tested without --test", "test_python", "test_root", "test_requires"
    if context.options.in_place:
        yield "is repaired in place", "wheel_dir"
    if not context.options.ignore_existing:
        yield "is judged without --ignore-existing", "with_mangle"
