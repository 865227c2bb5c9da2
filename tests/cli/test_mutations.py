"""Whatever is wrong with metadata, names or settings, the answer is a result or a refusal."""

import pytest

from tests.support import fuzz_metadata


@pytest.mark.parametrize("inputs", fuzz_metadata.INPUTS)
def test_seeded_mutations_give_no_internal_failure(project, monkeypatch, inputs):
    monkeypatch.setenv("WHEELFIX_DEBUG", "1")
    outcomes = getattr(fuzz_metadata, inputs)(project, 100)
    assert outcomes["repaired"] > 10 and outcomes["error"] > 2, outcomes
