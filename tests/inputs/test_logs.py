"""IR files and logs as people hand them over. The logs come from real crashes."""

import contextlib
import functools
import gzip
import random
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from support import CorpusCase, release, repro
from triton_repro import api
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.ir_window import IR_LIMIT
from triton_repro.inputs.read.logs import chunks
from triton_repro.inputs.read.logs.chunks import LOG_LIMIT
from triton_repro.lang.ir.debug_info import without_debug_info
from triton_repro.lang.ir.lit import read_header
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.worker.shared.locations import without_locations

PASS = "tritongpu-optimize-thread-locality"
EMPTY = "module {\n  tt.func public @k() {\n    tt.return\n  }\n}\n"

# The shape of what `pallas_call(debug=True)` prints, with locations that MLIR cannot read back.
PALLAS = """\
The kernel jaxpr for pallas_call k at model.py:5:
{ lambda ; a:Ref{i8[32,32]}. let
  in () }

The Triton module for pallas_call k at model.py:5:
#loc = [unknown]
module @k {
  tt.func public @k(%p: !tt.ptr<i32> [unknown], %n: i8 [unknown]) {
    %a = tt.splat %n : i8 -> tensor<32x32xi8> [unknown]
    %z = arith.constant dense<0> : tensor<32x32xi32> "dot_general"(#loc1)
    %d = tt.dot %a, %a, %z : tensor<32x32xi8> * tensor<32x32xi8> -> tensor<32x32xi32> #loc2
    %q = tt.splat %p : !tt.ptr<i32> -> tensor<32x32x!tt.ptr<i32>> #loc2
    tt.store %q, %d : tensor<32x32x!tt.ptr<i32>> #loc2
    tt.return [unknown]
  } [unknown]
} [unknown]
#loc1 = model.py:6:17 to :40
"""


@pytest.fixture(scope="module")
def log_of(shrunk, tmp_path_factory):
    """What plain Python prints on stderr for a reduced case."""

    @functools.cache
    def run(name, version, **switches):
        folder, toolchain = tmp_path_factory.mktemp("log"), release(version)
        (folder / "kernel.py").write_text(api.read_bundle(shrunk(name)).script)
        env = {**toolchain.environment(folder), **switches}
        return subprocess.run([toolchain.python, "kernel.py"], cwd=folder, env=env, capture_output=True).stderr.decode()

    return run


def prefixed(log, prefix):
    return "".join(prefix(number) + line for number, line in enumerate(log.splitlines(keepends=True), 1))


def timestamped(log):
    return prefixed(log, lambda number: f"2026-03-01T10:{number // 60 % 60:02}:{number % 60:02}.{number * 7}Z ")


def two_ranks(log):
    return "".join(f"[rank3]: {line}[rank10]: step {{ done\n" for line in log.splitlines(keepends=True))


