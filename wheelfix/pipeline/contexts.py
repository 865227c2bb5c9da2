"""Choose a package's target system, policy and options, and gather them in a Context."""

import os
from dataclasses import replace

from wheelfix.errors import UsageError
from wheelfix.model.package import Contents
from wheelfix.model.report import Route
from wheelfix.model.sources import FailureEffect
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.files import BinaryCache
from wheelfix.resolving.context.system import System
from wheelfix.resolving.dlopen.python_calls import may_open_any
from wheelfix.resolving.walk.walk import walk
from wheelfix.settings.options import SPECS, Options
from wheelfix.settings.policy import Policy
from wheelfix.settings.systems import SYSTEMS, WHEEL_POLICIES
from wheelfix.systems.choice import (
    assumed_system,
    choose_system,
    system_of_helpers,
    system_of_libraries,
)


def context_of(run: Run, contents: Contents) -> Context:
    """Choose the package's target system, and return the Context for judging the package.

    A py3-none-any or noarch package usually gets no target, so its binaries are not judged. It gets
    one if it has a binary that is sure to fail, such as a program that lacks a library, or if its
    Python code may open a library that --include names.
    """
    given = run.settings.options(contents.project)
    target = choose_system(contents, given.plat)
    is_pure = contents.platforms == ("any",)
    if not target and is_pure and given.include and any(contents.calls()):
        target = _system_of_included_libraries(contents, given)
    if not target and is_pure:
        target = _system_of_broken_programs(run, contents)
    if not target and is_pure and any(contents.calls()):
        target = _system_of_opened_libraries(run, contents)
    if not target and contents.is_noarch_python:
        target = _system_of_unreachable_libraries(run, contents)
    return context_for(run, contents, target)


def _system_of_included_libraries(contents: Contents, given: Options) -> System | None:
    """Return --plat's or this machine's system if Python code may open an --include library."""
    target = assumed_system(contents, given.plat)
    return target if target and may_open_any(contents, target.naming, given.include) else None


def _system_of_unreachable_libraries(run: Run, contents: Contents) -> System | None:
    """Return the system of a noarch package's binaries if one is sure to fail, or else None.

    A binary is sure to fail if its search paths do not reach a library that is installed with it.
    The package may work without that binary, but the binary loads on no machine.
    """
    target = system_of_libraries(contents)
    links = walk(context_for(run, contents, target)).links if target else ()
    return target if any(link.route is Route.UNREACHABLE for link in links) else None


def _system_of_broken_programs(run: Run, contents: Contents) -> System | None:
    """Return the system of a py3-none-any wheel that has a program and a broken binary, or None.

    A binary is broken if a library that it needs would not be found, and it need not be the program
    itself. The wheel may work without its program, but a program that lacks a library runs on no
    machine. Nor does it work without a program that one of its console scripts is named after.
    """
    target = system_of_helpers(contents, run.settings.options(contents.project).plat)
    if not target:
        return None
    from wheelfix.archives.wheel.console_scripts import builds_of_commands

    # A tag would take the wheel from those who use a command's build for another system.
    if {image.format for image in builds_of_commands(contents)} == {target.format}:
        return target
    links = walk(context_for(run, contents, target)).links
    return target if any(link.route.fails for link in links) else None


def _system_of_opened_libraries(run: Run, contents: Contents) -> System | None:
    """Return the system of a py3-none-any wheel's libraries if one lacks a dependency, or None.

    Only a library that the wheel's Python code loads without catching the error counts.
    """
    if not (target := system_of_libraries(contents)):
        return None
    from wheelfix.resolving.site.failure_effects import FailureEffects

    context = context_for(run, contents, target)
    broken = {link.requester.root.binary for link in walk(context).links if link.route.fails}
    failure_effects = set(map(FailureEffects(context, ()).on_file, broken))
    return target if failure_effects & {FailureEffect.REQUIRED, FailureEffect.DEFERRED} else None


def context_for(run: Run, contents: Contents, target: System | None) -> Context:
    """Return the Context for judging a package on `target`.

    It has the policy, the options and the packages that will be installed beside this one. A
    `target` of None is for a package whose binaries are not judged. Raises UsageError if the policy
    or --use-system does not fit the package.
    """
    name = run.default_policy or _default_policy(contents, target)
    policy = run.settings.policy(contents.project, name)
    options = run.settings.options(contents.project, name)
    recorded = contents.record.sysroot
    if recorded and not options.sysroot and os.path.isdir(recorded):
        options = replace(options, sysroot=recorded)
    # Build images set AUDITWHEEL_PLAT for every command. It names a portable tag, so the local
    # policy ignores it.
    if policy.tags == "local" and options.plat == run.environ.get(SPECS["plat"].variable):
        options = replace(options, plat=None)
    context = Context(contents, None, options, policy, run.environ, host_system=assumed_system)
    if not target:
        return context
    options = target.normalise_options(options)
    _require_policy_fits(policy, options, contents, target)
    binary_cache = BinaryCache(run.change_detector, run.host_cache)
    context = replace(context, target=target, options=options, binary_cache=binary_cache)
    is_a_wheel = contents.site_packages and not contents.traits.is_installed
    may_have_companions = options.with_wheels or options.together or context.sees_this_machine
    return _with_companions(run, context) if is_a_wheel and may_have_companions else context


def _with_companions(run: Run, alone: Context) -> Context:
    """Return the context with the packages installed beside the wheel, and what each loads."""
    from wheelfix.pipeline import companions

    environments = companions.build_environments(run, alone)
    installed = companions.installed_in(run, environments)
    found = companions.companions_of(run, alone.contents, alone.options, installed)
    context = replace(
        alone,
        companions=[each.contents for each in found],
        unrequired_companions=frozenset(each.name for each in found if each.is_unrequired),
        build_environments=companions.folders_of(environments) if alone.sees_this_machine else (),
    )
    context.neighbours.extend(companions.pythons_footprint(context, installed))
    context.neighbours.extend(companions.footprints(run, context, found))
    return context


def _default_policy(contents: Contents, target: System | None) -> str:
    """Return the name of the built-in policy that a package gets when the user names none."""
    if contents.traits.policy:
        return contents.traits.policy
    if contents.record.policy == "local":
        return "local"
    return target.policy if target else WHEEL_POLICIES[0]


def _require_policy_fits(
    policy: Policy, options: Options, contents: Contents, target: System
) -> None:
    """Raise UsageError if the policy is for another system, such as manylinux for macOS.

    Also raise it if --use-system is given for anything but a wheel under the local policy.
    """
    if policy.tags in WHEEL_POLICIES and policy.tags not in SYSTEMS[target.name].policies:
        raise UsageError(
            f"it is for {target.name}, and the policy {policy.name} is for {policy.tags}",
            "Leave out --policy, or leave `extends` out of the policy file.",
        )
    if options.use_system and (policy.tags != "local" or not contents.traits.may_rename_libraries):
        raise UsageError("--use-system is for wheels under the local policy", "Use unmanylinuxize.")
