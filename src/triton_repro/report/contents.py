"""All that a shrink learned, and the files of a bundle that are made from it."""

import platform
import re

from triton_repro import __version__
from triton_repro.lang.python.size import source_tokens
from triton_repro.model.case import KernelCase
from triton_repro.model.codec import encode
from triton_repro.model.evidence import merged_rows, release_row
from triton_repro.model.manifest import FORMAT, ConfigRow, Machine, Manifest, OriginRow, ProblemRow, Sizes
from triton_repro.model.shrunk import Shrunk
from triton_repro.report.bundle.archive import json_bytes
from triton_repro.report.bundle.previous import PreviousBundle, add_side_find
from triton_repro.report.privacy import scrubbed, without_paths
from triton_repro.report.render import rerender


def bundle_files(shrunk: Shrunk, include_original: bool, previous: PreviousBundle | None = None) -> dict[str, bytes]:
    manifest, renamed = _manifest(shrunk), shrunk.old_names is not None
    files = {"manifest.json": b"", "repro.py": shrunk.script.encode(), "case.json": json_bytes(shrunk.case.to_json())}
    files.update({name: without_paths(text).encode() for name, text in shrunk.files.items()})
    files["test_regression.py"] = shrunk.regression_test.encode()
    if shrunk.ir:
        texts = {shrunk.ir.file_name: shrunk.ir.text, **{dump.name: dump.text for dump in shrunk.ir.passes}}
        if include_original and shrunk.original == shrunk.finding.case:
            texts.update({f"original/{name}": text for name, text in shrunk.ir.original_files.items()})
        files.update({name: without_paths(text).encode() for name, text in texts.items()})
    if include_original and shrunk.original:
        if previous and not renamed:
            files.update({name: data for name, data in previous.bundle.files.items() if name.startswith("original/")})
        files["original/repro.py"] = shrunk.original_script.encode()
        files["original/case.json"] = json_bytes(shrunk.original.to_json())
    for find in shrunk.explanation.side_finds:
        if find.reduced or include_original:
            add_side_find(manifest, files, find.script.encode(), find.reduced, find.failure.stored)
    if previous:
        previous.add_to(manifest, files, shrunk.finding, renamed=renamed)
    data = {**encode(manifest), "bisect": previous and previous.bisect(files, shrunk.finding, renamed=renamed)}
    files["manifest.json"] = json_bytes(scrubbed({key: data[key] for key in data if key != "bisect" or data[key]}))
    return rerender(files)


def _manifest(shrunk: Shrunk) -> Manifest:
    finding, explanation, ir, suspect = shrunk.finding, shrunk.explanation, shrunk.ir, shrunk.finding.suspect
    tokens = [source_tokens(case.source) for case in (finding.case, shrunk.case) if isinstance(case, KernelCase)]
    launch = shrunk.launch
    derived = {index: dict(values) for index, values in enumerate(suspect.config_arguments) if values}
    programs, caveats, problems = dict(shrunk.programs), suspect.caveats, shrunk.problems
    if shrunk.old_names is not None:  # the user names their programs and packages too
        problems = ()
        for variable, old in programs.items():
            version = re.search(r" [\d.]+$", old)
            programs[variable] = ("ptxas" if "PTXAS" in variable else "a program") + (version[0] if version else "")
            caveats = [caveat.replace(f"set to {old}", f"set to {programs[variable]}") for caveat in caveats]
    return Manifest(
        format=FORMAT,
        written_by=f"triton-repro {__version__}",
        kernel=suspect.kernel,
        origin=OriginRow(suspect.module),
        config=suspect.config,
        tuned=list(suspect.config or ()),
        derived=suspect.derived,
        target=str(shrunk.case.target),
        triton=finding.triton.stored,
        machine=Machine(finding.triton.python, f"{platform.system()} {platform.machine()}"),
        failure=shrunk.failure.stored,
        failure_rate=round(finding.rate, 2),
        timeout=finding.timeout,
        size=Sizes((tokens[0], tokens[1]) if tokens else None, ir.operations if ir else None),
        ir_file=ir.file_name if ir else None,
        pipeline=ir.pipeline if ir else None,
        passes=[dump.row for dump in (ir.passes if ir else ())],
        control=shrunk.control,
        conditions=explanation.conditions,
        workarounds=launch.workarounds if launch else explanation.workarounds,
        launch=launch,
        autotune=[
            ConfigRow(dict(config), explanation.configs.get(at), derived.get(at))
            for at, config in enumerate(suspect.configs)
        ],
        releases=merged_rows(release_row(str(version), found) for version, found in explanation.releases.items()),
        problems=[ProblemRow(problem.what, problem.fix) for problem in problems if not problem.private],
        caveats=caveats,
        programs=programs or None,
        summary=shrunk.summary,
        probes=shrunk.probes,
        rounds=shrunk.rounds,
        seconds=round(shrunk.seconds, 1),
        seconds_to_script=shrunk.seconds_to_script and round(shrunk.seconds_to_script, 1),
        seconds_explaining=round(explanation.seconds, 1),
        complete=shrunk.complete,
        explained=explanation.complete,
        verified=shrunk.verified,
        holds_original=shrunk.case == shrunk.original,
        anonymized=shrunk.old_names is not None,
        original_key=shrunk.original_key,
    )
