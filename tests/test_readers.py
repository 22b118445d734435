"""Properties of the parsers and readers, on seeded random texts: they never crash, and they undo their writers."""

import ast
import random
import re
import shlex

import pytest

from support.readers import CONDITION, GENERIC, KERNEL, READERS, valid_python
from triton_repro.lang.ir import parser
from triton_repro.lang.ir.brackets import dictionary_of, end_of_group, entries_of, items_of, listed
from triton_repro.lang.ir.commands import parse_command
from triton_repro.lang.ir.lit import pass_flags, passes_in_flags, read_header, with_fields
from triton_repro.lang.python.condition import Expression
from triton_repro.lang.python.editing import Span, splice
from triton_repro.lang.python.layout import render

# The readers of files and bundles take milliseconds for a text, and the others microseconds.
FEW, MANY = 25, 300
QUICK_READERS = {"generic form", "command", "header", "LLVM IR", "condition", "kernel", "output"}
NOISE = [*"\"'`\\()[]{}<>,:=%#@!|&;*. \t\n\r\0", "é", "\u2028", "\x1b[1m", "```", "->", "//", "-1", "9" * 30]


def damaged(text, luck):
    """Return `text` cut short, or with a piece dropped, doubled, moved or replaced."""
    pieces = re.findall(r"\w+|\W", text) if luck.random() < 0.7 else text.splitlines(keepends=True)
    start = luck.randrange(len(pieces) + 1)
    end = start + luck.choice([0, 1, 1, 2, 5])
    before, chosen, after = pieces[:start], pieces[start:end], pieces[end:]
    ways = [
        before,
        chosen + after,
        before + after,
        before + chosen + chosen + after,
        before + after + chosen,
        [*before, luck.choice(NOISE), *after],
        [*before, luck.choice(NOISE), *after],
        [*before, luck.choice(pieces or NOISE), *after],
    ]
    return "".join(luck.choice(ways))


def variants_of(sample, count):
    """Yield the sample, the empty text, and `count` damaged copies. They are the same in each run."""
    yield from (sample, "")
    luck = random.Random(sample)
    for _ in range(count):
        text = sample
        for _ in range(luck.choice([1, 1, 2, 4])):
            text = damaged(text, luck)
        yield text


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:invalid:DeprecationWarning")
@pytest.mark.parametrize("name", READERS)
def test_damaged_text_is_read_or_refused_cleanly(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read, sample = READERS[name]
    for text in variants_of(sample, MANY if name in QUICK_READERS else FEW):
        try:
            read(text)
        except Exception as error:
            raise AssertionError(f"the reader crashed on {text!r}") from error


def test_a_printed_module_is_read_back_as_the_same_module():
    def renumbered(text):
        names = {}
        return re.sub(r"%\d+", lambda value: names.setdefault(value[0], f"%{len(names)}"), text)

    read = 0
    for text in variants_of(GENERIC, MANY):
        try:
            printed = str(parser.parse(text))
        except parser.ParseError:
            continue
        assert renumbered(str(parser.parse(printed))) == renumbered(printed), text
        read += 1
    assert read > 20


def random_attribute(luck, depth=3):
    if depth == 0 or luck.random() < 0.3:
        return luck.choice(["1 : i32", '"a, ]"', r'"\"("', "(d0) -> (d0)", "#ttg.shared", "affine_set<(d) : (d >= 0)>"])
    parts = [random_attribute(luck, depth - 1) for _ in range(luck.randrange(3))]
    return luck.choice(["", "dense"]) + listed(parts, luck.choice(["[]", "<>", "()"]))


def test_lists_and_dictionaries_of_attributes_are_split_as_they_were_joined():
    luck = random.Random(0)
    for _ in range(MANY):
        items = [random_attribute(luck) for _ in range(luck.randrange(4))]
        text = listed(items, "[]")
        assert items_of(text) == items
        assert end_of_group(f"a{text}, [b]", 1) == 1 + len(text)
        entries = {f"tt.name{number}": item for number, item in enumerate(items)}
        assert entries_of(dictionary_of(entries)) == entries


def test_a_command_has_the_words_that_were_quoted_into_it():
    luck = random.Random(0)
    for _ in range(MANY):
        words = ["triton-opt", *("".join(luck.choices([*NOISE, "a"], k=luck.randrange(4))) for _ in range(3))]
        [[call]] = parse_command(shlex.join(words))
        assert call.words == words


def test_a_pipeline_survives_its_flags_and_a_header():
    luck = random.Random(0)
    passes = ["cse", "a-b{x=1}", "c{x=1 y=2,3}", "tt.func(cse)", "tt.func(d{x=cuda:80})"]
    for _ in range(MANY):
        pipeline = luck.choices(passes, k=luck.randrange(4))
        flags = pass_flags(pipeline)
        assert list(passes_in_flags(flags)) == pipeline
        header = read_header(with_fields("module {}", {"RUN": shlex.join(["triton-opt", "%s", *flags])}))
        assert header.pipeline == tuple(pipeline)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:invalid:DeprecationWarning")
def test_laying_out_a_kernel_keeps_its_meaning():
    trees = list(filter(None, map(valid_python, variants_of(KERNEL, MANY))))
    assert len(trees) > 20
    for tree in trees:
        assert ast.dump(ast.parse(render(tree))) == ast.dump(tree)


def test_splicing_changes_the_chosen_expressions_and_moves_no_line():
    source = "a = f('é', b,\n      g(c,\n        d), e)\nlast = 1\n"
    arguments = ast.parse(source).body[0].value.args
    luck = random.Random(0)
    for _ in range(FEW):
        chosen = luck.sample(arguments, luck.randrange(len(arguments) + 1))
        call, last = ast.parse(splice(source, [(Span.of(node), "ü") for node in chosen])).body
        expected = ["ü" if node in chosen else ast.unparse(node) for node in arguments]
        assert [ast.unparse(node) for node in call.value.args] == expected
        assert last.lineno == 4


def test_a_condition_means_the_same_once_the_baseline_is_written_into_it():
    condition = Expression(CONDITION)
    luck = random.Random(0)
    results = set()
    for _ in range(FEW):
        values, base = ({"shared": luck.randrange(limit), "ptx": "ld" * luck.randrange(limit)} for limit in (9, 3))
        bound = condition.bound(base)
        assert bound.base_names == []
        assert bound.evaluate(values) == condition.evaluate(values, base)
        results.add(bound.evaluate(values))
    assert results == {False, True}
