"""Write a report to a file, in the format that its suffix names."""

import os
from pathlib import Path

from wheelfix.errors import as_storage_error
from wheelfix.host.staging import publish, staging_directory
from wheelfix.model.report import Report
from wheelfix.report.html.page import render_html
from wheelfix.report.json import render_json
from wheelfix.report.markdown import render_markdown

_RENDERERS = {".json": render_json, ".html": render_html, ".md": render_markdown}


def write_report(report: Report, path: Path) -> None:
    text = _RENDERERS["." + path.name.lower().rpartition(".")[2]](report)
    final = Path(os.path.realpath(path))
    problem = f"the report {path} cannot be written"
    with as_storage_error(problem, "Check the path and the free space."):
        final.parent.mkdir(parents=True, exist_ok=True)
        with staging_directory(final.parent) as staging:
            (staging / "report").write_text(text, encoding="utf-8", newline="\n")
            publish(staging / "report", final)
