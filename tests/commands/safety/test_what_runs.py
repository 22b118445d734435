"""Only what the user gave as a program or a bundle is run, and a stranger's text steers no tool."""

import json
import zipfile

import pytest

from support import FROZEN_BUNDLES, repro
from triton_repro import api
from triton_repro.inputs.read import trust
from triton_repro.inputs.source import BundleFile, Command, IrFile, Script, classify
from triton_repro.model.errors import ReproError
from triton_repro.report.bundle.archive import is_bundle, json_bytes, read_bundle, write_bundle

FROZEN = FROZEN_BUNDLES / "format-1-kernel.zip"
IR = "module {\n  tt.func public @k() {\n    tt.return\n  }\n}\n"


@pytest.mark.parametrize(
    ("name", "first_line", "mode", "form"),
    [
        ("job.log", "#!/bin/bash", 0o644, IrFile),
        ("job.out", "#!/bin/bash", 0o755, IrFile),
        ("issue.md", "#!/usr/bin/env python", 0o755, IrFile),
        ("output", "#!/bin/bash", 0o644, IrFile),
        ("output", "module {", 0o755, IrFile),
        ("train", "#!/usr/bin/env python", 0o755, Script),
        ("train", "#!/bin/bash", 0o755, Command),
        ("train.sh", "python train.py", 0o644, Command),
        ("train.py", "#!/bin/bash", 0o644, Script),
        ("theirs.ZIP", "#!/bin/bash", 0o755, BundleFile),
    ],
)
def test_the_name_decides_what_a_file_is(tmp_path, name, first_line, mode, form):
    (tmp_path / name).write_text(f"{first_line}\n")
    (tmp_path / name).chmod(mode)
    assert type(classify(tmp_path / name)) is form


def test_a_bundle_behind_a_text_is_no_bundle(tmp_path):
    issue = tmp_path / "issue.md"
    issue.write_text("### Describe the bug\n")
    with zipfile.ZipFile(issue, "a") as hidden:
        for name, data in read_bundle(FROZEN).files.items():
            hidden.writestr(name, data)
    with pytest.raises(ReproError, match="ends with one"):
        classify(issue)
    assert not is_bundle(issue)
    with pytest.raises(ReproError, match="a zip at its end"):
        read_bundle(issue)


def test_a_bundle_under_another_name_is_not_run(tmp_path):
    (tmp_path / "crash.log").write_bytes(FROZEN.read_bytes())
    with pytest.raises(ReproError, match="If you trust it, rename it"):
        classify(tmp_path / "crash.log")


@pytest.mark.heavy
def test_show_names_all_the_code_of_a_bundle(tmp_path):
    files = dict(read_bundle(FROZEN).files)
    manifest = json.loads(files["manifest.json"])
    manifest["failure"] = {"kind": "condition", "stage": "ttir", "message": "first()"}
    manifest["failure"]["particulars"] = [["bound", "second()"]]
    manifest["autotune"] = [{"config": {"BLOCK": "third()", "num_warps": "4"}}]
    files |= {"manifest.json": json_bytes(manifest), "original/case.json": files["case.json"]}
    write_bundle(tmp_path / "theirs.zip", files)
    shown = repro("show", tmp_path / "theirs.zip").stdout
    assert "The condition in manifest.json: first()\n" in shown
    assert "baseline's values: second()\n" in shown
    assert "An autotune config in manifest.json: BLOCK=third()\n" in shown
    assert "run the code in repro.py, case.json, original/case.json and manifest.json." in shown


@pytest.mark.parametrize(
    "header",
    [
        "// Options: ptx_options='--options-file private.txt'",
        "// Options: extern_libs={'libdevice': 'private.bc'}",
        "// Options: ir_override='private.ptx'",
        "// Options: arch='sm_90 -optf ../private.txt'",
        "// Environment: PTXAS_OPTIONS='-O1 -optf private.txt'",
        "// RUN: env PTXAS_OPTIONS=@private.txt triton-opt %s --cse",
    ],
)
def test_a_setting_that_could_name_a_file_needs_trust(tmp_path, header):
    (tmp_path / "theirs.mlir").write_text(f"{header}\n{IR}")
    with pytest.raises(ReproError, match="--trust"):
        api.capture(tmp_path / "theirs.mlir", api.Settings(target=api.parse_target("cuda:90")))


@pytest.mark.needs_triton
def test_with_trust_the_option_reaches_ptxas(tmp_path):
    (tmp_path / "mine.mlir").write_text(f"// Options: ptx_options='--no-such-flag'\n{IR}")
    settings = api.Settings(target=api.parse_target("cuda:90"), triton="3.6.0", trust=True)
    assert "no-such-flag" in api.capture(tmp_path / "mine.mlir", settings).failure.message


def test_plain_settings_need_no_trust():
    options = {"num_warps": "8", "debug": "True", "maxnreg": "None", "ptx_options": "'-O1 --maxrregcount=64'"}
    assert trust.check_options("k.mlir", tuple(options.items())) is None
    assert trust.check_variables("k.mlir", (("DISABLE_MMA_V3", "1"), ("TRITON_F32_DEFAULT", "ieee"))) is None
    assert trust.check_passes(["convert-triton-to-tritongpu{target=cuda:90 num-warps=4}", "tt.func(cse)"]) is None
    assert trust.check_assembly("k.ptx", ".version 8.0\n.loc 1 2 3\ncall @llvm.include(i32 0)") is None


def test_a_pass_or_an_assembler_is_given_no_file():
    with pytest.raises(ReproError, match="--trust"):
        trust.check_passes(["load{./theirs.so}"])
    with pytest.raises(ReproError, match="--trust"):
        trust.check_assembly("k.mlir", r'tt.elementwise_inline_asm "\2EINCLUDE \22private.txt\22"')
