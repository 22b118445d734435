"""--anonymize, going on from a bundle, releases and the API, on real crashes."""

import json
import re

import pytest

from support import IMPORTS, CorpusCase, cache_of, repro
from triton_repro import api
from triton_repro.report.bundle.archive import read_bundle, write_bundle

pytestmark = pytest.mark.needs_triton

TUNED = """\
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"SECRET_KEEP": keep}) for keep in ("", "evict_last")], key=[])
@triton.jit
def secret_kernel(secret_ptr, SECRET_KEEP: tl.constexpr):
    secret_value = tl.load(secret_ptr + 1, cache_modifier=".cg", eviction_policy=SECRET_KEEP)
    tl.store(secret_ptr, secret_value * 2)


secret_kernel[(1,)](torch.zeros(2, device="cuda"))
"""
WIDE_SUM = """\
import torch


@triton.jit
def wide_sum(p, n, decay):
    energy = tl.zeros([16], tl.float32)
    for _ in range(n):
        energy = energy * decay + tl.sum(tl.load(p + tl.zeros([16, 32], tl.int32)), axis=1)
    tl.store(p + tl.arange(0, 16), energy)


wide_sum[(1,)](torch.zeros(16, device="cuda"), 3, 0.5)
"""
FLAGS = ("--triton", "3.6.0", "--target", "cuda:80")
CALLED = ("--triton", "3.6.0")


@pytest.fixture
def cache_with(tmp_path, monkeypatch):
    return lambda *versions: monkeypatch.setenv("REPRO_CACHE_DIR", cache_of(tmp_path / "cache", *versions))


