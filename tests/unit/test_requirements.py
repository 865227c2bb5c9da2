"""The options that edit a wheel's requirements, and how their layers combine."""

from pathlib import Path

import pytest
from packaging.requirements import Requirement

from wheelfix.errors import UsageError
from wheelfix.settings.policy import Settings
from wheelfix.settings.requirements import edited_requirements
from wheelfix.settings.values import check_values


def options(project="", **given):
    return Settings(check_values(given)).options(project)


@pytest.mark.parametrize(
    ("before", "update", "rename", "after"),
    [
        ('A_b[x]>=1; extra == "t"', "a-b<3", (), 'A_b[x]<3; extra == "t"'),
        ("a (>=1.0.*)", "a[y] >=1", (), "a[y]>=1"),
        ("a[x]==1", "a", (), "a[x]"),
        ("a @ file:///a;b.whl ; os_name == 'x'", "a==1", (), "a==1; os_name == 'x'"),
        ("a; os_name == 'x'", "a @ file:///a.whl", (), "a @ file:///a.whl ; os_name == 'x'"),
        ("ab  >=1", "a<3", "a=c", "ab  >=1"),
        ("a[x]>=1; os_name == 'x'", (), "A=b", "b[x]>=1; os_name == 'x'"),
        ("a @ file:///a.whl", (), "a=b", "b"),
        ("a>=1", "b<3", "a=b", "b<3"),
        ("a>=1", "a<3", "a=b", "b<3"),
    ],
)
def test_a_requirement_is_changed_once_and_keeps_the_rest(before, update, rename, after):
    edits = options(update_requirement=update, rename_requirement=rename)
    assert edited_requirements([before], edits) == (after,)
    assert edited_requirements([after], edits) == (after,)
    Requirement(after)


def test_dropping_and_adding_know_both_names():
    edits = options(rename_requirement=["a=b", "c=d"], drop_requirement="b", add_requirement="c>1")
    assert edited_requirements(["a", "c", "e"], edits) == ("e", "c>1")
    assert edited_requirements(["e", "c>1"], edits) == ("e", "c>1")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"update_requirement": "a<3; os_name == 'x'"}, "Leave out the marker"),
        ({"update_requirement": "<3"}, "Give a requirement"),
        ({"update_requirement": ["a<3", "A>1"]}, "one for each project"),
        ({"rename_requirement": "a==1"}, "OLD=NEW"),
        ({"rename_requirement": ["a=b", "b=a"]}, "final name"),
    ],
)
def test_an_edit_with_no_clear_meaning_is_refused(given, words):
    with pytest.raises(UsageError, match=words):
        edited_requirements([], options(**given))


def test_the_highest_layer_has_the_last_word():
    Path("site.toml").write_text(
        'python = "3.11"\npackage = "a"\nupdate-requirement = ["a<3", "b<3"]\n'
        '[projects.demo]\npython = ["3.12", "3.13"]\nupdate-requirement = "a<2"\n'
    )
    assert options(policy="site.toml").python == ("3.11",)
    of_demo = options("demo", policy="site.toml")
    assert of_demo.python == ("3.12", "3.13")
    assert edited_requirements(["a", "b"], of_demo) == ("a<2", "b<3")
    given = options("demo", policy="site.toml", python="3.14", package="b")
    assert (given.python, given.package) == (("3.14",), ("b",))
