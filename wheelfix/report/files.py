"""Write a report to a file, in the format that its suffix names."""

import os
from pathlib import Path

from wheelfix.errors import UsageError, as_storage_error, if_readable
from wheelfix.formats.reading import looks_like_binary
from wheelfix.host.os_calls import open_regular
from wheelfix.host.staging import publish, staging_directory
from wheelfix.model.report import Report
from wheelfix.report.html.page import render_html
from wheelfix.report.json import render_json
from wheelfix.report.markdown import render_markdown

_RENDERERS = {".json": render_json, ".html": render_html, ".md": render_markdown}


def _require_no_input(path: Path, final: Path) -> None:
    """Raise UsageError if the report would overwrite a package, a binary or install metadata.

    `final` is the real path of `path`. A package or binary is recognised by its first bytes, since
    a symlink or a mount may give it any name. Metadata is any file in conda-meta or a .dist-info.
    """
    is_a_record = final.parent.name == "conda-meta" or final.parent.suffix == ".dist-info"
    with if_readable(), open_regular(final) as file:
        head = file.read(4)
        if is_a_record or head.startswith((b"PK\3\4", b"BZh")) or looks_like_binary(head):
            raise UsageError(
                f"the report {path} would replace {final}, which is a package or a part of one",
                "Give --report another name.",
            )


def write_report(report: Report, path: Path) -> None:
    """Write the report atomically as JSON, HTML or Markdown, according to the path's suffix.

    Raises UsageError if that would replace a package, a binary or install metadata.
    """
    text = _RENDERERS["." + path.name.lower().rpartition(".")[2]](report)
    final = Path(os.path.realpath(path))
    problem = f"the report {path} cannot be written"
    with as_storage_error(problem, "Check the path and the free space."):
        _require_no_input(path, final)
        final.parent.mkdir(parents=True, exist_ok=True)
        with staging_directory(final.parent) as staging:
            (staging / "report").write_text(text, encoding="utf-8", newline="\n")
            publish(staging / "report", final)
