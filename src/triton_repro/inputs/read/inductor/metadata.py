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
    """Return a literal's value. A call gives its keywords, or else its one argument; anything else is a symbol."""
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            number = data_of(operand)
            if isinstance(number, int | float):
                return -number
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return tuple(map(data_of, items))
        case ast.Dict(keys=keys, values=values):
            return {data_of(key): data_of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call():
            return _data_of_call(node)
    return _symbol(node)


def _data_of_call(call: ast.Call) -> Any:
    match call:
        case ast.Call(func=ast.Name(id="set" | "OrderedSet"), args=[]):
            return ()
        case ast.Call(func=ast.Name(id="set" | "OrderedSet") | ast.Attribute(attr="from_dict"), args=[only]):
            return data_of(only)
        case ast.Call(args=[], keywords=keywords):
            return {keyword.arg: data_of(keyword.value) for keyword in keywords}
    return _symbol(call)


def _symbol(node: ast.expr) -> Json:
    return {"symbol": ast.unparse(node)[:200]}


def metadata_in_log(metadata: ast.expr, function: ast.FunctionDef) -> Metadata:
    """Read what Inductor logs when a compile fails. Raises ValueError."""
    with _as_value_error():
        stated = data_of(metadata)
        repr(stated)  # a number may be too long to print
        device = {"type": stated.get("device_type"), "cc": stated.get("cc")}
        return _read(stated, function, device, [{}], stated | stated.get("backend_options", {}))


def metadata_in_decorator(decorator: ast.Call, function: ast.FunctionDef) -> Metadata:
    """Read `@triton_heuristics.NAME(...)`. Raises ValueError."""
    with _as_value_error():
        name = ast.unparse(decorator.func).rpartition(".")[2]
        given = {str(keyword.arg): data_of(keyword.value) for keyword in decorator.keywords}
        repr(given)
        stated = given.pop("triton_meta")
        of_inductor = given.get("inductor_meta", {})
        device = stated["device"] if isinstance(stated.get("device"), dict) else {"type": stated.get("device_type")}
        debug = of_inductor.get("assert_indirect_indexing", True) and not of_inductor.get("is_hip")
        options = stated | {"debug": debug}
        if not _HEURISTICS.fullmatch(name):
            return _read(stated, function, device, _stated_configs(name, given), options)
        metadata = _read(stated, function, device, [], options)
        if isinstance(given.get("size_hints"), tuple):  # up to torch 2.5
            given["size_hints"] = _named_sizes(given["size_hints"], name)
        given["triton_meta"] = {key: value for key, value in stated.items() if key not in ("configs", "device")}
        return msgspec.structs.replace(metadata, heuristic=name, heuristic_arguments=_without_text(given))


def _stated_configs(decorator: str, given: Json) -> list[Any]:
    """Return the configs of a decorator that lists them itself. Raises KeyError for one that we do not know."""
    configs: dict[str, list[Any]] = {
        "template": [_options(given)],
        "fixed_config": [given.get("config")],
        "user_autotune": list(given.get("configs") or [{}]),
    }
    return configs[decorator]


def _named_sizes(sizes: Sequence[Any], heuristic: str) -> Json:
    """Give each size the name of its dimension, as later releases of torch do."""
    reduced = ["r0_"] if "reduction" in heuristic or "scan" in heuristic else []
    others = "zyx"[3 - len(sizes) + len(reduced) :]
    return dict(zip([*others, *reduced], sizes, strict=True))


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"it lacks, or we do not know, {error}") from None
    except (TypeError, AttributeError, IndexError, RecursionError):
        raise ValueError("it does not have the form that Inductor writes") from None


