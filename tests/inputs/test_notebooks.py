"""A notebook runs as it would in Jupyter, or is refused, and a part that was not run is never passed."""

import json
import subprocess
import sys

import pytest

from support import repro
from triton_repro import api
from triton_repro.inputs.read.extract import MAIN
from triton_repro.inputs.read.notebook import read_notebook
from triton_repro.inputs.source import Script
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings

COMPILES = "import triton\n\n@triton.jit\ndef k():\n    pass\n\nk[(1,)]()"


def saved(folder, *cells):
    folder.mkdir(exist_ok=True)
    path = folder / "nb.ipynb"
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    return path


def extract_of(path):
    return read_notebook(Script(path), Settings()).programs[0].make()


@pytest.mark.heavy
def test_it_runs_in_its_own_folder_and_follows_cd(tmp_path):
    cells = ["open('first', 'w')", "%cd sub\nimport beside\nopen(beside.NAME, 'w')", "%%writefile third.txt\na 'b'"]
    cells += ["%%writefile child.py\nopen('fourth', 'w')", "!python child.py"]
    path = saved(tmp_path / "book", *cells)
    (tmp_path / "book/sub").mkdir()
    (tmp_path / "book/sub/beside.py").write_text("NAME = 'second'")
    extract_of(path).write(tmp_path / "code")
    subprocess.run([sys.executable, "-B", tmp_path / "code" / MAIN], cwd=tmp_path, check=True)
    assert (tmp_path / "book/first").exists()
    assert sorted(file.name for file in (tmp_path / "book/sub").iterdir()) == [
        "beside.py",
        "fourth",
        "second",
        "third.txt",
    ]
    assert (tmp_path / "book/sub/third.txt").read_text() == "a 'b'\n"


@pytest.mark.parametrize(
    "magic", ["%cd $folder", "%cd -", "%pushd out", "%env A={b}", "%reset -f", "%store -r x", "x = !ls", "%run b.ipynb"]
)
def test_a_magic_that_cannot_be_followed_is_refused(tmp_path, magic):
    with pytest.raises(ReproError, match=r"cell 1: .* changes what the later cells do"):
        extract_of(saved(tmp_path, magic, "print(1)"))


@pytest.mark.parametrize("settings", [api.Settings(), api.Settings(api.parse_target("cuda:80"), allow_writes=True)])
def test_a_skipped_command_is_refused_where_the_later_cells_really_write(tmp_path, settings):
    with pytest.raises(ReproError, match="`!cp data backup` is not run"):
        api.capture(saved(tmp_path, "!cp data backup", "open('data', 'w')"), settings)
    assert not (tmp_path / "data").exists()


def test_a_skipped_command_that_touches_no_file_is_safe(tmp_path):
    assert extract_of(saved(tmp_path, "!pip install 'triton>=3'\n!nvidia-smi", "open('data', 'w')")).unsafe is None


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("cell", "flags", "exit_code"),
    [("!python k.py", [], 125), ("%%bash\npython k.py", ["--when", "shared > 0"], 125), ("%matplotlib inline", [], 1)],
)
def test_a_part_that_was_not_run_means_cannot_tell(tmp_path, cell, flags, exit_code):
    ran = repro("shrink", saved(tmp_path, COMPILES, cell), "--triton", "3.6.0", "--target", "cuda:80", "-j1", *flags)
    assert ran.returncode == exit_code, ran.stderr
    assert ("were not run:\n  cell 2" in ran.stderr) == (exit_code == 125)
