"""With `--target`, no kernel runs, so a check of its results fails, and would hide a crash that comes after it.

The program's code is compiled so that a failing `assert`, or a `raise` or an exit under an `if`, first asks whether
to go on. It does go on only after a skipped launch, and only in a function that has read a tensor's values since.
A check that is plainly about shapes still stops the program, as it would on a GPU.
"""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

_ASK = "__triton_repro_goes_on__"
_MOST_PASSES = 1000  # for one line, so that a loop which only a check ends does end
_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NEVER = ("torch", "triton", "numpy", "_pytest", __name__.partition(".")[0])
_HELPER = "assert|check|verif|compar|close|expect"
# Installed code is slow to compile again, so only its tests and its helpers for tests are.
_INSTALLED_CHECKS = re.compile(rb"def (?:test_|\w*(?:assert_|_close|allclose|verify_|compare_))")
_EXITS = re.compile(r"(?:sys\.|os\._)?exit|quit|pytest\.fail")
_NO_VERDICT = re.compile(r"Stop|Skip|(?:Attribute|Import|Index|Key|NotImplemented|Type)Error|SystemExit(\(0?\))?$")
_LAYOUT = {"shape", "size", "ndim", "dim", "stride", "dtype", "device", "is_contiguous", "is_cuda", "element_size"}

launched = False
_marker = ""
_readers: set[CodeType] = set()
_passes: collections.Counter[tuple[CodeType, int]] = collections.Counter()


def note_launch(*_: Any, **__: Any) -> None:
    """From here on, the program works with outputs that nobody wrote."""
    global launched
    if not launched:
        launched = True
        with contextlib.suppress(OSError):
            open(_marker, "w").close()


def note_read() -> None:
    _readers.update(frame.f_code for frame in _stack(sys._getframe(1)))


def answering(answer: object, real: Callable[..., Any], reads: bool = True) -> Callable[..., Any]:
    """A comparison that gives the program `answer` once a launch has been skipped."""

    @functools.wraps(real)
    def compare(*args: Any, **keywords: Any) -> Any:
        if launched and reads:
            note_read()
        return answer if launched and _goes_on(sys._getframe(1)) else real(*args, **keywords)

    return compare


def _forgiving(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def check(*args: Any, **keywords: Any) -> Any:
        try:
            return real(*args, **keywords)
        except AssertionError:
            if not _goes_on(sys._getframe(1)):
                raise

    return check


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _goes_on(frame: FrameType) -> bool:
    modules = [str(each.f_globals.get("__name__")) for each in _stack(frame)]
    if not launched or modules[0].partition(".")[0] in _NEVER or "triton.compiler.code_generator" in modules:
        return False
    # A helper may be handed a number that its caller read. Without torch, we see no reads.
    caller = frame.f_back if re.search(_HELPER, frame.f_code.co_name) and not _validates(frame) else None
    if "torch" in sys.modules and frame.f_code not in _readers and not (caller and caller.f_code in _readers):
        return False
    _passes[frame.f_code, frame.f_lineno] += 1
    return _passes[frame.f_code, frame.f_lineno] <= _MOST_PASSES


def _validates(frame: FrameType) -> bool:
    """A helper that holds a tensor and has not read it looks at its shape or type."""
    return any(hasattr(type(value), "data_ptr") for value in frame.f_locals.values())


def _soften(node: Any, function: Any = None, condition: ast.expr | None = None, in_while: bool = False) -> bool:
    """Rewrites the checks among `node`'s statements, and says whether there were any."""
    found = False
    if isinstance(node, (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)):
        function, condition, in_while = node, None, False
    elif isinstance(node, (ast.If, ast.ExceptHandler)):
        condition = getattr(node, "test", None)
    in_while = in_while or isinstance(node, ast.While)
    for block in (getattr(node, name, []) for name in ("body", "orelse", "finalbody", "handlers", "cases")):
        for index, statement in enumerate(block):
            test = statement.test if isinstance(statement, ast.Assert) else _gives_up(statement, in_while) and condition
            if not test or _is_about_layout(test, function):
                found |= _soften(statement, function, condition, in_while)
                continue
            ask = ast.Call(ast.Name(_ASK, ast.Load()), [], [])
            if isinstance(statement, ast.Assert):
                statement.test = ast.copy_location(ast.BoolOp(ast.Or(), [test, ask]), test)
            else:
                block[index] = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), ask), [statement], []), statement)
            ast.fix_missing_locations(block[index])
            found = True
    return found


