import re

import pytest

from support import IMPORTS, compiler, kernel_case, release
from triton_repro.model.renaming import restore_names
from triton_repro.reducer.mlir.renamer import rename_in_mlir
from triton_repro.reducer.python.renamer import Renamer
from triton_repro.report.privacy import traces_of_this_machine, without_paths
from triton_repro.toolchains.vocabulary import vocabulary_of

SECRETS = """\
import collections
SECRET_SCALE = tl.constexpr(2)
SecretPair = collections.namedtuple('SecretPair', ['secret_left', 'shape'])


@triton.jit
def secret_helper(größe, mask):
    return tl.load(größe, mask=mask)


@triton.jit(do_not_specialize=['secret_n'])
def secret_kernel(secret_pair, secret_n, SECRET_FN: tl.constexpr):
    tl.static_assert(SECRET_SCALE > 1, f'secret {SECRET_SCALE}')
    for secret_i in range(secret_n):
        secret_x = secret_helper(secret_pair.secret_left, mask=secret_i < 3)
        tl.store(secret_pair.shape, SECRET_FN(secret_pair.shape, True) * secret_x.to(tl.float32))
"""


def renamer_of(case):
    return Renamer(case, vocabulary_of(release("3.6.0").folders[0] / "triton"))


@pytest.mark.needs_triton
def test_renaming_leaves_none_of_the_users_words_and_still_compiles():
    pair = "SecretPair(Pointer('float32'), Pointer('float32'))"
    case = kernel_case(SECRETS, secret_pair=pair, secret_n="16", SECRET_FN="secret_helper")
    renamed = renamer_of(case).case()
    assert not re.search("secret|größe", str(renamed.to_json()), re.IGNORECASE)
    assert renamed.source.count("\n") == case.source.count("\n")
    with compiler("3.6.0") as runner:
        assert runner.run(renamed).passed


@pytest.mark.needs_triton
def test_tritons_own_keywords_keep_their_names():
    case = kernel_case("@triton.jit\ndef load(p, mask):\n    other = tl.load(p, mask=mask, other=0)\n", p="1", mask="1")
    renamer = renamer_of(case)
    expected = "@triton.jit\ndef kernel_1(arg_1, arg_2):\n    var_1 = tl.load(arg_1, mask=arg_2, other=0)\n"
    assert renamer.case().source == IMPORTS + expected
    old_names = {new: old for old, new in renamer.names.items()}
    assert restore_names("Pass `arg_2=1` to kernel_1, not arg_21", old_names) == "Pass `mask=1` to load, not arg_21"


def test_aliases_labels_and_modules_of_mlir_are_renamed():
    text = (
        "#secret = #ttg.blocked<{}>\nmodule @secret_m {\n^secret_b(%0: tensor<4xf32, #secret>):\n  cf.br ^secret_b\n}"
    )
    assert rename_in_mlir(text)[0] == (
        "#var_1 = #ttg.blocked<{}>\nmodule @kernel_1 {\n^var_2(%0: tensor<4xf32, #var_1>):\n  cf.br ^var_2\n}"
    )


def test_inline_assembly_in_mlir_loses_its_names_and_comments():
    text = r'tt.elementwise_inline_asm "{.reg .b32 secret; // secret\0Amov.b32 secret, $1;}" {constraints = "=r,r"}'
    expected = r'tt.elementwise_inline_asm "{.reg .b32 var_1; \0Amov.b32 var_1, $1;}" {constraints = "=r,r"}'
    assert rename_in_mlir(text)[0] == expected


def test_renaming_in_mlir():
    text = """\
// of the secret model
llvm.func @__nv_expf(f32) -> f32
tt.func public @secret(%secret_ptr: !tt.ptr<f32> loc("secret_ptr"(#loc))) attributes {ttg.target = "cuda:90"} {
  tt.print " secret: " {hex = false} : %secret_ptr, %0#1
  tt.call @secret(%secret_ptr)
}
#loc = loc("secret.py":3:0)
"""
    renamed, names = rename_in_mlir(text)
    assert names == {"secret": "kernel_1"}
    assert renamed.splitlines()[1:] == [
        "llvm.func @__nv_expf(f32) -> f32",
        'tt.func public @kernel_1(%var_1: !tt.ptr<f32> loc("text"(#loc))) attributes {ttg.target = "cuda:90"} {',
        '  tt.print "text" {hex = false} : %var_1, %0#1',
        "  tt.call @kernel_1(%var_1)",
        "}",
        '#loc = loc("text":3:0)',
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('loc("/srv/my models/é/k.py":3:0)', 'loc("k.py":3:0)'),
        ('.file 1 "/tmp/job/repro.py"', '.file 1 "repro.py"'),
        ('!DIFile(filename: "k.py", directory: "/srv")', '!DIFile(filename: "k.py", directory: ".")'),
        ("run `/opt/env/bin/python -m pip`", "run `python -m pip`"),
        ("at home/someone/triton/build/Ops.inc:3", "at ~/triton/build/Ops.inc:3"),
        ("// RUN: triton-opt %s", "// RUN: triton-opt %s"),
        ("lib/Dialect/Ops.cpp:3 https://github.com/a/b/pull/1", "lib/Dialect/Ops.cpp:3 https://github.com/a/b/pull/1"),
    ],
)
def test_paths_go(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert without_paths(text) == expected


def test_what_only_the_user_can_remove_is_pointed_out(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("LOGNAME", "someone")
    assert traces_of_this_machine(["extern_libs={'a': '/home/someone/a.bc'}"]) == ["your user name"]
    assert traces_of_this_machine(["tl.load(p)"]) == []
