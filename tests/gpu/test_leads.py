"""The leads of one launch, from the real interpreter of a real release."""

import math
import textwrap
from dataclasses import replace

import pytest

from support import kernel_case, release
from triton_repro.gpu.audit import audit_of, audit_with_leads
from triton_repro.gpu.flaws import is_valid_reference
from triton_repro.gpu.leads import leads_of, leads_without_data, strongest_first
from triton_repro.gpu.leads_wording import describe_lead
from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import SourceLine
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch, TensorArgument
from triton_repro.model.lead import Lead, LeadKind, TrialRuns
from triton_repro.runners.runner import Limits

BODY = 100  # the user's line of a body's first statement; `i = ...` is the one before
NAN = ("full", "float('nan')")
NOISE = ("noise", "seed=1")


def tensor(*shape, strides=None, dtype="float32", fill=NOISE, offset=0, room=None):
    strides = strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    count = room or offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return TensorArgument("", dtype, shape, strides, "", offset), Buffer("", dtype, count, *fill)


def launch(body, grid=(4,), helper="", **arguments):
    """`i` counts 16 lanes for each program. `x` and `y` have 64 elements unless they are given."""
    arguments = {"x": tensor(64), "y": tensor(64), **arguments}
    parameters = ", ".join(f"{name}: tl.constexpr" if name.isupper() else name for name in arguments)
    body = textwrap.indent(f"i = tl.program_id(0) * 16 + tl.arange(0, 16)\n{body}\n", "    ")
    source = f"@triton.jit\ndef kernel({parameters}):\n{body}" + (helper and f"\n\n@triton.jit\n{helper}\n")
    texts, views, buffers = {}, [], []
    for name, value in arguments.items():
        texts[name] = repr(value)
        if isinstance(value, tuple):
            view, buffer = value
            buffers.append(replace(buffer, name=f"b{len(buffers)}"))
            views.append(replace(view, argument=name, buffer=buffers[-1].name))
            texts[name] = f"Pointer({view.dtype!r}, at='{buffers[-1].name}[{view.offset}:]')"
    origins = {line: SourceLine("/home/op.py", line - 8 + BODY) for line in range(1, 60)}
    case = replace(kernel_case(source, **texts), kernel="kernel", launch=Launch(grid, tuple(buffers)), origins=origins)
    return Suspect(case, "kernel", sighting=RecordedLaunch(Kind.MISMATCH, 1, views, {}))


@pytest.fixture(scope="module")
def runner():
    with GpuRunner(launch("").case, release("3.6.0"), Limits(60)) as opened:
        yield opened


def leads(runner, suspect, seconds=20):
    audit = audit_with_leads(suspect.case, suspect.sighting.tensors, runner, seconds)
    assert (audit.gave_up, audit.lost_track) == (None, None)
    return leads_of(suspect, audit, runner)


def brief(found):
    """Each lead's kind and line in the body, and then those of its facts that it has."""
    facts = [[fact for fact in (lead.tensor, lead.name, lead.count) if fact] for lead in found]
    return [(lead.kind.value, lead.line - BODY, *rest) for lead, rest in zip(found, facts, strict=True)]


def cases(**named):
    return pytest.mark.parametrize(("suspect", "expected"), named.values(), ids=named)


SCAN = "tl.store(y + i, tl.associative_scan(tl.load(x + i), 0, f))"
REDUCE = "tl.store(y + i, tl.reduce(tl.load(x + i), 0, f))"
PAIR = "tl.store(y + i, tl.{}((tl.load(x + i), {}), 0, f)[1])"
ARGMAX = "def f(a, i, b, j):\n    left = {}\n    return tl.where(left, a, b), tl.where(left, i, j)"
WELFORD = """def f(mean, m2, n, other, other_m2, k):
    share = tl.where(n + k == 0, 0.0, k / (n + k))
    delta = other - mean
    return mean + delta * share, m2 + other_m2 + delta * delta * n * share, n + k"""
PACKED = """def f(a, b):
    return (a.to(tl.float32, bitcast=True) + b.to(tl.float32, bitcast=True)).to(tl.int32, bitcast=True)"""
