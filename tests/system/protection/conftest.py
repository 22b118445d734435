import tempfile
from pathlib import Path

import pytest

from triton_repro.system.guard import remove_folder


@pytest.fixture
def top(monkeypatch):
    """A folder in /tmp that any user can enter, with a working folder, a home and a temporary folder in it."""
    folder = Path(tempfile.mkdtemp(prefix="files-", dir="/tmp")).resolve()
    folder.chmod(0o755)
    for name in ("work", "home", "tmp"):
        (folder / name).mkdir()
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    yield folder
    remove_folder(str(folder))
