"""The nearest workaround comes first. The pretend compiler here is a function of the case."""

from support import kernel_case
from support.fakes import CRASH, fake_job
from triton_repro.explain.conditions import try_conditions
from triton_repro.explain.workarounds import WorkaroundSearch
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.manifest import ConfigRow, Manifest, WorkaroundRow
from triton_repro.model.outcome import Facts, Outcome, Resources
from triton_repro.oracle.variations.knobs import knobs_of
from triton_repro.report import wording

SOURCE = """\
@triton.jit
def k(p, n, HEAD: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    block = tl.program_id(0)
    rows = block * ROWS + tl.arange(0, ROWS)
    x = tl.load(p + rows[:, None] * HEAD + tl.arange(0, HEAD))
    for start in range(0, n, STEP):
        tl.dot(x, tl.load(p + start + tl.arange(0, STEP)))
"""
SIZES = {"HEAD": "128", "ROWS": "128", "STEP": "128"}
KERNEL = kernel_case(SOURCE, "cuda:90", {"num_stages": "4"}, p="Pointer('int8')", n="7", **SIZES)
TOO_BIG = Failure(Kind.RESOURCES, "llir", particulars=(("resource", "shared memory"),))


def setting(case, name):
    return int(dict([*case.options, *case.arguments])[name])


def search_of(ends, failure=CRASH):
    job = fake_job(Suspect(KERNEL, "k"), ends, failure)
    return WorkaroundSearch(KERNEL, job), job


def needing(shared):
    return Outcome(facts=Facts(resources=Resources(shared, 4)))


def test_one_stage_less_comes_before_no_pipelining():
    search, _ = search_of(lambda case: setting(case, "num_stages") == 4)
    assert search.nearest().row.change == {"num_stages": 3}


def test_no_pipelining_comes_before_a_variable():
    search, _ = search_of(lambda case: setting(case, "num_stages") > 1 and not case.environment)
    assert search.nearest().row.change == {"num_stages": 1}


def test_a_kernel_that_does_not_fit_gets_a_smaller_tile_and_keeps_its_data_and_its_tensor_cores():
    def ends(case):
        return needing(0 if case.environment else 40 * setting(case, "HEAD") * setting(case, "ROWS"))

    search, job = search_of(ends, TOO_BIG)
    assert search.nearest().row.change == {"ROWS": 32}
    assert [request.stop_after for request in job.runner.requests].count(None) == 1


def test_a_tile_is_known_when_a_helper_gives_the_index_of_the_program():
    helper = "@triton.jit\ndef where():\n    pid = tl.program_id(0)\n    return pid % 4, pid // 4\n"
    case = kernel_case(helper + SOURCE.replace("block = tl.program_id(0)", "_, block = where()"), **SIZES)
    assert [knob.name for knob in knobs_of(case, TOO_BIG) if knob.is_tile] == ["STEP", "ROWS"]


def test_a_tile_that_the_functions_define_is_changed_in_each_of_them():
    source = """\
@triton.jit
def rows_of(block):
    ROWS: tl.constexpr = 128
    WIDTH: tl.constexpr = 64
    return block * ROWS + tl.arange(0, ROWS) + tl.arange(0, WIDTH)


@triton.jit
def k(p):
    ROWS: tl.constexpr = 128
    WIDTH: tl.constexpr = 32
    tl.store(p + rows_of(tl.program_id(0)), tl.zeros([ROWS, WIDTH], tl.float32))
"""
    case = kernel_case(source, "cuda:90", p="Pointer('float32')")
    job = fake_job(Suspect(case, "k"), lambda case: needing(10**6 * ("= 128" in case.source)), TOO_BIG)
    cure = WorkaroundSearch(case, job).nearest()
    assert wording.workaround(cure.row, Manifest(failure=TOO_BIG.stored)).startswith("Define `ROWS` as `64`.")
    assert "WIDTH" not in [knob.name for knob in knobs_of(case, TOO_BIG)]


def test_the_step_of_a_loop_comes_before_a_tile_that_needs_a_new_grid():
    search, _ = search_of(lambda case: needing(20 * setting(case, "STEP") * setting(case, "ROWS")), TOO_BIG)
    assert search.nearest().row.change == {"STEP": 64}


def test_a_dtype_that_is_the_cause_is_offered_beside_a_milder_change():
    search, job = search_of(lambda case: "int8" in str(case.arguments) and setting(case, "num_stages") == 4)
    first = search.nearest()
    further = search.further([first.variation], list(try_conditions(KERNEL, job)))
    assert [cure.row.change for cure in (first, *further)] == [{"num_stages": 3}, {"int8": "float16"}]


def test_where_most_configs_must_go_the_rest_are_named():
    configs = [{"N": str(size)} for size in (16, 32, 64, 128)]
    manifest = Manifest(failure=CRASH.stored, autotune=[ConfigRow(config) for config in configs])
    assert wording.workaround(WorkaroundRow({"num_warps": 8}, remove=configs[1:]), manifest) == (
        'Launch with `num_warps=8`, and of the 4 configs keep only `triton.Config({"N": 16})`.'
    )
