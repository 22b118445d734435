"""What `migrate` makes of the facts that old bundles hold only as sentences, or not at all."""

import pytest

from triton_repro.model.manifest import FORMAT
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.bundle.migrate import migrate
from triton_repro.report.files import files_with
from triton_repro.report.view import View

STOOD_IN = {
    "version": "3.3.0",
    "outcome": "ok",
    "detail": "every stage compiled (the original kernel; the reduced one fails in another way)",
}
NEEDS_PROGRAMS = (
    "It needs TRITON_PTXAS_PATH set to ptxas 12.4.99, and TRITON_LLD_PATH set to lld, which the program chose: "
    "with Triton's own, it does not fail in this way."
)
PROGRAMS = {"TRITON_PTXAS_PATH": "ptxas 12.4.99", "TRITON_LLD_PATH": "lld"}


def test_a_release_on_which_the_original_answered_counts_as_a_fix(files_of):
    view = View(Bundle.of(files_of(releases=[STOOD_IN])))
    assert view.releases.fixed_in == "3.3.0"
    (row,) = view.manifest.releases
    assert view.release_wording.what_ran(row) == "the original kernel; the reduced one fails in another way"


def test_what_a_config_sets_is_changed_in_the_config(files_of):
    files = files_of(config={"num_warps": "8"}, workarounds=[{"change": {"num_warps": 4}}])
    assert View(Bundle.of(files)).workarounds == ["Set `num_warps=4` in each failing `triton.Config` of the autotuner."]


@pytest.mark.parametrize("programs", [PROGRAMS, None])
def test_a_caveat_about_programs_becomes_data_and_is_said_once(files_of, programs):
    bundle = Bundle.of(files_of(format=2, caveats=["Mind this.", NEEDS_PROGRAMS], programs=programs))
    assert (bundle.typed_manifest.caveats, bundle.typed_manifest.programs) == (["Mind this."], PROGRAMS)
    assert View(bundle).caveats == ["Mind this.", NEEDS_PROGRAMS]


def test_an_old_bundle_is_written_in_the_current_format_with_all_its_keys(files_of):
    old = Bundle.of(files_of(releases=[{**STOOD_IN, "more": 1}], later="kept", config={"N": "1"}))
    new = Bundle.of(files_with(old, {"bisect": {"culprit": "3.3.0"}}))
    assert (old.manifest["format"], new.manifest["format"]) == (1, FORMAT)
    assert (new.manifest["later"], new.manifest["releases"][0]["more"]) == ("kept", 1)
    assert migrate(new.manifest, new.case) == new.manifest
    assert b"3.3.0 is the first one with the failure." in new.files["issue.md"]
