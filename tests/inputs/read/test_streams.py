"""Logs are taken apart by their structure, whatever wrote them."""

import json
import random

import pytest

from triton_repro.inputs.read.logs.lines import PREFIX_LIMIT
from triton_repro.inputs.read.logs.streams import streams_of


def module(name):
    body = "".join(f"      %{n} = arith.constant {n} : i32\n" for n in range(12))
    return (
        f"#b = #ttg.blocked<{{}}>\nmodule {{\n  tt.func public @{name}() {{\n    scf.if %c {{\n{body}    }}\n\n"
        "    tt.return\n  }\n}\nRuntimeError: PassManager::run failed\n"
    )


def source(name):
    body = "".join(f"    tmp{n} = tl.load({name} + {n})\n" for n in range(12))
    return f"import triton\n\n@triton.jit\ndef {name}(p):\n{body}    if p:\n        return\nx = 1\n"


def clock(n):
    return f"2026-03-01T10:{n // 60:02}:{n % 60:02}.{n * 7}Z"


WRAPPERS = {
    "slurm": lambda rank, n, line: f"{rank + 9:2}: {line}",
    "mpirun": lambda rank, n, line: f"[1,{rank}]<stderr>:{line}",
    "torchrun": lambda rank, n, line: (
        f"[rank{rank}]:V0301 10:00:{n % 60:02}.{n} 7{rank} a/b.py:12] [0/0] [__code] {line}"
    ),
    "compose": lambda rank, n, line: f"{['web', 'trainer', 'db'][rank]:8}| {line}",
    "ray": lambda rank, n, line: (
        f"\x1b[36m(Worker pid={rank}1)\x1b[0m {['INFO', 'ERROR'][n % 7 == 0]} {clock(n)} {line}"
    ),
    "gitlab and slurm": lambda rank, n, line: f"{clock(n)} 01{'OE'[n % 5 > 0]} {rank}: {line}",
    "kubernetes": lambda rank, n, line: f"[pod/{'abc'[rank]}-x/main] {clock(n)} stderr F {line}",
    "docker": lambda rank, n, line: json.dumps({"log": f"\x1b[1m[{rank}] {line}\n", "time": clock(n)}),
    "json fields": lambda rank, n, line: json.dumps({"at": n, "by": {"rank": rank}, "msg": line}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("text_of", [module, source])
def test_each_writers_text_comes_back(wrapper, text_of):
    for seed in range(20):
        chance = random.Random(seed)
        texts = [text_of(f"k{rank}") for rank in range(chance.randint(1, 3))]
        waiting = [iter(text.splitlines()) for text in texts]
        turns = [rank for rank, text in enumerate(texts) for _ in text.splitlines()]
        chance.shuffle(turns)
        log = "".join(WRAPPERS[wrapper](rank, n, next(waiting[rank])).rstrip() + "\n" for n, rank in enumerate(turns))
        assert sorted(streams_of(log)) == texts, seed


@pytest.mark.parametrize("ranks", [32, 400])
def test_many_ranks_that_print_in_step(ranks):
    text = f"Triton compilation failed: k\n{source('k')}Traceback (most recent call last):\nValueError\n"
    log = "".join(f"[rank{rank}]: {line}".rstrip() + "\n" for line in text.splitlines() for rank in range(ranks))
    assert streams_of(log) == [text] * ranks


def test_text_with_no_prefix_stays_as_it_is():
    text = f"It fails: {module('k')}Thanks, and see import triton\n// CHECK: module {{\n// CHECK: }}\n"
    assert streams_of(text) == [text]


def test_lines_with_no_prefix_are_another_writers():
    log = "".join(f"7: {line}\nstep {n}\n" for n, line in enumerate(module("k").splitlines()))
    assert streams_of(log)[0] == module("k")


def test_docker_cuts_long_lines():
    pieces = [piece for line in module("k").splitlines(keepends=True) for piece in (line[:32], line[32:]) if piece]
    assert streams_of("\n".join(json.dumps({"log": piece}) for piece in pieces)) == [module("k")]


@pytest.mark.parametrize("length", [PREFIX_LIMIT, PREFIX_LIMIT + 1])
def test_the_limit_of_a_prefix(length):
    log = "".join(f"{'x' * (length - 2)}: {line}" for line in module("k").splitlines(keepends=True))
    assert streams_of(log) == [module("k") if length == PREFIX_LIMIT else log]
