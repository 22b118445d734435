"""An interpreter whose torch has no bytecode."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

from triton_repro.toolchains.bytecode import SharingBytecode, bytecode_variables


def python_with_torch(folder):
    venv.create(folder, symlinks=True)
    torch = next(folder.glob("lib/python3*/site-packages")) / "torch"
    torch.mkdir()
    (torch / "__init__.py").touch()
    return str(folder / "bin" / "python"), torch


@pytest.mark.heavy
def test_it_is_written_outside_the_installation(tmp_path):
    python, torch = python_with_torch(tmp_path / "env")
    env = SharingBytecode(python).environment(tmp_path)
    script = "import json, torch; print(json.__cached__, torch.__cached__)"
    of_json, of_torch = map(Path, subprocess.check_output([python, "-c", script], env=env, text=True).split())
    assert of_torch.is_file() and of_torch.is_relative_to(env["PYTHONPYCACHEPREFIX"])
    assert [path.name for path in torch.iterdir()] == ["__init__.py"]
    assert of_json.is_symlink() == Path(sys.modules["json"].__cached__).exists()


def test_bytecode_that_is_there_stays_in_use(tmp_path):
    python, torch = python_with_torch(tmp_path / "env")
    (torch / "__pycache__").mkdir()
    assert bytecode_variables(python) == {}
