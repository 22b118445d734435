"""Makes issue.md and report.html from the other files of a bundle."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import jinja2

from triton_repro.report import highlight, markdown, wording
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.view import View

ISSUE_LIMIT = 65_536  # characters in the body of an issue

# What the issue leaves to the bundle when it is too long, step by step.
_LEFT_OUT = ("diff", "ir", "tables", "script")


def rerender(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return all of `files`, with the two reports made anew."""
    view = View(Bundle.of(files))
    page = _templates().get_template("report.html").render(view=view, manifest=view.manifest)
    reports = {"issue.md": _issue(view), "report.html": page}
    return {**files, **{name: text.encode(errors="replace") for name, text in reports.items()}}


def prepare_templates() -> None:
    """Compile the templates ahead of time. That takes longer than to render them."""
    for name in ("report.html", "issue.md"):
        _templates().get_template(name)
    highlight.highlight("", "python")  # Pygments compiles a lexer's patterns on its first use


def _issue(view: View) -> str:
    """Render issue.md, with as much as GitHub takes."""
    template = _templates().get_template("issue.md")
    for count in range(len(_LEFT_OUT) + 1):
        text = template.render(view=view, manifest=view.manifest, left_out=_LEFT_OUT[:count])
        if len(text.encode(errors="replace")) <= ISSUE_LIMIT:
            return text
    return text.encode(errors="replace")[:ISSUE_LIMIT].decode(errors="ignore")


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("triton_repro.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        md_text=markdown.text,
        md_unescaped=markdown.unescaped,
        md_code=markdown.code,
        md_cell=markdown.cell,
        md_sentence=markdown.sentence,
        md_block=markdown.block,
        highlight=highlight.highlight,
        sentence=highlight.sentence,
        condition_name=wording.condition_name,
        tried=wording.tried,
        value_text=wording.value_text,
        config_text=wording.config_text,
        condition_label=wording.condition_label,
    )
    return templates
