"""Locates the values of a JSON answer, so that its near-certain syntax does not dilute the scores."""

import json
import re

_OPENING = re.compile(r"\s*(?:```(?:json)?\s*)?(?=[{\[])")
_CLOSING = re.compile(r"\s*(?:```\s*)?")
_LEXEME = re.compile(
    r'\s*+(?:"(?P<string>(?:[^"\\]++|\\.)*+)(?:"|\\?\Z)'
    r"|(?P<scalar>-?\d[\d.eE+-]*|true|false|null|[a-z-]{1,4}\Z)"
    r"|(?P<mark>[{}\[\]:,]))"
)
_DEEPEST = 100
_LONGEST_POINTER = 2000


def find_values(text: str, start: int = 0) -> dict[str, tuple[int, int]]:
    """The range of each scalar by JSON Pointer. Empty unless the text is a JSON object or array, whole or cut off."""
    opening = _OPENING.match(text, start)
    if not opening:
        return {}
    values: dict[str, tuple[int, int]] = {}
    path: list[int | str | None] = []  # an array's index, an object's key, or None while a key is due
    position = opening.end()
    while (lexeme := _LEXEME.match(text, position)) and len(path) <= _DEEPEST:
        position, mark = lexeme.end(), lexeme["mark"]
        if mark in ("{", "["):
            path.append(None if mark == "{" else 0)
        elif mark in ("}", "]"):
            path.pop()
            if not path:
                break
        elif mark == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif not mark and path[-1] is None:
            path[-1] = _pointer_step(lexeme["string"] or "")
        elif not mark:
            begin, end = lexeme.span(lexeme.lastgroup or 0)
            pointer = "".join(f"/{step}" for step in path)
            if len(pointer) > _LONGEST_POINTER or pointer in values:  # a repeat would hide the first value
                return {}
            # An empty string is a choice too, made by its closing quote.
            values[pointer] = (begin, max(end, min(begin + 1, position)))
    return values if _CLOSING.fullmatch(text, position) else {}


def _pointer_step(key: str) -> str:
    try:
        name: str = json.loads(f'"{key}"', strict=False)
    except ValueError:
        name = key
    return name.replace("~", "~0").replace("/", "~1").encode(errors="replace").decode()
