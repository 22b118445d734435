"""Code as HTML. Pygments escapes it."""

from __future__ import annotations

import re
from typing import Any, ClassVar

from markupsafe import Markup, escape
from pygments import format as format_tokens
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer
from pygments.lexers.diff import DiffLexer
from pygments.lexers.python import PythonLexer
from pygments.lexers.special import TextLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

_SHOWN_CHARACTERS = 60_000
_WIDEST = 4000  # Pygments takes quadratic time on a longer line or run of blank lines


class _IrLexer(RegexLexer):
    """Colours MLIR, LLVM IR and PTX alike, which is near enough."""

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"(?://|^[ \t]*;).*", Comment),
            (r'"(?:[^"\\\n]|\\.)*"?', String),
            (r"%[\w.#]+", Name.Variable),
            (r"[@#!^][\w.$]+", Name.Function),
            (r"[a-z_]\w*(?:\.\w+)+", Keyword),
            (r"\d[\w.]*", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


_LEXERS = {"python": PythonLexer, "diff": DiffLexer, "ir": _IrLexer}


def highlight(text: str, language: str) -> Markup:
    """Return `text` as a block of HTML. `language` is `python`, `diff` or `ir`."""
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "\n... (the rest is in the bundle)"
    is_too_wide = any(len(part) > _WIDEST for part in [*text.split("\n"), *re.findall(r"\s+", text)])
    lexer = TextLexer if is_too_wide else _LEXERS[language]
    html = format_tokens(lexer().get_tokens(text), HtmlFormatter(nowrap=True))
    return Markup('<pre class="code {}">{}</pre>').format(language, Markup(html.rstrip("\n")))


def sentence(text: str) -> Markup:
    """Escape a sentence in which backticks mark code."""
    parts = re.split(r"`([^`]*)`", text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if index % 2 else escape(part) for index, part in enumerate(parts))
