"""torch believes in the device that --target names."""

import ast
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from support.hooked import H100, HEADER, MI300, run_hooked
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.hooked import program_environment
from triton_repro.worker.fake_gpu.vtables import virtual_methods_in

PROGRAM = Path(__file__).with_name("uses_of_torch.py").read_text()
USES = [node.name for node in ast.parse(PROGRAM).body if getattr(node, "decorator_list", None)]
RUN_AS_IT_IS = "exec(compile(open('script.py').read(), 'script.py', 'exec'))"  # so that no check is passed over
INTEL = {"backend": "xpu", "arch": "{}", "warp_size": 32, "name": "xpu:pvc"}


def errors_of_uses(folder, target, kind):
    run = run_hooked(folder, PROGRAM, target=target, command=("-c", RUN_AS_IT_IS, kind))
    assert run.code == 0, run.output
    return json.loads((folder / "uses.json").read_text())


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("target", "kind"),
    [
        (H100, "cuda"),
        pytest.param(MI300, "cuda", marks=pytest.mark.slow),
        pytest.param(INTEL, "xpu", marks=pytest.mark.slow),
    ],
    ids=["cuda", "hip", "xpu"],
)
def test_uses_of_torch(tmp_path, target, kind):
    errors = errors_of_uses(tmp_path, target, kind)
    assert not any(errors.values()), "\n".join(filter(None, errors.values()))
    assert kind != "cuda" or list(errors) == USES


@pytest.mark.needs_triton
def test_a_plain_script_loads_no_compiler_of_torch(tmp_path):
    text = """
import sys, torch
x = torch.randn(2048, 2048, device="cuda") * 0.1
x.half().softmax(0).sum()
print(torch.version.cuda, bool(torch.version.hip), {"torch._dynamo", "sympy"} & sys.modules.keys())
"""
    assert run_hooked(tmp_path, text, target=MI300).output == "None True set()\n"


@pytest.mark.needs_triton
def test_a_launch_waits_for_a_compile_in_a_pool(tmp_path):
    text = """
from concurrent.futures import ThreadPoolExecutor
@triton.jit
def kernel(p):
    tl.store(p, 1.0)
with ThreadPoolExecutor(1) as pool, triton.AsyncCompileMode(pool):
    print(type(kernel[(1,)](Pointer())).__name__)
"""
    assert run_hooked(tmp_path, HEADER + text).output == "CompiledKernel\n"


@pytest.mark.needs_triton
def test_a_torch_that_lacks_a_part_is_named(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.13.1'\n")
    run = run_hooked(tmp_path, "import torch")
    assert run.code == 1
    assert run.output.startswith("RuntimeError: --target cannot stand in for a GPU with torch 1.13.1")
    assert run.output.endswith("Install torch 2.6 or later with pip, or run on a GPU without --target.\n")


@pytest.mark.parametrize(
    ("target", "command", "output"),
    [
        ("cuda:90", "nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader", "NVIDIA H100 80GB HBM3, 9.0\n"),
        ("cuda:75", "nvidia-smi --query-gpu memory.total --format csv", "memory.total [MiB]\n16384 MiB\n"),
        ("cuda:75", "nvidia-smi -i 0 --query-gpu=clocks.max.sm --format=csv,noheader,nounits", "1500\n"),
        ("cuda:75", "nvidia-smi -L | cut -d'(' -f1", "GPU 0: Tesla T4 \n"),
        ("cuda:75", "nvidia-smi --query-compute-apps=pid --format=csv,noheader", ""),
        ("hip:gfx942", "rocm-smi >/dev/null && rocminfo | grep -o 'gfx.*'", "gfx942\n"),
    ],
)
def test_the_vendors_tools_describe_the_target(tmp_path, target, command, output):
    env = {**os.environ, **program_environment(Toolchain(), parse_target(target), tmp_path / "a b")}
    assert subprocess.run(command, shell=True, env=env, capture_output=True, text=True, check=True).stdout == output


@pytest.mark.parametrize("seed", range(20))
def test_virtual_methods_are_read_in_order(seed):
    chance = random.Random(seed)
    noise = [
        "// virtual int commented();",
        "/* virtual\n int commented(); */",
        "void inherited() const override {\n    return;\n  }",
        "#ifdef USE_ROCM\n  virtual bool only_on_rocm();\n#endif",
    ]
    methods = [(f"m{n}", chance.choice(["bool", "void*", "const Stream&"])) for n in range(chance.randrange(8))]
    members = [
        f"{chance.choice(noise)}\n  virtual {result} {name}(\n int a = f()) const = 0;" for name, result in methods
    ]
    header = "struct API Hooks;\nstruct API Hooks : Base {{\n{}\n  virtual ~Hooks();\n}};\nvirtual int b();"
    found = virtual_methods_in(header.format("\n".join(members)), "Hooks", has_rocm=False)
    assert found == [*methods, ("~Hooks", ""), ("~Hooks", "")]
