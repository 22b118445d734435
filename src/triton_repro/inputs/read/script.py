"""Makes a script runnable if it was saved oddly, and says what is wrong if it is not Python."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from triton_repro.inputs.read.extract import parse
from triton_repro.inputs.read.pasted import without_paste_marks
from triton_repro.model.errors import ReproError
from triton_repro.system.text import decode

SIZE_LIMIT = 16 << 20


def runnable_copy(script: Path, scratch: Path) -> Path | None:
    """Write a clean copy of a script that Python refuses only for how it was saved. Return None for any other."""
    if script.stat().st_size > SIZE_LIMIT:
        raise ReproError(f"{script} is larger than {SIZE_LIMIT >> 20} MiB, the limit for a script. Move its data out.")
    if _syntax_error(script.read_bytes()) is None:
        return None
    text = text_of(script)
    if _syntax_error(text) is not None:
        return None  # the user's interpreter may be newer than ours, so it gets to decide
    copy = scratch / script.name
    copy.write_text(re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding[:=][ \t]*)[\w.-]+", r"\1utf-8", text), encoding="utf-8")
    return copy


def explain_syntax(script: Path) -> None:
    """Raise ReproError if the script is not Python."""
    text = text_of(script)
    error = _syntax_error(text)
    if error is None:
        return
    lines = text.split("\n")
    place = f"{script}, line {error.lineno}" if error.lineno else str(script)
    if isinstance(error, IndentationError) and "expected an indented block" in error.msg:
        opened = re.search(r"on line (\d+)", error.msg)
        header = re.sub(r"\(.*", "(...)", lines[int(opened[1]) - 1].strip()).rstrip(":") if opened else "the block"
        raise ReproError(
            f"{place}: the body of `{header}` is not indented.\n"
            "Pasting from a web page often loses indentation; copy the raw text instead."
        )
    raise ReproError(f"{place}: {error.msg}.\nThis is not valid Python; fix it and try again.")


def text_of(script: Path) -> str:
    """Return a script without the invisible marks and the fences of a web page. Line numbers stay as they were."""
    text = without_paste_marks(decode(script.read_bytes()))
    return re.sub(r"(?m)^```\w*[ \t]*$", "", text)


def _syntax_error(source: str | bytes) -> SyntaxError | None:
    try:
        parse(importlib.util.decode_source(source) if isinstance(source, bytes) else source)
    except SyntaxError as error:
        return error
    except ValueError:
        return SyntaxError("it is not text")
    return None
