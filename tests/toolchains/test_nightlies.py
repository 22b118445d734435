"""Nightlies through the real pip, from an index on this machine, and our own clone."""

import json
import sys
from dataclasses import replace

import pytest

from support import FROZEN_BUNDLES, repro
from support.histories import History, git
from support.wheel_index import serve_index, write_wheel
from triton_repro.commands.cache import contents, prune
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.settings import Listener
from triton_repro.system.network import downloads_so_far
from triton_repro.toolchains.nightlies import Nightly, NoNightlies, list_nightlies, nightly_versions, place_nightlies
from triton_repro.toolchains.pip import one_index_environment, pip_settings
from triton_repro.toolchains.upstream import main_of, open_upstream

pytestmark = pytest.mark.heavy
PYTHON = sys.executable


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "empty"))


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    history = History(tmp_path / "upstream")
    for number in range(4):
        history.commit(number, {"setup.py": f"# {number}"})
    history.write()
    git(history.folder, "config", "uploadpack.allowFilter", "true")
    monkeypatch.setenv("REPRO_UPSTREAM", str(history.folder))
    return history


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serve_index(tmp_path / "index") as served:
        monkeypatch.setenv("REPRO_NIGHTLY_INDEX", served.url)
        yield served


@pytest.fixture
def heard():
    listener = Listener()
    listener.said = []
    listener.say = listener.said.append
    return listener


def kept(part):
    return [entry.name for entry in contents() if entry.part == part]


def test_nightlies_are_in_the_order_of_git_whatever_their_numbers(upstream, index):
    versions = [f"3.7.0+git{upstream[1][:8]}", f"3.5.0+git{upstream[3][:8]}"]
    for version in [*versions, "3.9.0", "3.9.0+git0000aaaa"]:
        index.add(version, {})
    with open_upstream(Listener()) as clone:
        nightlies = list_nightlies(clone, PYTHON, Listener())
    assert [(each.version, each.commit) for each in nightlies] == [
        (versions[0], upstream[1]),
        (versions[1], upstream[3]),
    ]


def test_a_hash_that_two_commits_share_names_neither(monkeypatch):
    monkeypatch.setenv("REPRO_NIGHTLY_INDEX", "http://127.0.0.1/")
    commits = ["a" * 40, "a" * 9 + "b" * 31]
    assert place_nightlies(["3.5.0+gitaaaaaaaa"], commits) == []
    assert [each.commit for each in place_nightlies(["3.5.0+gitaaaaaaaaab"], commits)] == commits[1:]


def test_the_users_other_sources_cannot_supply_a_nightly(index, tmp_path, monkeypatch, request):
    version = "3.5.0+git0000aaaa"
    write_wheel(tmp_path / "links", version, {"triton/__init__.py": "another project"})
    (tmp_path / "pip.conf").write_text(f"[global]\nfind-links = {tmp_path / 'links'}\ntimeout = 77\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    pip_settings.cache_clear()
    request.addfinalizer(pip_settings.cache_clear)

    with pytest.raises(NoNightlies, match="lists no nightly"):
        nightly_versions(PYTHON, Listener())
    with Nightly(version, "", index.url).open(PYTHON, Listener()) as opened:
        assert opened.toolchain is None
    assert one_index_environment(PYTHON, index.url)["PIP_TIMEOUT"] == "77"


def test_nightlies_are_fetched_once_within_the_limit_and_serve_offline(index, monkeypatch, heard):
    first, second = (Nightly(f"3.5.0+git{digit * 8}", "", index.url, cache_limit=150_000) for digit in "ab")
    before = downloads_so_far()
    for nightly in (first, second, second):
        index.add(nightly.version, {"triton/__init__.py": "", "triton/library": "0" * 100_000})
        with nightly.open(PYTHON, Listener()) as opened:
            assert (opened.toolchain.folders[0] / "triton/library").is_file()
    assert (downloads_so_far() - before, kept("nightlies")) == (2, [f"triton=={second.version}"])

    monkeypatch.setenv("REPRO_OFFLINE", "1")
    index.requests.clear()
    assert nightly_versions(PYTHON, heard) == [second.version]
    for absent in (first, replace(second, index=index.url + "another/")):
        with absent.open(PYTHON, Listener()) as opened:
            assert "you are offline" in opened.reason
    assert index.requests == []
    assert prune(["nightlies"], 1 << 30) > 100_000


def test_an_index_out_of_reach_is_named_without_its_password(tmp_path, monkeypatch):
    with serve_index(tmp_path / "index") as gone:
        monkeypatch.setenv("REPRO_NIGHTLY_INDEX", gone.url.replace("//", "//me:secret@"))
    with pytest.raises(NoNightlies, match=f"^{gone.url} cannot be reached"):
        nightly_versions(PYTHON, Listener())


def test_our_clone_has_no_blobs_follows_upstream_and_can_be_pruned(upstream):
    with open_upstream(Listener()) as clone:
        assert "blob" not in clone.git("cat-file", "--batch-all-objects", "--batch-check")
        assert clone.setup_script(upstream[2]) == "# 2"
        prune(["clones"], 0)
        assert len(kept("clones")) == 1  # it is in use
    git(upstream.folder, "commit", "--allow-empty", "-m", "Later")
    with open_upstream(Listener()) as clone:
        assert clone.subject(main_of(clone)) == "Later"
    prune(["clones"], 0)
    assert kept("clones") == []


def test_offline_nothing_is_cloned_updated_or_read_from_upstream(upstream, monkeypatch):
    monkeypatch.setenv("REPRO_OFFLINE", "1")
    with pytest.raises(ReproError, match="lacks a clone of Triton"), open_upstream(Listener()):
        pass
    monkeypatch.setenv("REPRO_OFFLINE", "0")
    with open_upstream(Listener()):
        git(upstream.folder, "commit", "--allow-empty", "-m", "Later")
    monkeypatch.setenv("REPRO_OFFLINE", "1")
    with pytest.raises(Inconclusive, match=r"lacks some files.*offline"), open_upstream(Listener()) as clone:
        assert (main_of(clone), clone.setup_script(upstream[3])) == (upstream[3], "")
        clone.origin(upstream[3], packed=False)


def test_an_upstream_out_of_reach_leaves_the_clone_as_it_is(upstream, tmp_path, heard):
    with open_upstream(Listener()):
        upstream.folder.rename(tmp_path / "moved")
    with open_upstream(heard) as clone:
        assert main_of(clone) == upstream[3]
    assert heard.said[0].startswith("Cannot update the clone")
    prune(["clones"], 0)
    with pytest.raises(Inconclusive, match=r"Cannot clone .*\n.*REPRO_UPSTREAM"), open_upstream(Listener()):
        pass


@pytest.mark.parametrize(
    "words",
    [
        "doctor --triton 3.6.0",
        "run repro.zip --triton 3.6.0",
        "dump k.py --triton 3.6.0 --target cuda:90",
        "shrink k.py --triton 3.6.0 --target cuda:90",
        "scan k.py --triton 3.6.0 --target cuda:90",
        "versions k.py --target cuda:90",
        "bisect 3.5.1..3.6.0 k.py --commits",
    ],
)
def test_every_command_that_can_fetch_can_be_offline(words, index, tmp_path):
    (tmp_path / "k.py").write_text("import triton\n")
    (tmp_path / "repro.zip").symlink_to(FROZEN_BUNDLES / "format-1-kernel.zip")
    ran = repro(*words.split(), "--offline", "--json", cwd=tmp_path, env={"PIP_INDEX_URL": index.url})
    assert "offline" in json.loads(ran.stdout)["error"]
    assert index.requests == []
