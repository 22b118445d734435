"""Which Triton a torch requires, from the table, the installed torch and an index on this machine."""

import functools
import http.server
import os
import sys
import threading

import pytest
from packaging.version import Version

from triton_repro.model.torch_pins import pin_in, stored_pin
from triton_repro.toolchains.pip import describe_interpreter, pip_settings
from triton_repro.toolchains.torch_pins import find_pin

LINUX = "cp311-cp311-manylinux_2_28_x86_64.whl"


@pytest.fixture(autouse=True)
def forget_the_settings():
    for ask in (describe_interpreter, pip_settings):
        ask.cache_clear()
    yield
    for ask in (describe_interpreter, pip_settings):
        ask.cache_clear()


@pytest.fixture
def asked_paths(tmp_path, monkeypatch):
    """Serve pip's only index, and return the list of the paths that it is asked for."""
    pins = {
        "torch-2.98.0-cp311-cp311-win_amd64.whl": "filelock",
        f"torch-2.98.0-{LINUX}": 'triton~=3.97.0; platform_machine == "x86_64"',
        f"torch-2.98.0+cpu-{LINUX}": "filelock",
        f"torch-2.99.0.dev20270101+cu130-{LINUX}": "pytorch-triton==3.98.0+git0123abcd",
    }
    (tmp_path / "torch").mkdir()
    links = [f'<a href="../{name.replace("+", "%2B")}#sha256=0">x</a>' for name in [*pins, f"torch-2.97.0-{LINUX}"]]
    (tmp_path / "torch/index.html").write_text("\n".join(links))
    for name, pin in pins.items():
        (tmp_path / f"{name}.metadata").write_text(f"Name: torch\nRequires-Dist: {pin}\n")
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:secret@127.0.0.1:{server.server_port}")
        for name in ("PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX"):
            monkeypatch.delenv(name, raising=False)
        yield paths
        server.shutdown()


def required_by(torch):
    pin = find_pin(Version(torch), sys.executable)
    return pin and str(pin.versions)


def test_the_table_is_not_guessed_from():
    asked = ["2.9", "2.9.0", "2.9.1+cu128", "2.9.2", "2.10.0.dev20251001", "2.99"]
    pins = [stored_pin(Version(torch)) for torch in asked]
    assert [pin and str(pin.oldest) for pin in pins] == ["3.5.1", "3.5.0", "3.5.1", None, None, None]


def test_a_range_means_its_newest_release():
    pin = pin_in("2.14.1", ["not a requirement!", "triton-kernels==1.0", "triton~=3.8.0"])
    assert str(pin.triton_among(map(Version, ["3.8.0", "3.8.2", "3.9.0"]))) == "3.8.2"
    assert str(pin.triton_among([])) == "3.8.0"


def test_the_installed_torch_comes_before_the_table(tmp_path, monkeypatch):
    (tmp_path / "torch-2.9.0+rocm.dist-info").mkdir()
    metadata = 'Name: torch\nVersion: 2.9.0+rocm\nRequires-Dist: pytorch-triton-rocm==3.4.0; os_name == "other"\n'
    (tmp_path / "torch-2.9.0+rocm.dist-info/METADATA").write_text(metadata)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert [required_by(torch) for torch in ("2.9", "2.9.0", "2.9.1")] == ["==3.4.0", "==3.4.0", "==3.5.1"]


def test_the_index_tells_of_a_new_torch_and_no_wheel_is_fetched(asked_paths):
    found = [required_by(torch) for torch in ("2.98", "2.99.0.dev20270101", "2.97", "2.99")]
    assert found == ["~=3.97.0", "==3.98.0+git0123abcd", None, None]
    assert not [path for path in asked_paths if path.endswith(".whl")]


def test_offline_or_with_a_stored_pin_no_index_is_asked(asked_paths, monkeypatch):
    assert required_by("2.8") == "==3.4.0"
    monkeypatch.setenv("REPRO_OFFLINE", "1")
    assert (required_by("2.98"), asked_paths) == (None, [])
