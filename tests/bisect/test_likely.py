"""The ranking of a range of commits, on small real repositories. Nothing is compiled here."""

import shutil

import pytest

from support.histories import History, git
from triton_repro.bisect.likely import Ranker
from triton_repro.bisect.likely_changes import Texts, read_changes
from triton_repro.bisect.likely_lit import new_test_in
from triton_repro.model.failure import Failure, Frame, Kind
from triton_repro.model.targets import parse_target
from triton_repro.report.likely import worded
from triton_repro.toolchains.repository import open_repository

PASS = "lib/Transforms/FoldLoops.cpp"
HELPER = "lib/Transforms/Utility.cpp"
PATTERNS = """\
namespace {
struct FoldFor : Pattern {
public:
  LogicalResult
  matchAndRewrite(ForOp op,
                  Rewriter &rewriter) const override {
    return fold(op, FOR);
  }
};

struct FoldWhile : Pattern {
  LogicalResult matchAndRewrite(WhileOp op) const override {
    return fold(op, WHILE);
  }
};
}
"""
CRASH = Failure(
    Kind.SIGNAL,
    "ttgir",
    pass_name="tritongpu-fold-loops",
    stack=(
        Frame("llvm::cast", "llvm/Support/Casting.h:5"),
        Frame("mlir::triton::fold", f"{HELPER}:10", in_triton=True),
        Frame("FoldFor::matchAndRewrite", f"{PASS}:7", in_triton=True),
    ),
)
RUN = "// RUN: triton-opt %s -split-input-file -tritongpu-fold-loops | FileCheck %s\n"


def history_of(tmp_path, *commits):
    """Each commit is a subject and the files that it changes."""
    history = History(tmp_path / "triton")
    history.commit("start", {PASS: PATTERNS, HELPER: "int fold(Op op) {\n  return 1;\n}\n"})
    for subject, files in commits:
        history.commit(subject, files, message=subject)
    return history.write().folder


def ranked(folder, failure=CRASH, target="cuda:90", *, fixed=True, may_fetch=True):
    with open_repository(folder) as repository:
        commits = repository.git("rev-list", "--reverse", "main").split()[1:]
        ranker = Ranker(repository, failure, parse_target(target), fixed, may_fetch)
        return ranker.new_tests(ranker.rank(read_changes(repository, commits)))


def likely(*arguments, **options):
    _, ranking = ranked(*arguments, **options)
    return [(commit.subject, worded(commit).why) for commit in ranking.likely()]


def test_the_function_comes_before_its_file_and_that_before_the_name_of_the_pass(tmp_path):
    other_class = PATTERNS.replace("WHILE", "1")
    folder = history_of(
        tmp_path,
        ("Document how to fold loops", {"docs/FoldLoops.md": ""}),
        ("Another file of that name", {"lib/Other/Utility.cpp": ""}),
        ("Fold loops sooner", {"lib/Order.cpp": ""}),
        ("Another class", {PASS: other_class}),
        ("The function", {PASS: other_class.replace("FOR", "2")}),
        ("Fix a crash elsewhere", {"lib/Elsewhere.cpp": ""}),
    )
    on_the_stack = f"It changes {PASS}, which is on the stack."
    assert likely(folder) == [
        ("The function", f"It touches `FoldFor::matchAndRewrite`, which is on the stack. {on_the_stack}"),
        ("Another class", on_the_stack),
        ("Fold loops sooner", "Its subject has words of the failing pass's name."),
    ]


def test_at_most_five_are_listed_and_a_subject_counts_for_a_fix_alone(tmp_path):
    subjects = ["[NFC] Tidy", "a", "b", "c", "d", "e", "Fix it"]
    folder = history_of(tmp_path, *((subject, {HELPER: subject}) for subject in subjects))
    failure = Failure(Kind.SIGNAL, "ttgir", stack=(Frame("other", f"{HELPER}:1", in_triton=True),))
    assert [subject for subject, _ in likely(folder, failure)] == ["Fix it", "a", "b", "c", "d"]
    assert [subject for subject, _ in likely(folder, failure, fixed=False)] == ["a", "b", "c", "d", "e"]


