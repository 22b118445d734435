"""The text of an issue: its blocks of Python, and the programs that they make up."""

from __future__ import annotations

import ast
import builtins
import contextlib
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.inputs.read.extract import MAIN, Extract, Listing, names_in, parse, parsed

SIZE_LIMIT = 1 << 20
PROGRAMS_TRIED = 4

_SIGNS = re.compile(
    r"(?m)^[ >]{0,12}(?:```|~~~[ \w]*$)|^ {0,4}import (?:torch|triton)\b"
    r"|^\W{0,4}(?:Describe the (?:bug|issue)|Environment details|PyTorch version:)"
)
_OF_TRITON = re.compile(r"\b(?:import|from) (?:torch|triton)\b|@(?:triton|gluon|torch)\.|\btorch\.\w+\(|\]\(")
_FIRST_IMPORT = re.compile(r"(?m)^ *(?:import [\w.]+(?:(?: as \w+)? *|(?:, [\w. ]+)+)|from [\w.]+ import .+)$")
_USUAL_IMPORTS = {
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
}
_ENDS_TRIED = 8


@dataclass(frozen=True)
class Block:
    text: str
    first: int  # its line in the issue

    @property
    def span(self) -> range:
        return range(self.first, self.first + self.text.count("\n") + 1)


def issue_in(text: str, suffix: str) -> str | None:
    """The issue's text, which `gh issue view --json body` wraps. None if this is some other kind of file."""
    if text.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            data = json.loads(text)
            comments = data["comments"] if isinstance(data.get("comments"), list) else []
            return "\n\n".join(part["body"] for part in [data, *comments]).replace("\r\n", "\n")
    return text if suffix in (".md", ".markdown") or _SIGNS.search(text) else None


def code_blocks(text: str) -> list[Block]:
    """Those that are Python or are marked as such. In a copy of the rendered page, which has no fences, the first."""
    blocks = []
    for language, block in _fences(text):
        code, is_marked = _without_prompts(block.text), language.startswith("py")
        if (is_marked or _OF_TRITON.search(code)) if parsed(code) else is_marked and _FIRST_IMPORT.search(code):
            blocks.append(Block(code, block.first))
    return blocks or list(_unfenced(text))


def logs_in(text: str) -> list[str]:
    """Each fenced block, and then all the rest."""
    blocks = [block for _, block in _fences(text)]
    return [*(block.text for block in blocks), "\n".join(lines_outside(blocks, text))]


def lines_outside(blocks: Sequence[Block], text: str) -> list[str]:
    """The others are left empty."""
    inside = {line for block in blocks for line in block.span}
    return ["" if at in inside else line for at, line in enumerate(text.split("\n"), 1)]


def _fences(text: str) -> Iterator[tuple[str, Block]]:
    from markdown_it import MarkdownIt  # slow to import, and most inputs are scripts

    # Without HTML, so that a fence counts even if it follows <details> at once.
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text):
        if token.type == "fence" and token.map:
            yield token.info.strip().lower(), Block(textwrap.dedent(token.content).rstrip(), token.map[0] + 2)


def _without_prompts(code: str) -> str:
    if not code.startswith(">>> "):
        return re.sub(r"(?m)^[!%]pip .*", "", code)
    return "\n".join(line[4:] if line.startswith((">>> ", "... ")) else "" for line in code.split("\n"))


def _unfenced(text: str) -> Iterator[Block]:
    if (start := _FIRST_IMPORT.search(text)) is None:
        return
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
        if body and _OF_TRITON.search(code := "\n".join(lines[: body[-1].end_lineno])):
            yield Block(code, text.count("\n", 0, start.start()) + 1)
        return


def _is_prose(statement: ast.stmt) -> bool:
    """`Output` and `GPU: H100` are valid Python."""
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.AnnAssign) and statement.value is None


def programs_of(blocks: Sequence[Block]) -> list[list[Block]]:
    """A block goes on with the program before it if it uses what that defines, and does not define it anew."""
    programs: list[list[Block]] = []
    defined: set[str] = set()
    for block in blocks:
        tree = parsed(block.text) or ast.Module([], [])
        unbound = names_in(tree)[1] - vars(builtins).keys()
        if not unbound & defined:
            programs.append([])
            defined = set()
        programs[-1].append(block)
        defined |= {
            name for each in tree.body for name in ([each.name] if hasattr(each, "name") else names_in(each)[0])
        }
    return programs


def lines_of(program: Sequence[Block]) -> str:
    return "lines " + ", ".join(f"{block.span[0]}-{block.span[-1]}" for block in program)


def extract_of(program: Sequence[Block], name: str, file: str) -> Extract:
    """Raises SyntaxError, with the line in the issue."""
    code, notes = Listing(), [f"Running the Python of {name}, {lines_of(program)}."]
    for block in program:
        if parsed(block.text) is None:
            parse("\n" * (block.first - 1) + block.text)
        code.add(block.text.split("\n"), file, block.first)
    unbound = names_in(parse(code.text))[1]
    imports = [line for module, line in _USUAL_IMPORTS.items() if module in unbound]
    notes += [f"It lacks imports, so these were added: {'; '.join(imports)}."] * bool(imports)
    return Extract(name, {MAIN: Listing().add(imports).extend(code)}, notes)
