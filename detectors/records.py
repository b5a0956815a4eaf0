"""Reads JSON Lines and CSV, plain or gzipped, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from detectors.errors import InputError
from detectors.lenient_json import mend

MAX_RECORD = 128 << 20
"""Characters in one line or cell."""
_TITLE_LINES = 30
_DELIMITERS = ",;\t|"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_FENCE = re.compile(r"```\w*\s*")
"""Comes along when a file is copied from a chat."""
_SEPARATORS = re.compile(r"[\s_-]+")
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Layout:
    """The fields that a kind of file holds. All others are ignored."""

    names: Mapping[str, str]
    """Each accepted spelling, in lower case, and the field that it stands for."""
    required: str
    """The column without which a line is not a CSV's header."""
    header: str
    """A good header, for messages."""
    unparsed: str | None = None
    """A large field that stays `msgspec.Raw`."""

    def field(self, name: str) -> str | None:
        return self.names.get(name) or self.names.get(_SEPARATORS.sub("_", name.strip().strip("\ufeff?:*").lower()))


class Record(NamedTuple):
    number: int
    """Counts records from 1, so titles and blank lines do not change it."""
    place: str
    """The file and line, for messages."""
    fields: dict[str, Any]
    """Without nulls and empty cells."""


def read_records(path: Path, layout: Layout) -> Iterator[Record]:
    """Streams a file's records. `-` is standard input."""
    lines = read_lines(path)
    first = next((line for line in lines if line[1].strip() and not _FENCE.fullmatch(line[1])), None)
    if first is None:
        return
    lines = chain([first], lines)
    is_json = first[1].lstrip().startswith(("{", "[{")) or {".jsonl", ".ndjson", ".json"} & set(path.suffixes[-2:])
    read = _json_lines if is_json else _table
    for number, (line, fields) in enumerate(read(path, lines, layout), 1):
        yield Record(number, f"{path}, line {line}", fields)


def parse_object(data: str | bytes, layout: Layout) -> dict[str, Any]:
    """The fields of one JSON object."""
    try:
        try:
            return _fields(data, layout)
        except (msgspec.DecodeError, UnicodeError):
            return _fields(mend(data.encode() if isinstance(data, str) else data), layout)
    except msgspec.ValidationError:
        raise InputError("not a JSON object; write one object, {...}, a line") from None
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", "too deep or too large")
        raise InputError(f"not valid JSON ({problem}); write one whole object, {{...}}, a line") from None


def text_field(fields: Mapping[str, Any], name: str) -> str | None:
    """A field that holds text. A number counts, since ids and answers such as 1066 are often saved as one."""
    value = fields.get(name)
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    raise InputError(f"`{name}` must be text")


def _fields(data: str | bytes, layout: Layout) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, raw in _decode_object(data).items():
        field = layout.field(name)
        # A field's own name wins over its other spellings.
        if field and (field == name or field not in fields):
            value = raw if field == layout.unparsed and bytes(memoryview(raw)[:1]) == b"{" else msgspec.json.decode(raw)
            if value is not None:
                fields[field] = value
    return fields


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line of a plain or gzipped file, with its number."""
    number = 0
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            start = file.peek(4)  # type: ignore[union-attr]
            if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise InputError(f"{path}: a workbook or zip archive; save the sheet as CSV UTF-8")
            source = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file
            text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
            while line := text.readline(MAX_RECORD):
                number += 1
                if len(line) == MAX_RECORD:
                    raise InputError(f"{path}, line {number}: longer than {MAX_RECORD >> 20} MB; write one row a line")
                if not line.isascii() and _NOT_UTF8.search(line):
                    raise InputError(
                        f"{path}, line {number}: not UTF-8 text; save the file as UTF-8 (Excel: CSV UTF-8)"
                    )
                yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip data is damaged or cut short after line {number}; copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def _json_lines(path: Path, lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in lines:
        # Files that were joined with `cat` have a byte-order mark in the middle.
        if (line := line.lstrip("\ufeff").strip()) and not _FENCE.fullmatch(line):
            try:
                yield number, parse_object(line, layout)
            except InputError as error:
                hint = " (`jq -c '.[]'` turns an array into lines)" if line.startswith("[") else ""
                raise InputError(f"{path}, line {number}: {error}{hint}") from None


def _table(path: Path, lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[tuple[int, dict[str, Any]]]:
    csv.field_size_limit(MAX_RECORD)
    head = list(islice(lines, _TITLE_LINES))
    index, delimiter, columns = _find_header(path, head, layout)
    header_line = head[index][0]
    body = (line for _, line in chain(head[index + 1 :], lines))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    first_row = (0, 0)
    while True:
        number = header_line + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            raise InputError(
                f'{path}, line {number}: a quoted cell does not end at its closing quote; inside quotes, write " as ""'
            ) from None
        is_header = cells and layout.field(cells[0]) == columns[0] and list(map(layout.field, cells)) == columns
        if is_header or not any(cells) or _FENCE.fullmatch("".join(cells)):
            continue
        size, line = this_row = (len(cells), number)
        first_row = first_row if first_row[0] else this_row
        # An empty cell past the header is harmless in every row. In some rows only, a delimiter has split a cell.
        uneven = size != first_row[0] and max(size, first_row[0]) > len(columns)
        if uneven:
            size, line = max(this_row, first_row)
        if uneven or any(cells[len(columns) :]) or size <= columns.index(layout.required):
            raise InputError(
                f"{path}, line {line}: {size} cells, but the header has {len(columns)}; "
                f"put quotes around a cell that holds {delimiter!r} or a line break, and remove notes below the table"
            )
        yield number, {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}


def _find_header(path: Path, head: list[tuple[int, str]], layout: Layout) -> tuple[int, str, list[str | None]]:
    """The first line, and the delimiter, that name the most fields."""
    candidates = [
        (index, delimiter, columns)
        for index, (_, line) in enumerate(head)
        for delimiter in _DELIMITERS
        for columns in [list(map(layout.field, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))]
        if layout.required in columns
    ]
    if not candidates:
        raise InputError(
            f"{path}: found no header; a CSV needs one such as `{layout.header}`, JSON Lines an object a line"
        )
    index, delimiter, columns = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise InputError(f"{path}, line {head[index][0]}: two columns give `{column}`; remove or rename one")
    return index, delimiter, columns
