"""Tests that look at what Triton does around a launch. Each must pass in a scan."""

import functools

import pytest
import triton
import triton.language as tl
from kernels import Pointer, fill

FITS = [triton.Config({"B": 16}), triton.Config({"B": 32})]
TOO_LARGE = triton.Config({"B": 16}, num_warps=64)


@triton.jit
def refused():
    return not (0, 0)


@triton.jit
def calls_refused():
    refused()


@triton.jit
def inlined(x):
    return x + 1


@triton.jit
def passed_in(x):
    return inlined(x)


@triton.jit
def with_helpers(p, F: tl.constexpr):
    tl.store(p, F(tl.sum(tl.load(p + tl.arange(0, 16)))))


@triton.jit
def never_launched(p):
    tl.store(p, 1)


@triton.autotune(FITS, key=[])
@triton.jit
def sized(p, MOST: tl.constexpr, B: tl.constexpr):
    tl.static_assert(B <= MOST)


def test_errors_keep_their_cause():
    with pytest.raises(triton.CompilationError) as caught:
        calls_refused[(1,)]()
    inner = caught.value.__cause__
    assert isinstance(inner, triton.CompilationError) and inner.__cause__ is None


def test_a_compile_warns_and_prints(capsys):
    @triton.jit
    def noisy(p):
        tl.static_print("compiling")
        tl.where(tl.arange(0, 2), 1, 2)

    with pytest.warns(UserWarning, match="non-boolean"):
        noisy[(1,)](Pointer())
    assert capsys.readouterr().out == "compiling\n"


def test_a_file_that_only_the_program_sees(tmp_path):
    (tmp_path / "fill.ttir").write_text(fill.warmup(Pointer(), 3, 16, grid=(1,)).asm["ttir"])
    fill[(1,)](Pointer(), 3, 16, ir_override=str(tmp_path / "fill.ttir"))


def test_a_key_is_tuned_once():
    calls = []

    def prune(configs, *_, **__):
        calls.append("prune")
        return configs

    def before(arguments, reset_only=False):
        calls.append("reset" if reset_only else arguments["B"])

    tuned = triton.autotune(FITS, key=["n"], pre_hook=before, prune_configs_by={"early_config_prune": prune})(fill)
    for n in (3, 5, 3):
        tuned[lambda meta: calls.append("grid") or (1,)](Pointer(), n)
    assert calls == 2 * ["prune", 16, "grid", 32, "grid", "reset", "grid"] + ["grid"]
    assert len(tuned.cache) == 2


def test_a_config_that_does_not_fit_never_wins():
    tuned = triton.autotune([TOO_LARGE, *FITS], key=[])(fill)
    assert not hasattr(tuned, "best_config")
    assert tuned[(1,)](Pointer(), 3).metadata.num_warps == 4
    assert tuned.best_config is FITS[0] and list(tuned.cache.values()) == [FITS[0]]


def test_the_post_hook_hears_of_errors():
    errors = []
    tuned = triton.autotune([*FITS, TOO_LARGE], key=[], post_hook=lambda _, exception: errors.append(exception))(fill)
    tuned[(1,)](Pointer(), 3)
    assert [type(error) for error in errors] == [type(None), type(None), triton.OutOfResources]


def test_a_first_call():
    sized[(1,)](Pointer(), 32)


def test_a_known_key_with_other_constants():
    sized[(1,)](Pointer(), 16)


@functools.cache
def launcher():
    return with_helpers.warmup(Pointer(), passed_in, grid=(1,))[(1, 1, 1)]


@pytest.mark.parametrize("turn", [1, 2])
def test_a_kept_launcher(turn):
    launcher()(Pointer(), passed_in)
