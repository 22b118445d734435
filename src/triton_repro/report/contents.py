"""The files of a bundle."""

from __future__ import annotations

from typing import Any

from triton_repro import __version__
from triton_repro.bundle.archive import FORMAT, json_bytes
from triton_repro.case import Case, KernelCase
from triton_repro.reducer.python.size import source_tokens
from triton_repro.script import render_script
from triton_repro.shrink.result import Shrunk


def bundle_files(shrunk: Shrunk, include_original: bool) -> dict[str, bytes]:
    files = {
        "manifest.json": json_bytes(_manifest(shrunk)),
        "repro.py": shrunk.script.encode(),
        "case.json": json_bytes(shrunk.case.to_json()),
    }
    if shrunk.ir:
        files[shrunk.ir.file_name] = shrunk.ir.text.encode()
        files.update({dump.name: dump.text.encode() for dump in shrunk.ir.passes})
        files.update({f"original/{name}": text.encode() for name, text in shrunk.ir.original_files.items()})
    if include_original:
        files["original/repro.py"] = render_script(shrunk.finding.case).encode()
        files["original/case.json"] = json_bytes(shrunk.finding.case.to_json())
    return files


def _manifest(shrunk: Shrunk) -> dict[str, Any]:
    finding = shrunk.finding
    tokens = [_tokens(finding.case), _tokens(shrunk.case)]
    return {
        "format": FORMAT,
        "written_by": f"triton-repro {__version__}",
        "kernel": finding.suspect.kernel,
        "origin": {"module": finding.suspect.module},
        "config": finding.suspect.config,
        "target": str(shrunk.case.target),
        "triton": finding.triton.to_json(),
        "failure": shrunk.failure.to_json(),
        "failure_rate": round(finding.rate, 2),
        "timeout": finding.timeout,
        "size": {"source_tokens": None if None in tokens else tokens, "ir_ops": shrunk.ir and shrunk.ir.operations},
        "pipeline": shrunk.ir and shrunk.ir.pipeline,
        "control": shrunk.control,
        "workarounds": [],
        "probes": shrunk.probes,
        "seconds": round(shrunk.seconds, 1),
        "seconds_to_script": shrunk.seconds_to_script and round(shrunk.seconds_to_script, 1),
        "complete": shrunk.complete,
        "verified": shrunk.verified,
    }


def _tokens(case: Case) -> int | None:
    return source_tokens(case.source) if isinstance(case, KernelCase) else None
