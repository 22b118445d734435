"""The IR of real crashes: in the bundle, as an input again, and through our parser."""

import statistics

import pytest

from support import CorpusCase, corpus_crashes, printed
from triton_repro import api
from triton_repro.commands.capture import open_suspects
from triton_repro.commands.context import open_context
from triton_repro.inputs.source import Script
from triton_repro.lang.ir.parser import parse
from triton_repro.model.case import IrCase
from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import compare
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target

pytestmark = pytest.mark.needs_triton

CRASHES = [case for case in corpus_crashes() if case.facts["stage"] != "frontend"]


def test_the_median_is_a_dozen_operations_and_one_pass(shrunk):
    manifests = [api.read_bundle(shrunk(case.name)).manifest for case in CRASHES]
    in_a_pass = [manifest for manifest in manifests if manifest["failure"]["pass"]]
    assert len(in_a_pass) >= 5
    assert statistics.median(manifest["size"]["ir_ops"][1] for manifest in in_a_pass) <= 12
    assert statistics.median(len(manifest["pipeline"]) for manifest in in_a_pass) == 1


@pytest.mark.parametrize("case", CRASHES, ids=lambda case: case.name)
def test_the_reduced_ir_fails_in_the_same_way(case, shrunk, saved):
    bundle = api.read_bundle(shrunk(case.name))
    name, passes = bundle.manifest["ir_file"], bundle.manifest["passes"]
    finding = api.capture(saved(bundle.files[name], name), Settings(triton=case.facts["triton"], jobs=1))
    assert compare(bundle.failure, finding.failure) is Verdict.SAME
    assert [step for step in passes if step["failed"]] == passes[-1:]
    assert all(step["file"] in bundle.files for step in passes)


def test_reduced_ptx_comes_back_unchanged(shrunk, saved, tmp_path):
    ptx = api.read_bundle(shrunk("cache-hint-conflict")).files["crash.ptx"]
    again = api.shrink(saved(ptx, "crash.ptx"), tmp_path / "again.zip", Settings(triton="3.6.0"), explain=False).bundle
    assert (again.files["crash.ptx"], again.manifest["size"]["ir_ops"]) == (ptx, [11, 11])


def test_ptx_is_reduced_to_its_one_bad_instruction(shrunk):
    lines = api.read_bundle(shrunk("cache-hint-conflict")).files["crash.ptx"].decode().split("\n")
    assert [line.split()[0].split(".L1")[0] for line in lines[4:] if line] == (
        [".version", ".target", ".address_size", ".visible", ")", "{", ".reg", ".reg", "ld.global.cg", "ret;", "}"]
    )


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("turing-int8-dot", "// RUN: triton-opt %s --tritongpu-accelerate-matmul | FileCheck %s"),
        ("pipelined-branch-dot", "// RUN: triton-opt %s --tritongpu-pipeline=num-stages=3 | FileCheck %s"),
        ("cache-hint-conflict", "// RUN: ptxas -lineinfo --gpu-name=sm_80 %s -o %t"),
        (
            "new-gpu-old-release-reduce",
            "; RUN: llc -mtriple=nvptx64-nvidia-cuda -mcpu=sm_120a -nvptx-short-ptr -O3 "
            "-fp-contract=fast -mattr=+ptx83 %s -o %t",
        ),
    ],
)
def test_the_run_line(name, line, shrunk):
    bundle = api.read_bundle(shrunk(name))
    assert bundle.files[bundle.manifest["ir_file"]].decode().partition("\n")[0] == line


def assert_nothing_is_lost(texts, runner, target):
    """Triton prints what we printed just as it prints the original, locations included."""

    def generic(text):
        return printed(IrCase(text, "llir", (), (), target), "generic", runner)

    assert texts
    for text in texts:
        theirs = generic(text)
        assert theirs.count('"builtin.module"') == 1
        assert generic(str(parse(theirs))) == theirs


@pytest.mark.parametrize("case", CRASHES, ids=lambda case: case.name)
def test_parsing_then_printing_a_bundles_passes_loses_nothing(case, shrunk, runner_for):
    bundle = api.read_bundle(shrunk(case.name))
    files = [each["file"] for each in bundle.manifest["passes"] if each["file"].endswith(".mlir")]
    texts = {bundle.files[name].decode() for name in files}
    assert_nothing_is_lost(texts, runner_for(case.facts["triton"]), bundle.case.target)


@pytest.mark.parametrize("name", ["generated-expert-ffn", "new-gpu-old-release-reduce"])
def test_parsing_then_printing_a_whole_kernels_passes_loses_nothing(name):
    case = CorpusCase(name)
    settings = Settings(parse_target(case.facts["target"]), triton=case.facts["triton"], jobs=1)
    with open_context(settings) as context:
        runner, suspects = open_suspects(Script(case.script), context)
        texts = {step.text for step in runner.trace(suspects[0].case).inputs if step.suffix == "mlir"}
        assert_nothing_is_lost(texts, runner, settings.target)
