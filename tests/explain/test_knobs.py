from dataclasses import replace

import pytest
from packaging.version import Version

from support import FROZEN_BUNDLES, IMPORTS, kernel_case
from triton_repro.explain.releases import search
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Resources
from triton_repro.model.targets import parse_target
from triton_repro.model.variation import Cost, Place, Variation
from triton_repro.oracle.variations.apply import varied, with_config
from triton_repro.oracle.variations.knobs import as_workaround, knobs_of
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.report.wording import workaround

CRASH = Failure(Kind.SIGNAL, "ttgir")
THROUGH_A_HELPER = """\
@triton.jit
def loop(p, n, STAGES: tl.constexpr, N: tl.constexpr):
    for i in tl.range(0, n, num_stages=STAGES):
        tl.store(p + tl.arange(0, N), 1)


@triton.jit
def kernel(p, n, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    loop(p, n, DEPTH, N=BLOCK)
"""


def knobs(case, *places):
    return [(k.place, k.name, list(k.others), k.sets) for k in knobs_of(case, CRASH) if k.place in places]


def test_constants_are_followed_through_helpers():
    case = kernel_case(THROUGH_A_HELPER, p="Pointer('int8')", n="7", DEPTH="3", BLOCK="64")
    assert knobs(case, Place.ARGUMENT, Place.KEYWORD) == [
        (Place.ARGUMENT, "DEPTH", [2, 4, 1], "num_stages"),
        (Place.ARGUMENT, "BLOCK", [32, 128], None),
    ]
    assert [k.cost for k in knobs_of(case, CRASH) if k.name == "BLOCK"] == [Cost.GRID]


def test_a_stage_count_that_also_enters_the_result_is_left_alone():
    source = THROUGH_A_HELPER.replace("N), 1)", "N), STAGES)")
    case = kernel_case(source, p="Pointer('int8')", n="7", DEPTH="3", BLOCK="3")
    assert knobs(case, Place.ARGUMENT, Place.KEYWORD) == [(Place.KEYWORD, "num_stages", [1, 2], None)]


def test_a_constant_of_the_module_is_a_knob():
    case = kernel_case("ON = tl.constexpr(True)\n@triton.jit\ndef k(n):\n    tl.range(n, flatten=ON)\n", n="3")
    assert knobs(case, Place.GLOBAL, Place.KEYWORD) == [(Place.GLOBAL, "ON", [False], "flatten")]
    assert "ON = tl.constexpr(False)\n" in varied(case, Variation(Place.GLOBAL, "ON", value=False)).source


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (Variation(Place.KEYWORD, "num_stages", 1), "num_stages=n // 2", "num_stages=1"),
        (Variation(Place.SIZE, "16", 32), "[16, 8]", "[32, 8]"),
        (Variation(Place.DECORATOR, "do_not_specialize", ["n"]), "debug=True", "debug=True, do_not_specialize=['n']"),
        (Variation(Place.DTYPE, "float16", "float32"), "tl.float16", "tl.float32"),
    ],
)
def test_an_edit_changes_only_its_place(change, old, new):
    source = (
        "@triton.jit(debug=True)\ndef k(n):\n"
        "    for größe in tl.range(16, num_stages=n // 2):\n        tl.full([16, 8], 16, tl.float16)\n"
    )
    assert varied(kernel_case(source, n="4"), change).source == IMPORTS + source.replace(old, new)


def test_none_removes_an_option_or_a_variable():
    case = replace(kernel_case(THROUGH_A_HELPER, options={"maxnreg": "64"}), environment=(("TRITON_DEBUG", "1"),))
    assert varied(case, Variation(Place.OPTION, "maxnreg", None)).options == ()
    assert varied(case, Variation(Place.ENVIRONMENT, "TRITON_DEBUG", None)).environment == ()


def test_another_config_drops_the_options_of_the_first():
    case = kernel_case(THROUGH_A_HELPER, options={"num_warps": "8", "maxnreg": "64", "debug": "True"}, BLOCK="64")
    other = with_config(case, {"BLOCK": "64", "num_warps": "8", "maxnreg": "64"}, {"BLOCK": "32", "num_warps": "2"})
    assert (other.arguments, other.options) == ((("BLOCK", "32"),), (("debug", "True"), ("num_warps", "2")))


