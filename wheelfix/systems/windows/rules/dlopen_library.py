"""An included DLL that Python source opens by its bare name."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.python_calls import openings
from wheelfix.rules.dlopen_library import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.hook_sites import site_for_source
from wheelfix.systems.windows.fixes import LoadFirst


@RULE.check(topics.DLOPEN)
def included_for_python(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each call, such as ctypes.CDLL, that opens a DLL of --include, unless redirected.

    A repair has the import hook redirect the call to the wheel's copy.
    """
    contents = context.contents
    hooks = contents.hooks()
    for source, name, found in openings(context, graph.included):
        site = site_for_source(contents, source)
        in_force = [h for at, h in hooks.items() if at == site or context.options.custom_patch]
        if not any(name in dict(hook.redirects) for hook in in_force):
            problem = f"opens {name} by a name that does not lead into the wheel"
            remedy = "`wheelfix repair` leads the call to the wheel's."
            fix = LoadFirst(found.binary, site, name)
            yield RULE.error(source.name, problem, remedy, fix, subject=name, requested=True)
