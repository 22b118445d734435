"""Reads what Inductor states about a kernel: its signature, constants, options and GPU. Nothing is evaluated."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from triton_repro.model.case import Target
from triton_repro.model.codec import Json
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import parse_target

_TYPE = re.compile(
    r"(?:\*k?)?(?:[iu](?:1|8|16|32|64)|bf16|fp(?:16|32|64|8e4nv|8e4b8|8e4b15|8e5|8e5b16))"
    r"|constexpr|nvTmaDesc|tensordesc<\w+\[[\d, ]+\]>",
    re.ASCII,
)
# Only numbers and flags. Other options name files, or pass words to the assembler.
_OPTIONS = re.compile(
    r"num_(?:warps|stages|ctas|consumer_groups|buffers_warp_spec)|maxnreg|debug|enable_fp_fusion"
    r"|launch_(?:cooperative_grid|pdl)|waves_per_eu|matrix_instr_nonkdim|kpack"
)
_HEURISTICS = re.compile(r"pointwise|(?:persistent_|cooperative_)?reduction|split_scan|foreach")
_DTYPE = re.compile(r"(?:tl|triton\.language)\.(?:u?int|b?float)\d\w*", re.ASCII)


class Metadata(msgspec.Struct):
    """How one kernel is compiled, for worker/record/inductor_kernels.py. A dotted name is `{"symbol": name}`."""

    signature: dict[str, str]
    constants: Json
    hints: dict[str, list[tuple[str, int]]]
    options: dict[str, int]
    configs: list[Json]  # each has more constants and options
    device: Json  # the fields of Inductor's DeviceProperties
    heuristic: str | None = None  # the function of Inductor's that chooses the configs
    heuristic_arguments: Json = {}

    @property
    def target(self) -> Target | None:
        with contextlib.suppress(ReproError):
            if self.device.get("type") in ("cuda", "hip"):
                return parse_target(f"{self.device['type']}:{self.device.get('cc')}")
        return None


def data_of(node: ast.expr) -> Any:
    """A literal's value. A call gives its keywords, or else its one argument; anything else is a symbol."""
    match node:
        case ast.Constant(value=bool() | int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand) if isinstance(number := data_of(operand), int | float):
            return -number
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return tuple(map(data_of, items))
        case ast.Dict(keys=keys, values=values):
            return {data_of(key): data_of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id="set" | "OrderedSet"), args=[]):
            return ()
        case ast.Call(func=ast.Name(id="set" | "OrderedSet") | ast.Attribute(attr="from_dict"), args=[only]):
            return data_of(only)
        case ast.Call(args=[], keywords=keywords):
            return {keyword.arg: data_of(keyword.value) for keyword in keywords}
        case ast.Constant(value=None):
            return None
    return {"symbol": ast.unparse(node)[:200]}


def metadata_in_log(metadata: ast.expr, function: ast.FunctionDef) -> Metadata:
    """From what Inductor logs when a compile fails. Raises ValueError."""
    with _as_value_error():
        stated = data_of(metadata)
        repr(stated)  # a number may be too long to print
        device = {"type": stated.get("device_type"), "cc": stated.get("cc")}
        return _read(stated, function, device, [{}], stated | stated.get("backend_options", {}))


def metadata_in_decorator(decorator: ast.Call, function: ast.FunctionDef) -> Metadata:
    """From `@triton_heuristics.NAME(...)`. Raises ValueError."""
    with _as_value_error():
        name = ast.unparse(decorator.func).rpartition(".")[2]
        given = {str(keyword.arg): data_of(keyword.value) for keyword in decorator.keywords}
        repr(given)
        stated, more = given.pop("triton_meta"), given.get("inductor_meta", {})
        device = stated["device"] if isinstance(stated.get("device"), dict) else {"type": stated.get("device_type")}
        debug = more.get("assert_indirect_indexing", True) and not more.get("is_hip")
        if not _HEURISTICS.fullmatch(name):
            configs: dict[str, list[Any]] = {"template": [_options(given)], "fixed_config": [given.get("config")]}
            configs["user_autotune"] = list(given.get("configs") or [{}])
            return _read(stated, function, device, configs[name], stated | {"debug": debug})
        read = _read(stated, function, device, [], stated | {"debug": debug})
        if isinstance(sizes := given.get("size_hints"), tuple):  # up to torch 2.5
            last = ["r0_"] * ("reduction" in name or "scan" in name)
            given["size_hints"] = dict(zip([*"zyx"[3 - len(sizes) + len(last) :], *last], sizes, strict=True))
        given["triton_meta"] = {key: value for key, value in stated.items() if key not in ("configs", "device")}
        return msgspec.structs.replace(read, heuristic=name, heuristic_arguments=_without_text(given))


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"it lacks, or we do not know, {error}") from None
    except (TypeError, AttributeError, IndexError, RecursionError):
        raise ValueError("it does not have the form that Inductor writes") from None


