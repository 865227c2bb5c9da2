"""Make a step of a repair go wrong in this process, to see that a later step notices."""

from pathlib import Path

import wheelfix
from tests.interface.samples import only


def after_each_edit(monkeypatch, editor, harm):
    """`harm` is given each file that this class of editor has written."""
    edit = editor.edit

    def edit_and_harm(self, wanted, original, target):
        edit(self, wanted, original, target)
        harm(target)

    monkeypatch.setattr(editor, "edit", edit_and_harm)


def errors_of_a_failed_repair(wheel, **options):
    """As lines of "RULE: PROBLEM". The repair must write nothing."""
    package = only(wheelfix.repair(wheel, wheel_dir="refused", **options))
    assert (package.status, package.output) == ("failed", None)
    assert not list(Path("refused").glob("*"))
    return "\n".join(f"{f.rule}: {f.problem}" for f in package.findings if f.severity == "error")


def repaired(wheel, **options):
    """The result of a repair that must succeed."""
    package = only(wheelfix.repair(wheel, wheel_dir="repaired", **options))
    assert package.status == "repaired", package.findings
    return package.output
