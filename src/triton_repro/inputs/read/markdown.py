"""Finds the blocks of code and of output in Markdown, or in a copy of its rendered page."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.inputs.read.extract import parse, parsed

_OF_TRITON = re.compile(r"\b(?:import|from) (?:torch|triton)\b|@(?:triton|gluon|torch)\.|\btorch\.\w+\(|\]\(")
_FIRST_IMPORT = re.compile(r"(?m)^ *(?:import [\w.]+(?:(?: as \w+)? *|(?:, [\w. ]+)+)|from [\w.]+ import .+)$")
_ENDS_TRIED = 8


@dataclass(frozen=True)
class Block:
    text: str
    first_line: int
    is_a_session: bool = False  # the text had prompts, and what Python printed

    @property
    def span(self) -> range:
        return range(self.first_line, self.first_line + self.text.count("\n") + 1)


def code_blocks(text: str) -> list[Block]:
    """Return the blocks of Python. In a copy of the rendered page, which has no fences, find only the first."""
    blocks = []
    for language, block in _fences(text):
        code = _without_prompts(block.text)
        if _is_python(code, is_marked=language.startswith("py")):
            blocks.append(Block(code, block.first_line, block.text.startswith(">>> ")))
    if not blocks and (unfenced := _first_unfenced(text)):
        return [unfenced]
    return blocks


def logs_in(text: str) -> list[Block]:
    """Return each fenced block, and then all the rest as one."""
    blocks = [block for _, block in _fences(text)]
    return [*blocks, Block("\n".join(lines_outside(blocks, text)), 1)]


def lines_outside(blocks: Sequence[Block], text: str) -> list[str]:
    """Return the lines of the text, with an empty one in place of each line of a block."""
    inside = {line for block in blocks for line in block.span}
    return ["" if number in inside else line for number, line in enumerate(text.split("\n"), 1)]


def _is_python(code: str, *, is_marked: bool) -> bool:
    """Tell code from output, which is often marked as Python too."""
    if parsed(code):
        return is_marked or bool(_OF_TRITON.search(code))
    return is_marked and bool(_FIRST_IMPORT.search(code))


def _fences(text: str) -> Iterator[tuple[str, Block]]:
    """Yield each fenced block, with the language that it is marked as."""
    from markdown_it import MarkdownIt  # slow to import, and most inputs are scripts

    # Without HTML, so that a fence counts even if it follows <details> at once.
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text):
        if token.type == "fence" and token.map:
            yield token.info.strip().lower(), Block(textwrap.dedent(token.content).rstrip(), token.map[0] + 2)


def _without_prompts(code: str) -> str:
    """Return the code of an interactive session, or a notebook's code without its `pip` lines."""
    if not code.startswith(">>> "):
        return re.sub(r"(?m)^[!%]pip .*", "", code)
    return "\n".join(line[4:] if line.startswith((">>> ", "... ")) else "" for line in code.split("\n"))


def _first_unfenced(text: str) -> Block | None:
    """Return the code that starts at the first import, and goes on for as long as it is valid."""
    start = _FIRST_IMPORT.search(text)
    if start is None:
        return None
    indent = start[0][: -len(start[0].lstrip())]
    lines = [line.removeprefix(indent) for line in text[start.start() :].split("\n")]
    for _ in range(_ENDS_TRIED):
        try:
            body = parse("\n".join(lines)).body
        except SyntaxError as error:
            del lines[min(error.lineno or 1, len(lines)) - 1 :]
            continue
        while body and _is_prose(body[-1]):
            body.pop()
        code = "\n".join(lines[: body[-1].end_lineno]) if body else ""
        return Block(code, text.count("\n", 0, start.start()) + 1) if _OF_TRITON.search(code) else None
    return None


def _is_prose(statement: ast.stmt) -> bool:
    """Tell whether a statement is prose that happens to be valid Python, as `Output` and `GPU: H100` are."""
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.AnnAssign) and statement.value is None
