"""Splits a log into streams: what each process printed, before any logger wrapped it."""

from collections.abc import Iterable

from triton_repro.inputs.read.logs.json_lines import unwrap_json
from triton_repro.inputs.read.logs.lines import Line, grouped, without_colours
from triton_repro.inputs.read.logs.prefixes import strip_prefixes
from triton_repro.inputs.read.logs.writers import mark_writers


def streams_of(text: str) -> list[str]:
    """Return the text of each writer, without prefixes, JSON and colours. Lines with no prefix are one writer's."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return ["".join(f"{line.text}\n" for line in stream) for stream in numbered_streams(enumerate(lines, 1))]


def numbered_streams(numbered: Iterable[tuple[int, str]]) -> list[list[Line]]:
    """Return the lines of each writer, in the order of their first lines. Each keeps its number in the log."""
    lines = unwrap_json([Line(number, without_colours(text)) for number, text in numbered])
    strip_prefixes(lines)
    for same_shape in grouped(lines, lambda line: line.shape):
        mark_writers(same_shape)
    return grouped(lines, lambda line: (bool(line.shape), line.writer))