TIES = tensor(64, fill=("integers", "1, 0, 2"))
HALVES = tensor(64, dtype="bfloat16")


@pytest.mark.needs_triton
@cases(
    decay=(launch(SCAN, helper="def f(a, b):\n    return 0.99 * a + b"), [("not associative", 5, "f")]),
    mean=(launch(REDUCE, helper="def f(a, b):\n    return (a + b) * 0.5", x=HALVES), [("not associative", 5, "f")]),
    branch=(
        launch(SCAN, helper="def f(a, b):\n    if a < 0:\n        a = a * 0\n    return a + b"),
        [("not associative", 7, "f")],
    ),
    ties=(
        launch(PAIR.format("reduce", "i"), helper=ARGMAX.format("a > b"), x=TIES),
        [("not commutative", 6, "f")],
    ),
    no_ties=(launch(PAIR.format("reduce", "i"), helper=ARGMAX.format("a > b")), []),
    broken_ties=(launch(PAIR.format("reduce", "i"), helper=ARGMAX.format("a > b or (a == b and i < j)"), x=TIES), []),
    recurrence=(
        launch(PAIR.format("associative_scan", "i * 0.1"), helper="def f(a, u, b, v):\n    return a * b, u * b + v"),
        [],
    ),
    narrow_sum=(launch(SCAN, helper="def f(a, b):\n    return (a + b).to(tl.bfloat16)", x=HALVES), []),
    welford=(
        launch(
            "v = tl.load(x + i) + 1000\ntl.store(y + i, tl.reduce((v, v * 0, (i % 16 < 11) * 1.0), 0, f)[1])",
            helper=WELFORD,
        ),
        [],
    ),
    packed=(launch(SCAN.replace("i), 0", "i).to(tl.int32, bitcast=True), 0"), helper=PACKED), []),
)
def test_a_combining_function_is_tested_on_the_data(runner, suspect, expected):
    assert brief(leads(runner, suspect)) == expected


@pytest.mark.needs_triton
def test_the_interpreter_is_no_reference_where_the_order_matters(runner):
    case = launch(SCAN, helper="def f(a, b):\n    return a - b").case
    with runner.results_file() as results:
        audit = audit_of(case, Failure(Kind.MISMATCH, "launch"), runner, 20, results=results)
    assert (audit.has_open_order, is_valid_reference(audit, case)) == (True, False)
    assert audit.hazards == {"combines in an order that matters"}


PADDED = "v = tl.load(x + i, i % 16 < {}, float('-inf'))\nw = tl.exp(v - tl.max(v))\ntl.store(y + i, w / tl.sum(w))"
INTEGERS = tensor(64, dtype="int8", fill=("zeros",))


@pytest.mark.needs_triton
@cases(
    overflow=(
        launch("w = tl.exp(tl.load(x + i) * 99)\ntl.store(y + i, w / tl.sum(w))"),
        [("not finite", 0, "y", "infinity")],
    ),
    narrowing=(
        launch("v = tl.load(x + i) * 1e5\ntl.store(y + i, v)", y=tensor(64, dtype="float16")),
        [("not finite", 1, "y", "infinity")],
    ),
    libdevice=(
        launch("v = tl.extra.libdevice.log1p(tl.load(x + i) - 5)\ntl.store(y + i, v)", y=HALVES),
        [("not finite", 0, "y", "NaN")],
    ),
    the_stored_one=(
        launch(
            "a = 1 / (i % 16).to(tl.float32)\nb = tl.sqrt(3.0 - i)\ntl.store(y + i, tl.where(i % 16 > 0, a + b, 0))"
        ),
        [("not finite", 1, "y", "NaN")],
    ),
    all_masked=(launch(PADDED.format(0)), [("not finite", 1, "y", "NaN")]),
    some_masked=(launch(PADDED.format(9)), []),
    spelled_out=(launch("tl.store(y + i, tl.where(i < 9, tl.load(x + i), float('-inf')) * 2)"), []),
    loaded=(launch("tl.store(y + i, tl.load(x + i) + 1)", x=tensor(64, fill=NAN)), []),
    masked_off=(launch("tl.store(y + i, 1 / tl.load(x + i, i < n, 0.0), i < n)", n=50), []),
    saturating=(launch("tl.store(y + i, tl.sigmoid(tl.load(x + i) * 999))"), []),
    cast=(launch("q = (tl.load(x + i) * 999).to(tl.int8)\ntl.store(y + i, q)", y=INTEGERS), [("cast", 0, "y", "int8")]),
    unused_cast=(launch("v = i * 9.0\ntl.store(y + i, tl.where(v < 99, v.to(tl.int8), 0))", y=INTEGERS), []),
)
def test_a_bad_value_is_followed_from_its_line_to_a_store(runner, suspect, expected):
    assert brief(leads(runner, suspect)) == expected


