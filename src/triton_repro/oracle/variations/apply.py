"""Applies a Variation: to a Case, or to the choice of its Runner."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from triton_repro.lang.python.constants import KernelModule
from triton_repro.lang.python.editing import Span, splice
from triton_repro.model.case import KernelCase, pairs, with_launch
from triton_repro.model.python_text import parse_module
from triton_repro.model.targets import parse_target
from triton_repro.model.variation import DTYPES_KEPT_IN_SOURCE, Pairs, Place, Variation
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.toolchains.releases import Releases


def varied(case: KernelCase, variation: Variation) -> KernelCase:
    """Return the case with this one change."""
    name = variation.name
    value = variation.value
    match variation.place:
        case Place.OPTION:
            return replace(case, options=_with_setting(case.options, variation, repr(value)))
        case Place.LOOPS:
            return replace(
                case, source=_with_plain_loops(case.source), options=_with_setting(case.options, variation, repr(value))
            )
        case Place.ARGUMENT:
            return replace(case, arguments=_with_setting(case.arguments, variation, repr(value)))
        case Place.ENVIRONMENT:
            return replace(case, environment=_with_setting(case.environment, variation, value))
        case Place.TARGET:
            return replace(case, target=parse_target(value))
        case Place.PASS:
            return with_launch(case, without=value)
        case Place.ASSEMBLER:
            return with_launch(case, ptxas=value)
        case Place.DTYPE:
            case = _with_float_accumulators(case, variation)
            arguments = tuple((key, _with_dtype(text, name, value)) for key, text in case.arguments)
            return replace(case, source=_with_dtype(case.source, name, value), arguments=arguments)
        case Place.CAST:
            case = _with_float_accumulators(case, variation)
            named = re.compile(rf"(?<=\.){re.escape(name)}\b")
            arguments = tuple((key, named.sub(value, text)) for key, text in case.arguments)
            return replace(case, source=named.sub(value, case.source), arguments=arguments)
    return replace(case, source=splice(case.source, source_edits(case, variation)))


def with_config(case: KernelCase, old: Collection[str], new: Mapping[str, str]) -> KernelCase:
    """Put an autotuner's `new` config in the place of one that had set the names in `old`."""
    arguments = {name: new.get(name, text) for name, text in case.arguments}
    options = {name: text for name, text in case.options if name not in old}
    options.update({name: text for name, text in new.items() if name not in arguments})
    return replace(case, arguments=pairs(arguments), options=pairs(options))


def runner_under(variation: Variation, runner: Runner, context: Context, *, warm: bool = False) -> Runner:
    """Return the runner to use with this variation. Only another release needs another."""
    if variation.place is not Place.RELEASE:
        return runner
    toolchain = Releases(runner.toolchain.python, variation.name, context.listener.say).toolchain(variation.value)
    return context.runners.like(runner, replace(toolchain, programs=runner.toolchain.programs), warm=warm)


def source_edits(case: KernelCase, variation: Variation) -> Iterator[tuple[Span, str]]:
    """Yield each place in the source that the variation changes, with its new text."""
    module = KernelModule(case)
    name = variation.name
    value = repr(variation.value)
    match variation.place:
        case Place.GLOBAL:
            yield from ((Span.of(node), value) for node in module.definitions()[name])
        case Place.KEYWORD:
            yield from ((Span.of(keyword.value), value) for keyword in module.keywords(name))
        case Place.SIZE:
            yield from ((Span.of(node), value) for node in module.literal_sizes() if str(node.value) == name)
        case Place.DECORATOR:
            old = module.kernel.decorator_list[-1]
            call = old if isinstance(old, ast.Call) else ast.Call(old, [], [])
            kept = [ast.unparse(keyword) for keyword in call.keywords if keyword.arg != name]
            yield Span.of(old), f"{ast.unparse(call.func)}({', '.join([*kept, f'{name}={value}'])})"


def integer_accumulators(case: KernelCase, variation: Variation) -> list[ast.Attribute]:
    """Return the dtypes of accumulators that must become `float32`, since this change gives a dot floats."""
    if variation.place in (Place.DTYPE, Place.CAST) and "int8" in variation.name and "float" in variation.value:
        return KernelModule(case).accumulator_dtypes("int32")
    return []


def _with_float_accumulators(case: KernelCase, variation: Variation) -> KernelCase:
    edits = [(Span.of(node), f"{ast.unparse(node.value)}.float32") for node in integer_accumulators(case, variation)]
    return replace(case, source=splice(case.source, edits))


def _with_setting(settings: Pairs, variation: Variation, text: str) -> Pairs:
    """Set the variation's name to `text`, or leave it out if its value is None."""
    changed = {**dict(settings), variation.name: text}
    if variation.value is None:
        del changed[variation.name]
    return pairs(changed)


def _with_dtype(text: str, old: str, new: str) -> str:
    text = re.sub(rf"""(?<=Pointer\(['"]){re.escape(old)}(?=['"])""", new, text)
    if old in DTYPES_KEPT_IN_SOURCE:
        return text
    return re.sub(rf"\btl\.{re.escape(old)}\b", f"tl.{new}", text)


def _with_plain_loops(source: str) -> str:
    """tl.range(n, num_stages=3) → tl.range(n)"""
    if "tl.range(" not in source:
        return source
    tree = parse_module(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "tl.range":
            node.iter.keywords = [keyword for keyword in node.iter.keywords if keyword.arg == "step"]
    return ast.unparse(tree)
