"""What the default bundles of real crashes say, and what they keep to themselves."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile

import pytest
from markdown_it import MarkdownIt

from support import CORPUS, CorpusCase, cache_of, compiler, corpus_crashes, release
from support import repro as run_repro
from triton_repro import api
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.model.variation import Place, Variation
from triton_repro.oracle.variations.apply import varied
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

NAMES = [case.name for case in corpus_crashes()]


def original_case(name, bundle):
    case = CorpusCase(name)
    settings = Settings(target=parse_target(case.facts["target"]), triton=case.facts["triton"])
    return bundle.find_original() or api.capture(case.script, settings).case


def test_four_warps_get_around_the_chained_dot(shrunk):
    manifest = read_bundle(shrunk("chained-dot-eight-warps")).manifest
    assert manifest["workarounds"][0]["change"] == {"num_warps": 4}
    assert [row["outcome"] for row in manifest["autotune"]] == ["ok", "ok", "same", "ok"]
    matters = {row["name"]: row["matters"] for row in manifest["conditions"]}
    assert (matters["num_warps"], matters["target"], matters["num_stages"]) == (True, True, False)


def test_one_stage_gets_around_the_pipeliner(shrunk):
    first = read_bundle(shrunk("pipelined-branch-dot")).manifest["workarounds"][0]
    assert (first["change"], first["where"], first["sets"]) == ({"DEPTH": 1}, "argument", {"num_stages": 1})


@pytest.mark.parametrize("name", NAMES)
def test_the_original_compiles_under_every_workaround(name, shrunk):
    bundle = read_bundle(shrunk(name))
    original = original_case(name, bundle)
    with compiler(CorpusCase(name).facts["triton"]) as runner:
        assert runner.run(original).failure
        for workaround in bundle.manifest["workarounds"]:
            ((knob, value),) = workaround["change"].items()
            outcome = runner.run(varied(original, Variation(Place(workaround["where"]), knob, value)))
            assert outcome.passed, workaround
            assert not outcome.facts.resources.excess(original.target)


@pytest.mark.parametrize("name", NAMES)
def test_the_block_in_the_issue_reproduces_the_failure(name, shrunk, tmp_path):
    facts = CorpusCase(name).facts
    bundle = read_bundle(shrunk(name))
    tokens = MarkdownIt().parse(bundle.files["issue.md"].decode())
    (block,) = [token.content for token in tokens if token.info == "python"]
    (tmp_path / "pasted.py").write_text(block)
    env = release(facts["triton"]).environment(tmp_path)
    result = subprocess.run([sys.executable, "pasted.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode != 0
    if facts["message"]:
        assert facts["message"] in result.stdout + result.stderr
    else:
        assert result.returncode < 0 or "PassManager::run failed" in result.stderr


@pytest.mark.parametrize("name", NAMES)
def test_a_default_bundle_holds_no_path_and_no_removed_helper(name, shrunk):
    bundle = read_bundle(shrunk(name))

    def functions(source):
        return {node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}

    removed = functions(CorpusCase(name).script.read_text()) - functions(bundle.case.source)
    folders = [os.path.expanduser("~"), tempfile.gettempdir(), str(CORPUS.parent), sys.prefix]
    for member, data in bundle.files.items():
        text = data.decode()
        assert [folder for folder in folders if f"{folder}/" in text] == [], member
        assert [helper for helper in removed if re.search(rf"(def |@|[\"'.]){helper}(\b|__)", text)] == [], member
    assert not any(member.startswith("original/") for member in bundle.files)


@pytest.mark.slow
def test_every_side_find_fails_as_a_plain_script(shrunk, tmp_path):
    bundle = read_bundle(shrunk("generated-expert-ffn"))
    assert bundle.manifest["side_finds"], json.dumps(bundle.manifest["conditions"])
    for find in bundle.manifest["side_finds"]:
        (tmp_path / "side.py").write_bytes(bundle.files[find["script"]])
        env = release("3.6.0").environment(tmp_path)
        result = subprocess.run([sys.executable, "side.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode != 0
        assert find["failure"]["message"].rpartition(": ")[2] in result.stderr


@pytest.mark.slow
def test_a_release_that_refuses_the_kernel_does_not_hide_an_illegal_reduction(tmp_path):
    case = CorpusCase("while-block-pointer")
    path = tmp_path / "repro.zip"
    env = {"REPRO_CACHE_DIR": cache_of(tmp_path / "cache", "3.0.0", "3.1.0", "3.7.1", "3.8.0", "3.9.0")}
    assert run_repro("shrink", case.script, *case.flags, "--no-explain", "-o", path, env=env).returncode == 0
    assert [run_repro("run", path, "--triton", version).returncode for version in ("3.7.1", "3.8.0")] == [1, 0]