ROWS = "c = tl.arange(0, 16)\nat = tl.program_id(0) * {} + c\nv = tl.load(x + at, c < n)\ntl.store({} + at, {})"
BLOCKS = "tl.load(tl.make_block_ptr(x, (99,), (1,), (tl.program_id(0) * 16,), (16,), (0,)), boundary_check=(0,))"
SLICE = tensor(4, 12, strides=(32, 1), room=128)
TURNED = tensor(4, 12, strides=(1, 4))
BY_STRIDES = "c = tl.arange(0, 16)\ntl.load(x + tl.program_id(0) + c * {}, c < n)"


@pytest.mark.needs_triton
@cases(
    store=(launch(ROWS.format("s", "x", "v"), x=SLICE, n=12, s=32), [("writes outside", 3, "x", 4)]),
    masked=(launch(ROWS.format("s", "x", "v, c < n"), x=SLICE, n=12, s=32), []),
    before=(launch("tl.load(x + i - 2)", x=tensor(64, offset=8)), [("reads outside", 0, "x", -2)]),
    past_its_buffer=(launch("tl.load(x + i)", x=tensor(60)), [("reads outside", 0, "x", 4)]),
    block_pointer=(launch(BLOCKS, x=tensor(50, room=99)), [("reads outside", 0, "x", 14)]),
    either=(launch("tl.load(tl.where(i < 9, x + i, y + i))"), []),
    transposed=(
        launch(ROWS.format("n", "y", "v, c < n"), x=TURNED, y=tensor(4, 12), n=12, rows=4),
        [("no stride", 2, "x", 4)],
    ),
    both_transposed=(
        launch(ROWS.format("n", "y", "v - tl.max(v), c < n"), x=TURNED, y=TURNED, n=12),
        [("no stride", 2, "x", 4), ("no stride", 3, "y", 4)],
    ),
    sliced=(
        launch(ROWS.format("n", "y", "v, c < n"), x=SLICE, y=tensor(4, 12), n=12),
        [("no stride", 2, "x", 32), ("reads outside", 2, "x", 20)],
    ),
    every_other=(
        launch("tl.store(y + i, 2 * tl.load(x + i))", x=tensor(64, strides=(2,))),
        [("no stride", 0, "x", 2), ("reads outside", 0, "x", 1)],
    ),
    expanded=(
        launch("tl.load(x + i)", x=tensor(64, strides=(0,), room=64)),
        [("no stride", 0, "x"), ("reads outside", 0, "x", 63)],
    ),
    elementwise=(launch("tl.store(y + i, tl.load(x + i, i < n), i < n)", x=TURNED, y=TURNED, n=48), []),
    stride_passed=(launch(BY_STRIDES.format("s"), x=TURNED, n=12, rows=4, s=4), []),
    layout_known=(launch(BY_STRIDES.format("rows"), x=TURNED, n=12, rows=4), []),
)
def test_an_access_is_held_against_the_view_that_was_passed(runner, suspect, expected):
    assert brief(leads(runner, suspect)) == expected


COPY = "tl.store(y + i, tl.load(x + i, i < n), i < n)"
TILE = "r = tl.program_id(0)\nc = tl.arange(0, 16)\ntl.store(y + r * s + c, 1.0, {})"


