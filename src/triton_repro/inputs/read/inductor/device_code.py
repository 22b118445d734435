"""Decides whether a stranger's kernel can be compiled without running anything of theirs.

Python evaluates a definition's decorators, defaults and annotations. Triton's front end evaluates the body: it takes
any attribute of any value, and calls whatever it finds. So only what is listed here passes. A kernel can get hold of
no module, and of no value but literals, tensors, types and device functions.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

MODULES = frozenset({"triton", "tl", "libdevice", "tl_math", "triton_helpers"})

# What such a name stands for is checked in the user's interpreter, by worker/record/inductor_kernels.py.
_MEMBER = re.compile(
    r"(?:tl(?:\.math|\.PropagateNan|\.extra(?:\.cuda|\.hip)?(?:\.libdevice)?)?|libdevice|tl_math|triton_helpers)"
    r"\.(?:_experimental_)?[A-Za-z]\w*|tl\.core\.get_int_dtype",
    re.ASCII,
)
_BUILTINS = frozenset({"float", "int", "len", "max", "min", "range"})
# Until a variable is assigned, its name means the builtin, so it may hide only those that Triton does not offer.
_HIDEABLE = _BUILTINS | {"abs", "all", "any", "bin", "id", "input", "iter", "next", "pow", "round", "slice", "sum"}
_ATTRIBUTES = re.compile(
    r"T|dtype|type|shape|numel|value|scalar|element_ty|(?:primitive|int)_bitwidth|is_(?:floating|int|ptr|fp\d+|bf16)"
    r"|to|cast|reshape|view|ravel|trans|permute|broadcast_to|expand_dims|split|advance|load|store|gather|scatter"
    r"|abs|exp|exp2|log|log2|sqrt|rsqrt|sigmoid|softmax|sum|max|min|argmax|argmin|cumsum|logical_and|logical_or"
)
_PLAIN = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.If, ast.For, ast.While, ast.Return, ast.Pass, ast.Assert),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Constant, ast.Tuple, ast.List, ast.Slice),
    *(ast.Call, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
_ASSEMBLY = "tl.inline_asm_elementwise"
# An assembler reads files for some directives, so only those that declare registers pass.
_INSTRUCTIONS = re.compile(
    r"[A-Za-z]\w*(?:\.\w+)*|\d\w*(?:\.\d+)?|\.(?:reg|pred|v[24]|(?:[bsuf]|bf)\d+(?:x2)?)\b|[\s$%@!,;:{}\[\]()<>|+*/-]",
    re.ASCII,
)
_DECORATOR = re.compile(r"triton\.jit(?:\((?:noinline=(?:True|False))?\))?")

Objection = tuple[ast.AST, str]


def first_objection(statements: Collection[ast.stmt]) -> Objection | None:
    """Return the first thing in a module's definitions that is not plainly device code, and what to call it."""
    defined = {name for statement in statements if (name := _name_of(statement))}
    return next((found for statement in statements for found in _in_definition(statement, defined)), None)


def members_in(tree: ast.AST) -> set[str]:
    """Return the dotted names that the code takes from Triton's and Inductor's modules."""
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    dotted = (_dotted(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node not in inner)
    return {name for name in dotted if name.partition(".")[0] in MODULES - {"triton"}}


def _name_of(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


def _in_definition(statement: ast.stmt, defined: set[str]) -> Iterator[Objection]:
    name = _name_of(statement)
    if name is None or not _may_bind(name) or name in _BUILTINS:
        yield statement, f"the name `{name}`" if name else "a statement outside a kernel"
    elif isinstance(statement, ast.FunctionDef):
        yield from _in_function(statement, defined)
    elif isinstance(statement, ast.Assign):
        match statement.value:
            case ast.Call(func=function, args=[value], keywords=[]) if _dotted(function) == "tl.constexpr":
                yield from _unless_literal(value)
            case value:
                yield from _unless_literal(value)


def _in_function(function: ast.FunctionDef, defined: set[str]) -> Iterator[Objection]:
    yield from _in_signature(function)
    bound: dict[str, ast.AST] = {parameter.arg: parameter for parameter in function.args.args}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound[node.id] = node
    for name, node in bound.items():
        if not _may_bind(name):
            yield node, f"the name `{name}`"
    yield from _in_body(function.body, [defined, bound, _BUILTINS])


def _in_signature(function: ast.FunctionDef) -> Iterator[Objection]:
    """Check what Python itself evaluates when it defines the function."""
    given = function.args
    if len(function.decorator_list) != 1 or not _DECORATOR.fullmatch(ast.unparse(function.decorator_list[0])):
        yield function, "a decorator other than `triton.jit`"
    if given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg or getattr(function, "type_params", None):
        yield function, "parameters that are not plain names"
    for annotation in filter(None, [function.returns, *(parameter.annotation for parameter in given.args)]):
        if not _MEMBER.fullmatch(_dotted(annotation)):
            yield annotation, "an annotation that is not one of Triton's types"
    for default in given.defaults:
        yield from _unless_literal(default)


def _in_body(body: Sequence[ast.stmt], known: Sequence[Collection[str]]) -> Iterator[Objection]:
    """Check what Triton's front end evaluates. `known` are the names that it may use."""
    waiting = list[ast.AST](reversed(body))
    while waiting:  # not by recursion, since the nesting is the stranger's choice
        node = waiting.pop()
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call) and _dotted(node.func) == _ASSEMBLY:
            children.remove(node.func)
            if not _is_plain_assembly(node):
                yield node, "assembly that is not a literal of plain instructions"
        elif isinstance(node, ast.Attribute) and (dotted := _dotted(node)).partition(".")[0] in MODULES:
            children = []
            if not _MEMBER.fullmatch(dotted) or dotted.endswith("_elementwise") or not _is_read(node):
                yield node, f"`{dotted}`"
        elif not _is_allowed(node, known):
            yield node, f"`{ast.unparse(node).splitlines()[0][:60]}`"
        waiting += reversed(children)


def _is_allowed(node: ast.AST, known: Iterable[Collection[str]]) -> bool:
    if isinstance(node, ast.Name):
        return any(node.id in names for names in known)
    if isinstance(node, ast.Attribute):
        return _is_read(node) and bool(_ATTRIBUTES.fullmatch(node.attr))
    if isinstance(node, ast.keyword):  # `_semantic` and its like are the front end's own
        return node.arg is not None and not node.arg.startswith("_")
    return _is_read(node) if isinstance(node, ast.Subscript) else isinstance(node, _PLAIN)


def _is_read(node: ast.Attribute | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Load)


def _may_bind(name: str) -> bool:
    hides_a_builtin = name != "_" and hasattr(builtins, name) and name not in _HIDEABLE
    return not (name in MODULES or name.startswith("__") or hides_a_builtin)


def _is_plain_assembly(call: ast.Call) -> bool:
    texts = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "asm")]
    match texts:
        case [ast.Constant(value=str(text))]:
            return not _INSTRUCTIONS.sub("", text)
    return False


def _unless_literal(node: ast.expr) -> Iterator[Objection]:
    number = node.operand if isinstance(node, ast.UnaryOp) else node
    if not isinstance(number, ast.Constant):
        yield node, "a value that is not a literal"


def _dotted(node: ast.AST) -> str:
    """Return a name such as `a.b.c`, or an empty string for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""
