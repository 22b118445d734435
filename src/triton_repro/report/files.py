"""Turns redacted contents into the files of a bundle. Nothing here decides what is private."""

from collections.abc import Mapping, Sequence

import msgspec

from triton_repro.model.codec import Json, encode
from triton_repro.model.evidence import merged_nightlies, merged_rows, release_row
from triton_repro.model.failure import Failure
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import Manifest, SideFindRow, Sizes
from triton_repro.model.shrunk import SideFind
from triton_repro.report.bisect import summary_of_stored
from triton_repro.report.bundle.archive import Bundle, json_bytes
from triton_repro.report.bundle.migrate import migrate
from triton_repro.report.bundle.previous import Inherited
from triton_repro.report.contents import Contents, Original
from triton_repro.report.render import rerender


def bundle_files(contents: Contents) -> dict[str, bytes]:
    """Return every file of the bundle by name. `contents` must come from `redact`."""
    side_finds = _side_finds_by_file(contents)
    files = {
        "manifest.json": json_bytes(_manifest_json(contents, side_finds)),
        "repro.py": contents.script.encode(),
        "case.json": json_bytes(contents.case.to_json()),
        **_encoded(contents.extra_files),
        "test_regression.py": contents.regression_test.encode(),
        **_encoded(contents.ir_files),
    }
    if contents.original:
        files |= _original_files(contents.original, contents.inherited)
    files |= {name: find.script.encode() for name, find in side_finds.items()}
    return rerender(files)


def files_with(bundle: Bundle, additions: Json) -> dict[str, bytes]:
    """Return the files of `bundle` in the current format, with `additions` in its manifest and its reports."""
    manifest = {**migrate(bundle.manifest, bundle.case), **additions}
    return rerender({**bundle.files, "manifest.json": json_bytes(manifest)})


def _encoded(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in texts.items()}


def _original_files(original: Original, inherited: Inherited) -> dict[str, bytes]:
    return {
        **{f"original/{name}": text.encode() for name, text in original.ir_files.items()},
        **inherited.original_files,
        "original/repro.py": original.script.encode(),
        "original/case.json": json_bytes(original.case.to_json()),
    }


def _side_finds_by_file(contents: Contents) -> dict[str, SideFind]:
    found_again = [find.failure.stored for find in contents.side_finds]
    earlier = [find for find in contents.inherited.side_finds if find.failure.stored not in found_again]
    return {f"side-finds/{number}.py": find for number, find in enumerate([*contents.side_finds, *earlier], 1)}


def _manifest_json(contents: Contents, side_finds: Mapping[str, SideFind]) -> Json:
    releases = [release_row(version, evidence) for version, evidence in contents.releases.items()]
    manifest = msgspec.structs.replace(
        _with_inherited(contents.manifest, contents.inherited),
        releases=merged_rows(contents.inherited.releases, releases),
        nightlies=merged_nightlies(contents.inherited.nightlies, contents.manifest.nightlies),
        side_finds=[
            SideFindRow(script=name, reduced=find.reduced, failure=find.failure.stored)
            for name, find in side_finds.items()
        ],
    )
    data: Json = encode(manifest)
    if not manifest.nightlies:
        del data["nightlies"]
    del data["bisect"]
    if bisect := contents.inherited.bisect:  # it stays JSON, since Manifest types only what the reports read
        data["bisect"] = _with_a_summary(bisect, manifest.failure.loaded)
    return data


def _with_a_summary(bisect: Json, failure: Failure) -> Json:
    """Word an earlier bisect anew, if it has lost its sentences."""
    if bisect.get("summary"):
        return bisect
    summary = summary_of_stored(bisect, words_for(failure))
    return {**bisect, "summary": summary} if summary else bisect


def _with_inherited(new: Manifest, old: Inherited) -> Manifest:
    """Fill in what the new run could not learn again."""
    has_tried_configs = any(row.outcome for row in new.autotune)
    return msgspec.structs.replace(
        new,
        size=Sizes(
            _from_the_start(old.size.source_tokens, new.size.source_tokens),
            _from_the_start(old.size.ir_ops, new.size.ir_ops),
        ),
        anonymized=new.anonymized or old.anonymized,
        programs=new.programs or old.programs or None,
        workarounds=new.workarounds or old.workarounds,
        conditions=new.conditions or old.conditions,
        autotune=old.autotune if old.autotune and not has_tried_configs else new.autotune,
    )


def _from_the_start(old: Sequence[int] | None, new: tuple[int, int] | None) -> tuple[int, int] | None:
    """Join the sizes of two reductions: before the first, and after the second."""
    return (old[0], new[1]) if old and new else new
