"""The parser of MLIR's generic form, and the text helpers beside it."""

import contextlib
import itertools
import random

import pytest

from triton_repro.lang.ir.brackets import entries_of, items_of
from triton_repro.lang.ir.parser import NESTING_LIMIT, ParseError, parse
from triton_repro.lang.ir.syntax import Block, Module, Operation
from triton_repro.worker.shared.locations import without_locations

TYPES = ["i32", "tensor<4x!tt.ptr<f32>, #ttg.slice<{dim = 1, parent = #b}>>", "!llvm.struct<(f32, i1)>", '!x.y<">">']
DICTIONARIES = ["", "{a}", r'{s = "}\", %1 ^bb (", n = -1 : i8}', "{m = affine_set<(d) : (d >= 0)>, f = () -> i1}"]
LOCATIONS = ["", "loc(#loc1)", 'loc(callsite("a)"("b.py":1:2) at unknown))']

SAMPLE = """\
#b = #ttg.blocked<{order = [0]}>
"builtin.module"() ({
  "tt.func"() <{function_type = (i32) -> ()}> ({
  ^bb0(%n: i32 loc("n")):  // a comment
    "cf.br"()[^bb2] : () -> ()
  ^bb1:
    "x.use"(%pair#1, %n) {note = "%n"} : (f32, i32) -> () loc(#loc)
  ^bb2:
    %pair:2 = "x.make"() ({}, {}) : () -> (i1, f32)
  }) : () -> ()
}) : () -> ()
#loc = loc("a.py":1:2)
"""


def random_module(chance):
    ids, types = itertools.count(), {}

    def values():
        made = {next(ids): chance.choice(TYPES) for _ in range(chance.randrange(3))}
        types.update(made)
        return list(made)

    def region(visible, depth):
        blocks = [Block(f"^bb{number}", values(), []) for number in range(chance.randrange(3))]
        for block in blocks:
            seen = visible + block.arguments
            for _ in range(chance.randrange(4)):
                block.operations.append(operation(seen, depth, [block.label for block in blocks]))
                seen = seen + block.operations[-1].results
        return blocks

    def operation(visible, depth, labels):
        return Operation(
            next(ids),
            chance.choice(["tt.load", "a.b.c"]),
            results=values(),
            operands=chance.sample(visible, min(len(visible), chance.randrange(4))),
            successors=labels[: chance.randrange(3)],
            properties=chance.choice(DICTIONARIES),
            regions=[region(visible, depth + 1) for _ in range(chance.randrange(3) if depth < 3 else 0)],
            attributes=chance.choice(DICTIONARIES),
            location=chance.choice(LOCATIONS),
        )

    return Module(Operation(next(ids), "builtin.module", regions=[region([], 0)]), types, {}, "", "")


def structure(module):
    """All of a module, with its values numbered by their first mention."""
    numbers = {}

    def named(values):
        return [(numbers.setdefault(value, len(numbers)), module.types[value]) for value in values]

    def of(one):
        regions = [[(b.label, named(b.arguments), [*map(of, b.operations)]) for b in region] for region in one.regions]
        texts = one.name, one.properties, one.attributes, one.location
        return texts, named(one.results), named(one.operands), one.successors, regions

    return of(module.root)


def test_printing_then_parsing_gives_the_same_module():
    for seed in range(300):
        module = random_module(random.Random(seed))
        assert structure(parse(str(module))) == structure(module), seed


def test_damaged_text_is_parsed_whole_or_refused():
    parsed = 0
    for seed in range(2000):
        chance = random.Random(seed)
        at = chance.randrange(len(SAMPLE))
        text = SAMPLE[:at] + chance.choice(["", *'"(){}<>[]%^:,\\\n', "->"]) + SAMPLE[at + chance.randrange(4) :]
        with contextlib.suppress(ParseError):
            parsed += parse(text).count_operations() >= 0 and bool(str(parse(text)))
    assert 0 < parsed < 2000


def test_a_value_may_be_used_before_the_block_that_defines_it():
    module = parse(SAMPLE)
    _, function, _, use, make = module.root.walk()
    assert use.operands == [make.results[1], function.blocks[0].arguments[0]]
    assert (use.get("note"), use.location, make.regions) == ('"%n"', "loc(#loc)", [[], []])
    assert (module.before, module.after) == ("#b = #ttg.blocked<{order = [0]}>\n", '#loc = loc("a.py":1:2)\n')
    assert module.count_operations() == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {}", "line 1: expected an operation"),
        ('"a.b"(%x) : (i1) -> ()', "%x is never defined"),
        ('\n%a:2 = "a.b"() : () -> i1', "line 2: expected 2 result types"),
        ('"a.b"() ({' * 5000, f"line 1: expected at most {NESTING_LIMIT} nested regions"),
    ],
    ids=["usual syntax", "undefined", "types", "deep"],
)
def test_what_is_refused(text, message):
    with pytest.raises(ParseError, match=f"^{message}$"):
        parse(text)


def test_brackets_inside_strings_arrows_and_comparisons_do_not_count():
    assert items_of('[a<b, c>, "],", (d) -> e, f<x >= 0>]') == ["a<b, c>", '"],"', "(d) -> e", "f<x >= 0>"]
    assert entries_of('{a, "b = c" = [1, 2]}') == {"a": "unit", '"b = c"': "[1, 2]"}


def test_locations_go_and_their_look_alikes_stay():
    text = '#loc1 = loc("a)":1:1)\n%0 = memref.alloc() {s = " loc(x)"} loc(fused[#loc1, "b"("c":2:2)])\n'
    assert without_locations(text) == '%0 = memref.alloc() {s = " loc(x)"}\n'
