"""The things about a compile that can be varied one at a time, the least invasive first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_repro.lang.python.constants import SHAPE, STEP, TILE, Constant, KernelModule, is_size, literal
from triton_repro.model.case import KernelCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import Keep, kind_of
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.toolchain import TritonInfo
from triton_repro.model.variation import DTYPES_KEPT_IN_SOURCE, Cost, Place, Variation
from triton_repro.toolchains.vocabulary import reads_variable


@dataclass(frozen=True)
class Knob:
    """One thing about a compile that can be changed, and the values to try."""

    place: Place
    name: str
    value: Any  # as the case has it; None if it leaves that to Triton
    others: Sequence[Any]  # the nearest first
    cost: Cost = Cost.SPEED
    sets: str | None = None  # the keyword of Triton's that this constant is passed to
    farther: Sequence[Any] = ()  # for a workaround, when the others fall short
    is_tile: bool = False  # a size that splits the work. Another may be a size of the data

    @property
    def shortens_compiles(self) -> bool:
        """Return whether it changes how much code each thread gets."""
        return self.cost is Cost.GRID or self.place is Place.SIZE or self.name in ("num_warps", "loop_unroll_factor")

    def at(self, value: Any) -> Variation:
        return Variation(self.place, self.name, value, self.cost, self.sets)


# Keywords that steer the compiler and leave the meaning alone, with the values that switch each off.
_KEYWORDS: dict[str, tuple[Any, ...]] = {
    "num_stages": (1, 2),
    "warp_specialize": (False,),
    "loop_unroll_factor": (1,),
    "flatten": (False,),
    "disallow_acc_multi_buffer": (False,),
    "disable_licm": (False,),
    "eviction_policy": ("",),
    "cache_modifier": ("",),
    "input_precision": ("ieee", "tf32"),
    "allow_tf32": (False, True),
}
_AFFECTS_ROUNDING = re.compile("precis|tf32|fusion|denorm|ftz|f32_default", re.IGNORECASE)
_DTYPES = {
    "float16": ("bfloat16", "float32"),
    "bfloat16": ("float16", "float32"),
    "float32": ("float16",),
    "float64": ("float32",),
    "int32": ("int64",),
    "int64": ("int32",),
}
_NAMED_DTYPE = re.compile(r"\.(b?float\d\w*|u?int(?:8|16|32|64))\b")
_MOST_STAGES = 8
_SMALLEST_TILE = 16  # that a dot accepts
_CAUTIONS = {
    Cost.ALIGNMENT: "may be much slower: loads are no longer known to be aligned",
    Cost.ROUNDING: "may alter results: it changes the rounding",
    Cost.GRID: "may need a new grid, and changes the results unless this is a block size",
    Cost.DATA: "alters results, and the tensors must be converted",
}
_TARGETS = {"cuda": ("cuda:80", "cuda:90", "cuda:100"), "hip": ("hip:gfx90a", "hip:gfx942", "hip:gfx1100")}


def knobs_of(
    case: KernelCase, failure: Failure, triton: TritonInfo | None = None, *, has_heuristics: bool = False
) -> list[Knob]:
    """List the knobs of a case, the least invasive first.

    With `triton`, variables that it does not read are left out. With heuristics, which may read or set any
    argument, a keyword is changed in the source and not through the argument that feeds it.
    """
    wants_less = Keep.SIZES in kind_of(failure).keep
    module = KernelModule(case)
    constants = [constant for constant in module.constants() if constant.uses]
    past_front_end = failure.stage != "frontend"
    knobs = [
        *(_options(case, failure) if past_front_end else ()),
        *_keywords(case, module, failure, [each for each in constants if not (has_heuristics and each.is_argument)]),
        *(_switches(case, module, failure, triton) if past_front_end else ()),
        *_hints(case, module),
        *_sizes(module, constants, failure),
        *_dtypes(case),
        *_flags(constants),
        Knob(Place.TARGET, "target", case.target.name, _other_targets(case), Cost.EVERYTHING),
    ]
    return sorted(
        (knob for knob in knobs if knob.others), key=lambda knob: (wants_less and not knob.shortens_compiles, knob.cost)
    )


def _values_to_try(case: KernelCase, failure: Failure, name: str, value: object) -> list[Any]:
    """List other values of an option or keyword, the nearest first."""
    if name != "num_stages" or not isinstance(value, int | None) or Keep.SIZES in kind_of(failure).keep:
        return _without(value, _KEYWORDS[name])
    default = 2 if case.target.backend == "hip" else 3
    stages = value or default
    fewer = range(min(stages - 1, _MOST_STAGES), 1, -1)
    more = [] if failure.kind is Kind.RESOURCES else [stages + 1]  # each stage takes a buffer of its own
    return _without(stages, [*fewer, *more, 1])  # with 1, the loop is not pipelined at all


def _options(case: KernelCase, failure: Failure) -> Iterator[Knob]:
    """Yield the options of the launch, such as num_warps."""
    given = {name: literal(text) for name, text in case.options}
    warps = given.pop("num_warps", 4)
    if type(warps) is int:
        yield _warps(warps, failure)
    stages = given.pop("num_stages", None)
    yield Knob(Place.OPTION, "num_stages", stages, _values_to_try(case, failure, "num_stages", stages))
    ctas = given.pop("num_ctas", 1)
    if ctas != 1:
        yield Knob(Place.OPTION, "num_ctas", ctas, [1])
    elif case.target.backend == "cuda" and int(case.target.arch) >= 90:
        yield Knob(Place.OPTION, "num_ctas", ctas, [2], Cost.EVERYTHING)
    for name, value in given.items():
        yield Knob(Place.OPTION, name, value, [None], _cost_of(name))


def _warps(warps: int, failure: Failure) -> Knob:
    if Keep.SIZES in kind_of(failure).keep:
        nearby = [warps * 4]  # with more warps each thread gets less code, which is what a slow compile needs
    elif warps < 8:
        nearby = [4, warps * 2, warps // 2]
    else:
        nearby = [4, warps // 2]
    others = _without(warps, [count for count in nearby if 0 < count <= 32])
    farther = [count for count in (8, 16, 2, 1, 32) if count not in (warps, *others)]
    return Knob(Place.OPTION, "num_warps", warps, others, farther=farther)


def _keywords(
    case: KernelCase, module: KernelModule, failure: Failure, constants: Sequence[Constant]
) -> Iterator[Knob]:
    """Yield the keywords that steer the compiler. A constant that only sets one is the knob, and needs no edit."""
    for name in _KEYWORDS:
        uses = module.keywords(name)
        feeders = [constant for constant in constants if constant.roles == {name}]
        for feeder in feeders:
            yield Knob(
                _place_of(feeder),
                feeder.name,
                feeder.value,
                _values_to_try(case, failure, name, feeder.value),
                _cost_of(name),
                sets=name,
            )
        if uses and not any(len(feeder.uses) == len(uses) for feeder in feeders):
            values = list(dict.fromkeys(literal(keyword.value) for keyword in uses))
            value = values[0] if len(values) == 1 else ", ".join(map(str, values))
            yield Knob(Place.KEYWORD, name, value, _values_to_try(case, failure, name, value), _cost_of(name))


def _switches(case: KernelCase, module: KernelModule, failure: Failure, triton: TritonInfo | None) -> Iterator[Knob]:
    """Yield the variables that can act on this kernel, for this target, by the time that it fails."""
    given = dict(case.environment)
    for name, value in given.items():
        yield Knob(Place.ENVIRONMENT, name, value, [None], _cost_of(name))
    has_dot = module.has_dot()
    on_amd = case.target.backend == "hip"
    generation = int(case.target.arch) // 10 if case.target.backend == "cuda" else 0
    past_mlir = failure.stage not in ("ttir", "ttgir")
    for name, value, can_act in [
        ("DISABLE_MMA_V3", "1", has_dot and generation == 9),
        ("DISABLE_MMA_V5", "1", has_dot and generation in (10, 11)),
        ("AMDGCN_USE_BUFFER_OPS", "0", on_amd),
        ("TRITON_HIP_USE_ASYNC_COPY", "0", on_amd and has_dot),
        ("TRITON_HIP_USE_BLOCK_PINGPONG", "0", on_amd and has_dot),
        ("DISABLE_PTXAS_OPT", "1", generation > 0 and failure.stage not in ("ttir", "ttgir", "llir", "ptx")),
        ("DISABLE_LLVM_OPT", "1", past_mlir and failure.step is None and failure.kind is not Kind.RESOURCES),
        ("TRITON_F32_DEFAULT", "ieee", has_dot and _has_float32(case)),
    ]:
        if can_act and name not in given and (triton is None or reads_variable(triton, name)):
            yield Knob(Place.ENVIRONMENT, name, None, [value], _cost_of(name))


def _hints(case: KernelCase, module: KernelModule) -> Iterator[Knob]:
    """Yield `do_not_specialize`. It acts on aligned pointers, and on integers that are 1 or multiples of 16."""
    if any(keyword.arg == "do_not_specialize" for keyword in getattr(module.kernel.decorator_list[-1], "keywords", ())):
        yield Knob(Place.DECORATOR, "do_not_specialize", "as given", [[]])
        return
    values = {name: literal(text) for name, text in case.arguments if not module.is_constexpr(name)}
    integers = [name for name, value in values.items() if type(value) is int and (value == 1 or value % 16 == 0)]
    pointers = [name for name, value in values.items() if re.match(r"Pointer\((?!.*address)", str(value))]
    others = [names for names in (integers, pointers) if names]
    yield Knob(Place.DECORATOR, "do_not_specialize", None, others, Cost.ALIGNMENT)


def _sizes(module: KernelModule, constants: Sequence[Constant], failure: Failure) -> Iterator[Knob]:
    """Yield the sizes of blocks, whether they have names or not. The step of a loop is first: it needs no new grid."""
    wants_less = Keep.SIZES in kind_of(failure).keep

    def nearby(size: int) -> list[int]:
        if wants_less:
            return [max(1, size // 16)]
        return [size // 2] if failure.kind is Kind.RESOURCES else [size // 2, size * 2]

    for constant in sorted(constants, key=lambda constant: STEP not in constant.roles):
        size = constant.value
        if SHAPE in constant.roles and is_size(size):
            farther = [] if wants_less else [size // part for part in (4, 8) if size // part >= _SMALLEST_TILE]
            is_tile = bool(constant.roles & {STEP, TILE})
            yield Knob(_place_of(constant), constant.name, size, nearby(size), Cost.GRID, None, farther, is_tile)
    for size in sorted({node.value for node in module.literal_sizes() if isinstance(node.value, int)}):
        yield Knob(Place.SIZE, str(size), size, nearby(size), Cost.EVERYTHING)


def _dtypes(case: KernelCase) -> Iterator[Knob]:
    """Yield the dtypes of the tensors, and then those that only the kernel or a constexpr names."""
    of_tensors = _pointer_dtypes(case)
    for dtype in of_tensors:
        yield Knob(Place.DTYPE, dtype, dtype, _other_dtypes(dtype), Cost.DATA)
    texts = [case.source, *(text for _, text in case.arguments)]
    for dtype in dict.fromkeys(name for text in texts for name in _NAMED_DTYPE.findall(text)):
        if dtype not in (*of_tensors, *DTYPES_KEPT_IN_SOURCE):
            yield Knob(Place.CAST, dtype, dtype, _other_dtypes(dtype), Cost.DATA)


def _other_dtypes(dtype: str) -> Sequence[str]:
    is_narrow = re.search(r"(?:float|fp|int)8", dtype)
    return _DTYPES.get(dtype, ("float16",) if is_narrow else ("int32",))


def _flags(constants: Sequence[Constant]) -> Iterator[Knob]:
    for constant in constants:
        if type(constant.value) is bool and not (len(constant.roles) == 1 and constant.roles <= _KEYWORDS.keys()):
            yield Knob(_place_of(constant), constant.name, constant.value, [not constant.value], Cost.EVERYTHING)


def _other_targets(case: KernelCase) -> list[str]:
    return _without(case.target.name, _TARGETS.get(case.target.backend, ()))


def _has_float32(case: KernelCase) -> bool:
    """Return whether a tensor has that dtype. A reduced kernel may make one by stretching a float argument."""
    stretched = (text for name, text in case.arguments if f"{name}.broadcast_to(" in case.source)
    is_named = "float32" in _pointer_dtypes(case) or "float32" in case.source
    return is_named or any(isinstance(literal(text), float) for text in stretched)


def _pointer_dtypes(case: KernelCase) -> list[str]:
    found = (dtype for _, text in case.arguments for dtype in re.findall(r"""Pointer\(['"](\w+)""", text))
    return list(dict.fromkeys(found))


def _place_of(constant: Constant) -> Place:
    return Place.ARGUMENT if constant.is_argument else Place.GLOBAL


def _cost_of(name: str) -> Cost:
    return Cost.ROUNDING if _AFFECTS_ROUNDING.search(name) else Cost.SPEED


def _without(current: Any, values: Sequence[Any]) -> list[Any]:
    return [value for value in dict.fromkeys(values) if value != current]


def as_workaround(variation: Variation, shared_memory: int | None = None) -> WorkaroundRow:
    sets = {variation.sets: variation.value} if variation.sets else None
    change = {variation.name: variation.value}
    caution = "may alter results" if variation.place is Place.CAST else _CAUTIONS.get(variation.cost)
    return WorkaroundRow(change, variation.place.value, sets, caution, shared_memory)
