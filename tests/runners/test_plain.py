"""A script that says that it needs only Triton is verified with no torch."""

import pytest

from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.plain import run_without_torch

OPTIONAL = "try:\n    __import__('torch')\nexcept ImportError:\n    print('hidden')"


@pytest.mark.parametrize(
    ("script", "printed"),
    [(OPTIONAL, "hidden"), ("import torch; print(torch.mark)", "real"), ("print(__import__('torch').mark)", "real")],
    ids=["optional", "imported", "needed by a fork"],
)
def test_torch_is_hidden_unless_it_is_needed(tmp_path, script, printed):
    (tmp_path / "torch.py").write_text("mark = 'real'")
    assert run_without_torch(script, Toolchain(folders=(tmp_path,)), 60).stdout.strip() == printed
