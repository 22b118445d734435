import json
import shutil

import pytest

from support import repro
from triton_repro.report.bundle.archive import read_bundle, write_bundle

pytestmark = pytest.mark.needs_triton


def test_a_folder_of_bundles_is_grouped_by_failure(shrunk, tmp_path):
    (tmp_path / "more").mkdir()
    shutil.copy(shrunk("pipelined-branch-dot"), tmp_path / "a.zip")
    shutil.copy(shrunk("cache-hint-conflict"), tmp_path / "b.zip")
    shutil.copy(shrunk("cache-hint-conflict"), tmp_path / "more" / "c.ZIP")
    (tmp_path / "d.zip").write_text("<html>Sign in</html>")
    result = repro("run", ".", "--triton", "3.6.0", "--json", cwd=tmp_path)
    assert result.returncode == 1
    found = json.loads(result.stdout)
    groups = [[(each["path"], each["outcome"]) for each in group["bundles"]] for group in found["groups"]]
    assert groups == [[("b.zip", "same"), ("more/c.ZIP", "same")], [("a.zip", "ok")]]
    assert [each["path"] for each in found["unreadable"]] == ["d.zip"]
    assert repro("run", "a.zip", "d.zip", "--triton", "3.6.0", cwd=tmp_path).returncode == 2


def test_an_empty_folder_is_bad_input(tmp_path):
    result = repro("run", ".", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (2, ". holds no .zip file. Give bundles, or a folder of them.\n")


def test_a_flaky_bundle_is_run_until_it_fails(shrunk, tmp_path):
    bundle = read_bundle(shrunk("cache-hint-conflict"))
    count = tmp_path / "count"
    third_time = (
        f"with open({str(count)!r}, 'a') as file:\n    file.write('x')\n    KEEP = 'evict_last' * (file.tell() == 3)\n"
    )
    script = bundle.script.replace("eviction_policy='evict_last'", "eviction_policy=KEEP")
    script = script.replace("@triton.jit", f"{third_time}KEEP = tl.constexpr(KEEP)\n\n\n@triton.jit", 1)

    def run(rate):
        count.write_text("")
        manifest = json.dumps({**bundle.manifest, "failure_rate": rate}).encode()
        write_bundle(tmp_path / "repro.zip", {**bundle.files, "manifest.json": manifest, "repro.py": script.encode()})
        result = repro("run", "--triton", "3.6.0", "--json", cwd=tmp_path)
        return result.returncode, json.loads(result.stdout)["tries"]

    assert run(1.0) == (0, 1)
    assert run(0.3) == (1, 3)
