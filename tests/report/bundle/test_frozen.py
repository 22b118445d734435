"""Bundles as earlier releases wrote them, on real Tritons. Users keep such files, so these are never made anew.

The first release wrote `format-1-*`. The second wrote `format-2-*`, and `late-format-1-*` for a problem that format 1
can hold. commands/test_frozen.py opens them all with no Triton.
"""

import json

import pytest

from support import FROZEN_BUNDLES, repro
from triton_repro import api
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.report.render import rerender

FROZEN = {
    "format-1-full.zip": ("3.2.0", "Assertion failure in pass convert-triton-gpu-to-llvm (stage llir)"),
    "format-1-kernel.zip": ("3.6.0", "ptxas refused Triton's PTX in stage cubin"),
    "format-1-ir.zip": ("3.6.0", "Assertion failure in pass convert-triton-gpu-to-llvm (stage llir)"),
    "late-format-1-original.zip": ("3.6.0", "Invalid IR in pass tritongpu-accelerate-matmul (stage ttgir)"),
    "late-format-1-bisected.zip": ("3.3.0", "Invalid IR in pass tritongpu-accelerate-matmul (stage ttgir)"),
    "format-2-ir.zip": ("3.6.0", "Invalid IR in pass tritongpu-accelerate-matmul (stage mlir)"),
    "format-2-limit.zip": ("3.6.0", "The kernel does not fit the GPU"),
    "format-2-scan.zip": ("3.6.0", "The kernel does not fit the GPU"),
    "format-2-when.zip": ("3.3.0", "The condition holds"),
    "format-2-anonymized.zip": ("3.3.0", "The condition holds"),
}
LAUNCHES = {
    "format-1-fault.zip": ("Device fault at launch", "kernel", "`multiple_of` is false"),
    "format-1-mismatch.zip": ("Wrong result at launch", "unknown", "a race is not ruled out"),
}


@pytest.mark.needs_triton
@pytest.mark.parametrize("name", FROZEN)
def test_it_is_shown_and_still_fails(name):
    version, headline = FROZEN[name]
    assert repro("show", FROZEN_BUNDLES / name).stdout.partition("\n")[0] == headline
    result = repro("run", FROZEN_BUNDLES / name, "--triton", version)
    assert (result.returncode, result.stdout) == (1, f"same: {headline}\n")


def test_all_that_it_knew_reaches_a_new_report():
    issue = rerender(read_bundle(FROZEN_BUNDLES / "format-1-full.zip").files)["issue.md"].decode()
    for part in [
        "Set `num_warps=4` in each failing `triton.Config`",
        "| num_warps | `8` | `4` |",
        "Fixed in 3.3.0",
        "**Bisect**",
        "// RUN:",
    ]:
        assert part in issue


@pytest.mark.needs_triton
@pytest.mark.parametrize(("name", "unit"), [("format-1-kernel.zip", "source_tokens"), ("format-1-ir.zip", "ir_ops")])
def test_it_shrinks_further(name, unit, tmp_path):
    result = repro("shrink", FROZEN_BUNDLES / name, "--triton", "3.6.0", "--no-explain", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    old, new = read_bundle(FROZEN_BUNDLES / name).manifest, json.loads(result.stdout)
    assert (old["complete"], new["complete"], new["verified"]) == (False, True, True)
    assert [new["failure"][key] for key in ("kind", "pass")] == [old["failure"][key] for key in ("kind", "pass")]
    before, after = new["size"][unit]
    assert after < before


@pytest.mark.needs_triton
@pytest.mark.parametrize("name", ["late-format-1-original.zip", "format-2-ir.zip", "format-2-limit.zip"])
def test_shrink_goes_on_from_it(name, tmp_path):
    result = repro(
        "shrink", FROZEN_BUNDLES / name, "--triton", "3.6.0", "--no-explain", "--budget", 0, "--json", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    old = api.read_bundle(FROZEN_BUNDLES / name).manifest
    new = json.loads(result.stdout)
    assert new["failure"]["message"] == old["failure"]["message"]
    assert (new["kernel"], new["verified"]) == (old["kernel"], True)
    for old_row, new_row in zip(old["workarounds"], new["workarounds"], strict=True):
        assert old_row.items() <= new_row.items()  # a later version may add keys


@pytest.mark.heavy
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launch_is_shown_and_reaches_a_new_report(name):
    headline, blame, sentence = LAUNCHES[name]
    shown, bundle = repro("show", FROZEN_BUNDLES / name).stdout, api.read_bundle(FROZEN_BUNDLES / name)
    assert shown.partition("\n")[0] == headline
    assert (bundle.typed_manifest.launch.blame, bundle.typed_manifest.launch.pass_name, bundle.case.launch.grid) == (
        blame,
        None,
        (1,),
    )
    assert sentence in shown and sentence in rerender(bundle.files)["issue.md"].decode()


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launch_still_fails(name):
    """On a Hopper GPU, with Triton 3.6.0."""
    result = repro("run", FROZEN_BUNDLES / name)
    assert (result.returncode, result.stdout) == (1, f"same: {LAUNCHES[name][0]}\n")
    assert api.run(api.read_bundle(FROZEN_BUNDLES / name)).verdict == "same"
