"""What doctor says of variables must be true of their values."""

import os

import pytest

from support import release
from triton_repro import api
from triton_repro.doctor.installation import Installation
from triton_repro.doctor.variables import stray_variables
from triton_repro.model.settings import Settings

pytestmark = pytest.mark.needs_triton


def test_variables_that_are_off_or_only_for_builds_are_no_fault(monkeypatch):
    installation = Installation.of(release("3.6.0"))
    harmless = dict.fromkeys(("TRITON_INTERPRET", "MLIR_ENABLE_DUMP", "TRITON_DEBUG", "DISABLE_LLVM_OPT"), "0")
    harmless |= dict.fromkeys(("TRITON_BUILD_WITH_CCACHE", "TRITON_OFFLINE_BUILD", "TRITON_PARALLEL_LINK_JOBS"), "1")
    harmless |= {"TRITON_PLUGIN_PATHS": f"{__file__}:{__file__}"}
    monkeypatch.setattr(os, "environ", {**harmless, "TRITON_DEFAULT_FP_FUSION": "0"})
    assert [problem.what for problem in stray_variables(installation)] == [
        "TRITON_DEFAULT_FP_FUSION is set, so Triton may not behave as it does for others."
    ]


@pytest.mark.parametrize(
    ("version", "variable"),
    [
        ("3.6.0", "TRITON_PTXAS_BLACKWELL_PATH"),
        pytest.param("3.3.1", "TRITON_PTXAS-BLACKWELL_PATH", marks=pytest.mark.slow),
    ],
)
def test_the_advice_for_a_missing_ptxas_blackwell_works(version, variable, tmp_path, monkeypatch):
    site = release(version).folders[0]
    for path in sorted(site.glob("triton*/**/*")):
        if path.is_file() and path.name != "ptxas-blackwell":
            (tmp_path / path.relative_to(site)).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path.relative_to(site)).symlink_to(path)
    settings = Settings(triton=str(tmp_path), target=api.parse_target("cuda:100"))
    assert api.doctor(settings)[-1].fix.endswith(f"Or set {variable} to the ptxas of a CUDA toolkit.")
    monkeypatch.setenv(variable, str(site / "triton/backends/nvidia/bin/ptxas-blackwell"))
    assert [problem.what for problem in api.doctor(settings) if "RECORD" not in problem.what] == []
