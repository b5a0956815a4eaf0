"""Keeps each answer as it arrives, and replaces the output file only with everything that it held and more."""

import gzip
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from detectors.errors import InputError
from detectors.lenient_json import mend, restore
from detectors.records import read_lines
from detectors.rows import ROW_VERSION, truth
from gateway.whole_file import whole_file

_PUT = "INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET row = excluded.row"


class Saved(msgspec.Struct):
    """What decides whether a saved row needs asking or grading again."""

    version: int
    id: str
    model: str
    messages: list[dict[str, Any]]
    sampling: dict[str, Any]
    answers: list[str] = []
    hallucinated: Any = None
    grader: str | None = None
    context_missing: Any = None

    @property
    def label(self) -> bool | None:
        return truth(self.hallucinated, "hallucinated")


_decode_saved = msgspec.json.Decoder(Saved).decode


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.changed = bool(database.execute("SELECT 1 FROM rows").fetchone())
        """Whether it holds something that the output file may not."""
        self._earlier = 0

    def saved(self) -> Iterator[Saved]:
        return map(_decode_saved, self._rows())

    def get(self, row_id: str) -> dict[str, Any]:
        (row,) = self._database.execute("SELECT row FROM rows WHERE id = ?", (row_id,)).fetchone()
        return msgspec.json.decode(row, type=dict[str, Any])

    def put(self, row: dict[str, Any], position: int) -> None:
        self._database.execute(_PUT, (row["id"], self._earlier + position, msgspec.json.encode(row)))
        self.changed = True

    def read_from(self, out: Path) -> None:
        """The file's rows win over the journal's, since a person may have corrected their labels."""
        self._database.execute("BEGIN")
        ids = set()
        for number, line in read_lines(out):
            if line.strip():
                saved, data = _own_row(line, f"{out}, line {number}")
                if saved.id in ids:
                    raise InputError(f"{out}, line {number}: an earlier row has the same id; remove one of them")
                ids.add(saved.id)
                self._database.execute(_PUT, (saved.id, number, data))
                self._earlier = number + 1
        self._database.execute("COMMIT")

    def write_to(self, out: Path) -> None:
        with whole_file(out) as file:
            packing = gzip.GzipFile(out.name, "wb", 6, file) if out.suffix == ".gz" else nullcontext(file)
            with packing as target:
                target.writelines(restore(row) + b"\n" for row in self._rows())

    def _rows(self) -> Iterator[bytes]:
        return (row for (row,) in self._database.execute("SELECT row FROM rows ORDER BY position"))


@contextmanager
def journal_for(out: Path) -> Iterator[Journal]:
    """However the block ends, `out` gains the new rows. After a crash they wait in `out`.partial for the next run."""
    path = out.with_name(f"{out.name}.partial")
    if out.suffix.lower() == ".csv" or str(out) == "-" or (out.exists() and not out.is_file()):
        raise InputError(f"--out {out} must name a JSON Lines file, such as answers.jsonl or answers.jsonl.gz")
    needed = True
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS rows (id TEXT PRIMARY KEY, position INTEGER, row BLOB);"
                "CREATE INDEX IF NOT EXISTS in_order ON rows (position);"
            )
            journal = Journal(database)
            needed = journal.changed
            if out.exists():
                journal.read_from(out)
            try:
                yield journal
            finally:
                needed = journal.changed
                if needed:
                    journal.write_to(out)
                    needed = False
    except (sqlite3.Error, OSError) as error:
        if "locked" in str(error):
            raise InputError(
                f"another `qualm collect` is writing {out}; wait for it, or choose another --out"
            ) from None
        raise InputError(f"cannot keep answers in {path}: {error}; free some space or choose another --out") from None
    finally:
        if not needed:
            path.unlink()


def _own_row(line: str, place: str) -> tuple[Saved, bytes]:
    data = line.strip().encode()
    try:
        try:
            saved = _decode_saved(data)
        except ValueError:
            saved = _decode_saved(data := mend(data))
    except (ValueError, RecursionError):
        raise InputError(f"{place}: not a whole row from `qualm collect`; remove it, or choose another --out") from None
    if saved.version > ROW_VERSION:
        raise InputError(f"{place}: written by a newer Qualm; upgrade, or choose another --out")
    try:
        truth(saved.hallucinated, "hallucinated")
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return saved, data
