"""Bundles that someone else made, badly or with bad intent. Each is refused by name, or read without harm."""

import copy
import io
import json
import random
import stat
import struct
import subprocess
import tracemalloc
import zipfile

import pytest

from support import FROZEN_BUNDLES, repro, repro_command
from triton_repro.cli.show import print_overview
from triton_repro.cli.terminal import Terminal
from triton_repro.model.errors import ReproError
from triton_repro.report.bundle.archive import Bundle, json_bytes, read_bundle, write_bundle
from triton_repro.report.render import rerender
from triton_repro.report.view import View

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\u202e"


@pytest.fixture(scope="module")
def files():
    with zipfile.ZipFile(FROZEN_BUNDLES / "format-1-full.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "repro.zip"


def refusal(path):
    with pytest.raises(ReproError) as raised:
        read_bundle(path)
    return str(raised.value).replace(str(path), "repro.zip").partition("\n")[0]


def changed(files, member, **values):
    return {**files, member: json_bytes({**json.loads(files[member]), **values})}


def declare_size(path, size):
    """Set the size of the last member in the zip's directory."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    path.write_bytes(data)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "fields", "trap"),
    [
        ("../evil.py", {}, "points outside the bundle"),
        ("passes/../../evil/", {}, "points outside the bundle"),
        ("/etc/evil", {}, "points outside the bundle"),
        ("..\\evil.py", {}, "points outside the bundle"),
        ("C:evil.py", {}, "points outside the bundle"),
        ("\x1b[2J", {}, "has control characters in its name"),
        ("repro.py", {}, "is in it twice"),
        ("./Repro.py", {}, "is in it twice"),
        ("link", {"external_attr": stat.S_IFLNK << 16}, "is a link or a special file"),
        ("pipe", {"external_attr": stat.S_IFIFO << 16}, "is a link or a special file"),
        ("small.bz2", {"compress_type": zipfile.ZIP_BZIP2}, "is packed by another method than deflate"),
    ],
)
def test_a_trap_is_refused_by_name(files, path, name, fields, trap):
    write_bundle(path, files)
    member = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(member, "")
    assert refusal(path) == f"repro.zip is refused: {name!r} {trap}."


@pytest.mark.heavy
def test_a_bomb_is_refused_without_being_unpacked(files, path):
    write_bundle(path, {**files, "bomb": bytes(80 << 20)})
    assert refusal(path) == "repro.zip is refused: 'bomb' unpacks to 80 MiB, over 200 times the size of the zip."
    declare_size(path, 2 << 30)
    assert refusal(path) == "repro.zip is refused: 'bomb' takes it past 1024 MiB unpacked, the limit for a bundle."
    declare_size(path, 10)
    tracemalloc.start()
    try:
        assert refusal(path) == "repro.zip is not a whole zip file: Bad CRC-32 for file 'bomb'."
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_too_many_files(path):
    write_bundle(path, dict.fromkeys(map(str, range(10_001)), b""))
    assert refusal(path) == "repro.zip holds more than 10,000 files, the limit for a bundle."


@pytest.mark.parametrize(
    ("member", "values", "reason"),
    [
        ("manifest.json", {"format": "1"}, "format must be a whole number from 1"),
        ("manifest.json", {"format": True}, "format must be a whole number from 1"),
        ("manifest.json", {"failure": None}, "Object missing required field `failure`"),
        (
            "manifest.json",
            {"failure": {"kind": "hang", "stage": 3}},
            "Expected `str`, got `int` - at `$.failure.stage`",
        ),
        ("manifest.json", {"timeout": "soon"}, "Expected `float | null`, got `str` - at `$.timeout`"),
        ("manifest.json", {"timeout": float("nan")}, "Expected `float` >= 0.0 - at `$.timeout`"),
        ("manifest.json", {"origin": ["x"]}, "Expected `object`, got `array` - at `$.origin`"),
        ("manifest.json", {"size": {"ir_ops": [1]}}, "Expected `array` of length 2, got 1 - at `$.size.ir_ops`"),
        (
            "manifest.json",
            {"workarounds": [{"change": 4}]},
            "Expected `object`, got `int` - at `$.workarounds[0].change`",
        ),
        ("manifest.json", {"config": {"\x1b": 4}}, "Expected `str`, got `int` - at `$.config[...]`"),
        ("manifest.json", {"new": json.loads("[" * 40 + "]" * 40)}, "it is nested more than 32 levels deep"),
        ("case.json", {"source": ["import os"]}, "Expected `str`, got `array` - at `$.source`"),
        ("case.json", {"form": "pickle"}, "form must be one of ir, kernel"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(files, path, member, values, reason):
    write_bundle(path, changed(files, member, **values))
    assert refusal(path) == f"repro.zip: {member} is broken: {reason}."


@pytest.mark.heavy
@pytest.mark.parametrize("command", [["run"], ["show"], ["shrink"], ["dump", "-o", "out"], ["versions"]])
def test_every_command_gives_one_message_for_a_newer_format(path, command):
    write_bundle(path, {"manifest.json": b'{"format": 3}'})
    result = repro(*command, "repro.zip", cwd=path.parent)
    expected = "repro.zip has format 3, and this release reads up to 2. Upgrade triton-repro.\n"
    assert (result.returncode, result.stderr) == (2, expected)


def test_what_is_no_bundle(files, path):
    write_bundle(path, {**files, "manifest.json": b"\x80\x04\x95pickle"})
    assert refusal(path).startswith("repro.zip: manifest.json is broken: it is not valid JSON")
    write_bundle(path, {**files, "manifest.json": b"[" * 100_000})
    assert refusal(path).startswith("repro.zip: manifest.json is broken: it is not valid JSON")
    write_bundle(path, {"kernel.py": b""})
    assert refusal(path) == "repro.zip holds no manifest.json, so it is not a bundle."
    path.write_bytes(path.read_bytes()[:-10])
    assert refusal(path) == "repro.zip is not a whole zip file: File is not a zip file."


@pytest.mark.heavy
def test_a_kernel_that_is_not_python_is_not_shrunk(files, path):
    write_bundle(path, changed(files, "case.json", kernel="absent"))
    result = repro("shrink", "repro.zip", cwd=path.parent)
    assert (result.returncode, result.stderr.partition("\n")[0]) == (
        2,
        "repro.zip: case.json is broken: its source does not define the kernel.",
    )


@pytest.mark.parametrize("prefix", ["repro/", "./", "repro\\"])
def test_a_bundle_that_was_unpacked_and_zipped_again(files, path, prefix):
    saved = {
        name: b"\xef\xbb\xbf" + files[name].replace(b"\n", b"\r\n")
        for name in ("manifest.json", "case.json", "repro.py")
    }
    write_bundle(path, {prefix + name: data for name, data in saved.items()})
    again = read_bundle(path)
    bundle = Bundle.of(files)
    assert (again.manifest, again.case, again.script) == (bundle.manifest, bundle.case, bundle.script)


@pytest.mark.heavy
def test_show_passes_no_escape_code_on_but_copies_to_a_file(files, path):
    hostile = changed(files, "manifest.json", kernel=ESCAPES, bisect={"summary": [ESCAPES]})
    hostile = {**changed(hostile, "case.json", source=ESCAPES), "repro.py": ESCAPES.encode()}
    write_bundle(path, hostile)
    for arguments in ([], ["repro.py"], ["--json"]):
        shown = repro("show", path, *arguments).stdout
        assert "title" in shown
        assert set(shown).isdisjoint("\x1b\x07\x9b\u202e")
    with path.with_name("copy.py").open("wb") as file:
        subprocess.run(repro_command("show", path, "repro.py"), stdout=file, check=True)
    assert path.with_name("copy.py").read_bytes() == hostile["repro.py"]


def places_in(data):
    """Yield each holder and key in some JSON. Of a list, only the first two items count."""
    if not isinstance(data, dict | list):
        return
    keys = data if isinstance(data, dict) else range(min(len(data), 2))
    for key in keys:
        yield data, key
        yield from places_in(data[key])


@pytest.mark.heavy
@pytest.mark.parametrize("frozen", ["format-1-full.zip", "format-1-ir.zip"])
def test_whatever_is_accepted_can_be_shown_and_rendered(frozen, capsys):
    bundle = read_bundle(FROZEN_BUNDLES / frozen)
    chance = random.Random(1)
    manifest = {
        **bundle.manifest,
        "bisect": {"culprit": "a", "candidates": ["a"], "steps": [{"name": "a", "outcome": "ok", "detail": ""}]},
        "launch": {"summary": ["a"]},
        "caveats": ["It was found with A set to b, which the program chose."],
    }
    whole = {"manifest.json": manifest, "case.json": bundle.case.to_json()}
    small = {name: data for name, data in bundle.files.items() if not name.startswith("passes/")}
    accepted = 0
    for _ in range(150):
        documents = copy.deepcopy(whole)
        holder, key = chance.choice([place for document in documents.values() for place in places_in(document)])
        holder[key] = chance.choice([None, None, "", "\ud800", -1, 0, 1e-320, 10**400, True, [], [None], {}, {"a": []}])
        if chance.random() < 0.3:
            del holder[key]
        files = {**small, **{name: json_bytes(data) for name, data in documents.items()}}
        try:
            view = View(Bundle.of(files))
        except ReproError:
            continue
        accepted += 1
        print_overview(view, Terminal())
        assert rerender(files)["issue.md"].startswith(b"# ")
    assert 30 < accepted < 150


def test_damage_to_the_zip_gives_a_message(files, path):
    packed = io.BytesIO()
    chance = random.Random(1)
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("manifest.json", "case.json", "repro.py"):
            archive.writestr(name, files[name])
    refused = 0
    for _ in range(400):
        data = bytearray(packed.getvalue())
        for _ in range(3):
            data[chance.choice([chance.randrange(60), -chance.randrange(1, 200)])] = chance.choice([0, 1, 8, 128, 255])
        path.write_bytes(data)
        try:
            read_bundle(path)
        except ReproError:
            refused += 1
    assert refused > 200
