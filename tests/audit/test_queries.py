"""The catalog gives what plain SQL would, whether or not it has caught up."""

import random
from collections import Counter

import numpy as np
import pytest
from sqlalchemy import select

from detectors.errors import InputError
from gateway.audit import catalog, queries, summary
from gateway.audit.chain import Chain
from gateway.audit.database import Database
from gateway.audit.entry import make_entry
from gateway.audit.filters import Filter
from gateway.audit.retention import prune
from gateway.audit.schema import records
from gateway.audit.verify import verify
from gateway.audit.writer import Writer
from tests.audit.samples import answer, connected, record, write

FILTERS = [
    Filter(),
    Filter(since=100, until=200.5),
    Filter(model="b", client="rare"),
    Filter(action="block", since=1200),
    Filter(above=0.5, below=0.7, model="a"),
    Filter(score="entropy", above=1),
    Filter(below=0.1),
    Filter(model="absent"),
]


def made_up(chance, answers, count, first):
    for index in range(count):
        yield record(
            chance.choice(answers),
            time=float(first + index // 3 + chance.randrange(5)),  # many ties, and slightly out of order
            model=chance.choice("ab"),
            client="rare" if chance.random() < 0.01 else f"client {index // 700}",
            action=chance.choice(["allow", "allow", "block"]),
            risk=chance.choice([None, 0.1, 0.5, 0.6, 0.7]),
        )


def check_against_sql(connection):
    for wanted in FILTERS:
        query = select(records).where(*wanted.conditions()).order_by(records.c.time.desc(), records.c.position.desc())
        rows = connection.execute(query).all()
        paged, cursor = [], None
        for _ in range(3):
            page = queries.page(connection, wanted, 37, cursor)
            paged += [each.record["id"] for each in page.records]
            if not (cursor := page.cursor):
                break
        assert paged == [row.id for row in rows[:111]]
        assert (cursor is None) == (len(rows) <= 111)
        assert summary.count_by(connection, wanted, "client") == Counter(row.client for row in rows)
        scores = sorted(score for row in rows if (score := getattr(row, wanted.score)) is not None)
        assert summary.sorted_scores(connection, wanted).tolist() == scores
        edges = [50, 150, 1000, 5000.5]
        line = summary.timeline(connection, wanted, edges, [("action", "block")])
        for counts, some in (
            (line.total, rows),
            (line.counts["action", "block"], [r for r in rows if r.action == "block"]),
        ):
            assert counts.tolist() == np.histogram([row.time for row in some], edges)[0].tolist()


def test_pages_and_counts_agree_with_sql(config):
    chance, answers = random.Random(1), [answer(doubt=doubt) for doubt in (0.01, 0.5)]
    database, chain = Database(config), Chain(config.chain_key)
    first, second = Writer(database, chain), Writer(database, chain)

    def add(writer, count, start):
        writer.write([make_entry(each, "none") for each in made_up(chance, answers, count, start)])

    add(first, 800, 0)
    add(second, 300, 90)
    with database.connect() as connection:
        check_against_sql(connection)
        catalog.refresh(connection)
        assert sum(prune(connection, chain, 120, "ada", None)) > 300
        add(first, 3500, 260)
        check_against_sql(connection)
        catalog.refresh(connection)
        check_against_sql(connection)
        assert verify(connection, config).problems == []
        assert [each.record["id"] for each in queries.stream(connection)] == sorted(
            connection.scalars(select(records.c.id))
        )
    first.close()
    second.close()
    database.close()


def test_filters_take_any_text(config):
    odd = "x' OR '1'='1 %s \0 \ud83d"
    name, _ = write(config, [record(model=odd), record()])
    with connected(config) as connection:
        assert [each.record["id"] for each in queries.page(connection, Filter(model=odd)).records] == [name]
        assert [each.record["id"] for each in queries.stream(connection, *Filter(model=odd).conditions())] == [name]
        assert queries.find(connection, odd) is None
        for cursor in ("", "x", "nan_1", "1_" + "9" * 30):
            with pytest.raises(InputError, match="cursor"):
                queries.parse_cursor(cursor)
