"""The real interpreter of a real release, which needs no GPU."""

import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support import kernel_case, release
from triton_repro.gpu.audit import audit_of, full_audit
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.candidates import CandidateTest
from triton_repro.gpu.compare import check
from triton_repro.gpu.controls import ControlTrials, nearby, working
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind, is_valid_reference
from triton_repro.gpu.hints import without_hints
from triton_repro.gpu.reports import FAILED_ASSERTION, MISALIGNED_ADDRESS, LaunchReport
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sources import line_that_writes, sources_of
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, Place, Variation
from triton_repro.runners.runner import Limits
from triton_repro.runners.servers import ServerPool

FAULT = Failure(Kind.DEVICE, "launch", "illegal memory access")
FIRST_LINE = 8  # of a body, after `i = ...`


@pytest.fixture(scope="module")
def launcher():
    with GpuRunner(launch_case(""), release("3.6.0"), Limits(60)) as opened:
        yield opened


def launch_case(body, grid=2, dtype="float32"):
    """`x` and `y` hold 64 ones each, and `k` the numbers from 0."""
    body = textwrap.indent(f"i = tl.program_id(0) * 16 + tl.arange(0, 16)\n{body}\n", "    ")
    case = kernel_case(
        f"@triton.jit\ndef kernel(x, y, k):\n{body}",
        x=f"Pointer({dtype!r}, at='b0')",
        y=f"Pointer({dtype!r}, at='b1')",
        k="Pointer('int32', at='b2')",
    )
    ones = [Buffer(name, dtype, 64, "full", "1") for name in ("b0", "b1")]
    return replace(case, launch=Launch((grid,), (*ones, Buffer("b2", "int32", 64, "ramp", "0, 1"))))


def audit(launcher, case, failure=FAULT, seconds=20, **more):
    return audit_of(case, failure, launcher, seconds, **more)


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    "body",
    [
        "tl.store(y + i, tl.load(x + tl.max_contiguous(tl.multiple_of(i, 16), 16)))",
        "tl.store(x + i, tl.load(x + i) + 1)",
        "tl.store(y + i, tl.load(x + i + 60, mask=i < 4 and i >= 0, other=0.0))",
        "tl.store(y + i, 2.0)\ntl.debug_barrier()\ntl.store(x + i, tl.load(y + (i ^ 15)))",
        "tl.atomic_add(y, tl.sum(tl.load(x + i)))",
        "tl.device_assert(i < 0)",
        "tl.assume(tl.extra.libdevice.tanh(tl.load(x + i).sum(0)) > 0.9)",
    ],
)
def test_a_sound_kernel_has_no_flaw(launcher, body):
    found = audit(launcher, launch_case(body))
    assert (found.flaws, found.is_complete) == ((), True)


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("body", "flaws"),
    [
        ("tl.store(y + i + 40, 2.0)", [("bounds", 0, True)]),
        ("tl.load((x.to(tl.pointer_type(tl.int8)) + 1).to(x.dtype))", [("bounds", 0, True)]),
        ("s = tl.multiple_of(tl.load(k + 3), 8)\ntl.load(x + s + i)", [("hint", 0, True), ("alignment", 1, False)]),
        ("tl.max_contiguous(i * 2, 4)", [("hint", 0, True)]),
        ("tl.max_contiguous(tl.multiple_of(tl.where(i < 20, i, 0), 16), 16)", [("hint", 0, False)]),
        ("tl.max_contiguous(tl.multiple_of(i % 20, 16), 16)", [("hint", 0, False)]),
        ("tl.max_contiguous(tl.multiple_of(tl.minimum(i, 19), 16), 16)", [("hint", 0, False)]),
        ("tl.multiple_of((i + 3) % 20, 16)", [("hint", 0, True)]),
        ("tl.max_contiguous(tl.where(i < 16, i % 10, i * 2), 16)", [("hint", 0, True)]),
        ("tl.max_constancy(tl.where(i < 20, 5, 0), 16)", [("hint", 0, True)]),
        ("tl.assume(tl.program_id(0) < 1)", [("hint", 0, True)]),
        ("tl.store(y, tl.program_id(0) + 2.0)", [("race", 0, True)]),
        ("tl.store(y + i // 2, i)", [("race", 0, True)]),
        ("tl.store(y + i, 2.0)\ntl.load(y + (i ^ 15))", [("race", 1, True)]),
        ("tl.store(y + i, 2.0)\ntl.sum(i)\ntl.load(y + (i ^ 15))", [("race", 2, False)]),
        ("tl.atomic_add(k, 1)\ntl.store(y, tl.program_id(0) + 2.0)", [("race", 1, False)]),
    ],
)
def test_a_flaw_is_found_at_its_line(launcher, body, flaws):
    found = audit(launcher, launch_case(body))
    assert [(flaw.kind, flaw.line - FIRST_LINE, flaw.sure) for flaw in found.flaws] == flaws