FORMS = {
    "timestamps": timestamped,
    "syslog": lambda log: prefixed(log, lambda number: f"Mar {number // 20 + 1:2} 10:00:01 node7 python[{number}]: "),
    "ranks": two_ranks,
    "colours": lambda log: prefixed(log, lambda _: "\x1b[36m(worker pid=12)\x1b[0m "),
    "markdown": lambda log: f"It crashes:\n\n```text\n{log}```\n\nThanks!",
    "quoted": lambda log: prefixed(log, lambda _: "> "),
    "pytest": lambda log: prefixed(log, lambda _: "E       "),
    "indented": lambda log: "1. It prints\n\n" + prefixed(log, lambda _: "    "),
    "one message": lambda log: log.replace("\n// -----// ", "\n2026-03-01 10:00:01 INFO stderr: // -----// "),
    "crlf": lambda log: timestamped(log).replace("\n", "\r\n"),
    "utf-16": lambda log: log.encode("utf-16"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "no-break spaces": lambda log: log.replace("  ", "\xa0 "),
}


def meaning(path):
    first = read_excerpts(path)[0]
    return first.text.split(), first.reproduces, first.history


@pytest.mark.needs_triton
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("version", ["3.0.0", "3.6.0"])
def test_the_form_of_a_log_changes_nothing(log_of, saved, form, version):
    log = log_of("decayed-row-sum", version, MLIR_ENABLE_DUMP="1")
    plain = meaning(saved(log))
    assert "scf.for" in plain[0] and any(PASS in name for name in plain[1] or plain[2][-1:])
    assert meaning(saved(FORMS[form](log))) == plain


@pytest.mark.needs_triton
def test_stderr_with_timestamps_shrinks_to_the_same_failure(log_of, saved, tmp_path):
    log = saved(timestamped(log_of("decayed-row-sum", "3.6.0")))
    result = repro("shrink", log, "--triton", "3.6.0", "--no-explain", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    manifest = api.read_bundle(tmp_path / "repro.zip").manifest
    assert CorpusCase("decayed-row-sum").facts["message"] in manifest["failure"]["message"]
    assert (manifest["pipeline"], manifest["target"], manifest["verified"]) == ([PASS], "cuda:80", True)


@pytest.mark.needs_triton
def test_a_dump_that_is_cut_off_gives_way_to_the_one_before(log_of, saved):
    log = log_of("decayed-row-sum", "3.0.0", MLIR_ENABLE_DUMP="1")
    finding = api.capture(saved(log[: log.rindex("scf.for")]), Settings(triton="3.0.0", jobs=1))
    assert finding.failure.pass_name == PASS
    assert "is cut off, so the IR before it was taken" in finding.suspect.notes[0]


@pytest.mark.needs_triton
def test_switches_that_only_print_are_no_difference(log_of, saved):
    log = log_of("decayed-row-sum", "3.6.0", MLIR_ENABLE_DUMP="1")
    assert "dump-intermediate-steps=true" in log
    assert api.capture(saved(log), Settings(triton="3.6.0", jobs=1)).suspect.notes == []


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("name", "version", "file", "stage"),
    [
        ("turing-fp32-dot", "3.0.0", "", "llir"),
        ("amd-pointer-select", "3.6.0", ".make_ttgir_early.repro.mlir", "ttgir"),  # it fails after these passes
        ("warp-specialize-narrow-tile", "3.6.0", ".make_ttgir.repro.mlir", "ttgir"),  # of a nested pass
    ],
)
def test_a_reproducer_file(log_of, tmp_path, name, version, file, stage):
    log_of(name, version, TRITON_REPRODUCER_PATH=str(tmp_path / "out"))
    assert file.replace("_early", "") in (Path(__file__).parents[2] / "docs/inputs.md").read_text()
    finding = api.capture(tmp_path / f"out{file}", Settings(triton=version, jobs=1))
    assert (finding.case.stage, finding.failure.kind.value) == (stage, CorpusCase(name).facts["kind"])


@pytest.mark.needs_triton
@pytest.mark.slow
def test_the_ptx_that_ptxas_refused_is_found_in_the_traceback(shrunk, saved):
    ptx = api.read_bundle(shrunk("cache-hint-conflict")).files["crash.ptx"].decode()
    log = f"Traceback (most recent call last):\n====\nInternal Triton PTX codegen error\n{ptx}====\nmore words\n"
    assert api.capture(saved(timestamped(log)), Settings(triton="3.6.0", jobs=1)).failure.kind.value == "ptxas"


@pytest.mark.needs_triton
def test_what_pallas_prints_with_options_added(saved):
    settings = Settings(parse_target("cuda:75"), triton="3.6.0", jobs=1)
    finding = api.capture(saved("// Options: num_warps=8\n" + PALLAS), settings)
    assert (finding.failure.pass_name, finding.case.options) == ("tritongpu-accelerate-matmul", (("num_warps", "8"),))


@pytest.mark.needs_triton
def test_onward_runs_more_than_the_run_line(saved):
    header = "// RUN: triton-opt %s --canonicalize\n// Target: cuda:75\n// Stage: ttir{}\n"
    settings = Settings(triton="3.6.0", jobs=1)
    with pytest.raises(NoFailure):
        api.capture(saved(header.format("") + PALLAS), settings)
    assert api.capture(saved(header.format(" onward") + PALLAS), settings).failure.stage == "ttgir"


@pytest.mark.needs_triton
def test_ir_that_compiles_is_no_failure(saved):
    with pytest.raises(NoFailure, match="`k` does not fail"):
        api.capture(saved(EMPTY, "k.ttir"), Settings(parse_target("cuda:80"), triton="3.6.0", jobs=1))


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (EMPTY.replace("tt.return", "tt.return %x : i32"), "k.ttir", ["k.ttir, line 3", "undeclared SSA value"]),
        ("#b = #triton_gpu.blocked<{}>\n" + EMPTY, "k.ttgir", ["line 1", "Triton 3.2 or earlier"]),
        ('target triple = "nvptx64"\ndefine void @k() {\n  what\n}\n', "k.ll", ["line 3", "expected instruction"]),
        (".version 8.0\n.target sm_80\n.entry k( {{\n", "k.ptx", ["line 3", "Parsing error"]),
    ],
    ids=["mlir", "old syntax", "llvm", "ptx"],
)
def test_ir_that_does_not_parse_is_no_crash(saved, tmp_path, text, name, words):
    result = repro("shrink", saved(text, name), "--triton", "3.6.0", "--target", "cuda:80", "-j1", cwd=tmp_path)
    assert result.returncode == 2
    assert [word for word in words if word not in " ".join(result.stderr.split())] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Segmentation fault\n", "holds no IR"),
        ("see\n" + EMPTY[:-6], "line 2: the IR that starts here is cut off"),
        (gzip.compress(EMPTY.encode()), "is compressed"),
        (b"ML\xefR\x00", "is bytecode"),
        ('module {\n  stablehlo.custom_call @"__gpu$xla.gpu.triton"()\n}\n', "debug=True"),
        ("module {\n" * 101 + "}\n" * 101, "line 101: the IR is nested more than 100 deep"),
        (f"// RUN: triton-opt -p {'a(' * 2000}{')' * 2000}\n{EMPTY}", "pipeline is nested more than 100 deep"),
    ],
    ids=["empty", "no IR", "cut off", "gzip", "bytecode", "StableHLO", "deep IR", "deep pipeline"],
)
def test_what_is_refused(saved, content, message):
    with pytest.raises(ReproError, match=message):
        read_excerpts(saved(content))


