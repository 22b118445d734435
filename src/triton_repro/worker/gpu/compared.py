"""Finds the tensors that a failed check has compared, and the kernels that were given them."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import inspect
import itertools
import linecache
import sys
import traceback
import weakref
from collections.abc import Iterable
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

if TYPE_CHECKING:
    from ..protocol.records import CheckEnding

_MOST_DIGESTED = 1 << 28  # bytes of one tensor
_PLAIN = (torch.Tensor, torch.Size, torch.dtype, torch.device, int, float, str, ModuleType)
_turns = itertools.count()


class _Uses(NamedTuple):
    storage: weakref.ref[Any]  # once it is freed, its address may be another's
    turns: dict[tuple[str, str], int]  # by kernel and parameter: when it was last passed


_uses: dict[int, _Uses] = {}  # by address
_callers: list[tuple[CodeType, int]] = []  # of the latest launch, each with its line


def note_launch(kernel: str, tensors: Iterable[tuple[str, Any]]) -> None:
    _callers[:] = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe())]
    for parameter, tensor in tensors:
        storage = tensor.untyped_storage()
        if not _turns_of(tensor):
            _uses[storage.data_ptr()] = _Uses(weakref.ref(storage), {})
        _uses[storage.data_ptr()].turns[kernel, parameter] = next(_turns)


def describe(error: BaseException, frame: FrameType, line: int, inner_frames: list[FrameType]) -> CheckEnding:
    """Describe the check at this line of the program. `inner_frames` are those of a library that made it."""
    statement, condition = _check_at(frame.f_code.co_filename, line)
    check = condition or statement
    inner_values = [value for inner in inner_frames for value in inner.f_locals.values()]
    passed = _tensors_among(inner_values)
    launching_lines = [at for code, at in _callers if code is frame.f_code]
    is_launched_here = any(_holds(statement, at) or _holds(check, at) for at in launching_lines)
    named = _values_named_in(check, frame)
    if is_launched_here:  # then the names are the kernel's inputs, and its result has none
        named = []
    tensors = [*passed, *_tensors_among(named)]
    turns = {use: turn for tensor in tensors for use, turn in _turns_of(tensor).items()}
    ending: CheckEnding = {"compared": sorted(turns, key=lambda use: -turns[use])}
    has_the_result = passed or (condition and turns and not any(map(_may_hide_a_result, named)))
    if has_the_result and all(tensor.nbytes <= _MOST_DIGESTED for tensor in tensors):
        numbers = [value for value in named if isinstance(value, (int, float))]
        ending["digest"] = _digest(f"{error} {numbers}", tensors)
    return ending


def _turns_of(tensor: Any) -> dict[tuple[str, str], int]:
    uses = _uses.get(tensor.untyped_storage().data_ptr())
    return uses.turns if uses and uses.storage() is not None else {}


def _check_at(file: str, line: int) -> tuple[ast.stmt, ast.expr | None]:
    """Return the innermost statement that holds `line`, and the expression that made it fail, if that is known."""
    tree = ast.parse("".join(linecache.getlines(file)))
    *outer, statement = (node for node in ast.walk(tree) if isinstance(node, ast.stmt) and _holds(node, line))
    if isinstance(statement, ast.Assert):
        return statement, statement.test
    if isinstance(statement, ast.Raise) and outer and isinstance(outer[-1], ast.If):
        branch = outer[-1].body if statement in outer[-1].body else outer[-1].orelse
        cannot_leave_early = all(isinstance(each, (ast.Expr, ast.Assign, ast.Raise)) for each in branch)
        return statement, outer[-1].test if cannot_leave_early else None
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        is_an_assertion = ast.unparse(statement.value.func).rpartition(".")[2].startswith("assert")
        return statement, statement.value if is_an_assertion else None
    return statement, None


def _holds(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _values_named_in(check: ast.AST, frame: FrameType) -> list[Any]:
    """List the values that decide a check. What only goes into a message does not."""
    in_messages = {part for node in ast.walk(check) if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    variables = {**frame.f_globals, **frame.f_locals}
    values = {node: _value_of(node, variables) for node in ast.walk(check) if node not in in_messages}
    known = {node: value for node, value in values.items() if value is not None}
    containers = {node.value for node in known if isinstance(node, (ast.Attribute, ast.Subscript))}
    return [value for node, value in known.items() if node not in containers or isinstance(value, torch.Tensor)]


def _value_of(node: ast.AST, variables: dict[str, Any]) -> Any:
    """Look up `x`, `x.grad` or `results["x"]`. Return None for what would have to be computed."""
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _value_of(node.value, variables)
        return None if owner is None else getattr(owner, node.attr, None)
    if isinstance(node, ast.Subscript):
        container = _value_of(node.value, variables)
        key = node.slice.value if isinstance(node.slice, ast.Constant) else _value_of(node.slice, variables)
        if isinstance(container, (list, tuple, dict)) and isinstance(key, (int, str)):
            with contextlib.suppress(LookupError, TypeError):
                return container[key]  # type: ignore[index]
    return None


def _may_hide_a_result(value: Any) -> bool:
    """Tell whether a check may have taken numbers from this value that the digest does not cover."""
    if type(value) in (list, tuple):
        return not all(isinstance(item, (torch.Tensor, int, float)) and not _is_a_verdict(item) for item in value)
    if inspect.isfunction(value):
        outside = inspect.getclosurevars(value)
        return bool(_tensors_among([*outside.nonlocals.values(), *outside.globals.values()]))
    if inspect.isroutine(value):
        owner = getattr(value, "__self__", None)
        is_the_check = getattr(value, "__name__", "").startswith("assert")  # as in unittest
        return owner is not None and not is_the_check and _may_hide_a_result(owner)
    return _is_a_verdict(value) or not isinstance(value, _PLAIN)


def _is_a_verdict(value: Any) -> bool:
    """Tell whether this is one truth value, which stays the same however wrong a result becomes."""
    if isinstance(value, torch.Tensor):
        return bool(value.dtype == torch.bool and value.numel() == 1)
    return isinstance(value, bool)


def _tensors_among(values: Iterable[Any]) -> list[Any]:
    items = itertools.chain.from_iterable(value if type(value) in (list, tuple) else [value] for value in values)
    return [item for item in items if type(item) in (torch.Tensor, torch.nn.Parameter) and item.layout == torch.strided]


def _digest(message: str, tensors: list[Any]) -> str:
    digest = hashlib.sha256(message.encode(errors="replace"))
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