@pytest.mark.needs_triton
@pytest.mark.parametrize(("offsets", "flaws"), [("tl.where(i < 20, i, 0)", []), ("i + 1", ["hint", "alignment"])])
def test_a_right_launch_keeps_only_a_hint_that_is_plainly_false(launcher, monkeypatch, offsets, flaws):
    case = launch_case(f"at = tl.max_contiguous(tl.multiple_of({offsets}, 16), 16)\ntl.store(y + i, tl.load(x + at))")
    suspect = Suspect(case, "kernel", sighting=RecordedLaunch(Kind.MISMATCH, 1, (), {}))
    monkeypatch.setattr(launcher, "compile", lambda *_: Outcome())
    monkeypatch.setattr(launcher, "launch", lambda *_: Outcome())
    with launcher.results_file() as results:
        checked = check(suspect, results, launcher)
    assert (checked.by_the_interpreter, [flaw.kind for flaw in checked.audit.flaws]) == (True, flaws)


@pytest.mark.needs_triton
def test_a_hint_on_wrapped_offsets_explains_a_misaligned_address(launcher):
    misaligned = replace(FAULT, message=MISALIGNED_ADDRESS)
    case = launch_case("tl.load(x + tl.max_contiguous(tl.multiple_of(i % 21, 16), 16))")
    assert audit(launcher, case, misaligned).explains(misaligned)


@pytest.mark.needs_triton
@pytest.mark.parametrize("version", ["3.4.0", "3.6.0"])
def test_a_descriptor_gives_zeros_past_its_shape(version):
    body = "v = tl.make_tensor_descriptor(x, [20], [1], [16]).load([tl.program_id(0) * 16])\ntl.store(y + i, v)"
    case = launch_case(body)
    with GpuRunner(case, release(version), Limits(60)) as runner, runner.results_file() as results:
        found = audit(runner, case, results=results)
    assert (found.is_complete, found.steady, found.hazards) == (True, True, frozenset())


@pytest.mark.needs_triton
def test_an_old_interpreter_finds_the_flaw_or_admits_that_it_cannot():
    with GpuRunner(launch_case(""), release("3.0.0"), Limits(60)) as old:
        found = audit(old, launch_case("tl.multiple_of(tl.load(k + 3), 8)"))
    assert bool(found.gave_up) != bool(found.flaws)


@pytest.mark.needs_triton
def test_an_assertion_counts_only_when_it_is_the_failure(launcher):
    found = audit(launcher, launch_case("tl.device_assert(i < 20, 'far')"), replace(FAULT, message=FAILED_ASSERTION))
    assert [flaw.kind for flaw in found.flaws] == ["assertion"]


@pytest.mark.needs_triton
def test_bfloat16_is_computed_as_numbers(launcher):
    body = "v = tl.load(x + i)\ntl.assume(tl.sum(((v + v) * v - tl.full([16], 3, tl.bfloat16)).to(tl.int32)) == -16)"
    found = audit(launcher, launch_case(body, dtype="bfloat16"))
    assert (found.flaws, found.is_complete) == ((), True)


@pytest.mark.needs_triton
def test_the_suspected_program_goes_first(launcher):
    case = launch_case("tl.load(x + (tl.program_id(0) == 500_000) * 99)", grid=1_000_000)
    found = audit(launcher, case, first=(500_000, 0, 0))
    assert ([flaw.kind for flaw in found.flaws], found.programs) == (["bounds"], 0)


@pytest.mark.needs_triton
def test_an_endless_loop_is_named_whichever_inner_one_is_running(launcher):
    case = launch_case("while tl.load(k) == 0:\n    for _ in range(100):\n        i += 1")
    found = audit(launcher, case, Failure(Kind.HANG, "launch"), seconds=0.3)
    assert [(flaw.kind, flaw.line) for flaw in found.flaws] == [("loop", FIRST_LINE)]


