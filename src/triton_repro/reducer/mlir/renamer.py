"""Renames all that the user named in MLIR. It works on the text, in either of its forms."""

import re

from triton_repro.reducer.text.inline_assembly import rename_in_assembly

_STRING = r'(?<!\\)"(?:[^"\\\n]|\\.)*"'
_SYMBOL = rf"[\w$.]+|{_STRING}"
_TOKEN = re.compile(
    rf"@(?P<symbol>{_SYMBOL})|%(?P<value>[A-Za-z_$][\w$.]*)|(?P<string>{_STRING})|//.*|(?P<alias>[#!^][A-Za-z_][\w$]*)(?![\w.<])"
)
_ALIAS = re.compile(r"^[ \t]*([#!][A-Za-z_][\w$]*) =|^[ \t]*(\^[A-Za-z_][\w$]*)", re.M)
# The aliases and labels that MLIR makes up itself.
_PRINTERS_ALIAS = re.compile(r"(?:#(?:loc|blocked|mma|shared|smem|linear|tmem|tmem_scales|map)|\^bb)\d*")
_UP_TO_THE_NEXT_FUNCTION = r'(?:(?!\.func\b[^@\n"]{0,100}@|"(?:tt|func)\.func").)*'
# A function with a body, or a module. A function that is only declared, such as libdevice's, keeps its name.
_FUNCTION = re.compile(
    rf'\.func\b[^@\n"]{{0,100}}@({_SYMBOL})\({_UP_TO_THE_NEXT_FUNCTION}\{{\s*$'
    rf'|"(?:tt|func)\.func"{_UP_TO_THE_NEXT_FUNCTION}sym_name = ({_STRING})|\bmodule @({_SYMBOL})',
    re.M,
)
_BEFORE_USERS_STRING = re.compile(
    r"(?:\b(?:loc|callsite)\(| at |fused\[|:\d+, )$|(?:\bprefix|\bmessage) = $|\btt\.(?:print|assert) (?:%\S+, )?$"
)
_LOOK_BACK = 200  # characters before a string that may say what it is for


def rename_in_mlir(text: str) -> tuple[str, dict[str, str]]:
    """Return the new text, and the new name of each function.

    Functions, values, aliases and labels are renamed. Locations, and the texts of prints and asserts, become "text".
    Comments are removed.
    """
    renamer = _Renamer(text)
    return _TOKEN.sub(renamer.token, text), renamer.functions


class _Renamer:
    """The new names for one module."""

    def __init__(self, text: str) -> None:
        functions = dict.fromkeys(found[1] or found[2] or found[3] for found in _FUNCTION.finditer(text))
        self.functions = {name.strip('"'): f"kernel_{number}" for number, name in enumerate(functions, 1)}
        aliases = dict.fromkeys(found[1] or found[2] for found in _ALIAS.finditer(text))
        self._aliases = {
            alias: f"{alias[0]}var_{number}"  # it keeps its `#`, `!` or `^`
            for number, alias in enumerate(aliases, 1)
            if not _PRINTERS_ALIAS.fullmatch(alias)
        }
        self._variables: dict[str, str] = {}

    def token(self, found: re.Match[str]) -> str:
        """Return what replaces one match of `_TOKEN`."""
        if found["symbol"]:
            return "@" + self.functions.get(found["symbol"].strip('"'), found["symbol"])
        if found["alias"]:
            return self._aliases.get(found[0], found[0])
        if found["value"]:
            return "%" + self._variable(found[0])
        if found["string"]:
            before = found.string[max(0, found.start() - _LOOK_BACK) : found.start()].rpartition("\n")[2]
            return f'"{self._string(found[0][1:-1], before)}"'
        return ""  # a comment

    def _variable(self, old: str) -> str:
        return self._variables.setdefault(old, f"var_{len(self._variables) + 1}")

    def _string(self, old: str, before: str) -> str:
        """Return the new contents of a string, given what stands before it on its line."""
        if before.endswith("sym_name = "):
            return self.functions.get(old, old)
        if before.endswith(("inline_asm ", "asm_string = ")):
            code = re.sub(r"\\09|\\t", " ", old)
            code = re.sub(r"\\0A|\\n", "\n", code)
            return rename_in_assembly(code, self._variable).replace("\n", "\\0A")
        return "text" if _BEFORE_USERS_STRING.search(before) else old
