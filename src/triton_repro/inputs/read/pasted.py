"""Removes what a web page, an editor or Windows leaves in a text."""

_MARKS = {
    "\xa0": " ",  # a no-break space
    "\u200b": "",  # a space of no width
    "\ufeff": "",  # a byte order mark
    "\x1a": "",  # the end of a file, on Windows
}


def without_paste_marks(text: str) -> str:
    """Return the text without invisible characters. Line numbers stay as they were."""
    for mark, plain in _MARKS.items():
        text = text.replace(mark, plain)
    return text
