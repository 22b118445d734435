"""What a manifest knows, in sentences: for the terminal, the issue and the page alike. Code stands in backticks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote_plus

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import ConditionRow, Manifest, WorkaroundRow
from triton_repro.model.variation import DTYPES_KEPT_IN_SOURCE

_TITLE_LIMIT = 160  # GitHub takes 256
_GIST_LIMIT = 2000
_SEARCH_WORDS = 5  # an issue must hold them all
_COMMON_WORDS = "and are auto can failed for from has not std the type value with".split()  # noqa: SIM905
_COMMON_METHODS = ("matchAndRewrite", "runOnOperation", "operator", "rewrite")  # the class says more
_ISSUES = "https://github.com/triton-lang/triton/issues?q="
_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def title(failure: Failure, target: str) -> str:
    """It holds what the next person with this crash will search for."""
    what = re.sub(r" \(stage \w+\)", "", words_for(failure).headline)
    message = _gist(failure.message)
    needs_function = failure.generic or failure.kind is Kind.ASSERTION or not message
    clues = [_function(failure) if needs_function else None, message]
    text = " ".join(f"[{target}] {': '.join(filter(None, [what, *clues]))}".split())
    return text if len(text) <= _TITLE_LIMIT else text[: _TITLE_LIMIT - 3].rsplit(" ", 1)[0] + "..."


def search_link(failure: Failure) -> str:
    """Few words, and only those that other reports of the bug would share."""
    words = []
    if not failure.generic:
        text = replace(failure, kind=Kind.EXCEPTION, message=_gist(failure.message)).signature
        words = [word for word in re.findall(r"[A-Za-z_][\w.]{0,200}\w\w", text) if word.lower() not in _COMMON_WORDS]
    if words and (file := re.match(r"\w+\.(?:cpp|h)(?=:)", failure.message)):
        words.insert(0, file[0])
    names = [name for name in (failure.frame or "").split("::") if name not in _COMMON_METHODS]
    words = (
        list(words_for(failure).search_words)
        or words
        or [(names and names[-1]) or failure.pass_name or words_for(failure).headline]
    )
    return _ISSUES + quote_plus(" ".join(["is:issue", *list(dict.fromkeys(words))[:_SEARCH_WORDS]]), errors="replace")


def _gist(message: str) -> str:
    """Of an assertion, what its author wrote to explain it, or else its condition."""
    text = re.sub(r"^\S+:\d+: |^LLVM ERROR: ", "", message[:_GIST_LIMIT])
    if asserted := re.fullmatch(r"Assertion `(.*)' failed\.?", text, re.DOTALL):
        explained = re.search(r'&& "([^"]+)"\)?$', asserted[1])
        return explained[1] if explained else asserted[1]
    return text


def _function(failure: Failure) -> str | None:
    return failure.frame and "::".join(failure.frame.split("::")[-2:]).removeprefix("triton::")


def failure_lines(failure: Failure, timeout: float | None, frames: int) -> list[str]:
    lines = [words_for(failure).headline, *words_for(failure, timeout).details]
    stack = failure.stack[:frames]
    own = [number for number, frame in enumerate(stack) if frame.in_triton]
    for number, frame in enumerate(stack[: own[-1] + 1] if own else stack):  # what called Triton says nothing
        lines.append(f"  #{number} {frame.function}" + (f" at {frame.location}" if frame.location else ""))
    return lines


def workaround(row: WorkaroundRow, known: Manifest) -> str:
    (name, value), *more = row.change.items()
    given = f"`{name}={value!r}`"
    text = {
        "option": f"Launch without `{name}`" if value is None else f"Launch with {given}",
        "argument": f"Pass {given}",
        "global": f"Define `{name}` as `{value!r}`",
        "keyword": f"Write {given} wherever the kernel gives `{name}`",
        "environment": f"Unset `{name}`" if value is None else f"Set `{name}={value}` in the environment",
        "decorator": f"Decorate the kernel with `@triton.jit({name}={value!r})`",
        "dtype": f"Use `{value}` tensors in place of `{name}`"
        + f", and write `{value}` wherever the kernel names `{name}`" * (name not in DTYPES_KEPT_IN_SOURCE),
        "program": f"Set `{name}` to the path of {value}" + (f", which comes with {row.source}" if row.source else ""),
        "pass": f"Leave out pass {name}: use a new `TRITON_CACHE_DIR`, and before the first launch run "
        f"`from triton._C import libtriton; libtriton.{value} = lambda *_: None`",
    }.get(row.where, given)
    # At the launch, a heuristic would overwrite it, and the autotuner raise a TypeError.
    if row.where in ("option", "argument") and name in known.derived:
        text = (
            f"Remove the heuristic for `{name}`"
            if value is None
            else f"Make the heuristic for `{name}` return `{value!r}`"
        )
    elif row.where in ("option", "argument") and name in known.tuned:
        change = f"Leave `{name}` out of" if value is None and row.where == "option" else f"Set {given} in"
        text = f"{change} each `triton.Config` of the autotuner that fails"
    text += "".join(f", and with `{key}={setting!r}`" for key, setting in more)
    text += "".join(f", which sets `{key}={setting!r}` in the kernel" for key, setting in (row.sets or {}).items())
    if row.remove:
        text += (
            ", and remove " + " and ".join(f"`{config_text(config)}`" for config in row.remove) + " from the configs"
        )
    sentences = [text, f"This {row.caution}" if row.caution else ""]
    if row.where in ("option", "argument") and name in (known.config or ()) and not known.tuned:  # an older bundle
        sentences.append("Under the autotuner, give it in each `triton.Config` that fails, and not in the call")
    if row.losses:
        sentences.append(f"The code that results {', and '.join(row.losses)}")
    if row.unchecked:
        sentences.append(f"It was not checked with {row.unchecked} of the autotuner's other configs")
    if set(known.derived) - {name} and row.where in ("option", "global"):
        sentences.append(f"The heuristics were not run again, so this holds if none of them reads `{name}`")
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def condition_name(row: ConditionRow) -> str:
    patterns = {"keyword": "keyword `{}`", "dtype": "dtype `{}`", "size": "dimension `{}`"}
    return patterns.get(row.where, "`{}`").format(row.name)


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "not set" if value is None else '""' if value == "" else str(value)


def tried(row: ConditionRow, outcome: str) -> list[str]:
    """The other values of a condition that had this outcome."""
    return [value_text(each.value) for each in row.tried if each.outcome == outcome]


def condition(row: ConditionRow) -> str:
    """`num_warps`: fails with `8`, not with `4`"""
    gone = " or ".join(f"`{value}`" for value in tried(row, "ok"))
    now = "when not set" if row.value is None else f"with `{value_text(row.value)}`"
    name = {"dtype": "a dtype", "size": "a dimension"}.get(row.where) or condition_name(row)
    return f"{name}: fails {now}, not with {gone}"


def config_text(config: Mapping[str, str]) -> str:
    values = ", ".join(f'"{name}": {text}' for name, text in config.items() if name not in _CONFIG_OPTIONS)
    options = [f"{name}={text}" for name, text in config.items() if name in _CONFIG_OPTIONS]
    return f"triton.Config({', '.join(['{' + values + '}', *options])})"