@pytest.mark.parametrize(
    ("target", "resources", "expected"),
    [
        ("cuda:86", {"shared": 99 * 1024, "num_warps": 32}, True),
        ("cuda:86", {"shared": 99 * 1024 + 1, "num_warps": 4}, False),
        ("hip:gfx942", {"shared": 0, "num_warps": 32}, False),
        ("cuda:100", {"shared": 0, "num_warps": 4, "tmem_size": 1024}, False),
    ],
)
def test_a_workaround_must_fit_the_device(target, resources, expected):
    assert (not Resources(**resources).excess(parse_target(target))) is expected


def test_the_release_that_fixed_it_follows_one_that_fails():
    newer = [Version(f"3.{minor}") for minor in range(1, 9)]
    for pattern in range(1 << len(newer)):
        passing = {version for bit, version in enumerate(newer) if pattern >> bit & 1}
        fixed = search(Version("3.0"), [Version("2.9"), *newer], passing.__contains__)
        assert (fixed is not None) == (newer[-1] in passing)
        if fixed:
            assert fixed in passing
            assert fixed == newer[0] or newer[newer.index(fixed) - 1] not in passing


def test_a_change_of_dtype_is_worded_with_all_that_it_changes():
    case = kernel_case("@triton.jit\ndef k(p):\n    tl.store(p, tl.load(p).to(tl.int64))\n", p="Pointer('int64')")
    variation = Variation(Place.DTYPE, "int64", "int32")
    assert "tl.int32" in varied(case, variation).source
    known = read_bundle(FROZEN_BUNDLES / "format-1-kernel.zip").typed_manifest
    assert "write `int32` wherever the kernel names `int64`" in workaround(as_workaround(variation), known)
    assert "wherever" not in workaround(as_workaround(Variation(Place.DTYPE, "float32", "float16")), known)
    assert "wherever" not in workaround(as_workaround(Variation(Place.DTYPE, "float8_e4m3fn", "float16")), known)


@pytest.mark.parametrize(
    ("target", "given", "kind", "expected"),
    [
        ("cuda:90", "5", Kind.SIGNAL, [4, 3, 2, 6, 1]),
        ("cuda:90", "5", Kind.RESOURCES, [4, 3, 2, 1]),
        ("cuda:90", "1", Kind.SIGNAL, [2]),
        ("cuda:90", None, Kind.SIGNAL, [2, 4, 1]),
        ("hip:gfx942", None, Kind.SIGNAL, [3, 1]),
    ],
)
def test_stage_counts_are_tried_from_the_nearest_to_no_pipelining(target, given, kind, expected):
    case = kernel_case("@triton.jit\ndef k():\n    pass\n", target, {"num_stages": given} if given else {})
    assert [k.others for k in knobs_of(case, Failure(kind, "llir")) if k.name == "num_stages"] == [expected]


def test_a_dtype_that_no_tensor_has_is_varied_in_the_source_and_in_constexprs():
    source = "@triton.jit\ndef k(p, OUT: tl.constexpr):\n    tl.load(p).to(tl.float64).to(tl.float32).to(OUT)\n"
    case = kernel_case(source, p="Pointer('float16')", OUT="tl.float8e5")
    assert knobs(case, Place.CAST) == [
        (Place.CAST, "float64", ["float32"], None),
        (Place.CAST, "float8e5", ["float16"], None),
    ]
    assert dict(varied(case, Variation(Place.CAST, "float8e5", "float16")).arguments)["OUT"] == "tl.float16"
    assert "float64" not in varied(case, Variation(Place.CAST, "float64", "float32")).source


@pytest.mark.parametrize(("value", "is_tried"), [("1.0", True), ("2", False)])
def test_a_dot_of_a_stretched_float_is_tried_with_ieee_precision(value, is_tried):
    source = "@triton.jit\ndef k(scale):\n    x = scale.broadcast_to(16, 16)\n    print('', tl.dot(x, x))\n"
    names = [knob.name for knob in knobs_of(kernel_case(source, scale=value), CRASH)]
    assert ("TRITON_F32_DEFAULT" in names) == is_tried


def test_a_dot_that_gets_floats_in_place_of_int8_sums_in_float32():
    source = (
        "@triton.jit\ndef k(p):\n    at = tl.zeros([16, 16], tl.int32)\n    total = tl.zeros([16, 16], {0})\n"
        "    total += tl.dot(tl.load(p + at), tl.load(p + at), out_dtype={0})\n"
    )
    case = kernel_case(source.format("tl.int32"), p="Pointer('int8')")
    assert varied(case, Variation(Place.DTYPE, "int8", "float16")).source == IMPORTS + source.format("tl.float32")
