"""Passes over unstructured control flow, which is what loops have become by the lowering to LLVM."""

from __future__ import annotations

from collections.abc import Iterator

from triton_repro.lang.ir.syntax import Block, Operation, Region, Value
from triton_repro.reducer.mlir.editor import Edit, Editor
from triton_repro.reducer.mlir.program import MlirProgram


def _graphs(program: MlirProgram) -> Iterator[tuple[Operation, int, Region]]:
    """Yield each region that has several blocks and only branches that we know, after its operation and its index."""
    for operation in program.operations:
        for index, region in enumerate(operation.regions):
            if len(region) < 2:
                continue
            ends = [block.operations[-1] for block in region if block.operations]
            if ends and all(end.name.endswith((".br", ".cond_br")) for end in ends if end.successors):
                yield operation, index, region


def _edges(region: Region, branch: Operation) -> list[tuple[Block, slice]]:
    """Return each block that a branch can go to, with the part of its operands that the block gets."""
    edges = []
    start = 1 if branch.name.endswith(".cond_br") else 0  # after the condition
    for label in branch.successors:
        target = next(block for block in region if block.label == label)
        edges.append((target, slice(start, start + len(target.arguments))))
        start += len(target.arguments)
    return edges


def flatten_blocks(program: MlirProgram) -> Iterator[Edit]:
    """Join all blocks of a region into one, in their order."""
    return (Edit(_flatten, operation.id, (index,)) for operation, index, _ in _graphs(program))


def _flatten(editor: Editor, operation: Operation, index: int) -> None:
    region = operation.regions[index]
    ends = [block.operations.pop() for block in region]
    for end in ends:
        for target, passed in _edges(region, end):
            editor.substitute(target.arguments, end.operands[passed])  # the first edge wins
    exits = [end for end in ends if not end.successors]
    region[0].operations = [inner for block in region for inner in block.operations] + exits[-1:]
    del region[1:]


def decide_branches(program: MlirProgram) -> Iterator[Edit]:
    """Make a branch always go one way. Blocks that nothing reaches go, and a block with one way in is merged."""
    for operation, index, region in _graphs(program):
        for block in reversed(region):
            for side in reversed(range(len(block.operations[-1].successors))):
                yield Edit(_decide, operation.id, (index, block.operations[-1].id, side))


def _decide(editor: Editor, operation: Operation, index: int, branch_id: int, side: int) -> None:
    region = operation.regions[index]
    branch = next((block.operations[-1] for block in region if block.operations[-1].id == branch_id), None)
    if branch is None:
        return
    if len(branch.successors) > 1:
        target, passed = _edges(region, branch)[side]
        branch.name = branch.name.replace("cond_br", "br")
        branch.properties = ""
        branch.successors = [target.label]
        branch.operands = branch.operands[passed]
        _drop_unreachable(region)
    if any(block.operations[-1] is branch for block in region):
        _merge_target(editor, region, branch)


def _drop_unreachable(region: Region) -> None:
    onward = {block.label: block.operations[-1].successors for block in region}
    reached = set()
    waiting = [region[0].label]
    while waiting:
        label = waiting.pop()
        if label not in reached:
            reached.add(label)
            waiting += onward[label]
    region[:] = [block for block in region if block.label in reached]


def _merge_target(editor: Editor, region: Region, jump: Operation) -> None:
    """Put the operations of a jump's target in the place of the jump, if nothing else leads there."""
    [(target, _)] = _edges(region, jump)
    sources = [block for block in region if target.label in block.operations[-1].successors]
    if len(sources) == 1 and sources[0] is not target:
        editor.substitute(target.arguments, jump.operands)
        sources[0].operations[-1:] = target.operations
        region[:] = [block for block in region if block is not target]


def drop_block_arguments(program: MlirProgram) -> Iterator[Edit]:
    """Turn a value that branches pass to a block into an argument of the function."""
    for operation, index, region in _graphs(program):
        yield from (
            Edit(_drop_argument, operation.id, (index, value)) for block in region[1:] for value in block.arguments
        )


def _drop_argument(_: Editor, operation: Operation, index: int, argument: Value) -> None:
    region = operation.regions[index]
    owner = next(block for block in region if argument in block.arguments)
    position = owner.arguments.index(argument)
    branches = [block.operations[-1] for block in region if owner.label in block.operations[-1].successors]
    for branch in branches:
        for target, passed in reversed(_edges(region, branch)):
            if target is owner:
                del branch.operands[passed.start + position]
    del owner.arguments[position]
    for branch in branches:
        counts = ", ".join(str(len(target.arguments)) for target, _ in _edges(region, branch))
        branch.set("operandSegmentSizes", f"array<i32: 1, {counts}>")