def test_an_anonymized_bundle_has_none_of_the_users_names(tmp_path, cache_with):
    cache_with("3.6.0")
    (tmp_path / "secret.py").write_text(TUNED)
    result = repro("shrink", "secret.py", *FLAGS, "--anonymize", "--include-original", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    bundle = read_bundle(tmp_path / "repro.zip")
    assert [name for name, data in bundle.files.items() if b"secret" in data.lower()] == []
    assert bundle.manifest["verified"]
    assert bundle.manifest["workarounds"][0]["change"] == {"arg_2": ""}
    assert "Set `SECRET_KEEP=''` in each failing `triton.Config`" in result.stdout
    assert re.search(r'configs=\[\n +triton.Config\(\{"SECRET_KEEP": \'\'\}, num_warps=4.*\),\n +\]', result.stdout)
    assert re.search(r"It comes from secret.py, lines 8[,-]", result.stdout)


@pytest.mark.slow
def test_a_name_in_the_message_is_renamed_too(tmp_path, cache_with):
    cache_with("3.6.0")
    source = "@triton.jit\ndef k(n):\n    return secret_typo\n\n\nk[(1,)](3)\n"
    (tmp_path / "k.py").write_text(IMPORTS + source)
    assert repro("shrink", "k.py", *FLAGS, "--anonymize", cwd=tmp_path).returncode == 0
    bundle = read_bundle(tmp_path / "repro.zip")
    assert "var_1 is not defined" in bundle.failure.message
    assert [name for name, data in bundle.files.items() if b"secret" in data] == []


@pytest.mark.slow
def test_going_on_from_a_bundle_keeps_what_it_knew(tmp_path, cache_with):
    cache_with("3.6.0")
    (tmp_path / "k.py").write_text(TUNED)
    path = tmp_path / "repro.zip"

    def shrink(*arguments):
        result = repro("shrink", *arguments, "--json", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    captured = shrink("k.py", *FLAGS, "--budget", "0")
    assert (captured["complete"], captured["holds_original"], captured["workarounds"]) == (False, True, [])
    reduced = shrink(path, *CALLED)
    assert reduced["workarounds"][0]["change"] == {"SECRET_KEEP": ""}
    assert [row["outcome"] for row in reduced["autotune"]] == ["ok", "same"]

    noted = {**reduced, "bisect": {"culprit": "3.0.0", "candidates": ["3.0.0"]}}
    write_bundle(path, {**read_bundle(path).files, "manifest.json": json.dumps(noted).encode()})
    for original in (tmp_path / "cache" / "originals").iterdir():
        original.unlink()  # as on another machine
    again = shrink(path, *CALLED)
    for key in ("kernel", "config", "workarounds", "autotune", "bisect"):
        assert again[key] == noted[key]
    assert again["size"]["source_tokens"][0] == captured["size"]["source_tokens"][0]


@pytest.mark.slow
def test_the_user_hears_of_the_release_that_fixed_it(tmp_path, cache_with):
    cache_with("3.0.0", "3.2.0", "3.3.1", "3.6.0")
    case = CorpusCase("turing-fp32-dot")
    result = repro("shrink", case.small, *case.flags, cwd=tmp_path, env={"TRITON_SERVER_TOKEN": "hush"})
    assert "Fixed in 3.3.1: the original kernel compiles there" in result.stdout
    bundle = read_bundle(tmp_path / "repro.zip")
    outcomes = [(row["version"], row["outcome"]) for row in bundle.manifest["releases"]]
    assert outcomes == [("3.0.0", "same"), ("3.2.0", "same"), ("3.3.1", "ok"), ("3.6.0", "ok")]
    assert "TRITON_SERVER_TOKEN is set" in result.stdout
    assert not any(b"TRITON_SERVER_TOKEN" in data or b"hush" in data for data in bundle.files.values())


@pytest.mark.slow
def test_a_fix_is_claimed_only_where_the_original_compiles(tmp_path, cache_with):
    cache_with("3.6.0", "3.7.1", "3.8.0", "3.9.0")
    case = CorpusCase("warp-specialize-narrow-tile")
    result = repro("shrink", case.script, *case.flags, cwd=tmp_path)
    assert "Fixed in 3.8.0: the original kernel compiles there." in result.stdout


@pytest.mark.slow
def test_the_original_may_need_more_warps_than_the_reduced_kernel(tmp_path, cache_with):
    cache_with("3.6.0")
    (tmp_path / "k.py").write_text(IMPORTS + WIDE_SUM)
    manifest = json.loads(repro("shrink", "k.py", *FLAGS, "--json", cwd=tmp_path).stdout)
    assert manifest["workarounds"][0]["change"] == {"num_warps": 16}


def test_a_release_older_than_the_gpu_is_noted(shrunk):
    bundle = read_bundle(shrunk("new-gpu-old-release-reduce"))
    assert b"triton 3.2.0 is older than the GPU" in bundle.files["issue.md"]


@pytest.mark.slow
def test_ctrl_c_while_explaining_keeps_the_finished_reduction(tmp_path, cache_with):
    class Impatient(api.Listener):
        def working(self, activity, detail=""):
            if "more workarounds" in activity:
                raise KeyboardInterrupt

    cache_with("3.6.0")
    settings = api.Settings(target=api.parse_target("cuda:80"), triton="3.6.0")
    result = api.shrink(CorpusCase("cache-hint-conflict").small, tmp_path / "repro.zip", settings, Impatient())
    manifest = result.bundle.manifest
    assert (result.shrunk.interrupted, manifest["complete"], manifest["explained"]) == (True, True, False)
    assert api.run(result.path, settings).verdict == "same"


PLANTED = '''\
"""acme docstring"""
import dataclasses
import enum

import torch
import triton
import triton.language as tl


class AcmeMode(str, enum.Enum):
    ACME_KEEP = "evict_last"
    ACME_OTHER = "acme_value"


@dataclasses.dataclass(frozen=True)
class AcmeShape:
    """acme class"""

    acme_width: int
    acme_label: str = "acme default"

    def __post_init__(self):
        object.__setattr__(self, "acme_twice", 2 * self.acme_width)


AcmeShape.ACME_LATE = 1
ACME_TAG = tl.constexpr("acme-tag")


@triton.constexpr_function
def acme_size(acme_shape):
    acme_pick = lambda acme_it: acme_it.acme_twice * AcmeShape.ACME_LATE  # acme comment
    acme_box = dict(acme_slot=f"acme {acme_shape.acme_label}", acme_raw=b"acme")
    try:
        return acme_pick(acme_it=acme_shape) if acme_box["acme_slot"] else 0
    except KeyError as acme_error:
        raise ValueError("acme: " + str(acme_error))


@triton.autotune([triton.Config({"ACME_ACT": act}) for act in ("acme_unreleased", "acme_gelu")], key=[])
@triton.heuristics({"ACME_NOTE": lambda a: a["ACME_ACT"] + "_acme"})
@triton.jit(do_not_specialize=["acme_n"])
def acme_kernel(acme_p, acme_n, ACME_SHAPE: tl.constexpr, ACME_MODE: tl.constexpr, ACME_ACT: tl.constexpr,
                ACME_NOTE: tl.constexpr, ACME_DEFAULT: tl.constexpr = "acme_default"):
    tl.static_assert(ACME_TAG != ACME_DEFAULT, "acme message")
    acme_at = acme_p + tl.arange(0, acme_size(ACME_SHAPE))
    if ACME_ACT == "acme_gelu":
        acme_x = tl.load(acme_at, cache_modifier=".cg", eviction_policy=ACME_MODE)
        acme_x = tl.inline_asm_elementwise(
            "{.reg .f32 acme_r; mov.f32 acme_r, $1; mov.f32 $0, acme_r;} // acme", "=f,f", [acme_x], tl.float32, True, 1
        )
        tl.device_print("acme print", acme_x + acme_n)


acme_kernel[(1,)](torch.zeros(64, device="cuda"), 3, AcmeShape(8), AcmeMode.ACME_KEEP)
'''


@pytest.mark.slow
def test_no_file_holds_a_name_that_was_planted_anywhere(tmp_path, cache_with):
    cache_with("3.6.0")
    (tmp_path / "acme.py").write_text(PLANTED)
    flags = [*FLAGS, "--anonymize", "--include-original"]
    env = {"TRITON_ACME": "acme"}
    result = repro("shrink", "acme.py", *flags, cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stderr
    bundle = read_bundle(tmp_path / "repro.zip")
    assert [line for data in bundle.files.values() for line in data.lower().splitlines() if b"acme" in line] == []
    assert [row["outcome"] for row in bundle.manifest["autotune"]] == ["ok", "same"]
    assert bundle.manifest["workarounds"]
    assert "class " not in bundle.case.source
    assert "'acme_unreleased'" in result.stdout


@pytest.mark.slow
def test_another_ptxas_is_offered_without_its_path(tmp_path, cache_with):
    cache_with("3.5.1", "3.6.0")
    (tmp_path / "k.py").write_text(IMPORTS + "@triton.jit\ndef k():\n    pass\n\n\nk[(1,)]()\n")
    result = repro("shrink", "k.py", "--triton", "3.5.1", "--target", "cuda:121", cwd=tmp_path)
    assert "Set `TRITON_PTXAS_PATH` to the path of ptxas" in result.stdout
    assert not any(b"/bin/ptxas" in data for data in read_bundle(tmp_path / "repro.zip").files.values())
