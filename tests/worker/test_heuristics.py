"""What a heuristic reads is seen in its code, without running it."""

import functools

import pytest

from triton_repro.worker.record.wrappers import keys_read


def on_both_branches(args):
    if args["K"] > 64:
        return args["BLOCK"]
    return 1


def under_another_name(args):
    alias = args
    return alias["BLOCK"]


@pytest.mark.parametrize(
    ("heuristic", "keys"),
    [
        (lambda args: True, []),
        (lambda args: args["bias"] is not None, ["bias"]),
        (lambda meta: meta["K"] % meta["BLOCK"] == 0, ["K", "BLOCK"]),
        (lambda args: args["x"].shape[0] > len("args"), ["x"]),
        (on_both_branches, ["K", "BLOCK"]),
    ],
)
def test_plain_lookups_are_known(heuristic, keys):
    assert keys_read(heuristic) == keys


@pytest.mark.parametrize(
    "heuristic",
    [
        lambda args: args,
        lambda args: args.get("BLOCK"),
        lambda args: on_both_branches(args),
        lambda args: max(args, args["K"]),
        lambda args: dict(**args),
        lambda args: args["BLOCK_" + __name__],
        lambda args: args["K" if __name__ else "BLOCK"],
        lambda args: all(args[name] for name in "MN"),
        lambda args: (lambda: args["BLOCK"])(),
        lambda *args: args[0]["BLOCK"],
        under_another_name,
        functools.partial(on_both_branches),
        len,
    ],
)
def test_any_other_use_may_read_anything(heuristic):
    assert keys_read(heuristic) is None
