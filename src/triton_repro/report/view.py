"""A bundle as its readers see it. It needs only the bundle's files, so a report can be made anew on any machine."""

from __future__ import annotations

import contextlib
import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triton_repro.bundle.archive import Bundle
from triton_repro.case import Case, KernelCase, case_from_json
from triton_repro.describe import blame, one_line
from triton_repro.errors import ReproError
from triton_repro.failure import Failure
from triton_repro.report import wording
from triton_repro.system.text import decode
from triton_repro.targets import device_for

_DIFFED_LINES = 4000  # difflib is quadratic


@dataclass(frozen=True)
class PassView:
    stage: str
    name: str
    file: str
    failed: bool
    changed: bool
    text: str  # its diff; for the pass that failed, its input


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """A manifest may come from anyone, and its optional parts are checked only as they are read."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ReproError(
            f"{name}: manifest.json is broken (at {error}).\n"
            "Ask its author for the repro.zip as `repro shrink` wrote it."
        ) from error


class View:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.manifest, self.failure = bundle, bundle.manifest, bundle.failure
        self.target = str(bundle.case.target)
        self.version = str((self.manifest.get("triton") or {}).get("version", "unknown"))
        self.title = wording.title(self.failure, self.target)
        self.kernel = kernel_text(bundle.case)
        self.ir_file = self.manifest.get("ir_file")
        self.ir = self.text(self.ir_file)
        self.workarounds = [wording.workaround(row) for row in bundle.rows("workarounds")]
        self.conditions, self.autotune = bundle.rows("conditions"), bundle.rows("autotune")
        self.condition_sentences = wording.conditions(self.conditions)
        self.releases = bundle.rows("releases")
        self.release_sentence = wording.releases(self.releases, self.version)
        self.bisect = self.manifest.get("bisect")
        self.launch_sentences = (self.manifest.get("launch") or {}).get("summary") or []
        self.problems = bundle.rows("problems")
        self.side_finds = [
            (row["script"], one_line(Failure.from_json(row["failure"]))) for row in bundle.rows("side_finds")
        ]

    def text(self, name: str | None) -> str | None:
        return decode(self.bundle.files[name]) if name and name in self.bundle.files else None

    def failure_text(self, frames: int) -> str:
        return "\n".join(wording.failure_lines(self.failure, self.bundle.timeout, frames))

    @property
    def original(self) -> str | None:
        text = self.text("original/case.json")
        return None if text is None else kernel_text(case_from_json(json.loads(text)))

    @property
    def needs_gpu(self) -> bool:
        return self.failure.stage == "launch"

    @property
    def sizes(self) -> str | None:
        """`912 to 74 tokens and 310 to 9 operations of IR`"""
        sizes = self.manifest.get("size") or {}
        units = {"source_tokens": "tokens", "ir_ops": "operations of IR"}
        steps = [f"{sizes[key][0]:,} to {sizes[key][1]:,} {unit}" for key, unit in units.items() if sizes.get(key)]
        return " and ".join(steps) or None

    @property
    def caveats(self) -> list[str]:
        rate = self.manifest.get("failure_rate") or 1
        caveats = [
            blame(self.failure),
            f"It is flaky: about {rate:.0%} of runs fail." if rate < 1 else None,
            "The reduction was cut short, so the case may be larger than it need be."
            if self.manifest.get("complete") is False
            else None,
            "The script was not verified in a fresh process." if self.manifest.get("verified") is False else None,
        ]
        return [one for one in caveats if one]

    @property
    def environment(self) -> list[tuple[str, str]]:
        triton, machine = self.manifest.get("triton") or {}, self.manifest.get("machine") or {}
        build = ", ".join(filter(None, [triton.get("distribution"), triton.get("commit")]))
        target = self.bundle.case.target
        how = "" if self.needs_gpu else "; the failure is in the compiler, and shows with no GPU"
        facts = {
            "Triton": self.version + (f" ({build})" if build not in ("", "triton") else ""),
            "GPU": f"{target}, such as {device_for(target).name}{how}",
            "Python": machine.get("python"),
            "Platform": machine.get("platform"),
            "Variables": " ".join(f"{name}={value}" for name, value in self.bundle.case.environment),
        }
        return [(name, value) for name, value in facts.items() if value]

    @property
    def passes(self) -> list[PassView]:
        rows = self.bundle.rows("passes")
        texts = [self.text(row["file"]) or "" for row in rows]
        return [
            PassView(
                row["stage"],
                row["pass"] or f"make {row['stage']}",
                row["file"],
                bool(row["failed"]),
                bool(row["changed"]),
                before if row["failed"] else _diff(row, before, after) if row["changed"] else "",
            )
            for row, before, after in zip(rows, texts, [*texts[1:], ""], strict=False)
        ]


def kernel_text(case: Case) -> str:
    """Without the imports."""
    if not isinstance(case, KernelCase):
        return case.text
    return case.source[max(case.source.find("\n\n\n"), 0) :].strip("\n")


def _diff(row: dict[str, Any], before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    if max(len(old), len(new)) > _DIFFED_LINES:
        return f"Too long to compare here: see {row['file']} and the file after it."
    return "\n".join(list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]) if new else ""