@pytest.mark.needs_triton
@cases(
    grid=(launch(COPY, (3,), n=64), [("unwritten", 0, "y", 16)]),
    no_mask=(launch("tl.store(x + i, tl.load(x + i) * 2)", x=tensor(70), y=tensor(70)), [("unwritten", 0, "x", 6)]),
    off_by_one=(launch("tl.store(y + i, 1.0, i < n - 1)", n=64), [("unwritten", 0, "y", 1)]),
    rows_for_elements=(launch(COPY, x=tensor(20, 3), y=tensor(20, 3), n=20), [("unwritten", 0, "y", 40)]),
    narrow_block=(launch(TILE.format("c < s"), x=tensor(4, 40), y=tensor(4, 40), s=40), [("unwritten", 2, "y", 96)]),
    nan_is_left=(launch(TILE.format("c <= r"), y=tensor(4, 4, fill=NAN), s=4), [("unwritten", 2, "y", 6)]),
    asked_for=(launch(COPY, n=40), []),
    padded=(launch(TILE.format("c < n"), y=tensor(4, 16), s=16, n=10), []),
    triangle=(launch(TILE.format("c <= r"), y=tensor(4, 4), s=4), []),
    first_channels=(launch(TILE.format("c < SOME"), y=tensor(4, 40), s=40, SOME=12), []),
    by_the_data=(launch("tl.store(y + i, 1.0, (i < n) & (i < tl.load(x) * 0 + 48))", n=64), []),
    early_return=(launch("if tl.load(x) * 0 + tl.program_id(0) < 3:\n    tl.store(y + i, 1.0, i < n)", n=64), []),
    workspace=(launch("tl.store(y + tl.program_id(0), tl.sum(tl.load(x + i)))", y=tensor(32)), []),
)
def test_an_unwritten_end_counts_unless_it_is_meant(runner, suspect, expected):
    assert brief(leads(runner, suspect)) == expected


@pytest.mark.needs_triton
def test_an_older_interpreter_gives_leads_after_a_scan_too():
    suspect = launch("tl.store(y + i, tl.cumsum(tl.load(x + i), 0), i < n)", (3,), n=64)
    with GpuRunner(suspect.case, release("3.3.1"), Limits(60)) as old:
        assert brief(leads(old, suspect)) == [("unwritten", 0, "y", 16)]


def huge(*shape):
    return tensor(*shape, dtype="int8", fill=("zeros",))


FLAT = "at = tl.program_id(0){} * 4096 + tl.arange(0, 4096)\ntl.store(x + at, 1, (at >= 0) & (at < n))"
LONG = 2**31 + 2**22
HASH = "h = (i + 9) * 1103515245\ntl.load(x + (h % 64 + 64) % 64) + tl.rand(1, i)"


