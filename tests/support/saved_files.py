"""A file as people really save it."""

WAYS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "no-break spaces": lambda text: text.replace("    ", "\xa0 \xa0 ").encode(),
}