class _Parameters:
    """The parameters of a kernel. Inductor refers to one by its name, its index, or a tuple of its index."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.names = [parameter.arg for parameter in function.args.args]
        self.indexes = {name: index for index, name in enumerate(self.names)}
        self.defaults = dict(zip(reversed(self.names), map(data_of, reversed(function.args.defaults)), strict=False))

    def name_of(self, key: Any) -> str:
        if isinstance(key, tuple):
            (key,) = key
        return self.names[key if isinstance(key, int) else self.indexes[key]]

    def values_in(self, config: Json) -> Json:
        """Return the values that a config gives to parameters, in their order."""
        return {name: config[name] for name in sorted(self.indexes.keys() & config, key=self.indexes.__getitem__)}


def _read(stated: Json, function: ast.FunctionDef, device: Json, configs: Sequence[Any], options: Json) -> Metadata:
    """Return the metadata from the part that a log and a decorator have in common."""
    parameters = _Parameters(function)
    signature = {parameters.name_of(key): kind for key, kind in stated["signature"].items()}
    given = stated.get("constants", {})
    constants = _constants(given, signature, parameters)
    hints: dict[str, list[tuple[str, int]]] = {}
    for key, kind, value in _hints((stated.get("configs") or [{}])[0] or {}):
        if kind == "tt.equal_to":
            constants[parameters.name_of(key)] = 1
        elif kind in ("tt.divisibility", "tt.pointer_range") and isinstance(value, int):
            hints.setdefault(parameters.name_of(key), []).append((kind, value))
    configs = [parameters.values_in(config) | _options(config) for config in configs]
    _require_plain(signature, constants, configs)
    # Some releases of torch keep options among the constants.
    options = {key: value for key, value in given.items() if key not in parameters.indexes} | options
    whole_signature = {name: signature.get(name, "constexpr") for name in parameters.names}
    return Metadata(whole_signature, constants, hints, _options(options), configs, _without_text(device))


def _constants(given: dict[Any, Any], signature: Json, parameters: _Parameters) -> Json:
    """Return the constants that are `given`, and the defaults of the other constant parameters."""
    constants = {}
    for name, value in parameters.defaults.items():
        if signature.get(name, "constexpr") == "constexpr":
            constants[name] = value
    for key, value in given.items():
        if key in parameters.indexes or not isinstance(key, str):
            constants[parameters.name_of(key)] = value
    return constants


def _require_plain(signature: Json, constants: Json, configs: Sequence[Json]) -> None:
    """Raise ValueError for a type or a value that could be an expression."""
    for name, kind in signature.items():
        if name not in constants and not _TYPE.fullmatch(kind):
            raise ValueError(f"we do not know the type of `{name}`")
    for values in (constants, *configs):
        for name, value in values.items():
            if not _is_constant(value):
                raise ValueError(f"the value of `{name}` is neither a literal nor a dtype")


def _hints(attributes: dict[Any, Any]) -> list[tuple[Any, str, Any]]:
    """Return the parameter, kind and value of each hint. Each generation of Triton has its own form for them."""
    if "arg_properties" in attributes:
        values = {"tt.divisibility": 16, "tt.pointer_range": 32}
        return [(at, kind, values.get(kind)) for kind, places in attributes["arg_properties"].items() for at in places]
    if "divisible_by_16" in attributes:
        kinds = {"divisible_by_16": "tt.divisibility", "equal_to_1": "tt.equal_to"}
        return [(at, kind, 16) for field, kind in kinds.items() for at in attributes.get(field) or ()]
    return [(at, kind, value) for at, pairs in attributes.items() for kind, value in pairs]


def _options(stated: Json) -> dict[str, int]:
    options = {key: value for key, value in stated.items() if _OPTIONS.fullmatch(str(key)) and isinstance(value, int)}
    if stated.get("disable_ftz"):
        options["enable_reflect_ftz"] = False
    return options


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"symbol"} and bool(_DTYPE.fullmatch(value["symbol"]))
    return all(map(_is_constant, value)) if isinstance(value, tuple) else True


def _without_text(value: Any) -> Any:
    """Blank every string that could be a path or an expression, since torch's own code gets this value."""
    if isinstance(value, dict):
        return {key: _without_text(item) for key, item in value.items() if isinstance(key, str | int)}
    if isinstance(value, tuple):
        return tuple(map(_without_text, value))
    return "" if isinstance(value, str) and not re.fullmatch(r"\*?[\w.-]*", value, re.ASCII) else value
