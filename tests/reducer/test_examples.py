"""Runs the `before → after` examples in the docstrings of the source passes. A table stands in for the front end."""

import ast
import textwrap
from dataclasses import dataclass, replace

import pytest

from support import IMPORTS, kernel_case
from support.fakes import CRASH, oracle_of
from triton_repro.lang.python.syntax import place
from triton_repro.model.kinds import Keep
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import Tier
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.schedule import reduce_kernel
from triton_repro.reducer.python.types import Constant, Opaque, Tensor

EXPRESSIONS_BY_TYPE = {
    Tensor("int1"): ["flag"],
    Tensor("int32"): ["n", "tl.program_id(0)", "tl.program_id(0) // 8"],
    Tensor("fp32"): ["total", "tl.sum(x)", "tl.sum(x) * 2", "tl.sum(x * 2 + 1)"],
    Tensor("fp32", pointer=True): ["p"],
    Tensor("int1", (16,)): ["m"],
    Tensor("int32", (16,)): ["offsets", "offsets * n", "tl.arange(0, 16)"],
    Tensor("int32", (128,)): ["tl.arange(0, 128)"],
    Tensor("fp16", (16,)): ["x.to(tl.float16)", "tl.full([16], 1, tl.float16)"],
    Tensor("fp32", (16,)): [
        *("x", "y", "x + y", "x * 2", "x * 2 + 1", "tl.exp(x)"),
        *("tl.load(pointers)", "tl.load(p + offsets)", "tl.where(m, x, 0)", "x + tl.load(pointers)"),
    ],
    Tensor("fp32", (16,), pointer=True): ["pointers", "p + offsets", "p + offsets * n", "p + tl.arange(0, 16)"],
    Tensor("fp32", (1, 16)): ["x[None, :]"],
    Tensor("fp32", (16, 16)): ["a", "b", "c", "f(a)", "g(b)", "tl.dot(a, b)"],
    Opaque("a layout"): ["layout"],
    Constant("64"): ["BLOCK"],
    Constant("32"): ["BLOCK // 2"],
    Constant("True"): ["HAS_BIAS"],
    Constant("tl.float32"): ["p.dtype.element_ty"],
}
TYPES = {text: kind for kind, texts in EXPRESSIONS_BY_TYPE.items() for text in texts}


@dataclass(frozen=True)
class Body:
    """The example is in the body of a kernel, whose parameters are the names that it reads and does not set."""

    around: str = "{}"
    fails: bool = False  # the front end stops at its first statement
    decorator: str = "triton.jit"

    def kernel(self, example):
        body = self.expected(example)
        nodes = list(ast.walk(ast.parse(body)))
        assigned = {ast.unparse(node.targets[0]) for node in nodes if isinstance(node, ast.Assign)}
        names = sorted({node.id for node in nodes if isinstance(node, ast.Name) and node.id in TYPES} - assigned)
        source = f"@{self.decorator}\ndef k({', '.join(names)}):\n{textwrap.indent(body, '    ')}\n"
        kernel = Kernel.of(kernel_case(source, **dict.fromkeys(names, "None")))
        return replace(kernel, failing=place(kernel.entry.body[0])) if self.fails else kernel

    def expected(self, example):
        return normal(self.around.format(example).replace(" else:", "\nelse:"))

    def seen(self, case):
        return ast.unparse(ast.parse(case.source).body[-1].body)


@dataclass(frozen=True)
class Module:
    """The example is a part of whole functions. The pass may also change what is around it, to `around_after`."""

    around: str
    around_after: str | None = None

    def kernel(self, example):
        return Kernel.of(kernel_case(self.around.format(example)))

    def expected(self, example):
        return normal((self.around_after or self.around).format(example))

    def seen(self, case):
        return normal(case.source.removeprefix(IMPORTS))


@dataclass(frozen=True)
class Launch:
    """The example is the call of a kernel."""

    decorator: str = "triton.jit"

    def kernel(self, example):
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in ast.parse(example).body[0].value.keywords}
        options = {name: text for name, text in given.items() if name not in TYPES}
        arguments = {name: text for name, text in given.items() if name in TYPES}
        names = ", ".join(arguments)
        source = f"@{self.decorator}\ndef k({names}):\n    print('', {names})\n"
        return Kernel.of(kernel_case(source, options=options, **arguments))

    def expected(self, example):
        return example

    def seen(self, case):
        return f"k[grid]({', '.join(f'{name}={text}' for name, text in (*case.arguments, *case.options))})"


def normal(source):
    return ast.unparse(ast.parse(source))


WHOLE = Body()
PRINTED = Body("print('', {})")
LOADED = Body("print('', tl.load({}))")
UPDATE = Body("x = tl.exp(y); print('', x); {}; print('', x)")
LOOP = Body("for i in {}: f(i)")
LAUNCH = Launch()
IN_GLUON = [Body("f({})", decorator="gluon.jit"), Launch("gluon.jit")]
KERNEL = "@triton.jit\ndef k(x):\n    "