@pytest.mark.needs_triton
@cases(
    masked_off=(launch(FLAT.format(""), (LONG // 4096,), x=huge(LONG), n=LONG), [("wraps", 0, "x")]),
    widened_late=(
        launch("at = tl.program_id(0) * s\ntl.load(x + at.to(tl.int64))", (2200,), x=huge(2200, 2**20), s=2**20),
        [("wraps", 0, "x")],
    ),
    on_its_way=(launch("at = i * n // n\ntl.load(x + at)", n=2**26), [("wraps", 0, "x")]),
    wide=(launch(FLAT.format(".to(tl.int64)"), (LONG // 4096,), x=huge(LONG), n=LONG), []),
    atomic=(
        launch("tl.atomic_add(y, tl.sum(tl.load(x + i * 32).to(tl.float32)))", (LONG // 512,), x=huge(LONG)),
        [("wraps", 0, "x")],
    ),
    hashed=(launch(HASH), []),
)
def test_a_wrap_is_found_with_no_data(runner, suspect, expected):
    assert brief(leads_without_data(suspect, runner)) == expected


@pytest.mark.needs_triton
def test_the_last_program_tells_of_a_grid_that_is_too_long_to_run(runner):
    suspect = launch(COPY, (2**22,), x=huge(2**26 + 5), y=huge(2**26 + 5), n=2**26 + 5)
    assert brief(leads(runner, suspect, 0.5)) == [("stops short", 0, "y", 5)]


SQUARE = "c = tl.arange(0, 16)\nat = c[:, None] * 16 + c[None, :]\nv = tl.load(x + at)\ntl.store(y + at, tl.dot({}))"
LOOP = "total = tl.zeros([16], tl.{})\nfor _ in range(8):\n    total = {}\ntl.store(y + i, total)"


def dot(arguments):
    return launch(SQUARE.format(arguments), (1,), x=tensor(256), y=tensor(256))


@pytest.mark.needs_triton
@cases(
    tf32=(dot("v, v"), [("tf32", 3)]),
    ieee=(dot("v, v, input_precision='ieee'"), []),
    tf32x3=(dot("v, v, input_precision='tf32x3'"), []),
    half_dot=(dot("v.to(tl.float16), v.to(tl.float16), out_dtype=tl.float16"), [("narrow sum", 3, "float16")]),
    half_inputs=(dot("v.to(tl.float16), v.to(tl.float16)"), []),
    loop=(launch(LOOP.format("bfloat16", "total + tl.load(x + i)"), x=HALVES), [("narrow sum", 2, "bfloat16")]),
    cast_back=(
        launch(LOOP.format("float16", "(total + tl.load(x + i)).to(tl.float16)")),
        [("narrow sum", 2, "float16")],
    ),
    wide_loop=(launch(LOOP.format("float32", "total + (tl.load(x + i) + 1)"), x=HALVES), []),
    float_atomics=(launch("tl.atomic_add(y + i % 16, tl.load(x + i))"), [("float atomics", 0, "y")]),
    one_term_each=(launch("tl.atomic_add(y + i, tl.load(x + i))"), []),
    tickets=(
        launch("tl.store(y + tl.atomic_add(k, 1), 1.0)", k=tensor(1, dtype="int32", fill=("zeros",))),
        [("atomic order", 0)],
    ),
)
def test_rounding_and_order_are_named_only_if_the_check_failed(runner, suspect, expected):
    audit = audit_with_leads(suspect.case, suspect.sighting.tensors, runner, 20)
    assert brief(leads_of(suspect, audit, runner)) == expected
    assert leads_of(replace(suspect, sighting=replace(suspect.sighting, passed=True)), audit, runner) == []


def tuned(body, *restored):
    suspect = launch(body)
    return replace(suspect, sighting=replace(suspect.sighting, trial_runs=TrialRuns(restored, lines_above=2)))


ADD = "tl.atomic_add(y + i, tl.load(x + i))"


@pytest.mark.needs_triton
@cases(
    atomic=(tuned(ADD), [("trial runs", -4, "y")]),
    in_place=(tuned("v = tl.load(x + i) * 2\ntl.store(x + i, v)\ntl.store(y + i, v)"), [("trial runs", -4, "x")]),
    the_wrong_one_is_reset=(tuned(ADD, "x"), [("trial runs", -4, "y")]),
    reset=(tuned(ADD, "y"), []),
    the_same_again=(tuned("tl.store(x + i, tl.maximum(tl.load(x + i), 0.0))"), []),
    no_tuner=(launch(ADD), []),
)
def test_trial_runs_count_if_each_changes_a_tensor_further(runner, suspect, expected):
    assert brief(leads(runner, suspect)) == expected


def test_the_strongest_lead_is_first_and_only_the_first_nan_is_kept():
    tf32 = Lead(LeadKind.TF32, 3, "first")
    nan = Lead(LeadKind.NOT_FINITE, 9, "second")
    wraps = Lead(LeadKind.WRAPS, 20, "third", tensor="x")
    assert strongest_first([tf32, nan, replace(nan, kernel="third"), wraps, tf32]) == [wraps, nan, tf32]


def test_each_kind_of_lead_has_its_words():
    lead = Lead(LeadKind.READS_OUTSIDE, 12, "scale", "/home/op.py", tensor="x", count=-1)
    what = "this reads up to 1 element before the start of the view passed as `x`; check its mask"
    assert describe_lead(lead) == what
    assert len({describe_lead(replace(lead, kind=kind)) for kind in LeadKind}) == len(LeadKind)
