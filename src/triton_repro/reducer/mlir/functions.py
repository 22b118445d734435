"""Passes over the signatures of functions."""

from __future__ import annotations

from collections.abc import Iterator

from triton_repro.lang.ir.brackets import dictionary_of, end_of_group, entries_of, listed
from triton_repro.lang.ir.syntax import Operation, Value
from triton_repro.reducer.mlir.editor import Edit, Editor, hints_of
from triton_repro.reducer.mlir.program import MlirProgram


def _functions(program: MlirProgram) -> list[Operation]:
    return [operation for operation in program.operations if operation.is_function and operation.blocks]


def _calls(editor: Editor, function: Operation) -> list[Operation]:
    symbol = (function.get("sym_name") or "").strip('"')
    calls = (operation for operation in editor.module.root.walk() if operation.name.endswith(".call"))
    return [call for call in calls if (call.get("callee") or "").strip('@"') == symbol]


def drop_arguments(program: MlirProgram) -> Iterator[Edit]:
    """Remove the arguments that nothing uses, from the calls too: first all of a function's, and then each alone."""
    for function in _functions(program):
        unused = tuple(value for value in function.blocks[0].arguments if value not in program.used)
        if len(unused) > 1:
            yield Edit(_drop_arguments, function.id, (unused,))
        yield from (Edit(_drop_arguments, function.id, ((value,),)) for value in unused)


def _drop_arguments(editor: Editor, function: Operation, unused: tuple[Value, ...]) -> None:
    arguments = function.blocks[0].arguments
    gone = set(unused)
    for call in _calls(editor, function):
        call.operands = [value for value, own in zip(call.operands, arguments, strict=False) if own not in gone]
        call.set("operandSegmentSizes", f"array<i32: {len(call.operands)}, 0>")
    editor.set_arguments(function, [value for value in arguments if value not in gone])


def drop_returned_values(program: MlirProgram) -> Iterator[Edit]:
    """Make a function return nothing, or one value less."""
    for function in _functions(program):
        count = max((len(end.operands) for end in _returns(function)), default=0)
        if not count or not (function.get("function_type") or "").startswith("("):
            continue
        yield Edit(_keep_returned, function.id, ((),))
        if count > 1:
            for gone in range(count):
                kept = tuple(at for at in range(count) if at != gone)
                yield Edit(_keep_returned, function.id, (kept,))


def _returns(function: Operation) -> list[Operation]:
    return [end for block in function.blocks for end in block.operations[-1:] if end.name.endswith(".return")]


def _keep_returned(editor: Editor, function: Operation, kept: tuple[int, ...]) -> None:
    ends = _returns(function)
    for end in ends:
        end.operands = [value for at, value in enumerate(end.operands) if at in kept]
    for call in _calls(editor, function):
        call.results = [value for at, value in enumerate(call.results) if at in kept]
    signature = function.get("function_type") or ""
    results = listed([editor.module.types[value] for value in ends[0].operands], "()")
    function.set("function_type", f"{signature[: end_of_group(signature, 0)]} -> {results}")
    function.set("res_attrs", None)


def merge_arguments(program: MlirProgram) -> Iterator[Edit]:
    """Make tensor arguments of one type into one. Scalars stay apart, since a loop from %n to %n would puzzle."""
    for function in _functions(program):
        first: dict[str, Value] = {}
        for value in function.blocks[0].arguments:
            kind = program.module.types[value]
            if not kind.startswith("tensor<") or value not in program.used:
                continue
            if kind in first:
                yield Edit(_merge, function.id, (value, first[kind]))
            else:
                first[kind] = value


def _merge(editor: Editor, function: Operation, value: Value, other: Value) -> None:
    editor.substitute([value], [other])
    _drop_arguments(editor, function, (value,))


def drop_hints(program: MlirProgram) -> Iterator[Edit]:
    """%p: !tt.ptr<f32> {tt.divisibility = 16 : i32} → %p: !tt.ptr<f32>, and `noinline = false` goes."""
    for function in _functions(program):
        if function.get("noinline") == "false":
            yield Edit(_drop_default, function.id)
        for value, hints in hints_of(function).items():
            yield from (Edit(_drop_hint, function.id, (value, name)) for name in entries_of(hints))


def _drop_default(_: Editor, function: Operation) -> None:
    function.set("noinline", None)


def _drop_hint(editor: Editor, function: Operation, value: Value, name: str) -> None:
    hints = entries_of(hints_of(function)[value])
    editor.hints[value] = dictionary_of({key: hint for key, hint in hints.items() if key != name}) or "{}"
    editor.set_arguments(function, function.blocks[0].arguments)
