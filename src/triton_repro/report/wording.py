"""Words what a manifest knows, for the terminal, the issue and the page alike. Code stands in backticks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import BisectRow, ConditionRow, ConfigRow, IrTestRow, Manifest, WorkaroundRow
from triton_repro.model.variation import DTYPES_KEPT_IN_SOURCE

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_KINDS_OF_CONDITION = {"keyword": "keyword ", "dtype": "dtype ", "cast": "dtype ", "size": "dimension "}


def failure_lines(failure: Failure, timeout: float | None, frames: int) -> list[str]:
    """Return the failure's headline and details, and at most `frames` of its stack."""
    words = words_for(failure, timeout)
    lines = [words.headline, *words.details]
    stack = failure.stack[:frames]
    in_triton = [number for number, frame in enumerate(stack) if frame.in_triton]
    if in_triton:
        stack = stack[: in_triton[-1] + 1]  # what called Triton says nothing
    for number, frame in enumerate(stack):
        place = f" at {frame.location}" if frame.location else ""
        lines.append(f"  #{number} {frame.function}{place}")
    return lines


def workaround(row: WorkaroundRow, manifest: Manifest) -> str:
    """Tell the user what to change, and what that may cost."""
    (name, value), *more = row.change.items()
    action = _change_in_a_wrapper(row, name, value, manifest) or _change(row, name, value, manifest)
    for key, setting in more:
        action += f", and with `{key}={setting!r}`"
    for key, setting in (row.sets or {}).items():
        action += f", which sets `{key}={setting!r}` in the kernel"
    if row.accumulator:
        action += f", and give its dots and their accumulators the dtype `{row.accumulator}`"
    if row.remove:
        action += f", and {_choice_of_configs(row, manifest)}"
    return " ".join([f"{action}.", *_cautions(row, name, manifest)])


def _choice_of_configs(row: WorkaroundRow, manifest: Manifest) -> str:
    """Name the configs that must go or, if those are most, the ones that may stay."""
    kept = [each.config for each in manifest.autotune if each.config not in row.remove]
    if kept and len(kept) < len(row.remove):
        return f"of the {len(manifest.autotune)} configs keep only {_config_list(kept)}"
    return f"remove {_config_list(row.remove)} from the configs"


def _config_list(configs: Sequence[Mapping[str, str]]) -> str:
    return " and ".join(f"`{config_text(config)}`" for config in configs)


def _change_in_a_wrapper(row: WorkaroundRow, name: str, value: Any, manifest: Manifest) -> str | None:
    """Word a change of what a heuristic or the autotuner sets. In the call, it would be overwritten or refused."""
    if row.where not in ("option", "argument"):
        return None
    if name in manifest.derived:
        if value is None:
            return f"Remove the heuristic for `{name}`"
        return f"Make the heuristic for `{name}` return `{value!r}`"
    if name in manifest.tuned:
        if value is None and row.where == "option":
            return f"Leave `{name}` out of each failing `triton.Config` of the autotuner"
        return f"Set `{name}={value!r}` in each failing `triton.Config` of the autotuner"
    return None


def _change(row: WorkaroundRow, name: str, value: Any, manifest: Manifest) -> str:
    given = f"`{name}={value!r}`"
    in_the_source = f", and write `{value}` wherever the kernel names `{name}`" if _is_replaced_in_source(name) else ""
    comes_with = f", which comes with {row.source}" if row.source else ""
    run = f"{manifest.kernel or 'kernel'}.run"
    by_place = {
        "option": f"Launch without `{name}`" if value is None else f"Launch with {given}",
        "argument": f"Pass {given}",
        "global": f"Define `{name}` as `{value!r}`",
        "keyword": f"Write {given} wherever the kernel gives `{name}`",
        "environment": f"Unset `{name}`" if value is None else f"Set `{name}={value}` in the environment",
        "decorator": f"Decorate the kernel with `@triton.jit({name}={value!r})`",
        "dtype": f"Use `{value}` tensors in place of `{name}`{in_the_source}",
        "cast": f"Write `{value}` wherever the kernel or its launch names the dtype `{name}`",
        "program": f"Set `{name}` to the path of {value}{comes_with}",
        "pass": (
            f"Leave out pass {name} for this kernel alone: use a new `TRITON_CACHE_DIR`, and after the kernel write "
            f'`from unittest import mock; {run} = mock.patch("triton._C.libtriton.{value}", lambda *_: None)({run})`'
        ),
    }
    return by_place.get(row.where, given)


