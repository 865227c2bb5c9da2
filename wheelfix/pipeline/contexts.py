"""Choose a package's system, policy and options, and make the Context in which it is judged."""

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
    given = run.settings.options(contents.project)
    target = choose_system(contents, given.plat)
    if not target and contents.platforms == ("any",) and may_open_any(contents, given.include):
        target = assumed_system(contents, given.plat)
    if not target and contents.platforms == ("any",):
        target = _system_of_broken_helpers(run, contents)
    if not target and contents.platforms == ("any",) and any(contents.calls()):
        target = _system_of_opened_libraries(run, contents)
    if not target and contents.is_noarch_python:
        target = _system_of_stranded_libraries(run, contents)
    return context_for(run, contents, target)


def _system_of_stranded_libraries(run: Run, contents: Contents) -> System | None:
    """They may be optional, but one that cannot reach what is installed with it loads nowhere."""
    target = system_of_libraries(contents)
    links = walk(context_for(run, contents, target)).links if target else ()
    return target if any(link.route is Route.UNREACHABLE for link in links) else None


def _system_of_broken_helpers(run: Run, contents: Contents) -> System | None:
    """A pure wheel's programs may be optional, but one that lacks a library runs nowhere."""
    target = system_of_helpers(contents, run.settings.options(contents.project).plat)
    if target and any(link.route.fails for link in walk(context_for(run, contents, target)).links):
        return target
    return None


def _system_of_opened_libraries(run: Run, contents: Contents) -> System | None:
    """A pure wheel whose source cannot do without a library of its own needs that to load."""
    if not (target := system_of_libraries(contents)):
        return None
    from wheelfix.resolving.site.failure_effects import FailureEffects

    context = context_for(run, contents, target)
    broken = {link.requester.root.binary for link in walk(context).links if link.route.fails}
    failure_effects = set(map(FailureEffects(context, ()).on_file, broken))
    return target if failure_effects & {FailureEffect.REQUIRED, FailureEffect.DEFERRED} else None


def context_for(run: Run, contents: Contents, target: System | None) -> Context:
    name = run.default_policy or _default_policy(contents, target)
    policy = run.settings.policy(contents.project, name)
    options = run.settings.options(contents.project, name)
    recorded = contents.record.sysroot
    if recorded and not options.sysroot and os.path.isdir(recorded):
        options = replace(options, sysroot=recorded)
    # Build images set this variable for every command, and it is about portable wheels.
    if policy.tags == "local" and options.plat == run.environ.get(SPECS["plat"].variable):
        options = replace(options, plat=None)
    context = Context(contents, None, options, policy, run.environ, host_system=assumed_system)
    if not target:
        return context
    options = target.reading_of(options)
    _require_fit(policy, options, contents, target)
    binary_cache = BinaryCache(run.change_detector, run.host_cache)
    context = replace(context, target=target, options=options, binary_cache=binary_cache)
    is_a_wheel = contents.site_packages and not contents.traits.is_installed
    may_have_company = options.with_wheels or options.together or context.sees_this_machine
    return _in_company(run, context) if is_a_wheel and may_have_company else context


def _in_company(run: Run, alone: Context) -> Context:
    from wheelfix.pipeline import companions

    tops = companions.build_environments(run, alone)
    installed = companions.installed_in(run, tops)
    found = companions.companions_of(run, alone.contents, alone.options, installed)
    context = replace(
        alone,
        companions=[each.contents for each in found],
        bystanders=frozenset(each.name for each in found if each.is_bystander),
        build_environments=companions.folders_of(tops) if alone.sees_this_machine else (),
    )
    context.neighbours.extend(companions.pythons_footprint(context, installed))
    context.neighbours.extend(companions.footprints(run, context, found))
    return context


def _default_policy(contents: Contents, target: System | None) -> str:
    if contents.traits.policy:
        return contents.traits.policy
    if contents.record.policy == "local":
        return "local"
    return target.policy if target else WHEEL_POLICIES[0]


def _require_fit(policy: Policy, options: Options, contents: Contents, target: System) -> None:
    if policy.tags in WHEEL_POLICIES and policy.tags not in SYSTEMS[target.name].policies:
        raise UsageError(
            f"it is for {target.name}, and the policy {policy.name} is for {policy.tags}",
            "Leave out --policy, or leave `extends` out of the policy file.",
        )
    if options.use_system and (policy.tags != "local" or not contents.traits.may_rename_libraries):
        raise UsageError("--use-system is for wheels under the local policy", "Use unmanylinuxize.")