@pytest.mark.slow
def test_the_limits_of_size(saved):
    line = f'  "a.b"() {{s = "{"x" * 1000}"}} : () -> ()\n'
    assert read_excerpts(saved(f"module {{\n{line * 10_000}}}\n"))[0].text.count("a.b") == 10_000
    for size in (IR_LIMIT, 4 * IR_LIMIT):
        with pytest.raises(ReproError, match="larger than 16 MiB"):
            read_excerpts(saved(f"module {{\n{line * (size // 1000)}}}\n"))
    path = saved("")
    with path.open("wb") as sparse:
        sparse.truncate(LOG_LIMIT + 1)
    with pytest.raises(ReproError, match="larger than 8 GiB"):
        read_excerpts(path)


@pytest.mark.needs_triton
@pytest.mark.slow
def test_a_log_is_read_as_a_stream(log_of, saved, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 16 << 10)
    log, noise = log_of("decayed-row-sum", "3.6.0"), "step 1, loss 0.5\n" * 300_000
    expected, path = meaning(saved(log)), saved(noise + log + noise, "long.log")
    tracemalloc.start()
    first = read_excerpts(path)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (first.text.split(), first.reproduces, first.history) == expected
    assert first.line_in_file(1) == 300_000 + read_excerpts(saved(log))[0].line_in_file(1)
    assert peak < len(noise) / 2


def test_a_header_can_set_only_literals_and_compiler_switches():
    header = read_header("// Options: a=print(1)\n// Environment: LD_PRELOAD=x TRITON_PTXAS_PATH=y DISABLE_MMA_V3=1\n")
    assert (header.options, header.environment) == ((), (("DISABLE_MMA_V3", "1"),))


@pytest.mark.needs_triton
def test_a_damaged_log_is_read_or_refused(log_of, saved):
    log, read = log_of("decayed-row-sum", "3.6.0"), 0
    for seed in range(300):
        chance = random.Random(seed)
        at = chance.randrange(len(log))
        junk = chance.choice(["", "}", '"', "{-#", "\nmodule {\n", "\n#a = #b.c\n", "\n// -----// IR Dump Before "])
        with contextlib.suppress(ReproError):
            first = read_excerpts(saved(log[:at] + junk + log[at + chance.choice([0, 3, 3000]) :]))[0]
            assert first.line_in_file(10**6) <= log.count("\n") + 3
            read += 1
    assert 0 < read < 300


@pytest.mark.heavy
@pytest.mark.parametrize("piece", ['\\"', "loc(", " ", "\n", "// -----// IR Dump Before "])
def test_repeats_that_fuzzing_found_do_not_stall_the_readers(saved, piece):
    """A search that starts again at each repeat would take hours on these."""
    text = piece * 200_000
    assert without_locations(text) == without_debug_info(text) == text
    assert read_excerpts(saved(f"{EMPTY}module {{\n{text}\n}}\n"))[0].language == "mlir"


@pytest.mark.heavy
@pytest.mark.parametrize("piece", ["\r", "module attributes {"])
def test_repeats_before_the_ir_do_not_stall_the_readers(saved, piece):
    assert read_excerpts(saved(f"start\n{piece * 200_000} end\n{EMPTY}"))[0].text == EMPTY


@pytest.mark.needs_triton
@pytest.mark.parametrize("tail", ["", "  }\n}\n"])
def test_ir_that_is_mixed_within_lines_says_how_to_get_a_clean_copy(saved, tail):
    start = (
        '#a = #ttg.shared_memory\nmodule attributes {"ttg.num-warps" = 4 : i32} {\n  tt.func public @k() {\n    tt.re'
    )
    with pytest.raises(ReproError, match=r"mixed beyond repair.*TRITON_REPRODUCER_PATH"):
        api.capture(
            saved(f"crash\n{start}\n{start}turnturn\n{tail}"), Settings(parse_target("cuda:80"), triton="3.6.0", jobs=1)
        )
