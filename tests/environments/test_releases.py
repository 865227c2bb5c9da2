"""With --together, a wheel meets the release that would be installed with it, in any order."""

from itertools import permutations

import pytest

import wheelfix
from tests.support import wheels
from tests.support.environments import PORTABLE, USES_FOO
from tests.support.linux import extension, library, returns

OLD, NEW = "1.9", "1.10"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Only one of the two libraries has the symbol that the module needs."""
    top = tmp_path_factory.mktemp("releases")
    good = library(top / "good/libfoo.so", returns("foo", 42))
    bad = library(top / "bad/libfoo.so", returns("other", 0))
    return extension(top / "core.so", USES_FOO, good, rpath="$ORIGIN/../base"), good, bad


@pytest.mark.parametrize(
    ("requires", "pin", "admitted"),
    [
        (["base"], "base", NEW),
        (["Base<1.10"], "base", OLD),
        (["base<1.10", "base>=1.10; extra == 'new'"], "base", OLD),
        (["base", "pins"], "base==1.9", OLD),
    ],
)
@pytest.mark.parametrize("works", [True, False])
def test_the_verdict_is_that_of_the_admitted_release(
    tmp_path, built, requires, pin, admitted, works
):
    core, good, bad = built
    user = wheels.pack(tmp_path, {"demo/core.so": core}, platform=PORTABLE, requires=requires)
    pins = wheels.pack(tmp_path, {}, name="pins", platform="any", python="py3-none", requires=[pin])
    releases = []
    for version in (OLD, NEW):
        files = {"base/libfoo.so": good if (version == admitted) == works else bad}
        releases.append(
            wheels.pack(tmp_path, files, name="base", version=version, platform=PORTABLE)
        )

    for order in permutations(releases):
        result = wheelfix.check([user, pins, *order], together=True).packages[0]
        errors = {finding.rule for finding in result.findings if finding.severity == "error"}
        assert errors == (set() if works else {"undefined-symbol"})