def test_with_no_stack_the_folder_and_the_operation_count_and_the_error_is_not_quoted(tmp_path):
    folder = history_of(
        tmp_path,
        ("Other vendor", {"third_party/amd/lib/TritonAMDGPUToLLVM/Casts.cpp": "FpToFpOp op;\n"}),
        ("Loads", {"lib/TritonGPUToLLVM/Loads.cpp": "LoadOp op;\n"}),
        ("Casts", {"lib/TritonGPUToLLVM/Casts.cpp": "FpToFpOp op;\n"}),
    )
    failure = Failure(Kind.VERIFIER, "llir", "'tt.fp_to_fp' op of @secret", pass_name="convert-triton-gpu-to-llvm")
    (first, why), (second, _) = likely(folder, failure)
    assert (first, second) == ("Casts", "Loads")
    assert why.startswith("A line that it changes in lib/TritonGPUToLLVM/Casts.cpp names an operation")
    assert "fp_to_fp" not in why and "secret" not in why


@pytest.mark.parametrize(
    "failure, subject",
    [
        (Failure(Kind.FRONTEND, "frontend", stack=(Frame("f", "triton/language/core.py:3", in_triton=True),)), "Core"),
        (Failure(Kind.LLVM_ERROR, "ptx", "LLVM ERROR: Cannot select"), "Bump"),
    ],
)
def test_a_failure_outside_the_passes(tmp_path, failure, subject):
    folder = history_of(
        tmp_path,
        ("Core", {"python/triton/language/core.py": ""}),
        ("Other core", {"python/triton/experimental/language/core.py": ""}),
        ("Bump", {"cmake/llvm-hash.txt": "a" * 40}),
    )
    assert [found for found, _ in likely(folder, failure)] == [subject]


def test_a_new_test_has_the_run_lines_and_only_the_chunks_whose_code_is_new():
    before = f"{RUN}// CHECK: a\nmodule {{ a }}\n// -----\nmodule {{ b }}\n"
    new_check = before.replace("CHECK: a", "CHECK: c")
    assert new_test_in("c", "t.mlir", Texts(before, new_check)) is None
    test = new_test_in("c", "t.mlir", Texts(before, new_check + "// -----\nmodule { c }\n"))
    assert test.text == RUN + "\nmodule { c }\n"
    assert test.runs("tritongpu-fold-loops") and not test.runs("cse")


def test_a_failing_test_lists_a_commit_that_had_no_other_clue(tmp_path):
    folder = history_of(
        tmp_path,
        ("The pass", {PASS: ""}),
        ("Only a test", {"test/a.mlir": RUN + "module {}"}),
        ("Another pass", {"lib/B.cpp": "", "test/b.mlir": "// RUN: triton-opt %s -cse\nmodule {}"}),
        ("Far away", {"lib/C.cpp": "", "test/c.mlir": RUN + "module {}"}),
    )
    tests, ranking = ranked(folder)
    assert [test.path for test in tests] == ["test/c.mlir"]
    assert [commit.subject for commit in ranking.likely()] == ["The pass"]
    assert [commit.subject for commit in ranking.with_failing(tests).likely()] == ["Far away", "The pass"]


@pytest.fixture
def without_blobs(tmp_path):
    commits = [(f"Change {n}", {PASS: PATTERNS.replace("FOR", str(n)), f"lib/{n}.cpp": str(n)}) for n in range(4)]
    source = history_of(tmp_path, *commits)
    git(source, "config", "uploadpack.allowFilter", "true")
    git(source, "config", "uploadpack.allowAnySHA1InWant", "true")
    git(tmp_path, "clone", "--bare", "--filter=blob:none", source.as_uri(), "clone")
    return tmp_path / "clone"


def count_fetches(clone):
    return len(list(clone.glob("objects/pack/*.promisor"))) - 1


def test_a_clone_without_blobs_fetches_once_and_only_the_files_with_a_clue(without_blobs):
    assert all(why.startswith("It touches") for _, why in likely(without_blobs))
    kinds = git(without_blobs, "cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").split()
    assert (count_fetches(without_blobs), kinds.count("blob")) == (1, 5)


@pytest.mark.parametrize("trouble", ["offline", "the remote is gone"])
def test_files_that_cannot_be_had_leave_the_ranking_by_names(without_blobs, tmp_path, trouble):
    if trouble != "offline":
        shutil.rmtree(tmp_path / "triton")
    _, ranking = ranked(without_blobs, may_fetch=trouble != "offline")
    assert ranking.lacks_contents and count_fetches(without_blobs) == 0
    assert [worded(commit).why[:10] for commit in ranking.likely()] == ["It changes"] * 4