def _is_replaced_in_source(dtype: str) -> bool:
    """Return whether a change of a tensor's dtype edits the kernel too. Some dtypes have another name in Triton."""
    is_only_torchs = dtype == "bool" or "_" in dtype  # float8_e4m3fn is tl.float8e4nv
    return not is_only_torchs and dtype not in DTYPES_KEPT_IN_SOURCE


def _cautions(row: WorkaroundRow, name: str, manifest: Manifest) -> list[str]:
    cautions = []
    if row.caution:
        cautions.append(f"This {row.caution}.")
    if row.losses:
        cautions.append(f"The compiled code then {', and '.join(row.losses)}.")
    if row.unchecked:
        cautions.append(f"It was not checked with {row.unchecked} of the autotuner's other configs.")
    if set(manifest.derived) - {name} and row.where in ("option", "global"):
        cautions.append(f"The heuristics were not run again, so this holds if none of them reads `{name}`.")
    return cautions


def all_configs_fail(rows: Sequence[ConfigRow]) -> str:
    if len(rows) == 1:
        return "The autotuner's only config fails."
    otherwise = sum(row.outcome is Verdict.OTHER for row in rows)
    remark = f", {otherwise} of them in another way" if otherwise else ""
    return f"All {len(rows)} configs of the autotuner fail{remark}."


def condition_name(row: ConditionRow) -> str:
    """Name what was varied, for a sentence: dtype `float16`."""
    return f"{_KINDS_OF_CONDITION.get(row.where, '')}`{row.name}`"


def condition_label(row: ConditionRow) -> str:
    """Name what was varied, in plain text: dtype float16."""
    return f"{_KINDS_OF_CONDITION.get(row.where, '')}{row.name}"


def condition(row: ConditionRow) -> str:
    """Say what the failure depends on, as in "`num_warps`: fails with `8`, but not with `4`"."""
    name = {"dtype": "a dtype", "cast": "a dtype", "size": "a dimension"}.get(row.where) or condition_name(row)
    failing = "when not set" if row.value is None else f"with `{value_text(row.value)}`"
    passing = _one_of([f"`{value}`" for value in tried(row, Verdict.OK)])
    return f"{name}: fails {failing}, but not with {passing}"


def did_not_help(rows: Sequence[ConditionRow]) -> str:
    """Name the conditions whose other values fail alike."""
    return f"Changing {_one_of([condition_name(row) for row in rows])} did not help the reduced kernel."


def _one_of(words: Sequence[str]) -> str:
    """Join words as in `a, b or c`."""
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def tried(row: ConditionRow, outcome: Verdict) -> list[str]:
    """Return the other values of a condition that had this outcome."""
    return [value_text(each.value) for each in row.tried if each.outcome == outcome]


def value_text(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value) or '""'


def config_text(config: Mapping[str, str]) -> str:
    """Write an autotuner's config as Python."""
    constants = []
    options = []
    for name, text in config.items():
        if name in _CONFIG_OPTIONS:
            options.append(f"{name}={text}")
        else:
            constants.append(f"{json.dumps(name, ensure_ascii=False)}: {text}")
    arguments = ["{" + ", ".join(constants) + "}", *options]
    return f"triton.Config({', '.join(arguments)})"


def ir_test(row: IrTestRow, file: str) -> str:
    """Say whether the reduced IR passes with a release that has the fix, as a regression test must."""
    if row.starts_earlier:
        return f"`{file}` starts before the pass that fails, so that it passes with the fix in Triton {row.version}."
    if row.outcome is Verdict.OK:
        return f"`{file}` passes with Triton {row.version}."
    if row.outcome is Verdict.UNKNOWN:
        return f"`{file}` could not be checked with Triton {row.version}. IR and its passes change between releases."
    how = "still fails" if row.outcome is Verdict.SAME else "fails in another way"
    return (
        f"`{file}` {how} with Triton {row.version}, where the kernel compiles, so the fix is probably in an "
        "earlier pass. As a regression test, use `test_regression.py`."
    )


def bisect_sentences(bisect: BisectRow) -> Sequence[str]:
    """Return a bisect's summary or, if that was left out, its bare result."""
    if bisect.summary:
        return bisect.summary
    change = "without" if bisect.fixed else "with"
    if bisect.culprit:
        return [f"{bisect.culprit} is the first one {change} the failure."]
    if bisect.candidates:
        return [f"The first one {change} the failure is among {', '.join(bisect.candidates)}."]
    return ["The bisect could not name a release or a commit."]
