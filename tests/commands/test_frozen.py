"""The bundles of earlier releases, in tests/report/bundle/frozen/, open whole with no Triton."""

import re
import shutil

import pytest

from support import FROZEN_BUNDLES
from support.bundles import files_of, manifest_of, outcomes
from support.surface import lost
from support.transcripts import assert_printed
from triton_repro import api

FROZEN = sorted(path.stem for path in FROZEN_BUNDLES.glob("*.zip"))
_REWRITTEN = ("manifest.json", "issue.md", "report.html")


def copy_of(name):
    return shutil.copy(FROZEN_BUNDLES / f"{name}.zip", f"{name}.zip")


@pytest.mark.parametrize("name", FROZEN)
def test_show_and_the_api_give_all_of_it(repro, machine, name):
    path = copy_of(name)
    stored = manifest_of(path)
    bundle = api.read_bundle(path)
    assert {member: data.decode() for member, data in bundle.files.items()} == files_of(path)
    assert (bundle.script, bundle.failure.message) == (files_of(path)["repro.py"], stored["failure"]["message"])
    assert lost(stored, bundle.manifest) == []
    assert repro(f"show {path} --json").json == bundle.manifest
    assert_printed(f"frozen-{name}", repro(f"show {path}"))
    assert machine.servers == []


@pytest.mark.parametrize("name", FROZEN)
def test_it_holds_no_path_of_the_machine_that_made_it(name):
    assert re.findall(r"/(?:home|root|tmp|work)/\S*", "".join(files_of(FROZEN_BUNDLES / f"{name}.zip").values())) == []


@pytest.mark.parametrize("name", ["late-format-1-original", "late-format-1-bisected", "format-2-when"])
def test_a_new_result_is_added_to_all_that_it_knew(repro, name):
    path = copy_of(name)
    old_files = files_of(path)
    old = manifest_of(path)
    (row,) = repro(f"versions {path} --only 3.7.0..3.7.0 --json").json["releases"]

    new = manifest_of(path)
    assert outcomes(new["releases"]) == outcomes([*old.pop("releases"), row])
    del old["format"]
    assert lost(old, new) == []
    kept = {member: text for member, text in old_files.items() if member not in _REWRITTEN}
    assert lost(kept, files_of(path)) == []
    assert_printed(f"frozen-{name}-issue", repro(f"show {path} issue.md"))


@pytest.mark.parametrize(("name", "is_anonymized"), [("format-2-when", False), ("format-2-anonymized", True)])
def test_shrink_goes_on_from_a_condition(repro, name, is_anonymized):
    """The fake compiler's `tl.load` takes shared memory on their target too."""
    path = copy_of(name)
    old = manifest_of(path)
    new = repro(f"shrink {path} --triton 3.6.0 -j 1 --no-explain --json").json
    assert (new["failure"]["kind"], new["failure"]["message"]) == ("condition", "shared>0")
    assert (new["kernel"], new["anonymized"], new["verified"]) == (old["kernel"], is_anonymized, True)
    assert new["size"]["source_tokens"][0] == old["size"]["source_tokens"][0]
