"""Tells the compiles of a scan apart: by a key for the store, and by a label for a reader."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from typing import TYPE_CHECKING, Any

from ..shared import compat

if TYPE_CHECKING:
    from ..protocol.records import CompileRecord, KernelCaseData

_VALUE_LIMIT = 80  # characters of one value in a label


def key_of(record: CompileRecord, source: Any, target: Any, options: Any, *, is_launch: bool) -> str:
    if "case" in record and not record["gaps"]:
        return digest(_what_is_compiled(record["case"], source.fn.params if is_launch else ()))
    identity: list[object] = [record, str(options), str(target)]
    with contextlib.suppress(Exception):  # the path of some IR has no hash, and the compile will meet other errors too
        identity.append(source.hash())
    return digest(identity)


def digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]


def home_of(kernel: Any) -> str:
    """Return its module, and the function or class around it: each test of a file may have a `kernel` of its own."""
    return home_of_function(kernel.fn)


def home_of_function(function: Any) -> str:
    full_name = f"{function.__module__}.{function.__qualname__.replace('.<locals>', '')}"
    return full_name.rpartition(".")[0]


def label_of(source: Any, options: dict[str, Any]) -> str:
    """Return what tells a kernel's compiles apart for a reader, such as `x=*fp16, BLOCK=64, num_warps=4`."""
    words = []
    pointer_types = set()
    with contextlib.suppress(Exception):
        facts = compat.source_facts(source)
        for index, parameter in enumerate(source.fn.params):
            kind = str(facts.signature.get(parameter.name))
            if parameter.is_constexpr:
                words.append(f"{parameter.name}={_short_text(facts.constants.get((index,)))}")
            elif kind.startswith("*") and kind not in pointer_types:  # only the first pointer of each type
                pointer_types.add(kind)
                words.append(f"{parameter.name}={kind}")
    words += [f"{name}={options[name]}" for name in ("num_warps", "num_stages") if name in options]
    return ", ".join(words)


def _short_text(value: object) -> str:
    text = re.sub(r" at 0x\w+", "", str(value))
    return text if len(text) <= _VALUE_LIMIT else text[:_VALUE_LIMIT] + "..."


def _what_is_compiled(case: KernelCaseData, parameters: Any) -> dict[str, object]:
    """Return the case with each number of a launch replaced by what the compiler is told of it.

    Launches with other sizes share one compile, and which of them comes first may differ from run to run.
    """
    arguments: dict[str, object] = dict(case["arguments"])
    for name in (parameter.name for parameter in parameters if not parameter.is_constexpr):
        text = case["arguments"].get(name, "")
        if re.fullmatch(r"-?\d+", text):
            value = int(text)
            arguments[name] = [value == 1, value % 16 == 0, -(2**31) <= value < 2**31, value < 2**63]
        elif re.fullmatch(r"-?\d[\d.e+-]*", text):
            arguments[name] = "float"
    return {**case, "arguments": arguments, "origins": None}
