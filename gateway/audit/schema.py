"""The tables. A change here needs a revision under migrations/versions, and VERSION set to it."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text

VERSION = "0001"

SEQUENCE_BITS = 40
"""A position is `writer << SEQUENCE_BITS | sequence`: one key orders every chain and needs no further index."""

WORDS = ("model", "client", "action", "decision", "status", "outcome", "detector", "store_text", "kind")
SCORES = ("risk", "entropy", "epr", "perplexity")
WITHHELD_IDS = ("withheld_response", "withheld_item")
"""The upstream's names for an answer, set only if it was withheld, so that other commits do not pay for an index."""

# SQLite keeps a table in its key's order, with no separate index, only if the key's type is spelled INTEGER.
_Key = BigInteger().with_variant(Integer, "sqlite")
_Id = Text().with_variant(Text(collation="C"), "postgresql")


def _key(name: str) -> Column[Any]:
    return Column(name, _Key, primary_key=True, autoincrement=False)


metadata = MetaData()

version = Table("qualm_version", metadata, Column("version_num", String(32), primary_key=True))

records = Table(
    "qualm_records",
    metadata,
    _key("position"),
    Column("hash", LargeBinary, nullable=False),
    Column("id", _Id, nullable=False),
    Column("time", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in WORDS),
    *(Column(name, Double) for name in SCORES),
    *(Column(name, Text) for name in WITHHELD_IDS),
    Column("evidence_digest", LargeBinary),
    Column("text_digest", LargeBinary),
    Column("body", Text, nullable=False),
    Index("qualm_records_id", "id", unique=True),
)
for _name in WITHHELD_IDS:
    _is_set = records.c[_name].is_not(None)
    Index(f"qualm_records_{_name}", records.c[_name], sqlite_where=_is_set, postgresql_where=_is_set)

evidence = Table("qualm_evidence", metadata, _key("position"), Column("data", LargeBinary, nullable=False))

texts = Table("qualm_texts", metadata, _key("position"), Column("data", LargeBinary, nullable=False))

events = Table(
    "qualm_events",
    metadata,
    _key("sequence"),
    Column("hash", LargeBinary, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("author", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("qualm_events_kind", "kind", "position", "sequence"),
)

writers = Table(
    "qualm_writers",
    metadata,
    _key("origin"),  # the position before the writer's first record
    Column("cataloged", BigInteger, nullable=False),
)

segments = Table(
    "qualm_segments",
    metadata,
    _key("block"),
    Column("pruned", Integer, nullable=False),  # how many entries at the front of the arrays are gone
    Column("last", BigInteger, nullable=False),
    Column("earliest", Double, nullable=False),
    Column("latest", Double, nullable=False),
    Column("evidence_bytes", BigInteger, nullable=False),
    Column("trimmed", BigInteger, nullable=False),  # unlabelled evidence up to this position is gone
)

segment_columns = Table(
    "qualm_segment_columns",
    metadata,
    Column("name", Text, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)


def origin_of(position: int) -> int:
    return position >> SEQUENCE_BITS << SEQUENCE_BITS


def end_of(origin: Any) -> Any:
    """The last position that a writer could reach, from its origin as a number or as a column."""
    return origin + ((1 << SEQUENCE_BITS) - 1)


def writer_and_sequence(position: int) -> tuple[int, int]:
    return divmod(position, 1 << SEQUENCE_BITS)