def _is_about_layout(node: ast.AST, function: Any = None) -> bool:
    """`x.ndim == 2`, or `n % 16 == 0` where `function` begins with `m, n = x.shape`. Those are true with no GPU."""
    if isinstance(node, (ast.Call, ast.Attribute)):
        return getattr(getattr(node, "func", node), "attr", "") in _LAYOUT
    if isinstance(node, ast.Name):
        assigned = (each for each in getattr(function, "body", ()) if isinstance(each, ast.Assign))
        values = [a.value for a in assigned if any(getattr(n, "id", "") == node.id for n in ast.walk(a.targets[0]))]
        return bool(values) and all(map(_is_about_layout, values))
    parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr) and not _is_literal(part)]
    return bool(parts) and all(_is_about_layout(part, function) for part in parts)


def _is_literal(node: ast.AST) -> bool:
    return not any(isinstance(each, ast.Name) for each in ast.walk(node))


def _gives_up(statement: ast.AST, in_while: bool) -> bool:
    """In a `while`, it may be the way out of the loop. pytest turns each `assert` into a `raise`."""
    if isinstance(statement, ast.Raise) and statement.exc:
        name = ast.unparse(getattr(statement.exc, "func", statement.exc))
        text = ast.unparse(statement.exc) if name == "SystemExit" else name
        return name == "AssertionError" or not (in_while or _NO_VERDICT.search(text))
    call = statement.value if isinstance(statement, ast.Expr) else None
    if in_while or not isinstance(call, ast.Call) or not _EXITS.fullmatch(ast.unparse(call.func)):
        return False
    return bool(call.args) and ast.unparse(call.args[0]) not in ("0", "None")


def _softened(path: str) -> CodeType | None:
    """None where Python's own code for the file will do, or where Python has an error to report."""
    installed = "-packages" + os.sep in path
    if path.startswith(_LIBRARY) and not installed:
        return None
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError), open(path, "rb") as file:
        source = file.read()
        if installed and not (b"torch" in source and _INSTALLED_CHECKS.search(source)):
            return None
        if re.search(rb"assert|raise|exit|quit|fail", source) and _soften(tree := ast.parse(source, path)):
            return compile(tree, path, "exec", dont_inherit=True)
    return None


def _compile(source: Any, path: Any, mode: str, **_: Any) -> Any:
    """For the modules that compile a file by themselves."""
    if isinstance(source, ast.Module):
        _soften(source)
    return (isinstance(source, bytes) and _softened(str(path))) or compile(source, path, mode, dont_inherit=True)


def _run_main(frame: FrameType, event: str, _: object) -> None:
    """Python compiles a script past every hook. So as that code starts, ours runs in its place, and then exits."""
    if event != "call" or frame.f_globals.get("__name__") != "__main__":
        return
    sys.setprofile(None)
    if frame.f_back or not (code := _softened(frame.f_code.co_filename)):
        return
    try:
        sys.call_tracing(exec, (code, frame.f_globals))
    except Exception as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)
    sys.exit()


def install(settings: dict[str, Any]) -> None:
    global _marker
    _marker = os.path.join(settings["folder"], "launched")
    setattr(builtins, _ASK, lambda: _goes_on(sys._getframe(1)))
    real = SourceFileLoader.get_code

    def get_code(self: Any, name: str) -> Any:
        return (str(name).partition(".")[0] not in _NEVER and _softened(self.path)) or real(self, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    if sys.argv[0] not in ("", "-", "-c", "-m"):
        sys.setprofile(_run_main)


def _patch_pytest() -> None:
    """Its compiled files must neither stand in for our code, nor keep it."""
    unused = dict.fromkeys(("_read_pyc", "_write_pyc"), lambda *_, **__: None)
    vars(sys.modules["_pytest.assertion.rewrite"]).update(unused, compile=_compile)


def _patch_numpy() -> None:
    """A program may also branch on these, and skip the rest with no `raise` that we could pass."""
    numpy = vars(sys.modules["numpy"])
    numpy.update({name: answering(True, numpy[name], reads=False) for name in ("allclose", "array_equal")})


def _forgive(owner: Any) -> None:
    for name, value in list(vars(owner).items()):
        if re.fullmatch(r"fail|assert(?!_?(?i:raises|warns|logs|no_?(?:warn|logs|gc)))\w*", name):
            setattr(owner, name, _forgiving(value))


PATCHES: dict[str, Callable[[], None]] = {  # each is applied once its module has been imported
    "runpy": lambda: vars(sys.modules["runpy"]).update(compile=_compile),
    "_pytest.assertion.rewrite": _patch_pytest,
    "numpy": _patch_numpy,
    "numpy.testing": lambda: _forgive(sys.modules["numpy.testing"]),
    "unittest.case": lambda: _forgive(sys.modules["unittest.case"].TestCase),
}
