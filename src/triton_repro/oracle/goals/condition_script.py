"""Writes the last lines of `repro.py` for a condition: they measure the kernel, and exit non-zero if it holds."""

from triton_repro.lang.python.condition import Expression
from triton_repro.model.words import CONDITION_HOLDS
from triton_repro.runners.scripts.spelling import functions_in

SHOWN = 60  # characters of a value

_READ_IN_SCRIPT = {
    "shared": 'metadata["shared"]',
    "seconds": "sum(os.times()[:4]) - started",
    **{name: f"read_{name}(asm)" for name in ("registers", "spills", "sass")},
}


def script_ending(stated: Expression, bound: Expression) -> str:
    """Write the lines for `bound`, which is the `stated` expression with the baseline's values put in."""
    names = sorted(bound.names, key=lambda name: name != "seconds")  # before the other measures add to it
    lines = [f"{name} = {_READ_IN_SCRIPT.get(name, f'asm[{name!r}]')}" for name in names]
    helpers = _helpers(lines, bound)
    lines += [f"print({f'{term} is'!r}, {term})" for term in bound.terms() if len(str(term)) < 4 * SHOWN]
    if stated.base_names:
        lines.append(f"# {stated}, with the values of the baseline")
    lines += [f"if {bound}:", f"    raise SystemExit({CONDITION_HOLDS + '.'!r})", ""]
    return "\n".join([*helpers, *lines])


def _helpers(reads: list[str], bound: Expression) -> list[str]:
    """Return the imports and the functions that these lines and the expression need."""
    return readers_for("".join(reads)) or (["import re\n"] if "re." in str(bound) else [])


def readers_for(code: str) -> list[str]:
    """Return the functions with which `code` measures a kernel, after their imports."""
    functions = functions_in("shared/measures.py")
    called = [name for name in functions if f"{name}(asm)" in code]
    if not called:
        return []
    texts = [functions[name].replace(": dict[str, Any]", "") for name in ["cuobjdump", *called]]
    return ["import os\nimport re\nimport subprocess\nimport tempfile\n", *(f"\n{text}\n\n" for text in texts)]
