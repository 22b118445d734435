"""What a record says of a compile, and that a probe can put the same switches and tools in force."""

import os
import subprocess
import sys

import pytest

from support import release
from support.hooked import H100, HEADER, MI300, run_hooked

pytestmark = pytest.mark.needs_triton

KERNEL = (
    HEADER
    + """
@triton.jit
def kernel(p, BLOCK: tl.constexpr = 1, WIDE: tl.constexpr = False, EVEN: tl.constexpr = False):
    tl.store(p + tl.arange(0, BLOCK), 1.0)
"""
)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ptxas_of(version):
    return str(release(version).folders[0] / "triton/backends/nvidia/bin/ptxas")


@pytest.mark.parametrize("triton", ["3.6.0", slow("3.0.0"), slow("3.9.0")])
def test_heuristics_above_and_below_a_tuner(tmp_path, triton):
    text = """
below = triton.heuristics({"WIDE": lambda a: 64 // (a["BLOCK"] - 8) < 4})(kernel)
tuner = triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 32, 8)], key=[])(below)
try:
    triton.heuristics({"EVEN": lambda a: True})(tuner)[(1,)](Pointer())
except ZeroDivisionError:
    kernel[(1,)](Pointer(), 2)
"""
    first, second, plain = run_hooked(tmp_path, KERNEL + text, triton).done
    for record in (first, second):
        assert record["derived"] == ["WIDE", "EVEN"]
        assert record["read_by_heuristics"] == ["BLOCK"]
        assert record["tuned"] == ["BLOCK", "num_warps", "num_ctas", "num_stages"]
        assert record["config_arguments"] == [{"WIDE": "False", "EVEN": "True"}, {"WIDE": "True", "EVEN": "True"}, None]
    assert (plain["derived"], plain["tuned"], plain["programs"], plain["gaps"]) == ([], [], {}, [])


def test_the_exception_is_the_compiles_own(tmp_path):
    text = "try:\n    {}[0]\nexcept KeyError:\n    kernel[(1,)](Pointer(), 3)\n"
    (record,) = run_hooked(tmp_path, KERNEL + text).failed
    assert [link["types"][0] for link in record["exception"]] == ["CompilationError", "ValueError"]
    assert record["exception"][1]["text"] == "arange's range must be a power of 2"


def test_an_abort_in_a_front_end_that_is_called_directly(tmp_path):
    text = """
from triton._filecheck import run_parser
@triton.jit
def walk():
    for _ in range(tl.full([4], 3, tl.int64), 9):
        pass
run_parser(kernel, (Pointer(),))
run_parser(walk)
"""
    run = run_hooked(tmp_path, KERNEL + text, "3.5.1")
    assert ([record["case"]["kernel"] for record in run.open], run.done) == (["walk"], [])
    assert run.open[0]["case"]["target"]["name"] == "cuda:100"  # the parser's own


def test_switches_are_those_in_force(tmp_path):
    text = """
triton.knobs.propagate_env = False
triton.knobs.compilation.instrumentation_mode = "fpsan"
triton.knobs.compilation.fpsan_homomorphic_casts = True
triton.knobs.language.default_fp_fusion = False
os.environ.update(TRITON_DEBUG="1", PTXAS_OPTIONS="-O1", TRITON_PLUGIN_PATHS="/plugin.so")  # too late for all three
kernel[(1,)](Pointer(), 3)
"""
    (record,) = run_hooked(tmp_path, KERNEL + text, "3.9.0").failed
    assert record["case"]["environment"] == {
        "TRITON_DEFAULT_FP_FUSION": "0",
        "TRITON_FPSAN_HOMOMORPHIC_CASTS": "1",
        "TRITON_INSTRUMENTATION_MODE": "fpsan",
    }
    assert record["case"]["options"] == {}
    assert record["gaps"] == ["the program changes the compiler with TRITON_PLUGIN_PATHS"]


@pytest.mark.parametrize(
    ("triton", "choice"),
    [
        ("3.6.0", "triton.knobs.propagate_env = False; triton.knobs.nvidia.ptxas = {!r}"),
        *(slow(v, "os.environ['TRITON_PTXAS_PATH'] = {!r}") for v in ("3.0.0", "3.3.1", "3.4.0", "3.9.0")),
    ],
)
def test_the_programs_own_ptxas(tmp_path, triton, choice):
    text = choice.format(os.path.relpath(ptxas_of("3.2.0"), tmp_path)) + "\nkernel[(1,)](Pointer(), 3)\n"
    target = {**H100, "arch": "80", "name": "cuda:80"}
    (record,) = run_hooked(tmp_path, KERNEL + text, triton, target).failed
    assert os.path.samefile(record["programs"].pop("TRITON_PTXAS_PATH"), ptxas_of("3.2.0"))
    assert record["programs"] == record["case"]["environment"] == {}


@pytest.mark.parametrize("triton", ["3.6.0", slow("3.0.0"), slow("3.2.0"), slow("3.4.0"), slow("3.9.0")])
def test_a_warm_process_takes_a_jobs_switches_and_tools(triton):
    text = f"""
import triton
from triton_repro.worker.shared import compat
target = compat.gpu_target({{"backend": "cuda", "arch": "80", "warp_size": 32}})
def state(**variables):
    compat.use_environment(variables)
    backend = compat.compiler_module().make_backend(target)
    return "12.4" in backend.hash(), getattr(backend.parse_options({{}}), "ptx_options", None)
other = {ptxas_of("3.6.0" if triton < "3.3" else "3.2.0")!r}
print(*state(), *state(TRITON_PTXAS_PATH=other, PTXAS_OPTIONS="-O1"), *state())
"""
    path = os.pathsep.join([*map(str, release(triton).folders), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "PYTHONPATH": path, "PTXAS_OPTIONS": "-O0"}
    old, options = triton < "3.3", "-O1" if triton >= "3.6" else None
    result = subprocess.run([sys.executable, "-c", text], env=env, capture_output=True, text=True)
    assert result.stdout == f"{old} None {not old} {options} {old} None\n", result.stderr


@pytest.mark.parametrize(("triton", "target"), [("3.6.0", H100), slow("3.6.0", MI300), slow("3.1.0", H100)])
def test_a_program_can_work_out_its_occupancy(tmp_path, triton, target):
    text = """
compiled = kernel.warmup(Pointer(), grid=(1,))
compiled._init_handles()
properties = triton.runtime.driver.active.utils.get_device_properties(0)
print(0 < compiled.n_regs < 32, compiled.n_spills, properties["max_threads_per_sm"])
"""
    assert run_hooked(tmp_path, KERNEL + text, triton, target).output == "True 0 2048\n"
