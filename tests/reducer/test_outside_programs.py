"""A program is chosen by what it says of itself, and not by its file's name."""

from triton_repro.reducer.text import llvm_reduce

OLD_PASSES = "functions function-bodies basic-blocks global-variables operands-zero instructions arguments"
NEW_PASSES = f"{OLD_PASSES} simplify-conditionals-true simplify-conditionals-false simplify-cfg"


def test_only_an_llvm_reduce_with_our_passes_is_used_and_the_oldest_first(tmp_path, monkeypatch):
    programs = {"llvm-reduce": (22, NEW_PASSES), "llvm-reduce-17": (17, NEW_PASSES), "llvm-reduce-19": (14, OLD_PASSES)}
    for name, (version, passes) in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n[ $1 = --version ] && echo LLVM version {version}.0 || echo {passes}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "llvm-reduce-18").write_text("cannot be run")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert llvm_reduce.installed() == [str(tmp_path / "llvm-reduce-17"), str(tmp_path / "llvm-reduce")]
