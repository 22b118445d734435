"""Brings the manifest of an old bundle up to date.

Old bundles hold some facts only as sentences. This is the one place that may read those.
"""

import re

from triton_repro.lang.python.size import source_tokens
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.codec import Json
from triton_repro.model.manifest import FORMAT
from triton_repro.system.saved import kept_original, key_of

_ORIGINAL_STOOD_IN = "the reduced one fails in another way)"
_ABOUT_PROGRAMS = re.compile(r"It (?:needs|was found with) (\w+ set to .*), which the program chose[:.]")


def migrate(manifest: Json, case: Case) -> Json:
    """Return `manifest` in the current format, with any keys that we do not know. Its values must be valid.

    Each step looks at the data and not at `format`, since a bundle that was written again may hold older parts.
    """
    current = {**manifest, "format": FORMAT}
    if manifest.get("releases"):
        current["releases"] = [_with_who_answered(row) for row in manifest["releases"]]
    if manifest.get("config") and not manifest.get("tuned"):
        current["tuned"] = list(manifest["config"])
    if manifest.get("caveats"):
        current |= _programs_out_of_caveats(manifest)
    if "original_key" not in manifest and (key := _key_of_original(manifest, case)):
        current["original_key"] = key
    return current


def _with_who_answered(row: Json) -> Json:
    """Mark a release on which the original answered for the reduced kernel. Format 1 said that only in words."""
    if row.get("reduced") or not (row.get("detail") or "").endswith(_ORIGINAL_STOOD_IN):
        return row
    return {**row, "original": row["outcome"], "reduced": "other"}


def _programs_out_of_caveats(manifest: Json) -> Json:
    """Move the programs that the user chose from sentences into `programs`, from which the reports word them."""
    caveats = []
    programs = {}
    for caveat in manifest["caveats"]:
        found = _ABOUT_PROGRAMS.match(caveat)
        if not found:
            caveats.append(caveat)
            continue
        for choice in found[1].split(", and "):
            variable, _, program = choice.partition(" set to ")
            programs[variable] = program
    if not programs:
        return {}
    return {"caveats": caveats, "programs": programs | (manifest.get("programs") or {})}


def _key_of_original(manifest: Json, reduced: Case) -> str | None:
    """Find the original of a bundle that has no key. The cache kept it under the reduced case."""
    key = key_of(reduced)
    original = kept_original(key)
    if original is None:
        return None
    # Another original may have been reduced to the same case.
    tokens = (manifest.get("size") or {}).get("source_tokens")
    if isinstance(original, KernelCase) and tokens and source_tokens(original.source) != tokens[0]:
        return None
    return key
