import pytest

from support import repro
from triton_repro.lang.python.limits import admit
from triton_repro.model.errors import ReproError
from triton_repro.report.bundle.archive import read_bundle

FLAGS = ["--triton", "3.6.0", "--target", "cuda:80", "--no-explain"]


def script_with_a_sum_of(terms):
    return (
        "import triton, triton.language as tl\n"
        "@triton.jit\n"
        "def k(p):\n"
        "    x = tl.load(p)\n"
        f"    y = {' + '.join(['x'] * terms)}\n"
        "    tl.store((p,), y)\n"
        "k.warmup(triton.MockTensor(tl.float32), grid=(1,))\n"
    )


@pytest.mark.needs_triton
@pytest.mark.slow
def test_the_deepest_expression_that_triton_reads_is_reduced(tmp_path):
    (tmp_path / "k.py").write_text(script_with_a_sum_of(300))
    result = repro("shrink", "k.py", *FLAGS, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert read_bundle(tmp_path / "repro.zip").case.source.endswith("def k(p):\n    tl.store((p,), 1)\n")


@pytest.mark.needs_triton
def test_nesting_past_the_limit_is_refused(tmp_path):
    (tmp_path / "k.py").write_text(script_with_a_sum_of(2000))
    result = repro("shrink", "k.py", *FLAGS, cwd=tmp_path)
    assert (result.returncode, "more than 1,000 levels deep" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [("x = 1\n" * 400_000, "limit of 2 MiB"), (script_with_a_sum_of(1100), "more than 1,000 levels deep")],
    ids=["size", "nesting"],
)
def test_a_kernel_past_a_limit_is_not_admitted(source, words):
    with pytest.raises(ReproError, match=words):
        admit(source)


@pytest.mark.needs_triton
def test_a_script_past_the_limit_is_refused(tmp_path):
    (tmp_path / "k.py").write_text("#" * (17 << 20))
    result = repro("shrink", "k.py", *FLAGS, cwd=tmp_path)
    assert (result.returncode, "larger than 16 MiB" in result.stderr) == (2, True)


@pytest.mark.needs_triton
def test_only_the_end_of_a_programs_output_is_kept(tmp_path):
    (tmp_path / "k.py").write_text("for _ in range(200):\n    print('x' * 2**20)\nraise SystemExit('the reason')")
    result = repro("shrink", "k.py", *FLAGS, cwd=tmp_path)
    assert (result.returncode, "the reason" in result.stderr, len(result.stderr) < 4000) == (2, True, True)
