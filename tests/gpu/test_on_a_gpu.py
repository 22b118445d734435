"""Real faults, hangs and wrong results. They were written for an H100 with Triton 3.6.0."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import CorpusCase, repro
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.gpu

CASES = Path(__file__).with_name("cases")
JOBS = os.environ.get("GPU_TEST_JOBS", "4")
CONFIG_VERDICTS = {"one_wrong_config": ["same", "ok", "ok", "ok", "ok", "ok"], "autotuned_gather": ["ok", "ok", "same"]}


def shrink(folder, *arguments, env=None):
    result = repro("shrink", "-j", JOBS, *arguments, cwd=folder, env=env)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    bundle = read_bundle(folder / "repro.zip")
    assert bundle.manifest["verified"]
    return result.stdout, bundle


def verdict(bundle):
    launch = bundle.manifest["launch"]
    return bundle.failure.kind.value, launch["blame"], launch["stage"]


def config_verdicts(bundle):
    return [row["outcome"] for row in bundle.manifest["autotune"]]


def is_halved(bundle):
    before, after = bundle.manifest["size"]["source_tokens"]
    return after <= before / 2


def needs_the_reported_bug():
    if importlib.metadata.version("triton") != "3.6.0":
        pytest.skip("needs Triton 3.6.0")


def planted(bug):
    real = Path(importlib.util.find_spec("triton").origin).parent / "backends" / "nvidia" / "bin" / "ptxas"
    return {"TRITON_PTXAS_PATH": str(CASES.with_name("planted_ptxas.py")), "REAL_PTXAS": str(real), "PLANT": bug}


def test_a_false_hint_is_traced_to_its_launch_and_its_load(tmp_path):
    said, bundle = shrink(tmp_path, CASES / "misaligned.py")
    assert "misaligned.py, line 19:\n" in said
    assert (*verdict(bundle), bundle.manifest["launch"]["number"]) == ("device", "kernel", None, 2)
    assert is_halved(bundle)
    assert repro("run", "repro.zip", cwd=tmp_path).returncode == 1
    assert repro("run", "repro.zip", "--target", "cuda:75", cwd=tmp_path).returncode == 125


def test_a_wrong_result_shows_in_the_script_alone(tmp_path):
    needs_the_reported_bug()
    _, bundle = shrink(tmp_path, CASES / "narrow_tile.py")
    assert verdict(bundle) == ("mismatch", "compiler", "ptxas")
    assert is_halved(bundle)
    assert bundle.manifest["launch"]["data"] == "patterns"
    assert ".entry tile_grads" in bundle.files["kernel.ptx"].decode()
    assert repro("run", "repro.zip", cwd=tmp_path).returncode == 1
    (tmp_path / "repro.py").write_text(bundle.script)
    alone = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "elements differ" in alone.stderr


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("compiled_misaligned", [], ("window_energy", "device", "kernel", None, None)),
        ("graph_stale_page", [], ("paged_scores", "device", "kernel", None, None)),
        ("ranks", ["--anonymize"], ("kernel_1", "device", "kernel", None, None)),
        ("compiled_narrow_tile", [], ("tile_grads", "mismatch", "compiler", "ptxas", None)),
        ("sum_over_last_axis", [], ("pair_energy", "mismatch", "compiler", "Triton", "triton-combine")),
        (
            "running_totals",
            [],
            ("running_totals", "mismatch", "compiler", "Triton", "tritongpu-optimize-thread-locality"),
        ),
        ("one_wrong_config", ["--check"], ("project", "mismatch", "compiler", "Triton", None)),
    ],
)
def test_a_launch_is_found_wherever_it_is_made(tmp_path, name, flags, expected):
    needs_the_reported_bug()
    _, bundle = shrink(tmp_path, CASES / f"{name}.py", *flags)
    assert (bundle.manifest["kernel"], *verdict(bundle), bundle.manifest["launch"]["pass"]) == expected
    assert config_verdicts(bundle) == CONFIG_VERDICTS.get(name, [])
    assert repro("run", "repro.zip", cwd=tmp_path).returncode == 1


def test_a_front_end_miscompile_shows_against_the_interpreter(tmp_path):
    needs_the_reported_bug()
    said, bundle = shrink(tmp_path, CASES / "stale_carry.py")
    assert verdict(bundle) == ("mismatch", "compiler", "Triton")
    assert bundle.failure.message == "The outputs differ from those with Triton's interpreter."
    assert "It is launch 1 of `last_step`, with grid (2048,)." in said
    assert bundle.manifest["launch"]["grid"] == [[2048], [1]]
    assert repro("run", "repro.zip", cwd=tmp_path).returncode == 1


def test_a_generated_kernel_comes_with_the_models_line(tmp_path):
    said, bundle = shrink(tmp_path, CASES / "generated_lookup.py")
    assert "Inductor generated it from generated_lookup.py, line 8." in said
    assert verdict(bundle) == ("device", "kernel", None)
    assert "fix the kernel" not in said


SOUND = [CASES / "grouped_gemm.py", CASES / "verdicts/and_between_masks.py", *sorted(CASES.glob("sound/*.py"))]


@pytest.mark.parametrize("script", SOUND, ids=lambda p: p.stem)
def test_a_sound_program_gives_no_finding(tmp_path, script):
    result = repro("shrink", "-j", JOBS, "--check", script, cwd=tmp_path)
    print(result.stdout, result.stderr)
    assert result.returncode == 1
    assert "There is nothing to reduce." in result.stdout + result.stderr


def test_a_kernel_that_spins_is_a_hang_and_the_gpu_goes_on(tmp_path):
    said, bundle = shrink(tmp_path, CASES / "spin.py", "--timeout", "4")
    assert "spin.py, line 14:\n" in said
    assert verdict(bundle) == ("hang", "kernel", None)
    subprocess.run([sys.executable, CASES / "grouped_gemm.py"], check=True)


def test_a_compile_failure_needs_no_target(tmp_path):
    needs_the_reported_bug()
    _, bundle = shrink(tmp_path, CorpusCase("cache-hint-conflict").script)
    assert bundle.failure.kind == "ptxas"


@pytest.mark.parametrize(
    ("name", "kind", "line"),
    [
        ("autotuned_gather", "device", 14),
        ("descriptors", "device", 16),
        ("wide_offsets", "device", 11),
        ("lost_updates", "mismatch", 14),
        ("missing_barrier", "mismatch", 14),
        ("false_run", "mismatch", 12),
    ],
)
def test_a_flawed_kernel_is_blamed_at_its_line(tmp_path, name, kind, line):
    said, bundle = shrink(tmp_path, CASES / f"{name}.py")
    assert f"{name}.py, line {line}:\n" in said
    assert verdict(bundle) == (kind, "kernel", None)
    assert config_verdicts(bundle) == CONFIG_VERDICTS.get(name, [])


@pytest.mark.parametrize(("test", "line"), [("stray", 16), ("asserted", 14)])
def test_a_launch_under_pytest_that_needs_its_data(tmp_path, test, line):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", CASES / "address_table.py", "-k", test]
    said, bundle = shrink(tmp_path, "--include-data", "--", *command)
    assert f"address_table.py, line {line}:\n" in said
    assert verdict(bundle) == ("device", "kernel", None)


def judge(folder, name, *flags):
    """Return the exit code of `shrink --json` on a case, what it said, and its JSON."""
    result = repro("shrink", "-j", JOBS, "--json", CASES / f"{name}.py", *flags, cwd=folder)
    print(result.stdout, result.stderr)
    return result.returncode, result.stderr, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "kernel", "line", "words"),
    [
        ("wrong_formula", "centre", 12, "the kernels do what their source says"),
        ("verdicts/autotune_accumulates", "bias_grad", 8, "reset_to_zero"),
        ("verdicts/bystander_race", "variances", 21, "Side note"),
        ("verdicts/flat_offset_overflow", "squared_relu", 10, "32-bit offset"),
        ("verdicts/half_accumulator", "matmul", 16, "float16 accumulator"),
        ("verdicts/scan_not_associative", "moving_average", 10, "not associative"),
        ("verdicts/side_stream_not_awaited", "relax", 15, "missing synchronisation"),
        ("verdicts/softmax_overflows", "softmax_rows", 17, "infinity"),
        ("verdicts/store_past_a_view", "scale_rotary_part", 12, "`part_ptr`"),
        ("verdicts/tail_never_written", "swiglu", 12, "848"),
        ("verdicts/tf32_against_float32", "matmul", 16, "rounding to TF32 explains it"),
        ("verdicts/transposed_input", "softmax_rows", 11, "not contiguous"),
        ("more_verdicts/cast_out_of_range", "quantise", 11, "out of range"),
        ("more_verdicts/fused_multiply_add", "affine", 11, "It is not the compiler"),
        ("more_verdicts/last_one_wins", "last_positive", 10, "not commutative"),
        ("more_verdicts/nan_in_a_long_loop", "grow", 11, "infinity"),
        ("more_verdicts/order_of_atomics", "column_sums", 11, "atomics add floats"),
        ("more_verdicts/slots_by_atomics", "compact", 13, "order of its atomics"),
        ("more_verdicts/two_ways_to_sum", "looped", 14, "rounding explains it"),
        ("more_verdicts/race_after_the_mistake", "means", 13, "Side note"),
    ],
)
def test_a_mistake_of_the_users_gets_a_verdict_and_no_bundle(tmp_path, name, kernel, line, words):
    code, _, facts = judge(tmp_path, name)
    assert (code, facts["launch"]["blame"], facts["kernel"]) == (125, "kernel", kernel)
    assert facts["launch"]["leads"][0]["line"] == line
    assert words in facts["error"]
    assert len(facts["error"].splitlines()) <= 10
    assert not (tmp_path / "repro.zip").exists()


def test_a_lead_in_a_generated_kernel_is_at_the_models_line(tmp_path):
    code, said, facts = judge(tmp_path, "more_verdicts/generated_nan")
    assert (code, facts["launch"]["blame"], facts["launch"]["leads"][0]["line"]) == (125, "kernel", 8)
    assert "that kernel is Inductor's" in said


def test_a_flaw_that_reaches_the_check_is_reduced_and_names_its_tensor(tmp_path):
    code, said, facts = judge(tmp_path, "verdicts/unmasked_row_load")
    assert (code, facts["launch"]["blame"], facts["kernel"]) == (0, "kernel", "rms_norm")
    lead = facts["launch"]["leads"][0]
    assert (lead["line"], "`x_ptr`" in lead["what"]) == (11, True)
    assert said.count("The kernel is the likely cause") == 1


@pytest.mark.parametrize(
    ("name", "kernel", "total", "pass_name"),
    [
        ("verdicts/direct_launch_with_num_stages", "add_bucket_bias", 1, None),
        ("verdicts/moments_in_a_pipeline", "cross_moments", 1, "tritongpu-pipeline"),
        ("verdicts/one_test_of_twelve", "window_sums", 12, "tritongpu-fuse-nested-loops"),
        ("verdicts/product_sum_in_tf32", "compose", 1, "triton-combine"),
        ("more_verdicts/compiled_product_sum", "compose", 1, None),
        ("more_verdicts/one_launch_of_many", "add_bucket_bias", 60, None),
    ],
)
def test_a_miscompile_is_tied_to_the_programs_check(tmp_path, name, kernel, total, pass_name):
    needs_the_reported_bug()
    code, said, facts = judge(tmp_path, name, "--budget", "90")
    launch = facts["launch"]
    assert (code, launch["blame"], facts["kernel"], launch["total"]) == (0, "compiler", kernel, total)
    assert "The program's own check passes with" in said
    assert said.count("The compiler is the likely cause.") == 1
    if pass_name:
        assert (launch["stage"], launch["pass"]) == ("Triton", pass_name)
        (workaround,) = (row for row in facts["workarounds"] if row["where"] == "pass")
        assert "times as long" in workaround["caution"]
    assert repro("run", "repro.zip", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("bug", "kind", "stage"),
    [("fault", "device", "ptxas"), ("hang", "hang", "ptxas"), ("pipeline", "mismatch", "ptxas")],
)
def test_a_planted_compiler_bug_is_blamed_on_the_compiler(tmp_path, bug, kind, stage):
    said, bundle = shrink(tmp_path, CASES / "sound_norm.py", "--timeout", "4", env=planted(bug))
    assert "But it fails with no hints too." in said
    assert verdict(bundle) == (kind, "compiler", stage)
