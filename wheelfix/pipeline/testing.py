"""Run --test: install a package as it would be written, and load it with the real loader."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.archives.base import Package
from wheelfix.errors import ToolError, UsageError
from wheelfix.judging.verdict import Verdict, findings_on
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.loadtest.installing import install, install_companion
from wheelfix.loadtest.loading import groups_to_load, load
from wheelfix.loadtest.pythons import choose_python, wanted_python
from wheelfix.loadtest.requirements import install_requirements
from wheelfix.model.load_test import CommandRun, LoadTestResult
from wheelfix.model.package import Revision
from wheelfix.model.report import Finding
from wheelfix.model.resources import Resource
from wheelfix.pipeline import companions
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.systems.choice import detector_for

if TYPE_CHECKING:
    from wheelfix.archives.directory.projects import Project


def run_load_test(
    run: Run,
    package: Package,
    verdict: Verdict,
    revision: Revision,
    left: Iterable[Resource],
    scratch: Path,
) -> list[Finding]:
    """Run --test: install the package with the edits in `revision`, load it, and return findings.

    `verdict` is on the edited package. `left` has the plugins and data that its libraries read from
    this machine and that are not copied into it. Raises UsageError where no test can be run.
    """
    if not (context := verdict.context.with_a_target()):
        problem = f"--test cannot load a package for {verdict.context.contents.platforms[0]}"
        raise UsageError(problem, "Leave out --test, --test-command and --test-cpu for it.")
    (scratch := scratch.resolve() / "test").mkdir()
    env_class = detector_for(context.system.name).load_test_env(context.system)
    test_env = env_class(context, verdict.graph, scratch, package.workers)
    _set_up(run, test_env, package, revision)
    groups = list(groups_to_load(test_env))
    package.workers.begin("testing", 0)
    loads = package.workers.map(lambda group: load(test_env, group), groups, lambda _: 0)
    command = _run_command(test_env)
    if loads and not command and all(each.lacking for each in loads):
        raise UsageError(
            f"--test can load none of its binaries here, for lack of {loads[0].lacking}",
            "Install that, name its directory with --lib-path, or test on a machine that has it.",
        )
    caveats = tuple(test_env.caveats)
    result = LoadTestResult(test_env.place, tuple(loads), command, caveats, tuple(left))
    findings = [proposal.finding for proposal in verdict.proposals]
    tested = topics.Tested(result, verdict.graph, findings)
    on_the_whole = findings_on(context, topics.TEST, tested)
    if not verdict.parts:
        return on_the_whole
    on_files = (finding for part in verdict.parts for finding in _findings_on_part(part, tested))
    return [*on_files, *(finding for finding in on_the_whole if not finding.file)]


def _findings_on_part(part: Verdict, tested: topics.Tested) -> list[Finding]:
    """Return the findings of --test on the files of one package of an installed environment."""
    own = set(part.graph.shipped)
    loads = tuple(load for load in tested.observed.loads if load.entry in own)
    its_own = tested._replace(observed=tested.observed._replace(loads=loads))
    return [finding for finding in findings_on(part.context, topics.TEST, its_own) if finding.file]


def _set_up(run: Run, test_env: LoadTestEnv, package: Package, revision: Revision) -> None:
    """Fill the environment of --test with a Python, the package and its requirements.

    The packages that it is used with, such as those of --with, are installed too.
    """
    context, contents = test_env.context, test_env.context.contents
    # conda's virtual packages, such as __glibc, are never installed.
    has_dependencies = any(not text.startswith("__") for text in contents.requirements)
    if context.traits.shares_prefix and has_dependencies and not contents.environment:
        raise UsageError(
            "--test needs the packages that it depends on",
            f"Name an environment that has them with {context.traits.companion_option}.",
        )
    test_env.prepare(choose_python(context))
    needs_python = contents.interpreters and not context.options.test_root
    is_python_command = contents.interpreters and context.options.test_command is not None
    if not test_env.python and (needs_python or context.options.test_requires or is_python_command):
        raise UsageError(
            f"--test found no Python for {wanted_python(context)} that runs there",
            "Name one with --test-python.",
        )
    install_requirements(test_env)
    for source in _to_install_beside(run, context):
        with companions.opened(run, source, contents.site_packages) as other:
            install_companion(test_env, other)
    install(test_env, package, revision)
    test_env.finish_setup()


def _to_install_beside(run: Run, context: Context) -> Iterator["Path | Project"]:
    """Yield the wheels and the projects of this machine that the package was judged with."""
    if not context.companions:
        return
    installed = companions.installed_in(run, companions.build_environments(run, context))
    for each in companions.companions_of(run, context.contents, context.options, installed):
        # Users need not have a project of the build's environment that the wheel does not require.
        if not each.is_unrequired or isinstance(each.source, Path):
            yield each.source
    for info in context.linked_projects.values():
        yield companions.installed_project(run, Path(info))


def _run_command(test_env: LoadTestEnv) -> CommandRun | None:
    """Run --test-command in the test environment and return how it went, or None if not given."""
    if (text := test_env.context.options.test_command) is None:
        return None
    result = test_env.run_shell(text)
    if result.status == 0:
        if result.illegal:
            died = "passed its test command, although a process of it died"
            test_env.caveats.append(f"{died}. {result.illegal.account}")
        return CommandRun()
    if result.illegal and result.illegal.is_inconclusive:
        problem = f"the test command cannot run {test_env.place}. {result.illegal.account}"
        raise ToolError(problem, result.illegal.remedy)
    if result.illegal:
        return CommandRun(result.describe(None), illegal=result.illegal)
    return CommandRun(result.describe(None), test_env.misses_of_shell(text))
