"""Typed values as JSON data and back. The standard `json` does the text, since it keeps the bytes of odd file names."""

import json
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(ge=0, lt=10**15)]
Amount = Annotated[float, msgspec.Meta(ge=0, lt=1e15)]
Json = dict[str, Any]  # only where JSON itself is what is handed over


def encode(value: object) -> Any:
    """Return `value` as plain JSON data."""
    return json.loads(json.dumps(msgspec.to_builtins(value)))


def convert(data: object, model: type[T]) -> T:
    """Read `data` as a `model`. Raise ValueError, which names the bad place and what belongs there."""
    try:
        return msgspec.convert(data, model, from_attributes=not isinstance(data, dict), str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
