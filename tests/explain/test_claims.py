"""What is said of releases and workarounds, on plain data."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from packaging.version import Version

from support import compiler, kernel_case
from support.fakes import CRASH, TRITON, FakeRunner, fake_job
from triton_repro.explain.configs import as_launched, try_configs
from triton_repro.explain.costs import losses
from triton_repro.explain.first import FirstAnswer
from triton_repro.model.codec import convert
from triton_repro.model.evidence import merged_rows
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.identity import compare_by_name
from triton_repro.model.manifest import Manifest, ReleaseRow, WorkaroundRow
from triton_repro.model.outcome import Resources, Subject
from triton_repro.model.variation import REPEAT, Place, Variation
from triton_repro.oracle.neighbours import Neighbours
from triton_repro.oracle.variations.knobs import knobs_of
from triton_repro.reducer.controls import require_controls_pass
from triton_repro.report import wording
from triton_repro.report.releases import LATE_IR, ReleaseWording
from triton_repro.toolchains.releases import Releases

SOURCE = """\
@triton.jit
def k(p, N: tl.constexpr, KEEP: tl.constexpr):
    tl.load(p + tl.arange(0, N), eviction_policy=KEEP)
"""
ORIGINAL = kernel_case(SOURCE, options={"num_warps": "4"}, p="Pointer('int8')", N="64", KEEP="'evict_last'")
REDUCED = kernel_case("@triton.jit\ndef k():\n    pass\n")


def claims(outcomes, *, is_ir=False, program="reduced", problem=CRASH, known="", **more):
    keys = ("version", "outcome", "original")
    rows = [{**dict(zip(keys, row.split("="), strict=False)), "program": program} for row in outcomes.split()]
    rows[-1].update(more)
    said = ReleaseWording.of(Manifest(failure=problem.stored, known_releases=known.split()), is_ir=is_ir)
    return said.claims(convert(rows, list[ReleaseRow]), "3.2.0+git1a2b3c4d")


def job_of(ends, suspect=None, triton=TRITON):
    return fake_job(suspect or Suspect(ORIGINAL, "k"), ends, triton=triton)


def first_answer(job):
    first = FirstAnswer(job, job.finding.case, lambda _: None)
    first.wait()
    return first.found


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        (
            "3.3.0=ok 3.9.0=ok",
            "The reduced kernel compiles with 3.3.0 and with 3.9.0; the original kernel was not tried there.",
        ),
        ("3.3.0=ok=ok 3.4.0=same 3.10.0=ok=ok", "Fixed in 3.10.0: the original kernel compiles there."),
        ("3.3.0=ok=other 3.9.0=ok=ok", "Fixed in 3.9.0: the original kernel compiles there."),
        ("3.1.0=same 3.9.0=same", "The reduced kernel fails in the same way with 3.9.0. The same holds with 3.1.0."),
        ("3.3.0=ok 3.9.0=same", "The reduced kernel fails in the same way with 3.9.0."),
        ("3.9.0=unknown", "The reduced kernel gives no clear answer with 3.9.0."),
        ("3.1.0=ok", "The reduced kernel compiles with 3.1.0."),
        ("3.0.0=same 3.1.0=ok=ok", "The original kernel compiles with 3.1.0, so this is a regression."),
        (
            "3.1.0=ok=same",
            "The reduced kernel compiles with 3.1.0, but the original kernel fails in the same way there.",
        ),
        (
            "3.3.0=ok=same",
            "The reduced kernel compiles with 3.3.0, but the original kernel fails in the same way there.",
        ),
        ("3.2.0=same", None),
    ],
)
def test_what_is_said_of_releases(outcomes, expected):
    assert claims(outcomes).text == expected


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("3.3.0=ok=ok", "Fixed in 3.3.0: the original kernel compiles there."),
        (
            "3.5.0=ok=ok",
            "Fixed in 3.5.0 or earlier: the original kernel compiles with 3.5.0. "
            "Releases 3.3.0 and 3.4.0 were not tried.",
        ),
        (
            "3.9.0=ok=ok",
            "Fixed in 3.9.0 or earlier: the original kernel compiles with 3.9.0. "
            "The 5 releases from 3.3.0 to 3.7.0 were not tried.",
        ),
        ("3.4.0=same 3.5.0=ok=ok", "Fixed in 3.5.0: the original kernel compiles there."),
        (
            "3.0.0=ok=ok",
            "The original kernel compiles with 3.0.0, so this is a regression. Release 3.1.0 was not tried.",
        ),
    ],
)
def test_releases_that_the_cache_lacks_are_named(outcomes, expected):
    assert claims(outcomes, known="3.0.0 3.1.0 3.2.0 3.3.0 3.4.0 3.5.0 3.6.0 3.7.0 nonsense").text == expected


def test_an_error_message_in_place_of_a_crash_is_no_regression():
    refusal = Failure(Kind.VERIFIER, "ttgir", "num_ctas must be 1")
    said = claims("3.0.0=ok=ok 3.1.0=other=other", problem=refusal, original_crashed=True)
    assert said.text == "3.1.0 crashes on the original kernel, where 3.2.0 has an error message. That is a fix."
    assert claims("3.1.0=ok=ok 3.0.0=other=other", problem=refusal, original_crashed=True).was_a_crash_in is None
    assert claims("3.1.0=other=other", original_crashed=True).was_a_crash_in is None


def test_ir_and_old_rows_say_nothing_of_a_kernel():
    said = claims("3.1.0=ok=ok 3.9.0=ok=ok", is_ir=True, program=None)
    assert (
        said.text
        == f"This IR compiles with 3.9.0. This IR compiles with 3.1.0, and so does the unreduced IR. {LATE_IR}"
    )
    assert said.fixed_in is None
    assert claims("3.9.0=same", program=None).text == "The bundle's case fails in the same way with 3.9.0."


def test_what_both_kernels_do_not_do_is_said_in_the_negative():
    said = claims("3.1.0=same=same", problem=Failure(Kind.RESOURCES, "llir"))
    assert said.text == "The reduced kernel does not fit with 3.1.0, and neither does the original kernel."
    said = claims("3.1.0=same=same", problem=Failure(Kind.CONDITION, "ttir"))
    assert said.text == "The reduced kernel meets the condition with 3.1.0, and so does the original kernel."


def test_a_refusal_gives_its_reason_and_hides_no_fix():
    said = claims("3.8.0=ok=ok 3.9.0=other", program="original", refused=True, detail="no more")
    assert said.text.endswith(" 3.9.0 refuses the original kernel on purpose: `no more`.")
    assert (said.fixed_in, said.refused_by) == ("3.8.0", "3.9.0")
    assert claims("3.9.0=other", refused=True, detail="no more").refused_by is None


@pytest.mark.parametrize(
    ("stage", "message", "expected"),
    [
        ("ttgir", "warp-specialized kernels requires num_warps to be a multiple of 4", True),
        ("ttgir", "'ttg.convert_layout' op requires the same shape for all operands and results", False),
        ("llir", "cp.async does not support transfers smaller than 4 bytes", False),
    ],
)
def test_broken_ir_is_no_refusal(stage, message, expected):
    assert Failure(Kind.VERIFIER, stage, message).is_deliberate is expected


@pytest.mark.parametrize(
    ("operation", "name", "expected"),
    [("ttg.local_load", "a", "same"), ("ttg.shared_load", "a", "unknown"), ("ttg.shared_load", "b", "other")],
)
def test_a_renamed_operation_is_not_another_failure(operation, name, expected):
    old = Failure(Kind.VERIFIER, "llir", "failed to legalize operation 'triton_gpu.local_load'", pass_name="a")
    new = replace(old, message=f"failed to legalize operation '{operation}'", pass_name=name)
    assert compare_by_name(old, new) == expected


def test_a_later_table_keeps_what_the_original_showed():
    first = ReleaseRow("3.9.0", Verdict.OK, program=Subject.REDUCED, original=Verdict.OK)
    assert merged_rows([first], [ReleaseRow("3.9.0", Verdict.OK, program=Subject.REDUCED)]) == [first]


def test_a_fork_is_compared_only_with_its_own_releases(monkeypatch):
    cached = {"triton": ["3.0.0", "3.4.0", "3.5.1", "3.7.1", "3.8.0", "3.9.0"], "fbtriton": ["3.7.4"]}
    monkeypatch.setattr(Releases, "cached", lambda self: [*map(Version, cached.get(self.package, ()))])

    def sides(distribution):
        found = Neighbours(job_of(bool, triton=replace(TRITON, distribution=distribution))).sides()
        return [[*map(str, side)] for side in found]

    assert sides("pytorch-triton") == [["3.7.1", "3.9.0"], ["3.5.1", "3.0.0"]]
    patched = Neighbours(job_of(bool, triton=replace(TRITON, version="3.7.2")))
    assert [*map(str, patched.sides()[1])] == ["3.7.1", "3.5.1", "3.0.0"]
    assert sides("fbtriton") == [["3.7.4"], []]
    assert sides("triton-other") == [[], []]


@pytest.mark.parametrize(
    ("original_fails", "reduced_fails"), [(True, False), (False, True), (True, True), (False, False)]
)
def test_the_reduced_kernel_is_held_to_the_original_on_other_releases(monkeypatch, original_fails, reduced_fails):
    job = job_of(bool)
    newer = FakeRunner(lambda case: original_fails if case == ORIGINAL else reduced_fails)
    monkeypatch.setattr(Neighbours, "others", lambda _: [Version("3.9.0")])
    monkeypatch.setattr(Neighbours, "runner", lambda *_: newer)
    search = SimpleNamespace(job=job, cases=[ORIGINAL, REDUCED], case=REDUCED)
    search.require = lambda holds: setattr(search, "case", next(filter(holds, [REDUCED, ORIGINAL])))
    require_controls_pass(search)
    assert search.case == (REDUCED if original_fails == reduced_fails else ORIGINAL)
    assert newer.probes == 2


def test_a_config_is_compiled_with_what_the_heuristics_give_for_it():
    configs = [{"N": "64"}, {"N": "32"}, {"N": "128"}]
    derived = [{"KEEP": "'evict_last'"}, {"KEEP": "''"}, None]
    suspect = Suspect(ORIGINAL, "k", None, configs[0], configs, derived=["KEEP"], config_arguments=derived)
    job = job_of(lambda case: "evict_last" in str(case.arguments), suspect)
    assert dict(try_configs(ORIGINAL, job)) == {0: "same", 1: "ok"}
    assert as_launched(ORIGINAL, suspect, configs[0], REPEAT) == ORIGINAL
    halved = as_launched(ORIGINAL, suspect, configs[0], Variation(Place.ARGUMENT, "N", 32))
    assert halved.arguments[1:] == (("N", "32"), ("KEEP", "''"))
    for name, value in [("KEEP", ""), ("N", 128), ("N", 16)]:
        assert as_launched(ORIGINAL, suspect, configs[0], Variation(Place.ARGUMENT, name, value)) is None


@pytest.mark.parametrize(("read", "is_tried"), [([], True), (["x"], True), (["N"], False), (None, False)])
def test_a_constexpr_that_no_heuristic_reads_may_take_any_value(read, is_tried):
    suspect = Suspect(ORIGINAL, "k", derived=["KEEP"], read_by_heuristics=read)
    smaller = as_launched(ORIGINAL, suspect, {}, Variation(Place.ARGUMENT, "N", 16))
    assert (smaller and dict(smaller.arguments)["N"]) == ("16" if is_tried else None)
    assert as_launched(ORIGINAL, suspect, {}, Variation(Place.ARGUMENT, "KEEP", "")) is None


def test_a_workaround_names_the_configs_that_it_does_not_cure():
    configs = [{"N": size, "num_warps": "4"} for size in ("64", "128")]
    suspect = Suspect(ORIGINAL, "k", None, configs[0], configs)
    job = job_of(lambda case: ("num_warps", "8") not in case.options or ("N", "128") in case.arguments, suspect)
    (row,) = first_answer(job).workarounds
    assert wording.workaround(row, Manifest(failure=CRASH.stored, tuned=list(configs[0]))) == (
        "Set `num_warps=8` in each failing `triton.Config` of the autotuner, "
        'and remove `triton.Config({"N": 128}, num_warps=4)` from the configs.'
    )
    derived = Manifest(failure=CRASH.stored, derived=["num_warps"])
    assert (
        wording.workaround(WorkaroundRow({"num_warps": 8}), derived) == "Make the heuristic for `num_warps` return `8`."
    )


def test_a_workaround_says_what_the_code_lost():
    source = "@triton.jit\ndef k(x):\n    for i in tl.range(4, warp_specialize=True):\n        tl.dot(x, x)\n"
    case = kernel_case(source, "cuda:90", x="1")
    assert list(losses(case, Resources(num_warps=12, matrix_instructions=["wgmma"]))) == []
    assert list(losses(case, Resources(num_warps=4, matrix_instructions=[]))) == [
        "has no warp specialization, though the kernel asks for it",
        "uses no tensor cores",
    ]


@pytest.mark.needs_triton
@pytest.mark.parametrize(("version", "count"), [("3.2.0", 1), ("3.6.0", 3)])
def test_a_switch_that_triton_does_not_read_is_not_tried(version, count):
    case = kernel_case("@triton.jit\ndef k(x):\n    tl.dot(x, x)\n", "hip:gfx942", x="1")
    with compiler(version) as runner:
        names = [knob.name for knob in knobs_of(case, CRASH, runner.triton) if knob.place is Place.ENVIRONMENT]
    assert names == ["AMDGCN_USE_BUFFER_OPS", "TRITON_HIP_USE_ASYNC_COPY", "TRITON_HIP_USE_BLOCK_PINGPONG"][:count]
