"""A program that runs pip as if on another Python version, and with edited Requires-Dist.

pip has no option for either. It evaluates markers for the Python that runs it, whatever
--python-version says, and it cannot be told to override a requirement. Its internals change with
each release, so this program patches only the standard library functions that pip calls. The caller
checks the downloaded wheels, in case some release of pip calls other functions.
"""

import email.message
import pickle
import platform
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelfix.errors import WheelfixError
from wheelfix.host.pip import WOULD_BUILD

# Given a project's name and its Requires-Dist values, returns the values that pip is to see.
Edit = Callable[[str, Sequence[str]], Sequence[str]]


class PipTarget(NamedTuple):
    """The Python version that pip is to resolve for, and a function that rewrites Requires-Dist."""

    python: str  # X.Y.Z
    edit: Edit
    folder_of_pip: str = ""  # where to import pip from, if this Python has no pip


def _pose_as(python: str) -> None:
    vars(platform)["python_version"] = lambda: python
    vars(platform)["python_version_tuple"] = lambda: tuple(python.split("."))


def _edit_requirements(edit: Edit) -> None:
    as_written = email.message.Message.get_all

    def get_all(message: email.message.Message, name: str, failobj: Any = None) -> Any:
        if name != "Requires-Dist":
            return as_written(message, name, failobj)
        requirements = [" ".join(str(text).split()) for text in as_written(message, name, [])]
        try:
            return list(edit(str(message.get("Name", "")), requirements)) or failobj
        except WheelfixError as error:
            sys.exit(str(error))

    setattr(email.message.Message, "get_all", get_all)  # noqa: B010


def _refuse_builds(event: str, arguments: tuple[Any, ...]) -> None:
    """Exit if pip starts a second Python, which is how a build from source begins.

    This is an audit hook. --only-binary is not enough, since a requirements file can overrule it.
    """
    if event == "subprocess.Popen" and arguments[0] == sys.executable:
        sys.exit(f"something {WOULD_BUILD}")


def _main() -> None:
    view: PipTarget = pickle.loads(Path(sys.argv.pop(1)).read_bytes())
    _pose_as(view.python)
    _edit_requirements(view.edit)
    sys.addaudithook(_refuse_builds)
    if view.folder_of_pip:
        sys.path.append(view.folder_of_pip)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
