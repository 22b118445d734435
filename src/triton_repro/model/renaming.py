"""The names that --anonymize gives, and the way back from them."""

import re
from collections.abc import Mapping

_NEW_NAME = re.compile(r"(?<![A-Za-z0-9])(?:kernel|helper|arg|var|GLOBAL|text)_\d+")


def restore_names(text: str, old_names: Mapping[str, str]) -> str:
    """Put the user's own names back into `text`. `old_names` has them by new name."""
    return _NEW_NAME.sub(lambda found: old_names.get(found[0], found[0]), text)
