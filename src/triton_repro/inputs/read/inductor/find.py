"""Finds the text of Inductor's kernels in a log or in generated code."""

import ast
import re
from dataclasses import dataclass, field, replace

from triton_repro.inputs.read.extract import parsed
from triton_repro.inputs.read.logs.streams import streams_of

FAILED = "Triton compilation failed"
METADATA = "metadata: {'signature'"
EMBEDDED = "async_compile.triton("
DECORATED = "@triton_heuristics."
DEFINITION = re.compile(r"\bdef (\w+)\(")

_OPENING = re.compile(re.escape(EMBEDDED) + r"""\s*['"]\w+['"],\s*(?P<literal>r?(?P<quotes>'''|\"\"\"))""")
_FAILED_DEFINITION = re.compile(rf"{FAILED}: \w+\s+def (\w+)\(")
_ERROR = re.compile(r"[\w.]+(?:Error|Exception)[:(]")


@dataclass(frozen=True)
class KernelText:
    """The text of one kernel's module. If it is from a failure's log, it has only the kernel, and then `metadata`."""

    text: str
    metadata: str | None = None
    error: str | None = field(default=None, compare=False)  # as the log has it
    is_cut_off: bool = False

    @property
    def name(self) -> str:
        """Return the kernel's name. In a whole module, helpers come before it."""
        names: list[str] = DEFINITION.findall(self.text) or ["?"]
        is_a_whole_module = self.metadata is None and not self.is_cut_off
        return names[-1] if is_a_whole_module else names[0]


def kernels_in_log(text: str) -> list[KernelText]:
    """Return the kernels that a log says failed, or else those whose code it shows."""
    if not any(sign in text for sign in (FAILED, METADATA, EMBEDDED)):
        return []
    streams = streams_of(text)
    failed = [found for stream in streams for found in _failed_kernels(stream)]
    return failed or [found for stream in streams for found in kernel_modules(stream)]


def _failed_kernels(log: str) -> list[KernelText]:
    """Return the failed kernels in the lines of one writer, which have no prefixes."""
    found: list[KernelText] = []
    source: list[str] = []
    for line in log.split("\n"):
        if DEFINITION.match(line):
            source = [line]
        elif source and line.startswith(METADATA):
            found.append(KernelText("\n".join(source) + "\n", line.partition(" ")[2]))
            source = []
        elif source:
            source.append(line)
        elif found and not found[-1].error and _ERROR.match(line):
            found[-1] = replace(found[-1], error=line)
    whole = {kernel.name for kernel in found}
    cut_off = [name for name in _FAILED_DEFINITION.findall(log) if name not in whole]
    return [*found, *(KernelText(f"def {name}(", is_cut_off=True) for name in cut_off)]


def kernel_modules(text: str) -> list[KernelText]:
    """Return the modules that are embedded in the code of a graph, or else `text` itself, if it is a kernel's file."""
    found = _embedded_modules(text)
    if found or DECORATED not in text:
        return found
    tree = parsed(text)
    return [KernelText(text)] if tree and any(map(heuristic_of, tree.body)) else []


def _embedded_modules(text: str) -> list[KernelText]:
    found: list[KernelText] = []
    end = 0
    while opening := _OPENING.search(text, end):
        end = text.find(opening["quotes"], opening.end())
        if end < 0:
            return [*found, KernelText(text[opening.end() :], is_cut_off=True)]
        literal = text[opening.start("literal") : end] + opening["quotes"]
        match parsed(literal):
            case ast.Module(body=[ast.Expr(value=ast.Constant(value=str(source)))]):
                found.append(KernelText(source))
    return found


def heuristic_of(statement: ast.stmt) -> ast.Call | None:
    """Return a function's decorator `@triton_heuristics.NAME(...)`, if it has one."""
    for decorator in getattr(statement, "decorator_list", ()):
        if isinstance(decorator, ast.Call) and f"@{ast.unparse(decorator.func)}".startswith(DECORATED):
            return decorator
    return None