def _read(stated: Json, function: ast.FunctionDef, device: Json, configs: Sequence[Any], options: Json) -> Metadata:
    names = [parameter.arg for parameter in function.args.args]
    places = {name: place for place, name in enumerate(names)}

    def name_of(key: Any) -> str:
        (key,) = key if isinstance(key, tuple) else (key,)
        return names[key if isinstance(key, int) else places[key]]

    def constants_in(config: Json) -> Json:
        return {name: config[name] for name in sorted(places.keys() & config, key=lambda name: places[name])}

    signature = {name_of(key): kind for key, kind in stated["signature"].items()}
    defaults = dict(zip(reversed(names), map(data_of, reversed(function.args.defaults)), strict=False))
    constants = {name: value for name, value in defaults.items() if signature.get(name, "constexpr") == "constexpr"}
    given = stated.get("constants", {})  # some releases of torch keep options among them
    constants |= {name_of(key): value for key, value in given.items() if key in places or not isinstance(key, str)}
    hints: dict[str, list[tuple[str, int]]] = {}
    for key, kind, value in _hints((stated.get("configs") or [{}])[0] or {}):
        if kind == "tt.equal_to":
            constants[name_of(key)] = 1
        elif kind in ("tt.divisibility", "tt.pointer_range") and isinstance(value, int):
            hints.setdefault(name_of(key), []).append((kind, value))
    configs = [constants_in(config) | _options(config) for config in configs]
    for name, kind in signature.items():
        if name not in constants and not _TYPE.fullmatch(kind):
            raise ValueError(f"we do not know the type of `{name}`")
    for name, value in (pair for values in (constants, *configs) for pair in values.items()):
        if not _is_constant(value):
            raise ValueError(f"the value of `{name}` is neither a literal nor a dtype")
    signature = {name: signature.get(name, "constexpr") for name in names}
    return Metadata(
        signature,
        constants,
        hints,
        _options({key: given[key] for key in given.keys() - {*names}} | options),
        configs,
        _without_text(device),
    )


def _hints(attributes: dict[Any, Any]) -> list[tuple[Any, str, Any]]:
    """Each generation of Triton has its own form for them."""
    if "arg_properties" in attributes:
        values = {"tt.divisibility": 16, "tt.pointer_range": 32}
        return [(at, kind, values.get(kind)) for kind, places in attributes["arg_properties"].items() for at in places]
    if "divisible_by_16" in attributes:
        kinds = {"divisible_by_16": "tt.divisibility", "equal_to_1": "tt.equal_to"}
        return [(at, kind, 16) for field, kind in kinds.items() for at in attributes.get(field) or ()]
    return [(at, kind, value) for at, pairs in attributes.items() for kind, value in pairs]


def _options(stated: Json) -> dict[str, int]:
    options = {key: value for key, value in stated.items() if _OPTIONS.fullmatch(str(key)) and isinstance(value, int)}
    return options | ({"enable_reflect_ftz": False} if stated.get("disable_ftz") else {})


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"symbol"} and bool(_DTYPE.fullmatch(value["symbol"]))
    return all(map(_is_constant, value)) if isinstance(value, tuple) else True


def _without_text(value: Any) -> Any:
    """What torch's own code gets holds numbers and names, and no path or expression."""
    if isinstance(value, dict):
        return {key: _without_text(item) for key, item in value.items() if isinstance(key, str | int)}
    if isinstance(value, tuple):
        return tuple(map(_without_text, value))
    return "" if isinstance(value, str) and not re.fullmatch(r"\*?[\w.-]*", value, re.ASCII) else value
