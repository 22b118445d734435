"""Saved progress, as a release wrote it into the cache."""

import json
from dataclasses import replace

from support import FROZEN_BUNDLES, kernel_case
from triton_repro.lang.python.size import source_tokens
from triton_repro.report.bundle.archive import Bundle, json_bytes, read_bundle
from triton_repro.system.cache import digest
from triton_repro.system.saved import Progress, keep_original

FROZEN = FROZEN_BUNDLES / "format-1-full.zip"
SOURCE = "@triton.jit\ndef k(p):\n    tl.store(p, 1)\n"


def reduced_bundle(**keys):
    """Return the frozen bundle without its original, and with these keys in its manifest."""
    frozen = read_bundle(FROZEN)
    files = {name: data for name, data in frozen.files.items() if not name.startswith("original/")}
    return Bundle.of({**files, "manifest.json": json_bytes({**frozen.manifest, **keys})})


def test_progress_without_the_originals_places_still_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))
    original = kernel_case(f"{SOURCE}    tl.store(p, 2)\n", p="Pointer('int32')")
    best = kernel_case(SOURCE, p="Pointer('int32')")
    (tmp_path / "progress").mkdir()
    saved = tmp_path / "progress/ab8c2f1971514ee263b5ebce4b15b43b.json"
    saved.write_text(json.dumps({**best.to_json(), "origins": {"7": ["gone.py", 3]}}))
    with Progress(original, "3.6.0", "").held() as progress:
        loaded = progress.load()
    assert (loaded, loaded.origins) == (best, {})


def test_originals_that_reduce_to_the_same_lines_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))
    bundle = read_bundle(FROZEN)
    originals = [replace(bundle.case, source=f"{bundle.case.source}{name} = 1\n") for name in "ab"]
    keys = [keep_original(original) for original in originals]
    assert [reduced_bundle(original_key=key).find_original() for key in keys] == originals


def test_an_original_kept_under_its_reduced_case_answers_only_if_it_has_the_recorded_size(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))
    bundle = read_bundle(FROZEN)
    path = tmp_path / "originals" / f"{digest(bundle.case.to_json(), length=32)}.json"
    path.parent.mkdir()
    path.write_text(json.dumps(bundle.case.to_json()))
    assert reduced_bundle().find_original() is None
    tokens = source_tokens(bundle.case.source)
    assert reduced_bundle(size={"source_tokens": [tokens, tokens]}).find_original() == bundle.case
