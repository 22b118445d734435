"""What an answer may say of a private kernel, and when `versions` tries another Triton on its input."""

import functools
from dataclasses import replace

import pytest

from support import kernel_case
from support.fakes import FakeRunner
from triton_repro.commands import versions
from triton_repro.commands.context import open_context
from triton_repro.inputs.source import Command
from triton_repro.model.errors import ReproError, UnreadableIr
from triton_repro.model.evidence import evidence_text
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.survey import Question
from triton_repro.report.redact import Privacy, redact
from triton_repro.runners.runner import Limits

PRIVATE = kernel_case("def secret():\n    pass\n", "cuda:86")


@pytest.mark.parametrize(
    ("outcome", "shown"),
    [
        (Outcome.no_answer("the machine lacks something", "no module secret"), "the machine lacks something"),
        (Outcome(unknown="secret: is refused"), "the reason is left out, since it may quote the kernel"),
    ],
)
def test_a_private_kernel_keeps_only_a_reason_that_is_known_to_be_ours(outcome, shown):
    private = functools.partial(redact, privacy=Privacy())
    question = Question(PRIVATE, None, FakeRunner, Limits(1), case_is_original=True, redact=private)
    evidence = question.examine(FakeRunner(lambda _: outcome))
    assert evidence_text(evidence) == shown
    unshared = replace(question, redact=None).examine(FakeRunner(lambda _: outcome))
    assert unshared.answer.outcome.unknown == outcome.unknown


@pytest.mark.parametrize(
    ("error", "tried"),
    [
        (UnreadableIr("It does not parse."), ["newest", "older"]),
        (ReproError("It exited.", quoted="ImportError: cannot import name 'gluon'"), ["newest", "older"]),
        (ReproError("The file 'cannot import name.py' is empty."), ["newest"]),
    ],
)
def test_another_triton_reads_the_input_only_if_that_may_help(monkeypatch, error, tried):
    seen = []

    def refuse(source, context, options):
        seen.append(options.toolchain)
        raise error

    monkeypatch.setattr(versions, "open_suspects", refuse)
    monkeypatch.setattr(versions, "_readers", lambda *_: ["newest", "older"])
    with open_context() as context, pytest.raises(ReproError):
        versions._capture(Command(()), None, context)
    assert seen == tried
