"""Python text can be read from many threads."""

import time
from concurrent.futures import ThreadPoolExecutor

from triton_repro.model.python_text import literal_value, parse_expression, parse_module


class Garbage:
    """Lets another thread run when the collector frees it, which may be in the middle of a parse."""

    def __init__(self):
        self.itself = self

    def __del__(self):
        time.sleep(0)


def parse_often(depth):
    if depth:
        return parse_often(depth - 1)
    for _ in range(10):
        Garbage()
        statements = parse_module("x = f(a + b)\n" * 100).body
        Garbage()
        items = parse_expression("f(a + b), " * 200).body.elts
        Garbage()
        pairs = literal_value("(1, 2), " * 300)
    return len(statements), len(items), len(pairs)


def test_threads_at_different_depths_do_not_disturb_each_other():
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(parse_often, [1, 5, 9])) == [(100, 200, 300)] * 3
