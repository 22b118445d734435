"""A command says that nothing fails only where it knows so."""

from pathlib import Path

import pytest

from support.bundles import change, outcomes
from support.fake_triton import IMPORTS
from support.programs import ON_3_6, PROGRAMS

UNKNOWN_GPU = "--target cuda:88 -j 1"


def write_long_program(first, last):
    """Write 40 compiles of the first program's kernel, and then the last program."""
    kernel, launch = PROGRAMS[first].rsplit("\n\n", 1)
    launches = "".join(launch.replace("num_warps", f"num_stages={stages}, num_warps") for stages in range(1, 41))
    Path("long.py").write_text(f"{kernel}\n\n{launches}\n{PROGRAMS[last].removeprefix(IMPORTS)}")


@pytest.mark.parametrize(("last", "flags"), [("crash.py", ""), ("limit.py", "--when 'shared > 0'")])
def test_versions_tries_every_compile(repro, last, flags):
    write_long_program("passes.py", last)
    ran = repro(f"versions long.py --triton 3.4.0 --only 3.4.0..3.5.0 --target cuda:86 -j 1 --json {flags}")
    assert outcomes(ran.json["releases"]) == {"3.4.0": "ok", "3.5.0": "same"}


def test_pick_reaches_the_last_compile(repro):
    write_long_program("passes.py", "limit.py")
    ran = repro("shrink long.py --triton 3.6.0 --target cuda:90 -j 1 --when 'shared >= 0' --pick 2 --budget 0 --json")
    assert (ran.code, ran.json["kernel"]) == (0, "square")


def test_versions_does_not_call_a_release_fine_that_stopped_early(repro):
    assert "No release crashes" in repro("versions passes.py --target cuda:86 -j 1").out
    assert "No release crashes" not in repro("versions typo.py --target cuda:86 -j 1").out


def test_a_large_kernel_may_not_fit_an_unknown_gpu(repro):
    ran = repro(f"shrink limit.py --triton 3.6.0 {UNKNOWN_GPU}")
    assert ran.code == 125 and "the limits of cuda:88 are not known" in ran.err
    table = repro(f"versions limit.py --only 3.4.0..3.5.0 {UNKNOWN_GPU} --json")
    assert outcomes(table.json["releases"]) == {"3.4.0": "ok", "3.5.0": "unknown"}
    assert repro(f"shrink limit.py {ON_3_6} -j 1 --budget 0").code == 0
    assert repro(f"run repro.zip --triton 3.6.0 {UNKNOWN_GPU}").code == 125
    assert repro(f"shrink repro.zip --triton 3.6.0 {UNKNOWN_GPU}").code == 125


def test_a_small_kernel_fits_any_gpu(repro):
    assert repro(f"shrink passes.py --triton 3.6.0 {UNKNOWN_GPU}").code == 1


def test_a_pass_without_the_bundles_ptxas_proves_nothing(repro, crash_bundle):
    change(crash_bundle, "manifest.json", programs={"TRITON_PTXAS_PATH": "ptxas 12.4.99"})
    commands = {"run repro.zip --triton 3.7.0": 125, "shrink repro.zip --triton 3.7.0": 125, "versions": 2}
    for command, code in commands.items():
        ran = repro(command)
        assert ran.code == code and "TRITON_PTXAS_PATH is not set" in ran.out + ran.err
    assert repro("run repro.zip --triton 3.6.0").code == 1
