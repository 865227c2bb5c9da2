"""Reports get published, as CI summaries and artifacts."""

import pytest

from tests.support.cli import run

URL = "file://me:s3cret@localhost/nowhere"


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", f"{URL}/demo-1.0-py3-none-any.whl"],
        ["unmanylinuxize", f"demo @ {URL}/demo-1.0.tar.gz"],
        ["unmanylinuxize", "-r", f"{URL}/requirements.txt"],
    ],
    ids=["wheel", "requirement", "requirements file"],
)
def test_the_password_of_a_url_is_in_no_report(tmp_path, arguments):
    reports = [tmp_path / f"report.{suffix}" for suffix in ("json", "html", "md")]
    options = [f"--report={path}" for path in reports]
    result = run(*arguments, *options, env={"PIP_NO_INDEX": "1"})
    assert result.returncode == 2
    for text in (result.stdout + result.stderr, *(path.read_text() for path in reports)):
        assert "localhost" in text and "s3cret" not in text
