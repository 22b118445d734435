import json

import pytest

from support import compiler, kernel_case, repro
from support.clusters import Cluster
from support.fakes import FakeRunner
from support.kernels import GRAM
from triton_repro.explain.contrast import buffers_in
from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import compare
from triton_repro.model.outcome import Facts, Outcome, Resources
from triton_repro.oracle.goals.resources import OutOfResources, passed_limit
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.runners.runner import Request, StopPoint
from triton_repro.worker.shared.limits import may_lack_registers

FLAGS = ["--triton", "3.6.0", "--target", "cuda:86"]


def spotted(target, shared=0, num_warps=4, tmem_size=None, registers=None):
    facts = Facts(resources=Resources(shared=shared, num_warps=num_warps, tmem_size=tmem_size, registers=registers))
    return passed_limit(kernel_case("def k(): pass", target), Outcome(facts=facts))


@pytest.mark.parametrize(
    ("target", "most"),
    [
        ("cuda:75", 65536),
        ("cuda:80", 166912),
        ("cuda:86", 101376),
        ("cuda:90", 232448),
        ("hip:gfx942", 65536),
        ("hip:gfx950", 163840),
        ("hip:gfx1030", 65536),
        ("hip:gfx1151", 65536),
        ("hip:gfx1200", 65536),
    ],
)
def test_shared_memory_fits_up_to_the_vendors_figure(target, most):
    assert spotted(target, most) is None
    assert f"and {target} has {most:,}." in spotted(target, most + 1).message


def test_threads_and_tensor_memory_are_other_problems():
    threads, columns = spotted("cuda:100", num_warps=64), spotted("cuda:100", tmem_size=1024)
    assert "2,048 threads" in threads.message and "1,024 columns" in columns.message
    assert compare(threads, columns) is Verdict.OTHER
    assert compare(threads, spotted("cuda:100", num_warps=128)) is Verdict.SAME


def test_registers_limit_the_threads():
    assert spotted("cuda:90", num_warps=16, registers=128) is None
    assert spotted("cuda:90", num_warps=16, registers=161).text == (
        "It needs 86,016 registers, and cuda:90 has 65,536.\n"
        "Each of its 512 threads has 161 registers, so only 384 threads fit in a block. Lower `maxnreg` or `num_warps`."
    )


@pytest.mark.parametrize(
    ("warps", "most", "may"), [(16, 255, True), (16, 128, False), (8, 255, False), (32, None, False)]
)
def test_registers_are_read_only_where_they_may_be_too_many(warps, most, may):
    assert may_lack_registers({"num_warps": warps, "maxnreg": most}) is may


def test_nothing_is_said_of_a_card_that_we_do_not_know():
    assert spotted("hip:gfx9999", 1 << 30) is None


def runs_for(shared, request):
    """Return how far each compile was to go, and whether the kernel was found not to fit."""
    runner = FakeRunner(lambda _: Outcome(facts=Facts(resources=Resources(shared=shared))))
    outcome = OutOfResources(spotted("cuda:80", 1 << 20)).observe(runner, kernel_case("def k(): pass"), request)
    return [each.stop_after for each in runner.requests], outcome.failure is not None


def test_only_a_kernel_that_fits_or_ships_is_compiled_to_the_end():
    allocated = StopPoint("llir", once_allocated=True)
    assert runs_for(1 << 20, Request()) == ([allocated], True)
    assert runs_for(1 << 10, Request()) == ([allocated, None], False)
    assert runs_for(1 << 20, Request(script="pass")) == ([None], True)


DOT = """@triton.jit
def k(p):
    x = tl.load(p + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :])
    tl.store(p, tl.sum(tl.dot(x, x)))
"""


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("version", "target"),
    [
        ("3.6.0", "cuda:100"),
        pytest.param("3.0.0", "cuda:80", marks=pytest.mark.slow),
        pytest.param("3.2.0", "hip:gfx942", marks=pytest.mark.slow),
        pytest.param("3.9.0", "hip:gfx950", marks=pytest.mark.slow),
        pytest.param("3.9.0", "cuda:100", marks=pytest.mark.slow),
    ],
)
def test_a_compile_that_stops_once_allocated_needs_what_the_lowered_one_does(version, target):
    case = kernel_case(DOT, target, p="Pointer('float16')")
    with compiler(version) as runner:
        early = runner.run(case, Request(stop_after=StopPoint("llir", once_allocated=True), measure=["llir"])).facts
        whole = runner.run(case, Request(stop_after=StopPoint("llir"))).facts.resources
    assert early.resources == whole and whole.shared
    assert not early.measures  # no LLVM IR was made


def test_buffers_are_read_from_ttgir():
    assert buffers_in("%0 = ttg.local_alloc : () -> !ttg.memdesc<4x64x128xf16, #shared, #smem, mutable>") == [
        "4x64x128xf16"
    ]


@pytest.mark.needs_triton
@pytest.mark.slow
def test_a_config_that_fits_nowhere_gets_the_nearest_that_does_and_no_issue(folder):
    folder(GRAM, "3.6.0")
    ran = repro("shrink", "k.py", *FLAGS)
    assert ran.returncode == 0, ran.stderr
    said, manifest = ran.stdout + ran.stderr, read_bundle("repro.zip").manifest
    assert "131,072" in said and "101,376" in said and "4x64x128xf16" in said and "into an issue" not in said
    assert (manifest["format"], manifest["verified"]) == (2, True)
    assert manifest["workarounds"][0]["change"] == {"num_stages": 3}
    assert [repro("run", *FLAGS[:3], target).returncode for target in ("cuda:86", "cuda:80")] == [1, 0]


@pytest.mark.needs_triton
def test_a_program_that_dies_of_it_gives_a_bundle(folder):
    folder(GRAM, "3.6.0")
    ran = repro("shrink", "k.py", *FLAGS, "--budget", "0", "--json")
    assert (
        json.loads(ran.stdout)["failure"]["message"]
        == "It needs 131,072 bytes of shared memory, and cuda:86 has 101,376."
    )
    assert "This script compiles a kernel" in read_bundle("repro.zip").files["issue.md"].decode()


@pytest.mark.needs_triton
@pytest.mark.slow
def test_a_config_that_the_autotuner_passes_over_is_no_failure(folder):
    tuner = "@triton.autotune([triton.Config({}, num_stages=n) for n in (5, 2)], key=[])\n@triton.jit"
    folder(GRAM.replace("@triton.jit", tuner).replace(", num_stages=5", ""), "3.6.0")
    assert repro("shrink", "k.py", *FLAGS).returncode == 1


@pytest.mark.needs_triton
@pytest.mark.slow
def test_it_is_judged_on_a_cluster(folder):
    with Cluster(folder(GRAM, "3.6.0") / "cluster") as cluster:
        cluster.add_workers(1)
        ran = repro("versions", "k.py", *FLAGS, "--only", "3.6.0..3.6.0", "--cluster", cluster.address, "--json")
    (row,) = json.loads(ran.stdout)["releases"]
    assert row["outcome"] == "same" and "131,072" in row["detail"]
