"""What a manifest knows, in sentences: for the terminal, the issue and the page alike. Code stands in backticks."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote_plus

from packaging.version import InvalidVersion, Version

from triton_repro.describe import headline
from triton_repro.failure import Failure, Kind

Row = Mapping[str, Any]

_TITLE_LIMIT = 200  # GitHub takes 256
_SEARCH_WORDS = 8
_ISSUES = "https://github.com/triton-lang/triton/issues?q="
_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def title(failure: Failure, target: str) -> str:
    """It holds what the next person with this crash will search for."""
    what = re.sub(r" \(stage \w+\)", "", headline(failure))
    message = re.sub(r"^\S+:\d+: ", "", failure.message)
    clues = [_function(failure) if failure.generic or not message else None, message]
    text = " ".join(f"[{target}] {': '.join(filter(None, [what, *clues]))}".split())
    return text if len(text) <= _TITLE_LIMIT else text[: _TITLE_LIMIT - 3] + "..."


def search_link(failure: Failure) -> str:
    """Few words, and only those that other reports of the bug would share."""
    if failure.generic or not failure.message:
        words = [(failure.frame or "").rpartition("::")[2] or failure.pass_name or "compile time"]
    else:
        text = re.sub(r"^\S+: (?=Assertion)", "", failure.signature)
        words = [word for word in re.findall(r"[A-Za-z_][\w.]*\w\w", text) if word not in ("value", "type", "failed")]
    return _ISSUES + quote_plus(" ".join(["is:issue", *list(dict.fromkeys(words))[:_SEARCH_WORDS]]))


def _function(failure: Failure) -> str | None:
    return failure.frame and "::".join(failure.frame.split("::")[-2:]).removeprefix("triton::")


def failure_lines(failure: Failure, timeout: float | None, frames: int) -> list[str]:
    lines = [headline(failure), *failure.message.splitlines()]
    if failure.kind is Kind.HANG and failure.stage != "launch" and timeout:
        lines.append(f"The compile was still going after {timeout:g} s of CPU time.")
    for number, frame in enumerate(failure.stack[:frames]):
        lines.append(f"  #{number} {frame.function}" + (f" at {frame.location}" if frame.location else ""))
    return lines


def workaround(row: Row) -> str:
    (name, value), *_ = row["change"].items()
    given = f"`{name}={value!r}`"
    text = {
        "option": f"Launch without `{name}`" if value is None else f"Launch with {given}",
        "argument": f"Pass {given}",
        "global": f"Define `{name}` as `{value!r}`",
        "keyword": f"Write {given} wherever the kernel gives `{name}`",
        "environment": f"Unset `{name}`" if value is None else f"Set `{name}={value}` in the environment",
        "decorator": f"Decorate the kernel with `@triton.jit({name}={value!r})`",
        "dtype": f"Use `{value}` tensors in place of `{name}`",
    }.get(row.get("where", "option"), given)
    text += "".join(
        f", which sets `{key}={setting!r}` in the kernel" for key, setting in (row.get("sets") or {}).items()
    )
    return f"{text}. This {row['caution']}." if row.get("caution") else f"{text}."


def condition_name(row: Row) -> str:
    patterns = {"keyword": "the keyword `{}`", "dtype": "`{}` tensors", "size": "dimensions of `{}`"}
    return patterns.get(row["where"], "`{}`").format(row["name"])


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "not set" if value is None else '""' if value == "" else str(value)


def conditions(rows: Sequence[Row]) -> list[str]:
    def gone(row: Row) -> str:
        values = " or ".join(f"`{value_text(one['value'])}`" for one in row["tried"] if one["outcome"] == "ok")
        return f"{condition_name(row)} → {values}"

    needed = [gone(row) for row in rows if row["matters"]]
    idle = [condition_name(row) for row in rows if row["matters"] is False]
    return [
        *([f"The reduced kernel gets through with any of: {'; '.join(needed)}."] if needed else []),
        *([f"It fails alike for the other values tried of: {', '.join(idle)}."] if idle else []),
    ]


def config_text(config: Mapping[str, str]) -> str:
    values = ", ".join(f'"{name}": {text}' for name, text in config.items() if name not in _CONFIG_OPTIONS)
    options = [f"{name}={text}" for name, text in config.items() if name in _CONFIG_OPTIONS]
    return f"triton.Config({', '.join(['{' + values + '}', *options])})"


def releases(rows: Sequence[Row], failing: str) -> str | None:
    """Says only what was seen: outcomes need not be monotonic, and releases in between may not have been tried."""
    try:
        current = Version(Version(failing).public)
        ordered = sorted(rows, key=lambda row: Version(row["version"]))
    except InvalidVersion:
        return None
    newer = [row for row in ordered if Version(row["version"]) > current]
    older = [row for row in ordered if Version(row["version"]) < current]
    sentences = []
    if newer and newer[-1]["outcome"] == "ok":
        first = max((index + 1 for index, row in enumerate(newer) if row["outcome"] != "ok"), default=0)
        sentences.append(_fixed(newer[first], newer[-1]))
    elif newer:
        verb = {"same": "It still fails with", "other": "It fails in another way with"}
        sentences.append(f"{verb.get(newer[-1]['outcome'], 'There is no answer from')} {newer[-1]['version']}.")
    if older and older[-1]["outcome"] in ("ok", "same"):
        verb = {"ok": "It compiled with {}, so this is a regression.", "same": "It failed with {} too."}
        sentences.append(verb[older[-1]["outcome"]].format(older[-1]["version"]))
    return " ".join(sentences) or None


def is_fixed(rows: Sequence[Row], failing: str) -> bool:
    return (releases(rows, failing) or "").startswith("Fixed in")


def _fixed(first: Row, newest: Row) -> str:
    version, also = first["version"], "" if first is newest else f", and with {newest['version']}"
    if first.get("original") == "ok":
        return f"Fixed in {version}: the original kernel compiles there, as the reduced one does{also}."
    if first.get("original") not in ("same", "other"):
        return f"Fixed in {version}: the reduced case compiles there{also}."
    if newest.get("original") == "ok":
        return f"Fixed in {newest['version']}: the original kernel compiles there. It still fails with {version}."
    return f"The reduced case compiles with {version}{also}, but the original kernel still fails with {version}."
