"""The verdict on an environment keeps each finding of its packages, once."""

import pytest

from tests.support.made_up import elf, findings, wheel
from wheelfix.judging.verdict import joined


@pytest.mark.parametrize("owner_is_told", [True, False])
def test_a_finding_on_another_packages_file(machine, owner_is_told):
    owner = machine.judge(wheel(elf("demo/core.so", ["libgone.so"])))
    other = machine.judge(wheel(elf("other/core.so"), project="other"))
    other = other._replace(proposals=owner.proposals)
    if not owner_is_told:
        owner = owner._replace(proposals=[])
    verdict = joined(owner.context, [owner, other])
    assert findings(verdict) == [("missing-library", "error", "demo/core.so")]