def test_hints_go_and_lines_stay():
    case = launch_case(
        "tl.assume(1 > 0)\nj = 2 * tl.max_contiguous(\n    tl.multiple_of(i + 1, 4), 4\n) + 3\ntl.load(x + j)"
    )
    assert without_hints(case).source.split("\n")[FIRST_LINE - 1 :] == [
        "    pass",
        "    j = 2 * ((i + 1)",
        "",
        ") + 3",
        "    tl.load(x + j)",
        "",
    ]


def test_lines_stay_after_a_statement_of_several_lines():
    case = launch_case("tl.assume(\n    tl.program_id(0) >= 0\n)\ntl.load(x)")
    plain = without_hints(case).source
    assert "assume" not in plain
    assert plain.split("\n")[FIRST_LINE + 2] == "    tl.load(x)"


def objection(launcher, diagnosis, original, candidate):
    """Why a candidate is turned down before it reaches the GPU."""
    return CandidateTest(original, diagnosis, launcher, launcher).run(candidate).unknown


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("tl.store(y + i + 60, 2.0)", "it has other flaws than the original"),
        ("tl.store(y + i, tl.load(x + i, mask=i < 3))", "it has a hazard that the original lacks"),
        ("tl.store(y + i, 1 // (i - i))", "it has a hazard that the original lacks"),
    ],
)
def test_a_candidate_may_not_bring_a_bug_of_its_own(launcher, body, reason):
    original = launch_case("tl.store(y + i, tl.load(x + i))")
    diagnosis = Diagnosis(FAULT, audit(launcher, original), nearby(original)[:1])
    assert objection(launcher, diagnosis, original, launch_case(body)) == reason


@pytest.mark.needs_triton
def test_a_stray_access_keeps_its_cause(launcher):
    original = launch_case("tl.load(x + tl.load(k + i) * 1000)")
    diagnosis = Diagnosis(FAULT, Audit((Flaw(FlawKind.BOUNDS, FIRST_LINE, "", sure=True),)))
    assert objection(launcher, diagnosis, original, launch_case("tl.load(x + 1000)")) == "its flaw has another cause"


def test_sources_are_followed_through_helpers():
    case = launch_case("at = shifted(k, by=i)\ntl.store(y + at, tl.load(y))")
    helper = "@triton.jit\ndef shifted(table, by):\n    return tl.load(table + by)\n"
    sources = sources_of(replace(case, source=f"{case.source}\n\n{helper}"), FIRST_LINE + 1)
    assert (sources.parameters, sources.loaded) == ({"y", "k"}, {"k"})


@pytest.mark.parametrize(
    "store",
    [
        "tl.store(y + i, tl.load(x + i))",
        "tl.store(pointer=y + i, value=tl.load(x + i))",
        "(y + i).store((x + i).load())",
        "y.store([0], x.load([0]))",
        "at = [0]; y.store(at, x.load(at))",
    ],
)
def test_each_way_to_write_a_store_is_seen(store):
    case = launch_case(store)
    assert [line_that_writes(case, parameter) for parameter in "xyk"] == [None, FIRST_LINE, None]


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("parameter", "value", "offset", "flaws"),
    [
        ("n: tl.int64", "65536", "n * n - 4294967296", []),
        ("n", "65536", "(n * n).to(tl.int64) - 4294967296", ["bounds"]),
        ("n", "3000000000", "(n + n) // 1000000000 - 6", []),
        ("n: tl.float64", "16777217.0", "n.to(tl.int32) - 16777217", []),
        ("n", "16777217.0", "n.to(tl.int32) - 16777216", []),
        ("n: tl.bfloat16", "257.0", "n.to(tl.int32) - 256", []),
        ("n: tl.uint8", "200", "(n + n).to(tl.int32) - 144", []),
        ("n: bool", "True", "tl.where(n, 0, 5)", []),
        ("n", "True", "tl.where(n, 0, 5)", []),
    ],
)
def test_a_scalar_has_the_jits_type(launcher, parameter, value, offset, flaws):
    source = f"@triton.jit\ndef kernel(x, {parameter}):\n    tl.store(x + ({offset}), 1.0)\n"
    case = kernel_case(source, x="Pointer('float32', at='b0')", n=value)
    found = audit(launcher, replace(case, launch=Launch((1,), (Buffer("b0", "float32", 1, "full", "1"),))))
    assert ([flaw.kind for flaw in found.flaws], found.is_complete or bool(flaws)) == (flaws, True)


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("body", "dtype", "steady", "is_a_reference"),
    [
        ("tl.store(y + i, tl.load(x + i) * 3 + tl.sum(tl.load(x + i)))", "bfloat16", True, True),
        ("tl.store(y + i, tl.load(x + i, i < 5), i < 5)", "float16", True, True),
        ("tl.store(y + i, tl.load(x + i, i < 5))", "float32", False, True),
        ("tl.store(k + i, (tl.load(x + i) * 3).to(tl.int32))", "float32", False, True),
        ("tl.store(k + i, (tl.load(x + i) * 1e20).to(tl.int32))", "float32", True, False),
        ("tl.store(y + i, tl.atomic_add(x + i * 0, 1.0))", "float32", False, False),
        ("tl.assume(tl.program_id(0) > 0)\ntl.store(y + i, tl.load(x + i))", "float32", True, True),
        ("tl.store(y, tl.program_id(0))", "float32", True, False),
    ],
)
def test_what_differs_by_design_is_no_evidence(launcher, body, dtype, steady, is_a_reference):
    case = launch_case(body, dtype=dtype)
    with launcher.results_file() as results:
        found = audit(launcher, case, results=results)
    assert (found.steady, is_valid_reference(found, case)) == (steady, is_a_reference)


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("step", "loops"),
    [
        ("n = tl.load(k + n)", [(FIRST_LINE + 2, True)]),
        ("n += (total > 3).to(tl.int32)", []),
        ("n = tl.load(k)\n    tl.store(k, n + 1)", []),
    ],
)
def test_a_loop_is_endless_only_if_its_state_comes_back(launcher, step, loops):
    found = audit(launcher, launch_case(f"n = 0\ntotal = 0.0\nwhile n < 9:\n    total += 1\n    {step}", grid=1))
    assert [(flaw.line, flaw.sure) for flaw in found.flaws if flaw.kind == "loop"] == loops


