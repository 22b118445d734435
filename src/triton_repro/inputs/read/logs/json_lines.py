"""Takes the messages out of a log whose lines are JSON objects, such as Docker's."""

import collections
import contextlib
import json
from collections.abc import Iterator, Sequence

from triton_repro.inputs.read.logs.lines import PREFIX_LIMIT, Line, find_landmark, without_colours

_Record = dict[str, str]  # a JSON object, with its nested keys joined by dots


def unwrap_json(lines: list[Line]) -> list[Line]:
    """Replace each JSON line by the lines of its message. Its other values become their fields."""
    if not any('{"' in line.text and _ends_an_object(line.text) for line in lines):
        return lines
    records = [_record_in(line.text) for line in lines]
    key = _message_key(records)
    return lines if key is None else _messages(lines, records, key)


def _messages(lines: Sequence[Line], records: Sequence[_Record], key: str) -> list[Line]:
    """Return the lines of the messages under `key`, between the lines that have none."""
    cuts_long_lines = _keeps_line_ends(records, key)
    unwrapped: list[Line] = []
    continuations: dict[int, list[str]] = collections.defaultdict(list)  # by the index of the line that was cut
    last_was_cut = False
    for line, record in zip(lines, records, strict=True):
        message = record.pop(key, None)
        if message is None:
            unwrapped.append(line)
            continue
        texts = without_colours(message).replace("\r\n", "\n").removesuffix("\n").split("\n")
        if last_was_cut:
            continuations[len(unwrapped) - 1].append(texts.pop(0))
        unwrapped += [Line(line.number, text, tuple(record.values()), ("json", *record)) for text in texts]
        last_was_cut = cuts_long_lines and not message.endswith("\n")
    for index, rest in continuations.items():  # joined once, so that a line of many pieces takes linear time
        unwrapped[index].text += "".join(rest)
    return unwrapped


def _message_key(records: Sequence[_Record]) -> str | None:
    """Return the key whose values most often hold a landmark."""
    votes: collections.Counter[str] = collections.Counter()
    for record in records:
        for key, value in record.items():
            if any(map(find_landmark, without_colours(value).splitlines())):
                votes[key] += 1
    return votes.most_common(1)[0][0] if votes else None


def _keeps_line_ends(records: Sequence[_Record], key: str) -> bool:
    """Tell whether most messages end with a newline. Then one without it is a piece of a long line."""
    messages = [record[key] for record in records if key in record]
    return 2 * sum(message.endswith("\n") for message in messages) > len(messages)


def _ends_an_object(text: str) -> bool:
    return text.rstrip(", ").endswith("}")


def _record_in(text: str) -> _Record:
    """Return the JSON object with which a line ends, or an empty one."""
    start = text.find('{"', 0, PREFIX_LIMIT)
    if start >= 0 and _ends_an_object(text):
        with contextlib.suppress(ValueError, RecursionError):
            return dict(_flattened("", json.loads(text[start:].rstrip(", "))))
    return {}


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key[-PREFIX_LIMIT:]}.{name}", inner)
    else:
        yield key, str(value).encode(errors="replace").decode()  # JSON can spell half of a character
