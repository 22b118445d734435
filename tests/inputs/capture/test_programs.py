"""Finding the failure in programs as people really start them."""

import sys
import textwrap

import pytest

from support import CorpusCase, repro
from triton_repro import api
from triton_repro.inputs.source import Command, classify
from triton_repro.model.failure import Kind
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

CRASH = CorpusCase("turing-int8-dot")
HEADER = "import torch, triton, triton.language as tl\n"
KERNELS = """
@triton.jit
def fine(p):
    tl.store(p, 1)

@triton.jit
def refused(p, POLICY: tl.constexpr = "evict_last"):
    tl.store(p, tl.load(p + 1, cache_modifier=".cg", eviction_policy=POLICY))

@triton.jit
def widened(p):
    x = tl.load(p + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :])
    tl.store(p, tl.sum(tl.dot(x, x)))

x = torch.empty(1024, device="cuda", dtype=torch.int8)
"""


def capture(source, triton="3.6.0", target="cuda:75", **settings):
    return api.capture(source, Settings(target=parse_target(target), triton=triton, jobs=1, **settings))


@pytest.fixture
def script(tmp_path):
    def write(body):
        (tmp_path / "script.py").write_text(HEADER + KERNELS + textwrap.dedent(body))
        return tmp_path / "script.py"

    return write


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package on the path whose `ops` module is a corpus script."""
    package = tmp_path / "site-packages/conv"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "ops.py").write_text(CRASH.script.read_text().replace('if __name__ == "__main__":', "def run():"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    return package


def assert_is_the_crash(bundle_path):
    manifest = read_bundle(bundle_path).manifest
    assert (manifest["kernel"], manifest["origin"]["module"]) == ("quant_linear_kernel", "conv.ops")
    assert CRASH.facts["message"] in manifest["failure"]["message"]
    assert manifest["size"]["source_tokens"] == [524, 34]


def test_one_of_several_spawned_ranks_under_python_m(installed, tmp_path):
    (installed / "train.py").write_text(
        "import time, torch.multiprocessing\n"
        "from conv import ops\n"
        "def rank(index):\n"
        "    ops.run() if index else time.sleep(600)\n"
        "if __name__ == '__main__':\n"
        "    torch.multiprocessing.spawn(rank, nprocs=3)\n"
    )
    result = repro("shrink", *CRASH.flags, "--no-explain", "--", sys.executable, "-m", "conv.train", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "other failures" not in result.stdout
    assert_is_the_crash(tmp_path / "repro.zip")


@pytest.mark.slow
def test_under_pytest(installed, tmp_path):
    (tmp_path / "test_op.py").write_text("from conv import ops\ndef test_conv():\n    ops.run()\n")
    result = repro(
        "shrink", *CRASH.flags, "--no-explain", "--", sys.executable, "-m", "pytest", "-k", "conv", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert_is_the_crash(tmp_path / "repro.zip")


def test_a_shell_script_and_the_users_own_sitecustomize(script, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import builtins\nbuiltins.CUSTOMIZED = True\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    path = script("assert CUSTOMIZED\nrefused[(1,)](x)")
    assert capture(Command(("sh", "-c", f'"{sys.executable}" "{path}"; exit 0'))).failure.kind is Kind.PTXAS


@pytest.mark.parametrize(
    "launch",
    [
        "import threading\nthreading.Thread(target=lambda: refused[(1,)](torch.empty(2, device='cuda'))).start()",
        "import os\nos.wait() if os.fork() else refused[(1,)](x)",
        "refused.warmup(torch.float32, grid=(1,))",
        "fine[(1,)](x)\ntorch.testing.assert_close(x, x + 1)\nassert torch.allclose(x, x + 1)\nrefused[(1,)](x)",
        """
        class Op(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            @staticmethod
            def backward(ctx, grad):
                assert grad.is_cuda
                refused[(1,)](torch.empty(2, device=grad.device))
        Op.apply(torch.ones(2, device="cuda", requires_grad=True)).sum().backward()
        """,
    ],
    ids=["thread", "fork", "warmup", "after-checks", "backward"],
)
def test_wherever_the_compile_starts(script, launch):
    assert capture(script(launch)).suspect.kernel == "refused"


def test_an_error_that_the_autotuner_swallows_counts_and_later_work_is_skipped(script):
    finding = capture(
        script("""
        import time
        configs = [triton.Config({"POLICY": policy}, num_warps=2) for policy in ("", "evict_last")]
        triton.autotune(configs, key=[])(refused)[(1,)](x)
        time.sleep(6000)
        """),
        timeout=5,
    )
    assert finding.failure.kind is Kind.PTXAS
    assert finding.suspect.config == {"POLICY": "'evict_last'", "num_warps": "2", "num_stages": "3"}


def test_the_failure_that_ended_the_program_comes_first(script):
    path = script("try:\n    refused[(1,)](x)\nexcept Exception:\n    widened[(1,)](x)")
    finding = capture(path)
    assert finding.suspect.kernel == "widened"
    assert [(number, other.kernel) for number, other, _ in finding.others] == [(2, "refused")]
    assert capture(path, pick=2).suspect.kernel == "refused"


def test_a_script_gets_its_arguments_and_a_believable_device(script):
    path = script("""
        import sys
        assert sys.argv[1:] == ["--batch", "8"]
        assert torch.cuda.is_available() and x.device.type == "cuda" and "H100" in torch.cuda.get_device_name(x.device)
        assert torch.cuda.get_device_capability() == (9, 0)
        assert torch.cuda.get_device_properties(0).multi_processor_count == 132
        assert triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"] == 232448
        with torch.cuda.device(None), torch.cuda.stream(torch.cuda.Stream()):
            torch.nn.Linear(2, 2).cuda().to(x.device)(torch.randn(2, generator=torch.Generator("cuda"), device=0))
        refused[(1,)](x)
    """)
    assert capture(classify(path, ["--batch", "8"]), target="cuda:90").failure.kind is Kind.PTXAS


def test_a_switch_set_by_the_program_is_part_of_the_case_and_other_variables_are_not(script):
    path = script("import os\nos.environ.update(DISABLE_MMA_V3='1', TRITON_SERVER_TOKEN='secret')\nrefused[(1,)](x)")
    assert capture(path).case.environment == (("DISABLE_MMA_V3", "1"),)


@pytest.mark.slow
def test_a_bundle_written_at_once_is_reduced_later(tmp_path):
    case = CorpusCase("turing-fp32-dot")
    first = repro("shrink", case.script, *case.flags, "--budget", "0", "-o", "raw.zip", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "may hold your original" in first.stdout
    raw = read_bundle(tmp_path / "raw.zip").manifest
    assert (raw["complete"], raw["size"]["source_tokens"]) == (False, [481, 481])
    second = repro("shrink", "raw.zip", "--triton", "3.0.0", "--no-explain", cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    reduced = read_bundle(tmp_path / "repro.zip").manifest
    assert (reduced["complete"], reduced["failure"]["message"]) == (True, "IndexError: map::at")
    assert reduced["size"]["source_tokens"][1] <= 62


@pytest.mark.parametrize(
    ("triton", "choice"),
    [("3.2.0", "import os; os.environ['TRITON_CACHE_DIR'] = {!r}"), ("3.6.0", "triton.knobs.cache.dir = {!r}")],
    ids=["variable", "knob"],
)
def test_a_cache_that_the_program_chooses_stays_as_it_is(script, tmp_path, triton, choice):
    body = choice.format(str(tmp_path / "theirs")) + "\nfine[(1,)](x)\nrefused[(1,)](x)"
    assert capture(script(body), triton, "cuda:80").suspect.kernel == "refused"
    assert not (tmp_path / "theirs").exists()