@pytest.mark.needs_triton
@pytest.mark.parametrize(("is_taken", "inexact"), [(True, "8-bit floats"), (False, None)])
def test_8_bit_floats_count_only_where_they_are_used(launcher, is_taken, inexact):
    body = f"v = tl.load(x + i)\nif {is_taken}:\n    v = v.to(tl.float8e5).to(tl.float32)\ntl.store(y + i, v)"
    found = audit(launcher, launch_case(body))
    assert (found.is_complete, found.inexact) == (True, inexact)


@pytest.mark.needs_triton
def test_an_option_may_not_compile_for_much_longer_than_the_case(monkeypatch):
    def ask(_pool, job, _report_type):
        limits.append(job["timeout"])
        return LaunchReport(stopped="timeout")

    monkeypatch.setattr(ServerPool, "ask", ask)
    case = launch_case("tl.store(y + i, 1.0)")
    limits = []
    controls = [Variation(Place.OPTION, "num_warps", 1), Variation(Place.PASS, "cse", "passes.common.add_cse")]
    with GpuRunner(case, release("3.6.0"), Limits(10)) as runner:
        assert working(ControlTrials(case, runner, 10).try_each(controls)) == []
    assert limits == [8, 60]


@pytest.mark.needs_triton
@pytest.mark.parametrize("loop", ["range(n)", "tl.range(1, min(n, 8), step=2, num_stages=2)"])
def test_a_scripts_interpreter_gives_scalars_their_types(launcher, loop):
    body = f"    for turn in {loop}:\n        tl.store(x + turn.to(tl.int64), gain.to(tl.float16) * turn)\n"
    case = kernel_case(
        f"@triton.jit\ndef kernel(x, n, gain):\n{body}", x="Pointer('float32', at='b0')", n="5", gain="0.5"
    )
    case = replace(case, launch=Launch((1,), (Buffer("b0", "float32", 8),), INTERPRETER))
    with launcher.results_file() as results:
        assert audit(launcher, case, results=results).is_complete
        assert launcher.interprets_alike(case, results)
        assert not launcher.interprets_alike(replace(case, source=case.source.replace("* turn", "+ turn")), results)


@pytest.mark.parametrize(("without_them", "seconds"), [(Outcome(), [8, 45]), (Outcome(FAULT), [8])])
def test_hints_get_a_long_audit_only_if_the_failure_needs_them(without_them, seconds):
    given = []
    runner = SimpleNamespace(
        audit=lambda _, limit, *__: given.append(limit) or Audit(programs=1, of=2),
        run=lambda case, _request: Outcome(FAULT) if "multiple_of" in case.source else without_them,
    )
    full_audit(launch_case("tl.store(y + tl.multiple_of(i, 16), 1.0)"), FAULT, runner)
    assert given == seconds
