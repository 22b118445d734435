"""Takes paths under a home folder out of a case, as far as its failure allows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.variation import Pairs
from triton_repro.system.homes import home_paths

_MOST_TRIED = 16  # each costs a compile


def without_home_paths(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Replace each such path by the name of its file, where the case `still_fails` afterwards."""
    paths = home_paths("\n".join(_texts_of(case)))
    if not paths:
        return case
    cleaned = _without(paths, case)
    if still_fails(cleaned):
        return cleaned
    if len(paths) > 1:
        for path in paths[:_MOST_TRIED]:
            cleaned = _without([path], case)
            if still_fails(cleaned):
                case = cleaned
    return case


def _texts_of(case: Case) -> list[str]:
    settings = [value for _, value in (*case.options, *case.environment)]
    if isinstance(case, KernelCase):
        return [case.source, *settings, *(value for _, value in case.arguments)]
    if isinstance(case, IrCase):
        return [case.text, *settings, *case.tool, *case.passes]
    return []


def _without(paths: list[str], case: Case) -> Case:
    def clean(text: str) -> str:
        for path in paths:
            text = text.replace(path, _stand_in_for(path))
        return text

    def clean_values(pairs: Pairs) -> Pairs:
        return tuple((name, clean(value)) for name, value in pairs)

    case = replace(case, options=clean_values(case.options), environment=clean_values(case.environment))
    if isinstance(case, KernelCase):
        return replace(case, source=clean(case.source), arguments=clean_values(case.arguments))
    if isinstance(case, IrCase):
        tool = tuple(map(clean, case.tool))
        return replace(case, text=clean(case.text), tool=tool, passes=tuple(map(clean, case.passes)))
    return case


def _stand_in_for(path: str) -> str:
    """Return the last part of a path, unless the path is a home folder itself, whose last part is a person's name."""
    own = PurePosixPath(path)
    return own.name if home_paths(str(own.parent)) else "home"