# For each pass, where each of its examples stands.
SETTINGS = {
    "branch_on_a_number": [WHOLE],
    "combine_by_adding": [PRINTED, PRINTED],
    "delete_alone": [WHOLE],
    "delete_effects": [WHOLE],
    "delete_statements": [WHOLE],
    "derive_from_variables": [LOADED],
    "drop_arguments": [PRINTED],
    "drop_dead_code": [WHOLE],
    "drop_dimensions": [Body("print('', tl.zeros({}, tl.int32))"), PRINTED],
    "drop_helper_parameters": [
        Module(
            "@triton.jit\n{} print('', x)\n" + KERNEL + "helper(x, 1)",
            "@triton.jit\n{} print('', x)\n" + KERNEL + "helper(x)",
        )
    ],
    "drop_hints": [LAUNCH, LAUNCH, Module("{}\ndef k(x): print('', x)")],
    "drop_keywords": [PRINTED],
    "drop_layout_arguments": IN_GLUON,
    "drop_masks": [PRINTED],
    "drop_options": [LAUNCH],
    "drop_sinks": [WHOLE],
    "drop_targets": [WHOLE],
    "drop_unused_parameters": [Module("@triton.jit\n{}")],
    "end_at_the_failure": [Body(fails=True)],
    "end_early": [WHOLE],
    "fold_constants": [PRINTED, PRINTED, WHOLE],
    "inline_aliases": [WHOLE],
    "inline_helpers": [
        Module("@triton.jit\ndef square(v): return v * v\n" + KERNEL + "print('', {})", KERNEL + "print('', {})")
    ],
    "inline_updates": [WHOLE],
    "inline_variables": [WHOLE],
    "join_updates": [Body("{}; print('', x)")],
    "join_prints": [WHOLE],
    "merge_variables": [WHOLE, WHOLE],
    "name_repeats": [WHOLE],
    "repeat_an_operand": [WHOLE],
    "scalars_to_parameters": [PRINTED],
    "shorten_loops": [LOOP, LOOP],
    "shorter_spellings": [PRINTED, PRINTED, UPDATE, PRINTED],
    "shrink_shapes": [PRINTED],
    "simplify_layouts": IN_GLUON,
    "sink_a_source": [WHOLE],
    "sink_where_computed": [WHOLE],
    "skip_plain_operations": [PRINTED],
    "split_tuples": [Body("{}; f(a, b)")],
    "store_for_a_load": [WHOLE, WHOLE],
    "unwrap_blocks": [WHOLE, WHOLE],
    "use_a_constant": [PRINTED],
    "use_a_load": [WHOLE],
    "use_a_scalar": [WHOLE],
    "use_a_splat": [LOADED],
    "use_a_variable": [PRINTED],
    "use_an_operand": [PRINTED, UPDATE],
    "use_an_operator": [PRINTED],
    "use_any_operand": [PRINTED, PRINTED, LOADED],
    "use_any_variable": [WHOLE],
    "use_float32": [PRINTED],
    "use_methods": [PRINTED, PRINTED, PRINTED, PRINTED],
    "use_one_element": [LOADED],
    "use_plain_floats": [LAUNCH],
    "use_the_offsets": [PRINTED],
    "use_zeros": [PRINTED],
}


def scheduled_passes():
    """Return every pass that the schedule hands to the engine, by name."""
    found = {}

    class Recording(Reduction):
        def run(self, *tiers):
            for tier in tiers:
                steps = tier.passes if isinstance(tier, Tier) else tier
                found.update({step.propose.__name__: step.propose for step in steps})

    # No pass is ruled out for a failure of the front end that needs nothing kept.
    reduce_kernel(Recording(WHOLE.kernel("pass"), oracle_of(bool)), Keep.NOTHING, replace(CRASH, stage="frontend"))
    return found


PASSES = scheduled_passes()


def examples_of(propose):
    """Return each `before` in the docstring of a pass, with its list of `after`."""
    lines = [line.strip().partition(" → ") for line in (propose.__doc__ or "").splitlines()]
    return [(before, after.split(", or ")) for before, arrow, after in lines if arrow]


def with_types(kernel):
    read = (node for node in kernel.nodes() if not isinstance(getattr(node, "ctx", None), ast.Store))
    expressions = {node: ast.unparse(node) for node in read if isinstance(node, ast.expr)}
    return replace(kernel, types={node: TYPES[text] for node, text in expressions.items() if text in TYPES})


def test_every_scheduled_pass_has_an_example_that_runs():
    assert [name for name, propose in PASSES.items() if not examples_of(propose)] == []
    assert sorted(SETTINGS) == sorted(PASSES)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_pass_proposes_what_its_docstring_shows_and_nothing_else(name):
    propose = PASSES[name]
    for setting, (before, afters) in zip(SETTINGS[name], examples_of(propose), strict=True):
        kernel = with_types(setting.kernel(before))
        candidates = (kernel.apply([edit]) for edit in propose(kernel))
        seen = [setting.seen(candidate.case) for candidate in candidates if candidate]
        assert list(dict.fromkeys(seen)) == [setting.expected(after) for after in afters], before
