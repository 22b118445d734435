import json
import random
from pathlib import Path

import pytest

from support import repro
from support.clusters import Cluster
from support.kernels import SQUARE
from triton_repro.commands.context import open_context
from triton_repro.lang.python.condition import Expression
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.oracle.goals.table import goal_from_settings
from triton_repro.report.bundle.archive import json_bytes, read_bundle, write_bundle

LOST = '"mma.sync" in base.ptx and "mma.sync" not in ptx'


def goal_for(text, target="cuda:90"):
    with open_context(Settings(when=text, target=parse_target(target))) as context:
        return goal_from_settings(context)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("regs > 64", "there is no `regs`. The names are shared, registers"),
        ("shared >", "not a Python expression"),
        ("'x' in amdgcn", "there is no `amdgcn`"),
        ("shared > base.shard", "there is no `shard`"),
        ("shared > base.shared", "--baseline"),
        ("True", "must read one of"),
        ("(" * 500 + "shared" + ")" * 500, "not a Python expression"),
    ],
)
def test_a_bad_expression_is_refused(text, said):
    with pytest.raises(ReproError, match=said):
        goal_for(text)


@pytest.mark.parametrize(
    ("text", "stage"),
    [("'dot' in ttir", "ttir"), ("shared and 'x' in ttgir", "llir"), ("'x' in ptx", "ptx"), ("spills", None)],
)
def test_it_compiles_only_as_far_as_its_names_need(text, stage):
    stop = goal_for(text).stop_after
    assert (stop and stop.stage) == stage


def test_binding_the_baseline_keeps_the_value():
    chance = random.Random(16)
    atoms = ["shared", "base.shared", "base.spills", "3", "ptx.count('a')", "len(base.ptx)", "('aa' in base.ptx)"]
    atoms += ["sum(c in base.ptx for c in ptx)", "len([c for c in base.ptx if c == 'a'])"]

    def text(depth):
        sign = chance.choice(["+", "-", ">", "==", "and", "or"])
        return f"({text(depth - 1)} {sign} {text(depth - 1)})" if depth else chance.choice(atoms)

    def values():
        return {
            "shared": chance.randrange(5),
            "spills": chance.randrange(5),
            "ptx": "".join(chance.choices("ab'", k=4)),
        }

    for _ in range(200):
        expression, here, base = Expression(text(chance.randrange(4))), values(), values()
        bound = Expression(str(expression.bound(base)))
        assert not bound.base_names and bound.evaluate(here) == expression.evaluate(here, base)


@pytest.mark.needs_triton
@pytest.mark.slow
def test_lost_tensor_cores_are_reduced_rerun_and_bisected(folder):
    folder(SQUARE, "3.2.0", "3.3.0")
    flags = ["--triton", "3.3.0", "--target", "cuda:75", "--no-explain", "--baseline", "3.2.0", "--when", LOST]
    ran = repro("shrink", "k.py", *flags)
    assert ran.returncode == 0, ran.stderr
    bundle = read_bundle("repro.zip")
    assert (bundle.manifest["format"], bundle.manifest["verified"]) == (2, True)
    assert "tl.dot" in bundle.script and "empty kernel" not in ran.stderr
    assert "first differ after pass tritongpu-accelerate-matmul" in bundle.files["issue.md"].decode()
    assert [repro("run", "--triton", version).returncode for version in ("3.3.0", "3.2.0")] == [1, 0]

    other = repro("bisect", "3.2.0..3.3.0", "--when", "ptx.count('mma') < base.ptx.count('mma')", "--json")
    assert json.loads(other.stdout)["culprit"] == "3.3.0"
    assert read_bundle("repro.zip").files == bundle.files  # that was another question

    failure = {**bundle.manifest["failure"], "message": "shared or open('planted', 'w')"}
    write_bundle(
        bundle_path := Path("repro.zip"),
        {**bundle.files, "manifest.json": json_bytes({**bundle.manifest, "failure": failure})},
    )
    shown = repro("show", bundle_path)
    assert shown.returncode == 0 and "planted" in shown.stdout and not Path("planted").exists()


@pytest.mark.needs_triton
def test_a_condition_that_an_empty_kernel_meets_gets_a_warning(folder):
    folder(SQUARE, "3.3.0")
    flags = ["--triton", "3.3.0", "--target", "cuda:75", "--no-explain", "--when", "'wgmma' not in ttir"]
    ran = repro("shrink", "k.py", *flags)
    assert "holds for an empty kernel too" in ran.stdout + ran.stderr


@pytest.mark.needs_triton
@pytest.mark.slow
def test_it_is_judged_on_a_cluster(folder):
    with Cluster(folder(SQUARE, "3.2.0", "3.3.0") / "cluster") as cluster:
        cluster.add_workers(1)
        ran = repro(
            "bisect",
            "3.2.0..3.3.0",
            "k.py",
            "--target",
            "cuda:75",
            "--when",
            LOST,
            "--cluster",
            cluster.address,
            "--json",
        )
    assert json.loads(ran.stdout)["culprit"] == "3.3.0"
